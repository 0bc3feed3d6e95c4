/* How commands talk to a fabric's daemon: see daemon/request.h. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* Connects to the fabric named by --fabric, else the one we are under, else `default`; or fails. */
int control_connect(void);

/* Sends the request, taking it over. Returns false if the daemon has gone. */
bool control_send(int socket, json_t *request);
/* Waits for the next object. NULL if the daemon has gone. */
json_t *control_receive(int socket);

/* Sends and receives. Fails, with the daemon's words, unless there is a good answer. */
json_t *control_call(int socket, json_t *request);
