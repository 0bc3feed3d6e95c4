/*
 * Moving a connection costs as much as hundreds of exchanges on TCP. So one that is expected to be
 * short starts young: the anchor carries its streams, and it has nothing of RDMA's. It is moved
 * once it has done enough work, or has lived long enough to need the watch.
 *
 * The client comes of age first, and listens. The server dials a little later, and writes nothing
 * until the reply. The client answers only if it has read all that the server has written, and can
 * repeat all that the server has not read. From there on, the switch is that of a new connection.
 *
 * All of these need the stream's lock.
 */
#pragma once

#include "sockets/connection.h"

enum {
	/* A listening client keeps this much of what it has last written. */
	YOUNG_KEPT_BYTES = PROMPT_BYTES,
	/* While it is `holding`, it lets go of none, and its writers wait once it has this much. */
	YOUNG_HELD_BYTES = 2 * YOUNG_KEPT_BYTES,
};

/* Makes it young, for the first time or after a dial that has come to nothing. */
void young_begin(struct connection *connection);
/* The step of PHASE_YOUNG. */
void young_advance(struct connection *connection);

/* A call of the program's has moved so many bytes, in any phase. */
void young_count_work(struct connection *connection, size_t bytes);
/* Tells the history, once, whether a client that offered from its start was right to. */
void young_judge_offer(struct connection *connection);

/* What a server makes of its dial: nobody listens, the client is not ready, or nothing came. */
void young_take_refusal(struct connection *connection, const char *reason);
void young_take_postponement(struct connection *connection, uint64_t tcp_bytes);
void young_take_silence(struct connection *connection, const char *reason);

/* A client has been dialed. With `holds`, it gives the server a moment to catch up or to greet. */
void young_take_dial(struct connection *connection, bool holds);
/* Ends that moment when it is over. */
void young_pace_writes(struct connection *connection);

/* The anchor has given an error, which ends the connection. Returns what io_send() is to. */
ssize_t young_take_error(struct connection *connection, int error);
