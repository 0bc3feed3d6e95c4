/* What the files of the daemon's core ask of each other. Modules have no use for it. */
#pragma once

#include "daemon/client.h"

/* listener.c */

/* Listens on the fabric's socket. 0 or a negative errno. */
int listener_start(void);

/* connection.c */

/* Takes over a connected socket that has yet to say MSG_HELLO. */
void connection_add(int socket);

/* client.c and request.c take over a connection, by its first message after MSG_HELLO. */

void client_accept(int socket, pid_t pid, struct message *attach);
void request_accept(int socket, pid_t pid, const struct message *first);
/* Sends what can be sent without waiting, and cancels every open request. */
void requests_cancel(void);

/* Brings a host's clients, or its device files, in line with its new state. */
void clients_follow_host(struct host *host);
void devices_follow_host(struct host *host);
/* Ends them all, for a daemon that is stopping. */
void clients_end(void);
void devices_close(void);
/* The number of clients whose process still lives. */
unsigned int clients_alive(void);

/* Serve MSG_DEVICE and MSG_TREE. */
void device_serve(struct client *client, struct message *request);
int tree_serve(const struct tree_request *request);

/* settings.c. `given` has a member for each of the FABRIC OPTIONS on a command line. */

/* Sets fabric.options. Returns the topology, or NULL with an error. */
struct topology *settings_adopt(json_t *given, GString *error);
/* Whether the fabric is as the options ask; if not, `error` says how it differs. */
bool settings_agree(json_t *given, GString *error);
json_t *settings_to_json(void);

/* fabric.c */

bool fabric_create(const char *name, const char *directory, json_t *given, GString *error);
void fabric_destroy(void);
void fabric_power_off_crashed_hosts(void);

/* lifetime.c */

/* Something that may have kept the fabric alive has gone. */
void lifetime_review(void);
/* "on-demand", "private" or "kept" */
const char *lifetime_name(void);
