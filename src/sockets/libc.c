#include "sockets/libc.h"

#include <dlfcn.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "base/symbols.h"

static int old_close_range(unsigned first, unsigned last, int flags)
{
	return (int)NEXT(syscall)(SYS_close_range, first, last, flags);
}

/* Called only where the kernel has no close_range either. */
static void old_closefrom(int first)
{
	struct rlimit limit;

	getrlimit(RLIMIT_NOFILE, &limit);
	for (int fd = first; fd < (long)limit.rlim_max; fd++)
		NEXT(close)(fd);
}

static int old_epoll_pwait2(int epoll, struct epoll_event *events, int count,
			    const struct timespec *timeout, const sigset_t *mask)
{
	return (int)NEXT(syscall)(SYS_epoll_pwait2, epoll, events, count, timeout, mask, _NSIG / 8);
}

static int old_execveat(int directory, const char *path, char *const arguments[],
			char *const environment[], int flags)
{
	return (int)NEXT(syscall)(SYS_execveat, directory, path, arguments, environment, flags);
}

/* The program reaches their hooks all the same, through syscall() or by looking for the name. */
static const struct stand_in stand_ins[] = {
	{ "close_range", old_close_range },
	{ "closefrom", old_closefrom },
	{ "epoll_pwait2", old_epoll_pwait2 },
	{ "execveat", old_execveat },
	{ NULL },
};

/* Other threads may be running by now, so find_next() is asked only for what it will find. */
void *libc_find(void *_Atomic *cache, const char *name)
{
	void *function = dlsym(RTLD_NEXT, name) ? find_next(name) : find_stand_in(stand_ins, name);

	*cache = function;
	return function;
}
