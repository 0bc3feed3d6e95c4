#include "preload/hooks/notices.h"

#include <errno.h>
#include <linux/magic.h>
#include <sys/syscall.h>

#include "preload/libc.h"

const struct notices *_Atomic notices;

bool file_is_memory(int fd)
{
	struct statfs system;

	return !fstatfs(fd, &system) &&
	       (system.f_type == TMPFS_MAGIC || system.f_type == HUGETLBFS_MAGIC);
}

static bool is_watched(void)
{
	return notices && notices->may_be_aliased();
}

static void notice_length(int fd, off_t length)
{
	struct stat status;

	if (!NEXT(fstat)(fd, &status) && length < status.st_size && file_is_memory(fd))
		notices->before_shortening();
}

EXPORT int ftruncate(int fd, off_t length)
{
	if (is_watched())
		notice_length(fd, length);
	return NEXT(ftruncate)(fd, length);
}

EXPORT int truncate(const char *path, off_t length)
{
	int fd = is_watched() ? syscall(SYS_openat, AT_FDCWD, path, O_PATH | O_CLOEXEC) : -1;

	if (fd >= 0) {
		notice_length(fd, length);
		syscall(SYS_close, fd);
	}
	return NEXT(truncate)(path, length);
}

EXPORT_ALIAS(ftruncate, ftruncate64);
EXPORT_ALIAS(truncate, truncate64);
