/*
 * Keeps a program on the host and the fabric of the process that starts it, whatever that process
 * has done to the environment: emptied it, filtered it, or copied it from another host.
 *
 * The child of a vfork() calls exec in its parent's memory. So the mended environment is built on
 * the stack, where it leaves nothing behind.
 */
#include <alloca.h>
#include <dlfcn.h>
#include <errno.h>
#include <sys/syscall.h>

#include "base/exec_list.h"
#include "base/symbols.h"
#include "preload/hooks/notices.h"
#include "preload/libc.h"

static struct placement adopted;

EXPORT void weft_adopt_environment(void)
{
	/* Nested runs of two installations preload a copy of the library each. */
	void (*other_copy)(void) = dlsym(RTLD_NEXT, "weft_adopt_environment");

	placement_read(&adopted);
	if (other_copy)
		other_copy();
}

/* After a chroot(), the loader would complain of a library that it cannot find, in each program. */
static bool is_in_reach(const char *path)
{
	int cause = errno;
	bool found = !syscall(SYS_faccessat, AT_FDCWD, path, R_OK);

	errno = cause;
	return found;
}

/* Fills in the settings for a new program. Returns the room that they need, or 0 for no change. */
static size_t plan(struct settings *settings, char *const *environment)
{
	const char *library = this_library()->l_name;

	if (!session_configured())
		return 0;
	*settings = (struct settings){ .remove = environment_is_off(environment) };
	settings_add_placement(settings, adopted.directory[0] ? &adopted : session_placement());
	settings_add_library(settings, library);
	settings_add_middleware(settings);

	size_t room = environment_room(environment, settings);

	return room && (settings->remove || is_in_reach(library)) ? room : 0;
}

/* Points the variable at a mended environment, which lasts until the calling function returns. */
#define MEND(environment)                                                                          \
	do {                                                                                       \
		struct settings settings;                                                          \
		size_t room = plan(&settings, environment);                                        \
		if (room)                                                                          \
			(environment) = environment_apply(environment, &settings, alloca(room));   \
	} while (0)

EXPORT int execve(const char *path, char *const arguments[], char *const *environment)
{
	MEND(environment);
	return NOTICED_EXEC(NEXT(execve)(path, arguments, environment));
}

EXPORT int execveat(int directory, const char *path, char *const arguments[],
		    char *const *environment, int flags)
{
	MEND(environment);
	return NOTICED_EXEC(NEXT(execveat)(directory, path, arguments, environment, flags));
}

EXPORT int fexecve(int fd, char *const arguments[], char *const *environment)
{
	MEND(environment);
	return NOTICED_EXEC(NEXT(fexecve)(fd, arguments, environment));
}

EXPORT int execvpe(const char *file, char *const arguments[], char *const *environment)
{
	MEND(environment);
	return NOTICED_EXEC(NEXT(execvpe)(file, arguments, environment));
}

OTHER_FORMS_OF_EXEC()

#define SPAWN(name)                                                                                \
	EXPORT int name(int *child, const char *file, const posix_spawn_file_actions_t *actions,   \
			const posix_spawnattr_t *attributes, char *const arguments[],              \
			char *const *environment)                                                  \
	{                                                                                          \
		MEND(environment);                                                                 \
		return NEXT(name)(child, file, actions, attributes, arguments, environment);       \
	}

SPAWN(posix_spawn)
SPAWN(posix_spawnp)
SPAWN(pidfd_spawn)
SPAWN(pidfd_spawnp)

/*
 * The calls below start their shell inside libc, with `environ` and past every hook. So that is
 * mended, and for good: other threads may be reading it, or be about to start a shell of their own.
 * For their sake, and as in setenv(), what it pointed at is neither changed nor freed.
 */
static void mend_own_environment(void)
{
	static void *_Atomic blocks; /* a list, so that leak checkers find them all */
	char **old = environ;
	struct settings settings;
	size_t room = plan(&settings, old);
	void **block = room ? malloc(sizeof(*block) + room) : NULL;

	if (!block)
		return;
	*block = atomic_exchange(&blocks, block);
	__atomic_store_n(&environ, environment_apply(old, &settings, block + 1), __ATOMIC_RELEASE);
}

EXPORT int system(const char *command)
{
	mend_own_environment();
	return NEXT(system)(command);
}

EXPORT FILE *popen(const char *command, const char *mode)
{
	mend_own_environment();
	return NEXT(popen)(command, mode);
}

EXPORT int wordexp(const char *words, wordexp_t *result, int flags)
{
	if (!(flags & WRDE_NOCMD))
		mend_own_environment();
	return NEXT(wordexp)(words, result, flags);
}
