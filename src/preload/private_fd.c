#include "preload/private_fd.h"

#include <sys/resource.h>
#include <sys/syscall.h>

#include "preload/libc.h"

enum {
	HIGH_FD = 512
};

void private_fd_identify(struct private_fd *private, int fd)
{
	struct stat status = { 0 };

	NEXT(fstat)(fd, &status);
	*private = (struct private_fd){ fd, status.st_dev, status.st_ino };
}

void private_fd_adopt(struct private_fd *private, int fd)
{
	struct rlimit limit;

	getrlimit(RLIMIT_NOFILE, &limit);

	int floor = limit.rlim_cur / 2 < HIGH_FD ? limit.rlim_cur / 2 : HIGH_FD;
	int high = fd < floor ? NEXT(fcntl)(fd, F_DUPFD_CLOEXEC, floor) : -1;

	if (high >= 0) {
		syscall(SYS_close, fd);
		fd = high;
	}
	private_fd_identify(private, fd);
}

bool private_fd_valid(const struct private_fd *private)
{
	struct stat status;

	return private->inode && !NEXT(fstat)(private->fd, &status) &&
	       status.st_ino == private->inode && status.st_dev == private->device;
}

void private_fd_close(struct private_fd *private)
{
	if (private_fd_valid(private))
		syscall(SYS_close, private->fd);
	private->inode = 0;
}
