#include "preload/libc.h"

#include <errno.h>
#include <sys/syscall.h>

#include "base/symbols.h"

#define DEFINE_NEXT(name) void *_Atomic next_##name;
LIBC_FUNCTIONS(DEFINE_NEXT)

#if !__GLIBC_PREREQ(2, 33)
/* Such a glibc has these four only under other names, which also take the layout's version. */
static void *_Atomic next___xstat, *_Atomic next___lxstat;
static void *_Atomic next___fxstat, *_Atomic next___fxstatat;

static int old_stat(const char *path, struct stat *status)
{
	return NEXT(__xstat)(_STAT_VER, path, status);
}

static int old_lstat(const char *path, struct stat *status)
{
	return NEXT(__lxstat)(_STAT_VER, path, status);
}

static int old_fstat(int fd, struct stat *status)
{
	return NEXT(__fxstat)(_STAT_VER, fd, status);
}

static int old_fstatat(int directory, const char *path, struct stat *status, int flags)
{
	return NEXT(__fxstatat)(_STAT_VER, directory, path, status, flags);
}
#endif

static int old_execveat(int directory, const char *path, char *const arguments[],
			char *const environment[], int flags)
{
	return (int)syscall(SYS_execveat, directory, path, arguments, environment, flags);
}

/* A program that has found our hook by its name then does as on a kernel that is too old. */
static int old_pidfd_spawn(int *child, const char *file, const posix_spawn_file_actions_t *actions,
			   const posix_spawnattr_t *attributes, char *const arguments[],
			   char *const environment[])
{
	return ENOSYS;
}

static const struct stand_in stand_ins[] = {
#if !__GLIBC_PREREQ(2, 33)
	{ "stat", old_stat },
	{ "lstat", old_lstat },
	{ "fstat", old_fstat },
	{ "fstatat", old_fstatat },
#endif
	{ "execveat", old_execveat },
	{ "pidfd_spawn", old_pidfd_spawn },
	{ "pidfd_spawnp", old_pidfd_spawn },
	{ NULL },
};

/* Where dlsym() finds nothing, the program's dlerror() would say so. */
void *libc_find(void *_Atomic *cache, const char *name)
{
	void *function = find_next(name) ?: find_stand_in(stand_ins, name);

	*cache = function;
	return function;
}

/* Now, since at the first use another thread may be changing the list of libraries. */
__attribute__((constructor)) static void find_all(void)
{
#define FIND_NEXT(name) libc_find(&next_##name, #name);
	LIBC_FUNCTIONS(FIND_NEXT)
}
