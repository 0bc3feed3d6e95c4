/* RDMA netlink leads to the daemon. The kernel's would show the machine's real adapters. */
#include "preload/hooks/netlink.h"

#include <errno.h>
#include <linux/netlink.h>
#include <rdma/rdma_netlink.h>
#include <string.h>
#include <sys/syscall.h>

#include "ipc/netlink.h"
#include "preload/libc.h"

static bool is_ours(int fd)
{
	return netlink_number_in_name(fd, NETLINK_OTHER_END, NETLINK_DAEMON_PREFIX) >= 0;
}

/* Like a look at sysfs, this does not attach the process. The socket, or a negative errno. */
static int ask_for_socket(void)
{
	const char *host = session_host_name();
	int daemon = session_connect();
	struct message message;

	/* With no daemon, it is a machine whose kernel has no RDMA. */
	if (daemon < 0)
		return daemon == -EMFILE ? daemon : -EPROTONOSUPPORT;
	message_init(&message, MSG_NETLINK, host, strlen(host) + 1);

	int err = message_send(daemon, &message) ?: message_receive(daemon, &message);

	syscall(SYS_close, daemon);
	if (err)
		return -EPROTONOSUPPORT;
	return message.header.status ?: message.fd_count ? message.fds[0] : -EMFILE;
}

EXPORT int socket(int domain, int type, int protocol)
{
	if (domain != AF_NETLINK || protocol != NETLINK_RDMA || !session_configured())
		return NEXT(socket)(domain, type, protocol);

	int kind = type & ~(SOCK_CLOEXEC | SOCK_NONBLOCK);
	int fd = kind == SOCK_RAW || kind == SOCK_DGRAM ? ask_for_socket() : -ESOCKTNOSUPPORT;

	if (fd < 0) {
		errno = -fd;
		return -1;
	}
	if (!(type & SOCK_CLOEXEC))
		NEXT(fcntl)(fd, F_SETFD, 0);
	if (type & SOCK_NONBLOCK)
		NEXT(fcntl)(fd, F_SETFL, O_NONBLOCK);
	return fd;
}

bool netlink_is_addressed(int fd, const struct sockaddr *address, socklen_t length)
{
	return address && length >= sizeof(struct sockaddr_nl) &&
	       address->sa_family == AF_NETLINK && is_ours(fd);
}

/* Only libibverbs's ibv_get_device_list() asks for a device's uverbs file, and ours replaces that.
 */
void netlink_notice_own_libibverbs(int fd, const struct msghdr *message)
{
	static atomic_bool told;
	const struct iovec *request = message->msg_iov;
	struct nlmsghdr header;

	if (!netlink_is_addressed(fd, message->msg_name, message->msg_namelen) ||
	    !message->msg_iovlen || request->iov_len < sizeof(header))
		return;
	memcpy(&header, request->iov_base, sizeof(header));
	if (header.nlmsg_type == RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_GET_CHARDEV) &&
	    memmem(request->iov_base, request->iov_len, "uverbs", sizeof("uverbs")) &&
	    !atomic_exchange(&told, true))
		session_complain(
			"%s calls libibverbs.a, or a libibverbs loaded with RTLD_DEEPBIND, "
			"so it will see no device; link it against libibverbs.so",
			program_invocation_short_name);
}

/* 0 until it is bound. */
static uint32_t port_id(int fd)
{
	int64_t number = netlink_number_in_name(fd, NETLINK_THIS_END, NETLINK_PROGRAM_PREFIX);

	return number < 0 ? 0 : number;
}

/* Answers go by the socket, so two may have one port id. Nothing is ever sent to a group. */
EXPORT int bind(int fd, __CONST_SOCKADDR_ARG address, socklen_t length)
{
	int result = NEXT(bind)(fd, address, length);

	if (!result || errno != EINVAL || !netlink_is_addressed(fd, address.__sockaddr__, length))
		return result;

	uint32_t wanted = ((const struct sockaddr_nl *)address.__sockaddr__)->nl_pid;

	if (port_id(fd))
		return wanted == port_id(fd) ? 0 : -1;
	return netlink_name_socket(fd, NETLINK_PROGRAM_PREFIX, wanted ?: (uint32_t)getpid()) ? -1
											     : 0;
}

static void give_address(uint32_t port, void *address, socklen_t room, socklen_t *length)
{
	struct sockaddr_nl name = { .nl_family = AF_NETLINK, .nl_pid = port };

	memcpy(address, &name, room < sizeof(name) ? room : sizeof(name));
	*length = sizeof(name);
}

static bool is_unix(const struct sockaddr *address, socklen_t room)
{
	return room >= sizeof(address->sa_family) && address->sa_family == AF_UNIX;
}

EXPORT int getsockname(int fd, __SOCKADDR_ARG address, socklen_t *length)
{
	socklen_t room = address_room(address.__sockaddr__, length);
	int result = NEXT(getsockname)(fd, address, length);

	if (!result && is_unix(address.__sockaddr__, room) && is_ours(fd))
		give_address(port_id(fd), address.__sockaddr__, room, length);
	return result;
}

void netlink_mend_sender(void *address, socklen_t room, socklen_t *length)
{
	static const char mark[] = "\0" NETLINK_DAEMON_PREFIX;

	if (room >= sizeof(struct sockaddr_nl) && *length >= sizeof(struct sockaddr_nl) &&
	    is_unix(address, room) &&
	    !memcmp(((struct sockaddr *)address)->sa_data, mark, sizeof(mark) - 1))
		give_address(0, address, room, length);
}

EXPORT ssize_t recvfrom(int fd, void *buffer, size_t length, int flags, __SOCKADDR_ARG from,
			socklen_t *from_length)
{
	socklen_t room = address_room(from.__sockaddr__, from_length);
	ssize_t size = NEXT(recvfrom)(fd, buffer, length, flags, from, from_length);

	if (size >= 0)
		netlink_mend_sender(from.__sockaddr__, room, from_length);
	return size;
}

EXPORT ssize_t __recvfrom_chk(int fd, void *buffer, size_t length, size_t room, int flags,
			      __SOCKADDR_ARG from, socklen_t *from_length)
{
	socklen_t from_room = address_room(from.__sockaddr__, from_length);
	ssize_t size = NEXT(__recvfrom_chk)(fd, buffer, length, room, flags, from, from_length);

	if (size >= 0)
		netlink_mend_sender(from.__sockaddr__, from_room, from_length);
	return size;
}

/* Netlink's own options ask for details in errors, or join groups. None changes an answer. */
EXPORT int setsockopt(int fd, int level, int name, const void *value, socklen_t length)
{
	return level == SOL_NETLINK && is_ours(fd)
		       ? 0
		       : NEXT(setsockopt)(fd, level, name, value, length);
}
