/*
 * libweft-watch tells a program that a peer host is down, and when it is back.
 *
 * It asks the peer's kernel, so the peer runs nothing of ours and a stopped process is no alarm.
 * It starts no thread: poll weft_watch_fd(), then call weft_watch_next() until that returns 0.
 * A watch is for one thread at a time. Functions that return int give a negative errno on failure.
 */
#pragma once

#include <sys/socket.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

struct rdma_cm_id;
struct weft_watch;

enum {
	WEFT_WATCH_MIN_TIMEOUT_MS = 10,
	WEFT_WATCH_MAX_TIMEOUT_MS = 3600000,
};

enum weft_watch_flags {
	/* Probe only, and leave the port's one agent for SA reports to another program. */
	WEFT_WATCH_NO_TRAPS = 1,
};

enum weft_watch_state {
	WEFT_WATCH_UP = 1,
	WEFT_WATCH_DOWN,
	WEFT_WATCH_UNKNOWN,
};

enum weft_watch_cause {
	WEFT_WATCH_ANSWER = 1, /* up: its kernel answered a probe */
	WEFT_WATCH_SILENCE,    /* down: no probe was answered for the timeout */
	WEFT_WATCH_NO_ROUTE,   /* down: no probe could be routed for the timeout */
	WEFT_WATCH_TRAP,       /* down: the subnet manager lost its port */
	WEFT_WATCH_NO_SA,      /* unknown: the subnet administrator has never given a path */
};

struct weft_watch_event {
	struct sockaddr_storage address; /* with port 0 */
	enum weft_watch_state state;
	enum weft_watch_cause cause;
};

/* Returns NULL and sets errno on failure: ENODEV if this host has no RDMA device. */
struct weft_watch *weft_watch_open(unsigned timeout_ms, unsigned flags);

/* In a forked child this closes the child's descriptors and leaves the parent's watch alone. */
void weft_watch_close(struct weft_watch *watch);

/* Readable when weft_watch_next() has work. It belongs to the watch. */
int weft_watch_fd(const struct weft_watch *watch);

/*
 * Watches the host with this IPv4 or IPv6 address; the port is ignored. Its first event says how
 * it is now. Adding a host again only counts: it is watched until removed as many times.
 */
int weft_watch_add(struct weft_watch *watch, const struct sockaddr *address);

/* The same for the peer of an id that has a route. It starts as up, and the SA is not asked. */
int weft_watch_add_peer(struct weft_watch *watch, struct rdma_cm_id *id);

int weft_watch_remove(struct weft_watch *watch, const struct sockaddr *address);

/* Never blocks. Returns 1 with a host's change of state in `event`, or 0 if there is none. */
int weft_watch_next(struct weft_watch *watch, struct weft_watch_event *event);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif
