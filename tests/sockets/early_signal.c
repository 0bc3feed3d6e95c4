/* Preloaded behind the switch: has a handler use a connection just before its thread sleeps. */
#include <dlfcn.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

static _Thread_local int socket_to_use = -1;

/* Sleeps, writes to the socket, and sleeps again while that arrives. */
static void handle(int number)
{
	struct pollfd silent = { socket_to_use, POLLIN };

	socket_to_use = -1;
	if (poll(&silent, 1, 5) || write(silent.fd, "x", 1) != 1 || poll(&silent, 1, 5))
		abort();
}

/* The signal comes before this thread's next sleep in the kernel. */
__attribute__((visibility("default"))) void use_before_next_sleep(int fd)
{
	sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = handle }, NULL);
	socket_to_use = fd;
}

__attribute__((visibility("default"))) int
ppoll(struct pollfd *fds, nfds_t count, const struct timespec *timeout, const sigset_t *mask)
{
	__typeof__(&ppoll) next = dlsym(RTLD_NEXT, "ppoll");

	if (socket_to_use >= 0 && !timeout)
		raise(SIGUSR1);
	return next(fds, count, timeout, mask);
}

__attribute__((visibility("default"))) int epoll_pwait(int set, struct epoll_event *events,
						       int count, int timeout, const sigset_t *mask)
{
	__typeof__(&epoll_pwait) next = dlsym(RTLD_NEXT, "epoll_pwait");

	if (socket_to_use >= 0 && timeout < 0)
		raise(SIGUSR1);
	return next(set, events, count, timeout, mask);
}
