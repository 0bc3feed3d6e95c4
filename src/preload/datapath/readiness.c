/*
 * An event loop sleeps in epoll_wait() or poll(), and not in ibv_get_cq_event(). Waking it there
 * costs its peer more than the request itself. So a thread that has just taken a completion event
 * first spins: it makes its own call again and again, with a timeout of 0.
 *
 * A signal whose handler runs during the spin does not interrupt the call, just as if it had come
 * a moment before. So only a call that will soon return by itself begins with a spin.
 */
#include <poll.h>
#include <sys/epoll.h>

#include "preload/datapath/wait.h"
#include "preload/libc.h"

struct epoll_call {
	int set;
	struct epoll_event *events;
	int count;
};

static int look_at_set(const void *argument)
{
	const struct epoll_call *call = argument;

	return NEXT(epoll_wait)(call->set, call->events, call->count, 0);
}

EXPORT int epoll_wait(int set, struct epoll_event *events, int count, int timeout)
{
	return spin_in_loop(look_at_set, &(struct epoll_call){ set, events, count }, timeout)
		       ?: NEXT(epoll_wait)(set, events, count, timeout);
}

/* A caller that gives a mask wants to lose no signal. */
EXPORT int epoll_pwait(int set, struct epoll_event *events, int count, int timeout,
		       const sigset_t *mask)
{
	struct epoll_call call = { set, events, count };
	int ready = mask ? 0 : spin_in_loop(look_at_set, &call, timeout);

	return ready ?: NEXT(epoll_pwait)(set, events, count, timeout, mask);
}

struct poll_call {
	struct pollfd *fds;
	nfds_t count;
};

static int look_at_list(const void *argument)
{
	const struct poll_call *call = argument;

	return NEXT(poll)(call->fds, call->count, 0);
}

/* glibc declares the entries write-only, which has gcc take them for uninitialised. */
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

EXPORT int poll(struct pollfd *fds, nfds_t count, int timeout)
{
	return spin_in_loop(look_at_list, &(struct poll_call){ fds, count }, timeout)
		       ?: NEXT(poll)(fds, count, timeout);
}

EXPORT int __poll_chk(struct pollfd *fds, nfds_t count, int timeout, size_t room)
{
	return room / sizeof(*fds) < count ? NEXT(__poll_chk)(fds, count, timeout, room)
					   : poll(fds, count, timeout);
}
