#include "sockets/heir.h"

#include <dirent.h>
#include <errno.h>

#include "sockets/anchor.h"
#include "sockets/descriptors.h"
#include "sockets/libc.h"

enum {
	/* For F_SETSIG, which means nothing without O_ASYNC. glibc keeps this signal for itself. */
	MARK = 33,
	LOOK_INTERVAL_MS = 2,
};

/* If the peer's answer lies untaken for so long, no process is left to take it. */
#define ORPHAN_TIMEOUT (12 * SECONDS)

static bool is_held(int fd)
{
	return NEXT(fcntl)(fd, F_GETSIG) == MARK;
}

void heir_hold(int fd)
{
	NEXT(fcntl)(fd, F_SETSIG, MARK);
}

void heir_release(int fd)
{
	if (is_held(fd))
		NEXT(fcntl)(fd, F_SETSIG, 0);
}

static int give_up(int fd, int error)
{
	anchor_abort(fd);
	heir_release(fd);
	return -error;
}

static int refuse(int fd)
{
	union address peer = { 0 };

	address_of_peer(&peer, fd);
	complain_of_tcp(&peer, "another program inherited it");
	return give_up(fd, ERROR_NOT_RDMA);
}

int heir_await(int fd, uint64_t deadline)
{
	uint64_t quiet_at = now();

	while (is_held(fd)) {
		if (settings.require_rdma)
			return refuse(fd);
		if (now() >= deadline)
			return -EAGAIN;
		if (!NEXT(poll)(&(struct pollfd){ fd, POLLIN }, 1, 0))
			quiet_at = now();
		if (now() - quiet_at > ORPHAN_TIMEOUT)
			return give_up(fd, ECONNRESET);
		NEXT(poll)(NULL, 0, LOOK_INTERVAL_MS);
	}
	atomic_compare_exchange_strong(&descriptors[fd].kind, &(enum kind){ KIND_INHERITED },
				       KIND_TCP);
	return 0;
}

__attribute__((constructor)) static void find_inheritance(void)
{
	int saved_errno = errno;
	DIR *directory = opendir("/proc/self/fd");

	for (struct dirent *entry; directory && (entry = readdir(directory));) {
		int fd = strtol(entry->d_name, NULL, 10);

		if (is_held(fd) && kind_of(fd) == KIND_FOREIGN)
			descriptor_set(fd, KIND_INHERITED, "another program left it to this one");
	}
	if (directory)
		closedir(directory);
	errno = saved_errno;
}
