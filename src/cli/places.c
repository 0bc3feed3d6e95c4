#include "cli/places.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/user.h"
#include "cli/fabric_options.h"
#include "ipc/directory.h"
#include "ipc/message.h"

/* Programs that drop root must be able to pass through on their way to root's fabric. */
static mode_t parent_mode(void)
{
	return true_user() ? 0700 : 0711;
}

static char *find_parent(void)
{
	const char *chosen = g_getenv("WEFT_RUNTIME_DIR");
	char standard[32];

	if (!chosen || !*chosen) {
		directory_default_parent(standard);
		return g_strdup(standard);
	}

	/* Programs compare paths with it, so it must be the one that the kernel gives. */
	char *path = g_mkdir_with_parents(chosen, parent_mode()) ? NULL : realpath(chosen, NULL);

	if (!path)
		fail("WEFT_RUNTIME_DIR: %s: %s", chosen, g_strerror(errno));
	if (strlen(path) > FABRIC_PATH_SIZE - 100 || !g_utf8_validate(path, -1, NULL))
		fail("WEFT_RUNTIME_DIR must be UTF-8, of at most %d bytes", FABRIC_PATH_SIZE - 100);
	return path;
}

static const char *parent(void)
{
	static char *path;

	if (!path)
		path = find_parent();
	return path;
}

const struct place *place_selected(void)
{
	static struct place place;

	if (place.name)
		return &place;

	const char *name = option_fabric();
	const char *outer = g_getenv(ENV_FABRIC);
	const char *outer_directory = g_getenv(ENV_FABRIC_DIR);

	place.named = name;
	place.enclosing = outer && outer_directory && !option_private() &&
			  (!name || g_str_equal(name, outer));
	if (place.enclosing)
		place.name = g_strdup(outer);
	else if (option_private())
		place.name = g_strdup_printf("private-%d-%06x", getpid(), g_random_int() >> 8);
	else
		place.name = g_strdup(name ? name : "default");
	place.directory = place.enclosing ? g_strdup(outer_directory)
					  : g_strconcat(parent(), "/", place.name,
							FABRIC_DIRECTORY_SUFFIX, NULL);
	return &place;
}

/* By the system call, since under fakeroot fstat() says that all files are root's. */
static int true_fstat(int fd, struct stat *status)
{
	return syscall(SYS_fstat, fd, status);
}

/* -1 if it does not exist. Fails if another user could have put it there, or things in it. */
static int open_own_directory(int base, const char *name, const char *path)
{
	int fd = openat(base, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	struct stat status;

	if (fd < 0 && errno == ENOENT)
		return -1;
	if (fd < 0 || true_fstat(fd, &status))
		fail("cannot use %s: %s; set WEFT_RUNTIME_DIR to a directory of your own", path,
		     g_strerror(errno));
	if (status.st_uid != true_user() || status.st_mode & (S_IWGRP | S_IWOTH))
		fail("%s must belong to you and be writable by nobody else; mend that, or set "
		     "WEFT_RUNTIME_DIR to a directory that is",
		     path);
	return fd;
}

/* A directory that was removed before we got its lock is nobody's. */
static bool lock(int directory)
{
	struct stat status;

	return !flock(directory, LOCK_EX | LOCK_NB) && !fstat(directory, &status) &&
	       status.st_nlink;
}

static int make_own_directory(int base, const char *name, const char *path)
{
	/* With no base, the last fabric has just removed it; the caller tries again. */
	if (mkdirat(base, name, 0700) && errno != EEXIST && (errno != ENOENT || base == AT_FDCWD))
		fail("cannot make %s: %s; set WEFT_RUNTIME_DIR to a directory of your own", path,
		     g_strerror(errno));
	return open_own_directory(base, name, path);
}

int place_claim(const struct place *place)
{
	g_autofree char *name = g_path_get_basename(place->directory);
	int base = make_own_directory(AT_FDCWD, parent(), parent());
	int fd = base < 0 ? -1 : make_own_directory(base, name, place->directory);

	if (!true_user() && !*(g_getenv("WEFT_RUNTIME_DIR") ?: ""))
		fchmod(base, parent_mode());
	close(base);
	if (fd < 0 || !lock(fd)) {
		close(fd);
		return -1;
	}
	directory_empty(place->directory);
	return fd;
}

void place_clear(const char *directory)
{
	int fd = open(directory, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	struct stat status;

	if (fd < 0)
		return;
	if (g_str_has_suffix(directory, FABRIC_DIRECTORY_SUFFIX) && !true_fstat(fd, &status) &&
	    status.st_uid == true_user() && lock(fd))
		directory_remove(directory);
	close(fd);
}

static int by_name(const void *a, const void *b)
{
	return strcmp(*(char *const *)a, *(char *const *)b);
}

GStrv places_survey(void)
{
	int base = open_own_directory(AT_FDCWD, parent(), parent());
	g_autoptr(GDir) listing = base < 0 ? NULL : g_dir_open(parent(), 0, NULL);
	GPtrArray *names = g_ptr_array_new();
	const char *entry;

	while (listing && (entry = g_dir_read_name(listing))) {
		g_autofree char *directory = g_build_filename(parent(), entry, NULL);

		if (!g_str_has_suffix(entry, FABRIC_DIRECTORY_SUFFIX))
			continue;
		place_clear(directory);
		if (!faccessat(base, entry, F_OK, 0))
			g_ptr_array_add(
				names,
				g_strndup(entry, strlen(entry) - strlen(FABRIC_DIRECTORY_SUFFIX)));
	}
	close(base);
	g_ptr_array_sort(names, by_name);
	g_ptr_array_add(names, NULL);
	return (GStrv)g_ptr_array_free(names, false);
}
