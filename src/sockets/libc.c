#include "sockets/libc.h"

#include <dlfcn.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>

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

/*
 * For a function that is newer than the glibc that the program runs with. The program still reaches
 * its hook, through syscall() or by looking for the name.
 */
static void *stand_in(const char *name)
{
	static const struct {
		const char *name;
		void *function;
	} all[] = {
		{ "close_range", old_close_range },
		{ "closefrom", old_closefrom },
		{ "epoll_pwait2", old_epoll_pwait2 },
		{ "execveat", old_execveat },
	};

	for (size_t i = 0; i < sizeof(all) / sizeof(*all); i++)
		if (!strcmp(all[i].name, name))
			return all[i].function;
	return NULL;
}

void *libc_find(void *_Atomic *cache, const char *name)
{
	void *function = dlsym(RTLD_NEXT, name) ?: stand_in(name);

	*cache = function;
	return function;
}
