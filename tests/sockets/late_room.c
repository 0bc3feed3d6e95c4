/*
 * Preloaded behind the switch: has room come just after each send() has found none. The next send()
 * gets it, unless the thread has read the clock since, as it does when it waits.
 */
#include <dlfcn.h>
#include <errno.h>
#include <stdbool.h>
#include <sys/socket.h>
#include <time.h>

#define EXPORT __attribute__((visibility("default")))

static __thread bool is_on, has_room;
static __thread int refusals;

/* For this thread. Returns how many sends have found no room so far. */
EXPORT int make_room_late(bool on)
{
	is_on = on;
	return refusals;
}

EXPORT int clock_gettime(clockid_t clock, struct timespec *time)
{
	__typeof__(&clock_gettime) next = dlsym(RTLD_NEXT, "clock_gettime");

	has_room = false;
	return next(clock, time);
}

EXPORT ssize_t send(int fd, const void *bytes, size_t length, int flags)
{
	__typeof__(&send) next = dlsym(RTLD_NEXT, "send");

	has_room = is_on && !has_room;
	if (!has_room)
		return next(fd, bytes, length, flags);
	refusals++;
	errno = EAGAIN;
	return -1;
}
