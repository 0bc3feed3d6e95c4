#include "preload/libc.h"

#include <dlfcn.h>

#define DEFINE_NEXT(name) void *_Atomic next_##name;
LIBC_FUNCTIONS(DEFINE_NEXT)

void *libc_find(void *_Atomic *cache, const char *name)
{
	void *function = dlsym(RTLD_NEXT, name);

	*cache = function;
	return function;
}

/* Now, since the first use may be in a signal handler, or between a dlopen() and its dlerror(). */
__attribute__((constructor)) static void find_all(void)
{
#define FIND_NEXT(name) libc_find(&next_##name, #name);
	LIBC_FUNCTIONS(FIND_NEXT)
}
