/* Finds out through rdma_cm whether the far end is a switch too, and if so connects a link. */
#pragma once

#include "sockets/connection.h"

/*
 * Before connect(): binds the unconnected socket `fd` and listens for the server's dial. Returns
 * NULL, or why the connection must stay on TCP. May give up the lock.
 */
const char *handshake_offer(int fd, const union address *server);

/* Needs the stream's lock. */
void handshake_dial(struct connection *connection);

/* Handles the next event of the process's channel, if there is one. */
void handshake_take_event(void);
void handshake_after_fork(void);
