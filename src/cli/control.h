/* How commands talk to a fabric's daemon: see daemon/core/request.h. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* Connects to the fabric named by --fabric, else the one we are under, else `default`; or fails. */
int control_connect(void);

/* Connects to the fabric in a directory. -1 if none runs there; fails for any other error. */
int control_try(const char *directory);

/* Sends the request, taking it over. Returns false if the daemon has gone. */
bool control_send(int socket, json_t *request);
/* Waits for the next object. NULL if the daemon has gone. */
json_t *control_receive(int socket);
/* The same, and sets *fd if a descriptor comes with it. */
json_t *control_receive_with_fd(int socket, int *fd);

/* Fails, with the daemon's words, if the answer is an error or NULL. Else returns it. */
json_t *control_check(json_t *answer);
/* Sends and receives. Fails, with the daemon's words, unless there is a good answer. */
json_t *control_call(int socket, json_t *request);
/* The same on a connection of its own, with no check. NULL if the selected fabric is not running.
 */
json_t *control_ask(json_t *request);

/* A member of an answer; "", 0 or false if there is none. */
const char *text_in(const json_t *object, const char *name);
json_int_t number_in(const json_t *object, const char *name);
bool flag_in(const json_t *object, const char *name);
