/*
 * A sysfs file gives its present value whenever it is read from the start. The daemon replaces a
 * file to change it, so a descriptor that goes back to the start is moved to the newest file.
 */
#include <errno.h>
#include <sys/syscall.h>

#include "preload/hooks/tree.h"
#include "preload/libc.h"

/* Puts the file in the descriptor's place, at the same offset. False if it cannot be opened. */
static bool move_to(int fd, const char *path, int flags)
{
	int opened = (int)syscall(SYS_openat, AT_FDCWD, path, flags | O_CLOEXEC);

	if (opened < 0)
		return false;
	NEXT(lseek)(opened, NEXT(lseek)(fd, 0, SEEK_CUR), SEEK_SET);
	syscall(SYS_dup3, opened, fd, NEXT(fcntl)(fd, F_GETFD) & FD_CLOEXEC ? O_CLOEXEC : 0);
	syscall(SYS_close, opened);
	return true;
}

/* False, with ENODEV, if the file has gone with its device. No read succeeds from then on. */
static bool renew(int fd)
{
	char buffer[TREE_PATH_SIZE];
	int cause = errno;
	const char *path = tree_path_of_file(fd, buffer);
	bool gone = path && !move_to(fd, path, O_RDONLY) && errno == ENOENT;

	if (gone) {
		snprintf(buffer, sizeof(buffer), "/proc/self/fd/%d", fd);
		move_to(fd, buffer, O_PATH);
	}
	errno = gone ? ENODEV : cause;
	return !gone;
}

static bool may_seek(int fd, off_t offset, int whence)
{
	return offset || whence != SEEK_SET || renew(fd);
}

/* A stream may have no descriptor, which is no error here. */
static int descriptor_of(FILE *stream)
{
	int cause = errno;
	int fd = fileno(stream);

	errno = cause;
	return fd;
}

EXPORT off_t lseek(int fd, off_t offset, int whence)
{
	return may_seek(fd, offset, whence) ? NEXT(lseek)(fd, offset, whence) : -1;
}
EXPORT_ALIAS(lseek, lseek64);

EXPORT ssize_t pread(int fd, void *buffer, size_t length, off_t offset)
{
	return may_seek(fd, offset, SEEK_SET) ? NEXT(pread)(fd, buffer, length, offset) : -1;
}
EXPORT_ALIAS(pread, pread64);

EXPORT ssize_t __pread_chk(int fd, void *buffer, size_t length, off_t offset, size_t room)
{
	return may_seek(fd, offset, SEEK_SET) ? NEXT(__pread_chk)(fd, buffer, length, offset, room)
					      : -1;
}
EXPORT_ALIAS(__pread_chk, __pread64_chk);

EXPORT int fseek(FILE *stream, long offset, int whence)
{
	return may_seek(descriptor_of(stream), offset, whence) ? NEXT(fseek)(stream, offset, whence)
							       : -1;
}
EXPORT_ALIAS(fseek, fseeko);
EXPORT_ALIAS(fseek, fseeko64);

EXPORT void rewind(FILE *stream)
{
	renew(descriptor_of(stream));
	NEXT(rewind)(stream);
}
