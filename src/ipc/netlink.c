/* These make raw system calls, since the library's hooks are built on them. */
#include "ipc/netlink.h"

#include <errno.h>
#include <inttypes.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

int netlink_name_socket(int socket, const char *prefix, uint32_t number)
{
	struct sockaddr_un name = { .sun_family = AF_UNIX };
	uint64_t nonce; /* the kernel never gives two sockets the same cookie */

	if (syscall(SYS_getsockopt, socket, SOL_SOCKET, SO_COOKIE, &nonce,
		    &(socklen_t){ sizeof(nonce) }))
		return -errno;

	int length = snprintf(name.sun_path + 1, sizeof(name.sun_path) - 1,
			      "%s%" PRIu32 ":%" PRIx64, prefix, number, nonce);

	if (syscall(SYS_bind, socket, &name, offsetof(struct sockaddr_un, sun_path) + 1 + length))
		return -errno;
	return 0;
}

int64_t netlink_number_in_name(int socket, enum netlink_end end, const char *prefix)
{
	struct sockaddr_un name = { 0 };
	socklen_t size = sizeof(name) - 1;
	int cause = errno;
	int64_t number = -1;

	if (!syscall(end == NETLINK_THIS_END ? SYS_getsockname : SYS_getpeername, socket, &name,
		     &size) &&
	    name.sun_family == AF_UNIX && !name.sun_path[0] &&
	    !strncmp(name.sun_path + 1, prefix, strlen(prefix)))
		number = (uint32_t)strtoul(name.sun_path + 1 + strlen(prefix), NULL, 10);
	errno = cause;
	return number;
}
