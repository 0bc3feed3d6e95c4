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

uint64_t socket_cookie(int fd)
{
	int saved_errno = errno;
	uint64_t cookie = 0;

	NEXT(getsockopt)(fd, SOL_SOCKET, SO_COOKIE, &cookie, &(socklen_t){ sizeof(cookie) });
	errno = saved_errno;
	return cookie;
}

bool descriptor_is_stale(int fd)
{
	return kind_of(fd) >= KIND_UNCONNECTED && socket_cookie(fd) != descriptors[fd].cookie;
}

enum kind checked_kind(int fd)
{
	struct call call;

	if (!inside && descriptor_is_stale(fd)) {
		call_begin(&call);
		if (descriptor_is_stale(fd))
			descriptor_release(fd, false);
		call_end(&call);
	}
	return hooked_kind(fd);
}

void descriptor_set(int fd, enum kind kind, const void *object)
{
	if ((unsigned)fd >= MAX_DESCRIPTORS)
		return;
	if (kind >= KIND_UNCONNECTED && kind_of(fd) < KIND_UNCONNECTED) {
		descriptors[fd].cookie = socket_cookie(fd);
		descriptors[fd].error = 0;
	}
	descriptors[fd].reason = object;
	descriptors[fd].kind = kind;
	if (fd >= descriptors_end)
		descriptors_end = fd + 1;
}

/* For all of the socket's descriptors. */
static void set_error(int fd, int error)
{
	for (int other = 0; other < descriptors_end; other++)
		if (kind_of(other) >= KIND_SWITCHED &&
		    descriptors[other].cookie == descriptors[fd].cookie)
			descriptors[other].error = error;
}

void descriptor_keep_error(int fd, int error)
{
	if (kind_of(fd) >= KIND_SWITCHED)
		set_error(fd, error);
}

int descriptor_take_error(int fd)
{
	int error = kind_of(fd) > KIND_SWITCHED ? descriptors[fd].error : 0;

	if (error)
		set_error(fd, 0);
	return error;
}

int library_descriptor_made(int fd)
{
	if (inside && kind_of(fd) == KIND_FOREIGN)
		descriptor_set(fd, KIND_LIBRARY, NULL);
	return fd;
}

void library_descriptor_closed(int fd)
{
	if (inside && kind_of(fd) == KIND_LIBRARY)
		descriptor_set(fd, KIND_FOREIGN, NULL);
}

void descriptors_after_fork(void)
{
	for (int fd = 0; fd < descriptors_end; fd++)
		library_descriptor_closed(fd);
}

int descriptor_find(const void *object, int start)
{
	for (int fd = start; fd < descriptors_end; fd++)
		if (descriptors[fd].reason == object && !is_hidden(kind_of(fd)))
			return fd;
	return -1;
}

void descriptor_release(int fd, bool still_open)
{
	enum kind kind = kind_of(fd);

	if (kind == KIND_FOREIGN)
		return;
	struct descriptor old = { .reason = descriptors[fd].reason };

	/* Closing a direct one does nothing to the descriptor that anchor_of() does not check. */
	if (kind != KIND_SWITCHED || !old.connection->direct)
		still_open = still_open && !descriptor_is_stale(fd);
	descriptor_set(fd, KIND_FOREIGN, NULL);
	if (kind == KIND_EPOLL)
		epoll_set_release(old.set, fd);
	else if (kind == KIND_UNCONNECTED || kind == KIND_SWITCHED)
		connection_release(old.connection, fd, still_open);
}

void descriptor_copy(int fd, int copy)
{
	descriptor_release(copy, false);
	if (descriptor_is_stale(fd))
		descriptor_release(fd, false);

	enum kind kind = kind_of(fd);

	if (kind == KIND_FOREIGN || is_hidden(kind))
		return;
	if (copy < MAX_DESCRIPTORS) {
		descriptor_set(copy, kind, descriptors[fd].reason);
		if (kind == KIND_EPOLL)
			epoll_set_hold(descriptors[fd].set);
		if (kind == KIND_UNCONNECTED || kind == KIND_SWITCHED) {
			descriptors[fd].connection->descriptors++;
			connection_forbid_direct(descriptors[fd].connection);
		}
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
