#include "sockets/descriptors.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

#include "sockets/connection.h"
#include "sockets/epoll.h"
#include "sockets/libc.h"

enum {
	SMALL_NUMBERS = 64
};

static bool taken[SMALL_NUMBERS];

struct descriptor descriptors[MAX_DESCRIPTORS];
atomic_int descriptors_end;

void descriptor_set(int fd, enum kind kind, const void *object)
{
	if ((unsigned)fd >= MAX_DESCRIPTORS)
		return;
	descriptors[fd].reason = object;
	descriptors[fd].kind = kind;
	if (fd >= descriptors_end)
		descriptors_end = fd + 1;
}

int descriptor_find(const void *object, int start)
{
	for (int fd = start; fd < descriptors_end; fd++)
		if (descriptors[fd].reason == object && kind_of(fd) != KIND_PRIVATE)
			return fd;
	return -1;
}

void descriptor_release(int fd, bool still_open)
{
	enum kind kind = kind_of(fd);

	if (kind == KIND_FOREIGN)
		return;
	struct descriptor old = { .reason = descriptors[fd].reason };

	descriptor_set(fd, KIND_FOREIGN, NULL);
	if (kind == KIND_EPOLL)
		epoll_set_release(old.set, fd);
	else if (kind == KIND_UNCONNECTED || kind == KIND_SWITCHED)
		connection_release(old.connection, fd, still_open);
}

void descriptor_copy(int fd, int copy)
{
	enum kind kind = kind_of(fd);

	descriptor_release(copy, false);
	if (kind == KIND_FOREIGN || kind == KIND_PRIVATE)
		return;
	if (copy < MAX_DESCRIPTORS) {
		descriptor_set(copy, kind, descriptors[fd].reason);
		if (kind == KIND_EPOLL)
			epoll_set_hold(descriptors[fd].set);
		else if (kind == KIND_UNCONNECTED || kind == KIND_SWITCHED)
			descriptors[fd].connection->descriptors++;
	}
	if (copy <= STDERR_FILENO || copy >= MAX_DESCRIPTORS)
		connection_hand_back(fd, "it became a standard stream");
}

int private_dup(int fd)
{
	struct rlimit limit;
	int copy;

	getrlimit(RLIMIT_NOFILE, &limit);
	copy = fcntl(fd, F_DUPFD_CLOEXEC, (int)MIN(limit.rlim_cur, FD_SETSIZE) * 3 / 4);
	if (copy < 0)
		copy = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
	if (copy < 0)
		return -errno;
	descriptor_set(copy, KIND_PRIVATE, NULL);
	return copy;
}

int private_adopt(int fd)
{
	if (fd < 0)
		return -errno;
	int copy = private_dup(fd);

	if (copy < 0) {
		descriptor_set(fd, KIND_PRIVATE, NULL);
		return fd;
	}
	close(fd);
	return copy;
}

void private_close(int fd)
{
	if (fd < 0)
		return;
	descriptor_set(fd, KIND_FOREIGN, NULL);
	close(fd);
}

void small_numbers_take(void)
{
	struct rlimit limit;

	getrlimit(RLIMIT_NOFILE, &limit);
	for (int fd = eventfd(0, EFD_CLOEXEC); fd >= 0; fd = fcntl(fd, F_DUPFD_CLOEXEC, 0)) {
		if ((rlim_t)fd >= MIN(SMALL_NUMBERS, limit.rlim_cur / 2)) {
			close(fd);
			return;
		}
		taken[fd] = true;
	}
}

void small_numbers_free(void)
{
	int saved_errno = errno;

	for (int fd = 0; fd < SMALL_NUMBERS; fd++) {
		if (taken[fd])
			close(fd);
		taken[fd] = false;
	}
	errno = saved_errno;
}
