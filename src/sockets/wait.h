/*
 * How a call waits: it polls the CQs for a short while, and then sleeps until whichever thread
 * finds a change wakes it. Nothing of a sleeping thread's stack is linked anywhere and it holds no
 * reference, so it may be cancelled, or left by longjmp. A waker leaves it to look again.
 */
#pragma once

#include "sockets/connection.h"

struct epoll_event;
struct epoll_set;

enum {
	WAIT_OWN_ENTRIES = 2
};

/* Starts as zeros, apart from the first two. */
struct wait {
	struct call *call;
	uint64_t deadline;
	uint64_t spin_until;
	bool has_no_bell;     /* descriptors have run out, so it sleeps in short naps */
	uint64_t interest;    /* see interest_in() */
	struct pollfd direct; /* if it has events, they end wait_sleep() too */

	/* wait_sleep_in_epoll() sets these. */
	bool has_slept;
	bool is_interrupted; /* a handler has run, though the sleep ended for another reason */
	bool set_is_quiet;   /* the kernel had no event in it */
};

/* Counts the times that the program's threads have polled the CQs. */
extern uint64_t program_polls_made;

/* A connection's bit in a sleeper's interest. Sharing a bit costs only a needless wake-up. */
static inline uint64_t interest_in(const struct connection *connection)
{
	return UINT64_C(1) << connection->serial % 64;
}

/* The time after `timeout`, which is NULL for none. */
uint64_t deadline_after(const struct timespec *timeout);
bool wait_is_over(const struct wait *wait);
/* Whether a signal that is being held off would have interrupted a socket call. */
bool wait_is_interrupted(const struct wait *wait);

/* Polls the CQs once, for the program. */
void wait_poll(void);
/*
 * Polls for a few microseconds or until a change. False, with nothing changed, once it is time to
 * sleep.
 */
bool wait_spin(struct wait *wait);

/* Lets others run for a moment and then polls, in a wait since `start` that nothing signals. */
void wait_briefly(uint64_t start);

/* Sleeps as a socket call does: -EINTR only without SA_RESTART, or with a deadline. */
int wait_sleep(struct wait *wait);
/* Sleeps in ppoll(). `fds` has WAIT_OWN_ENTRIES past `count`. A NULL mask is the caller's own. */
int wait_sleep_in_poll(struct wait *wait, struct pollfd *fds, nfds_t count, const sigset_t *mask);
/* Ends a wait whose time is up: -EINTR if `mask`, which may be NULL, lets a pending signal in. */
int wait_time_out(struct wait *wait, const sigset_t *mask);
/* Sleeps in ppoll() outside of any call, on a socket of the kernel's. Returns its events, or 0. */
short wait_for_kernel(const struct wait *wait, int fd, short events);
/* Sleeps on the set, to be woken through its bell. Returns how many events it has taken, if any. */
int wait_sleep_in_epoll(struct wait *wait, struct epoll_set *set, int fd,
			struct epoll_event *events, int count, const sigset_t *mask);

void waiters_wake(const struct connection *connection);
bool waiters_sleep_in(const struct epoll_set *set);
/* Whether any thread sleeps. */
bool waiters_need_events(void);
/*
 * A call is beginning. If that is in a signal handler, the call that it interrupted must look
 * again.
 */
void waiter_interrupted(void);
void waiters_after_fork(void);
