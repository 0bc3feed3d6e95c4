/* One process's hold on a TCP connection that may use RDMA, and the steps between its phases. */
#pragma once

#include <poll.h>
#include <sys/queue.h>

#include "sockets/address.h"
#include "sockets/process.h"
#include "sockets/stream.h"

/* What a connection fails with when --require-rdma finds it on TCP. */
#define ERROR_NOT_RDMA EPROTONOSUPPORT

enum {
	EVERY_EVENT = POLLIN | POLLOUT | POLLRDHUP | POLLHUP | POLLERR
};

/* See young.h. */
struct youth {
	uint64_t birth; /* when it connected, or a server first used it */
	uint64_t work;
	bool offered_at_once;
	uint64_t dial_time; /* 0 until it is settled */
	uint64_t dialed_consumed;
	unsigned postponements;
	const char *refusal;  /* why the last dial was in vain */
	const char *obstacle; /* why it will never move */
	uint64_t hope_deadline;
	uint64_t next_look; /* of the guard */
};

struct connection {
	LIST_ENTRY(connection) entry;
	uint64_t serial;
	int fd;		      /* a descriptor of the anchor */
	uint64_t cookie;      /* the anchor's; see socket_cookie() */
	bool fd_is_checked;   /* for that cookie, by the hook of the call that has the lock */
	unsigned descriptors; /* how many the program has */
	union address peer;
	struct stream *stream; /* NULL until it connects */
	enum phase seen_phase;
	LIST_HEAD(, epoll_item) epoll_items;

	/*
	 * While it is `direct` the kernel's readiness is the program's, so waiters and epoll sets
	 * ask the kernel, and the service thread stays out of it.
	 */
	bool direct;
	bool never_direct; /* once it has a stream; see connection_forbid_direct() */

	bool is_client;
	struct youth youth;
	bool owner;
	struct rdma_cm_id *listener;
	struct rdma_cm_id *id;
	struct link *link;
	struct slots *slots; /* made with the link, and outlives it */

	bool connecting;    /* connect() has yet to return, and after a longjmp never will */
	bool monitored;	    /* the service thread watches the anchor */
	bool stirred;	    /* the anchor may have something for us */
	bool anchor_ends;   /* its end is in sight, perhaps behind copies */
	bool anchor_lost;   /* it ended without a record */
	bool disconnected;  /* by the peer's CM */
	bool starved;	    /* a writer has found no room */
	bool counted;	    /* the program has asked how much is unread, since it last read */
	bool wants_backlog; /* it reads no more until more than the slots hold has come */
	bool probed;	    /* since silence_deadline passed */

	uint64_t record_moment; /* when the peer's last record was found, or 0 */

	bool closing;
	uint64_t hurried_since; /* from then on, the process waits for it to be closed */
	bool provisional;	/* for an exec, which may fail */
	bool abortive;		/* SO_LINGER with no time */
	bool closed;		/* nothing is left for this process to do */

	/* Each is 0 until its wait begins. */
	uint64_t phase_deadline;
	uint64_t holding_deadline;
	uint64_t stall_deadline;
	uint64_t silence_deadline;
	uint64_t closing_deadline;
	uint64_t suspicion_deadline;
	int suspicion; /* the errno, unless something better explains the trouble in time */

	uint64_t wake_at;
	LIST_ENTRY(connection) timed_entry;
	bool unswept;
	SLIST_ENTRY(connection) unswept_entry;
};

extern LIST_HEAD(connections, connection) connections;
/* Grows whenever any connection may have become ready. */
extern uint64_t readiness_changes;

/* connection.c: phases. Past connection_lock(), these also need the stream's lock. */

void connection_lock(struct connection *connection);
void connection_unlock(struct connection *connection);
/* Does all that can be done now. */
void connection_advance(struct connection *connection);
/* Locks, advances and unlocks. */
void connection_attend(struct connection *connection);
/* The program wants I/O or readiness: this process becomes the owner, or takes it back to TCP. */
void connection_use(struct connection *connection);
/* Counts as a use, and takes the stream's lock itself. */
bool connection_is_direct(struct connection *connection);
/*
 * For when registrations could not be taken back from the kernel later: those of a duplicate, of
 * a forked child, or for one shot. Takes the stream's lock itself.
 */
void connection_forbid_direct(struct connection *connection);
/* Starts the wait if need be, and has the connection attended to again when that ends. */
bool connection_expired(struct connection *connection, uint64_t *deadline, uint64_t timeout);
void connection_move(struct connection *connection, enum phase phase);
/* The handshake has come to nothing. */
void connection_stay_on_tcp(struct connection *connection, const char *reason);
void connection_leave_rdma(struct connection *connection, const char *reason);
/* Keeps the first error, and resets the anchor. */
void connection_fail(struct connection *connection, int error);
/* Fails after `grace`, unless the cause shows itself or a record arrives before that. */
void connection_suspect(struct connection *connection, int error, uint64_t grace);
/* A writer has found no room, and wants to be told when there is some. False if there is by now. */
bool connection_starve(struct connection *connection);
/* A write cannot wait any longer for acknowledgements. False if the kernel has no room either. */
bool connection_secure(struct connection *connection);
/* Wakes whatever waits for these poll events. */
void connection_notify(struct connection *connection, int events);
void complain_of_tcp(const union address *peer, const char *reason);

/* lifetime.c: from socket() to close(), fork(), exec() and exit(). */

struct connection *connection_create(int fd);
/* Gives an unconnected one its stream. */
int connection_start(struct connection *connection, enum phase phase);
/* Ends an unconnected one, leaving its descriptors as KIND_TCP or the like. */
void connection_abandon(struct connection *connection, const char *reason);
void connection_release(struct connection *connection, int fd, bool still_open);
/* Waits until the kernel's socket alone carries the streams of `fd`, if it is one of ours. */
void connection_hand_back(int fd, const char *reason);
/* Begins that, but waits little for a stopped peer and fails nothing for one that has gone. */
void connection_try_hand_back(struct connection *connection, const char *reason);
/* Another program is about to inherit whatever is not close-on-exec. */
void connections_before_spawn(void);
void connections_before_daemon(void);
void connections_before_exec(void);
void connections_after_failed_exec(void);
void connections_before_exit(void);
void connections_before_fork(void);
void connections_after_fork(void);

/* Asks for the next sweep to look at it. */
void connection_mark(struct connection *connection);
/* Frees what marked connections no longer need, which may be themselves. Unlocking does this. */
void connections_sweep(void);
