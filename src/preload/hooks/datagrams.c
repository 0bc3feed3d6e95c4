/*
 * A UDP datagram for a host's address comes from the sender's host. The kernel would give it
 * 127.0.0.1, which to the receiver means itself. Datagram rsockets, for one, find their peer's
 * port on the fabric by that address.
 */
#include <errno.h>
#include <netinet/in.h>
#include <string.h>
#include <sys/syscall.h>

#include "preload/hooks/names.h"
#include "preload/hooks/netlink.h"
#include "preload/libc.h"

/*
 * Whether the kernel would have to choose this socket's source address for a host. If so, `source`
 * is the right one, with the socket's port or 0. Keeps errno.
 */
static bool needs_source(int fd, const void *destination, socklen_t length,
			 struct sockaddr_in *source)
{
	const struct sockaddr_in *to = destination;
	socklen_t source_size = sizeof(*source), protocol_size = sizeof(int);
	int protocol, cause = errno;

	if (!to || length < sizeof(*to) || to->sin_family != AF_INET ||
	    !names_source_for(to->sin_addr))
		return false;

	bool needs =
		!syscall(SYS_getsockopt, fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &protocol_size) &&
		protocol == IPPROTO_UDP && !syscall(SYS_getsockname, fd, source, &source_size) &&
		source->sin_family == AF_INET && source->sin_addr.s_addr == INADDR_ANY;

	source->sin_addr.s_addr = names_source_for(to->sin_addr);
	errno = cause;
	return needs;
}

static ssize_t send_from(int fd, struct msghdr message, int flags, struct in_addr source)
{
	struct in_pktinfo info = { .ipi_spec_dst = source };
	union {
		struct cmsghdr header;
		char room[CMSG_SPACE(sizeof(info))];
	} control = { .room = { 0 } };

	control.header.cmsg_len = CMSG_LEN(sizeof(info));
	control.header.cmsg_level = IPPROTO_IP;
	control.header.cmsg_type = IP_PKTINFO;
	memcpy(CMSG_DATA(&control.header), &info, sizeof(info));
	message.msg_control = &control;
	message.msg_controllen = sizeof(control);
	return NEXT(sendmsg)(fd, &message, flags);
}

EXPORT ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
	struct sockaddr_in source;

	if (message)
		netlink_notice_own_libibverbs(fd, message);
	if (message && !message->msg_controllen &&
	    needs_source(fd, message->msg_name, message->msg_namelen, &source))
		return send_from(fd, *message, flags, source.sin_addr);
	return NEXT(sendmsg)(fd, message, flags);
}

EXPORT ssize_t sendto(int fd, const void *data, size_t size, int flags,
		      __CONST_SOCKADDR_ARG address, socklen_t length)
{
	struct msghdr message = { .msg_name = (void *)address.__sockaddr__,
				  .msg_namelen = length,
				  .msg_iov = &(struct iovec){ (void *)data, size },
				  .msg_iovlen = 1 };
	struct sockaddr_in source;

	if (needs_source(fd, message.msg_name, length, &source))
		return send_from(fd, message, flags, source.sin_addr);
	return NEXT(sendto)(fd, data, size, flags, address, length);
}
