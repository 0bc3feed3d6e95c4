/* Finds out through rdma_cm whether the far end is a switch too, and if so connects a link. */
#pragma once

#include "sockets/connection.h"

/*
 * Before connect(): binds the unconnected socket `fd`, and listens for the server's dial unless it
 * is to start young. Returns NULL, or why the connection must stay on TCP. May give up the lock.
 */
const char *handshake_offer(int fd, const union address *server);

/* Whether a client at this address seems to listen from its start: see wire.h. */
bool handshake_hints_at_offer(const union address *client);

/* These need the stream's lock. */

/* A young client listens. Returns NULL, or why it cannot. */
const char *handshake_offer_late(struct connection *connection);
/* At the first use of an accepted socket: dials, or makes it young. */
void handshake_begin_serving(struct connection *connection);
void handshake_dial(struct connection *connection);

/* Handles the next event of the process's channel, if there is one. */
void handshake_take_event(void);
void handshake_after_fork(void);
