/* The switch's own use of the TCP connection. Nothing here blocks. All need the stream's lock. */
#pragma once

#include "sockets/connection.h"

/* The kernel's readiness for every event. */
int anchor_poll(int fd);
/* The bytes in one of the kernel's queues: SIOCINQ or SIOCOUTQ. */
int anchor_queued(int fd, unsigned long queue);
/* How many bytes the kernel is sure to take without the peer. */
size_t anchor_capacity(int fd);
/* Resets the connection for all its holders. Needs no lock. */
void anchor_abort(int fd);

int anchor_send_greeting(struct connection *connection);
/* Returns 1 if the greeting has come, 0 if it still may, or -ENOMSG if the peer is plain TCP. */
int anchor_take_greeting(struct connection *connection);

void anchor_queue_record(struct connection *connection, enum record_kind kind);
/* Has the stream go on, on the anchor, from `position`. */
void anchor_queue_stream(struct connection *connection, uint64_t position);
/* Writes what is queued. -EAGAIN if some is left. */
int anchor_flush(struct connection *connection);

/* These two give -EAGAIN until done, and -ECONNRESET if the anchor ends first. */

/* Throws away the anchor's copy of the stream before `position`. */
int anchor_discard(struct connection *connection, uint64_t position);
/* Completes the inbox's record. -EPROTO if the anchor has something else. */
int anchor_take_record(struct connection *connection);
