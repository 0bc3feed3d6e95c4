/* What the adapters' module asks of verbs/. */
#pragma once

#include "daemon/adapter/objects/process.h"

/* dispatch.c. Answers a client's MSG_VERBS. */
void verbs_serve(struct client *client, struct message *message);

/* join.c */

/* Destroys all that the client has made, if it has joined. */
void process_leave(struct client *client);
/* Tells the process whether to ask the daemon before each post and poll, as faults may want. */
void process_review_alert(struct process *process);
/* No process is left. */
void adapters_free_pages(struct adapters *adapters);

/* port.c. Raises the async events for a set of enum port_change. */
void port_raise_events(struct port *port, unsigned int changes);
