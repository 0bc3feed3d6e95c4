/* The switch's own use of the TCP connection. Nothing here blocks. All need the stream's lock. */
#pragma once

#include "sockets/connection.h"

/*
 * A descriptor of the anchor, or -1 if the program has closed them all where no hook saw it. The
 * numbers may be other files' by then, so whatever moves bytes or changes state gets one here.
 */
int anchor_of(const struct connection *connection);

/* The kernel's readiness for every event. */
int anchor_poll(int fd);
/* The bytes in one of the kernel's queues: SIOCINQ or SIOCOUTQ. */
int anchor_queued(int fd, unsigned long queue);
/* How many bytes the kernel is sure to take without the peer. */
size_t anchor_capacity(int fd);
/* Resets the connection for all its holders. Needs no lock. */
void anchor_abort(int fd);

/*
 * While on, the kernel resets the connection if this process dies, so that the peer cannot take
 * the loss of bytes that only we have for the end of the stream. That takes over SO_LINGER.
 */
void anchor_reset_at_death(struct connection *connection, bool on);
/* SO_LINGER as the program has it. */
struct linger anchor_linger(const struct connection *connection);
void anchor_set_linger(struct connection *connection, struct linger linger);

int anchor_send_greeting(struct connection *connection);
/* Returns 1 if the greeting has come, 0 if it still may, or -ENOMSG if the peer is plain TCP. */
int anchor_take_greeting(struct connection *connection);

/*
 * A host that reboots within the timeout escapes the watch, and says nothing to an idle connection.
 * So while the stream is on RDMA the anchor sends keepalives, unless the program has its own, and
 * the rebooted host answers one with a reset.
 */
void anchor_keep_alive(struct connection *connection, bool on);
/* While on, it sends them each second, whatever the program has asked for. */
void anchor_guard(struct connection *connection, bool on);
/* Whether that changes this socket option. */
bool anchor_is_keepalive_option(int level, int name);

enum anchor_health {
	ANCHOR_ANSWERS,
	ANCHOR_IN_DOUBT,
	ANCHOR_DEAD, /* the peer's kernel has ignored several packets, and for the timeout */
};

/* For an anchor that is guarded. */
enum anchor_health anchor_health(const struct connection *connection);
/* Moves what the program has yet to read into the inbox, where it outlasts a reset. */
void anchor_rescue_unread(struct connection *connection);

/* Puts on the anchor whatever the peer may lack and no copy has. -EAGAIN if some is left. */
int anchor_copy(struct connection *connection);
/* Ends the copy, if there is one. */
void anchor_end_copy(struct connection *connection);
/* Writes what the kernel takes of `bytes`, and returns how much or a negative errno. */
ssize_t anchor_send(struct connection *connection, struct iovec bytes, int flags);

/* Queues our last record, and the stream after it. */
void anchor_queue_record(struct connection *connection, enum record_kind kind);
/* Has the stream go on, on the anchor, from `position`. */
void anchor_queue_stream(struct connection *connection, uint64_t position);
/* Writes what is queued. -EAGAIN if some is left. */
int anchor_flush(struct connection *connection);

/* These two give -EAGAIN until done, -ESHUTDOWN if the anchor ends first, or its error. */

/* Throws away the anchor's repeat of the stream before `position`. */
int anchor_discard(struct connection *connection, uint64_t position);
/*
 * Takes copies and their records, until the inbox has the peer's last record. Unless `eager`, it
 * leaves unread copies with the kernel, whose buffers then limit the writer as they would on TCP.
 * -EPROTO if the anchor has something else.
 */
int anchor_take_record(struct connection *connection, bool eager);
