/* System calls are made directly: libc's are cancellation points, and other libraries hook them. */
#include "ipc/message.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/user.h"

union rights {
	struct cmsghdr header;
	char space[CMSG_SPACE(MESSAGE_MAX_FDS * sizeof(int))];
};

_Static_assert(offsetof(struct message, body) ==
		       offsetof(struct message, header) + sizeof(struct message_header),
	       "the header and the body are sent as one piece");

void message_init(struct message *message, enum message_type type, const void *body, size_t length)
{
	message->fd_count = 0;
	message->length = length;
	message->header = (struct message_header){ .type = type };
	if (body)
		memcpy(message->body, body, length);
}

void message_add_fd(struct message *message, int fd)
{
	message->fds[message->fd_count++] = fd;
}

int message_take_fd(struct message *message, unsigned int index)
{
	if (index >= message->fd_count)
		return -1;

	int fd = message->fds[index];

	message->fds[index] = -1;
	return fd;
}

void message_close_fds(struct message *message)
{
	for (unsigned int i = 0; i < message->fd_count; i++)
		if (message->fds[i] >= 0)
			syscall(SYS_close, message->fds[i]);
	message->fd_count = 0;
}

int message_send(int socket, const struct message *message)
{
	struct iovec data = { (void *)&message->header, sizeof(message->header) + message->length };
	struct msghdr packet = { .msg_iov = &data, .msg_iovlen = 1 };
	size_t size = message->fd_count * sizeof(int);
	union rights rights = { .space = { 0 } };

	if (size) {
		rights.header.cmsg_level = SOL_SOCKET;
		rights.header.cmsg_type = SCM_RIGHTS;
		rights.header.cmsg_len = CMSG_LEN(size);
		memcpy(CMSG_DATA(&rights.header), message->fds, size);
		packet.msg_control = &rights;
		packet.msg_controllen = CMSG_SPACE(size);
	}
	while (syscall(SYS_sendmsg, socket, &packet, MSG_NOSIGNAL) < 0)
		if (errno != EINTR)
			return errno == EPIPE ? -ECONNRESET : -errno;
	return 0;
}

int message_receive(int socket, struct message *message)
{
	struct iovec data = { &message->header, sizeof(message->header) + MESSAGE_MAX_BODY };
	union rights rights;
	struct msghdr packet = { .msg_iov = &data,
				 .msg_iovlen = 1,
				 .msg_control = &rights,
				 .msg_controllen = sizeof(rights) };
	long size;

	message->fd_count = 0;
	message->length = 0;
	while ((size = syscall(SYS_recvmsg, socket, &packet, MSG_CMSG_CLOEXEC)) < 0)
		if (errno != EINTR)
			return -errno;
	if (CMSG_FIRSTHDR(&packet) && rights.header.cmsg_type == SCM_RIGHTS) {
		message->fd_count = (rights.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
		memcpy(message->fds, CMSG_DATA(&rights.header), message->fd_count * sizeof(int));
	}
	if ((size_t)size < sizeof(message->header) || packet.msg_flags & MSG_TRUNC) {
		message_close_fds(message);
		return size ? -EBADMSG : -ECONNRESET;
	}
	message->length = size - sizeof(message->header);
	message->header.flags &= ~MESSAGE_FDS_LOST;
	if (packet.msg_flags & MSG_CTRUNC)
		message->header.flags |= MESSAGE_FDS_LOST;
	return 0;
}

/* The way through /proc makes the length of the directory's path no matter. */
static int connect_within(int socket, int directory, const char *name, uid_t owner)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	struct ucred peer;
	socklen_t size = sizeof(peer);

	snprintf(address.sun_path, sizeof(address.sun_path), "/proc/thread-self/fd/%d/%s",
		 directory, name);
	while (syscall(SYS_connect, socket, &address, sizeof(address)))
		if (errno != EINTR)
			return -errno;
	if (syscall(SYS_getsockopt, socket, SOL_SOCKET, SO_PEERCRED, &peer, &size))
		return -errno;
	return peer.uid == owner ? 0 : -EACCES;
}

static int dial(const char *directory, const char *name, uid_t owner)
{
	int place = syscall(SYS_openat, AT_FDCWD, directory, O_PATH | O_DIRECTORY | O_CLOEXEC);

	if (place < 0)
		return -errno;

	int socket = syscall(SYS_socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	int err = socket < 0 ? -errno : connect_within(socket, place, name, owner);

	syscall(SYS_close, place);
	if (err && socket >= 0)
		syscall(SYS_close, socket);
	return err ? err : socket;
}

int message_dial(const char *directory)
{
	return dial(directory, FABRIC_SOCKET, true_user());
}

int message_greet(int socket)
{
	struct message message;

	message_init(&message, MSG_HELLO, weft_build_id, strlen(weft_build_id));

	/* A daemon that turns us away may have answered, and hung up, before we spoke. */
	int err = message_send(socket, &message);

	if (err && err != -ECONNRESET)
		return err;
	err = message_receive(socket, &message);
	if (err)
		return err;
	message_close_fds(&message);
	if (message.header.status == -EPROTO)
		dprintf(STDERR_FILENO,
			"weft: this is weft %s, but the fabric's daemon is weft %.*s; end that "
			"fabric with `weft down`, or use another with --fabric or --private\n",
			weft_build_id, (int)message.length, message.body);
	return message.header.status;
}

/* Takes a socket or an error, and gives one. */
static int greeted(int socket)
{
	int err = socket < 0 ? 0 : message_greet(socket);

	if (err)
		syscall(SYS_close, socket);
	return err ? err : socket;
}

int message_connect(const char *directory)
{
	return greeted(message_dial(directory));
}

int message_connect_as_guest(const char *directory, const char *key)
{
	return greeted(dial(directory, key, 0));
}
