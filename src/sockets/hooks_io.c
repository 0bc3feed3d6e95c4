/* Every form of reading and writing, brought down to recvmsg() and sendmsg(). */
#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <stdarg.h>
#include <string.h>
#include <sys/param.h>

#include "sockets/libc.h"
#include "sockets/transfer.h"

enum {
	FILE_PIECE = 64 << 10
};

static ssize_t receive_vector(int fd, const struct iovec *parts, int count, int flags)
{
	struct msghdr message = { .msg_iov = (struct iovec *)parts, .msg_iovlen = count };

	return transfer_receive(fd, &message, flags, false);
}

static ssize_t send_vector(int fd, const struct iovec *parts, int count, int flags)
{
	struct msghdr message = { .msg_iov = (struct iovec *)parts, .msg_iovlen = count };

	return transfer_send(fd, &message, flags);
}

/* A bad count is for the kernel to refuse. */
static bool is_vector_transfer(int fd, int count)
{
	return is_transferred(fd) && count >= 0 && count <= IOV_MAX;
}

EXPORT ssize_t read(int fd, void *buffer, size_t length)
{
	if (!is_transferred(fd) || !length)
		return NEXT(read)(fd, buffer, length);
	return receive_vector(fd, &(struct iovec){ buffer, length }, 1, 0);
}

EXPORT ssize_t readv(int fd, const struct iovec *parts, int count)
{
	if (!is_vector_transfer(fd, count))
		return NEXT(readv)(fd, parts, count);
	return receive_vector(fd, parts, count, 0);
}

EXPORT ssize_t preadv2(int fd, const struct iovec *parts, int count, off_t offset, int flags)
{
	if (!is_vector_transfer(fd, count) || offset != -1)
		return NEXT(preadv2)(fd, parts, count, offset, flags);
	return receive_vector(fd, parts, count, flags & RWF_NOWAIT ? MSG_DONTWAIT : 0);
}
ALIAS(preadv64v2, preadv2);

EXPORT ssize_t recv(int fd, void *buffer, size_t length, int flags)
{
	if (!is_transferred(fd))
		return NEXT(recv)(fd, buffer, length, flags);
	return receive_vector(fd, &(struct iovec){ buffer, length }, 1, flags);
}

EXPORT ssize_t recvfrom(int fd, void *buffer, size_t length, int flags, __SOCKADDR_ARG from,
			socklen_t *from_length)
{
	if (!is_transferred(fd))
		return NEXT(recvfrom)(fd, buffer, length, flags, from, from_length);
	ssize_t result = receive_vector(fd, &(struct iovec){ buffer, length }, 1, flags);

	if (result >= 0 && from.__sockaddr__ && from_length)
		*from_length = 0;
	return result;
}

EXPORT ssize_t recvmsg(int fd, struct msghdr *message, int flags)
{
	if (!is_transferred(fd))
		return NEXT(recvmsg)(fd, message, flags);
	return transfer_receive(fd, message, flags, false);
}

static bool has_passed(const struct timespec *timeout, uint64_t start)
{
	return timeout && now() - start >= timeout->tv_sec * SECONDS + timeout->tv_nsec;
}

EXPORT int recvmmsg(int fd, struct mmsghdr *messages, unsigned count, int flags,
		    struct timespec *timeout)
{
	if (!is_transferred(fd))
		return NEXT(recvmmsg)(fd, messages, count, flags, timeout);
	uint64_t start = now();
	unsigned done = 0;

	for (; done < count && !(done && has_passed(timeout, start)); done++) {
		int wait = done && (flags & MSG_WAITFORONE) ? MSG_DONTWAIT : 0;
		ssize_t length = transfer_receive(fd, &messages[done].msg_hdr,
						  (flags & ~MSG_WAITFORONE) | wait, done > 0);

		if (length < 0)
			return done ? (int)done : -1;
		messages[done].msg_len = length;
	}
	return done;
}

EXPORT ssize_t __read_chk(int fd, void *buffer, size_t length, size_t size)
{
	if (length > size)
		__chk_fail();
	return read(fd, buffer, length);
}

EXPORT ssize_t __recv_chk(int fd, void *buffer, size_t length, size_t size, int flags)
{
	if (length > size)
		__chk_fail();
	return recv(fd, buffer, length, flags);
}

EXPORT ssize_t __recvfrom_chk(int fd, void *buffer, size_t length, size_t size, int flags,
			      __SOCKADDR_ARG from, socklen_t *from_length)
{
	if (length > size)
		__chk_fail();
	return recvfrom(fd, buffer, length, flags, from, from_length);
}

EXPORT ssize_t write(int fd, const void *buffer, size_t length)
{
	if (!is_transferred(fd))
		return NEXT(write)(fd, buffer, length);
	return send_vector(fd, &(struct iovec){ (void *)buffer, length }, 1, 0);
}

EXPORT ssize_t writev(int fd, const struct iovec *parts, int count)
{
	if (!is_vector_transfer(fd, count))
		return NEXT(writev)(fd, parts, count);
	return send_vector(fd, parts, count, 0);
}

EXPORT ssize_t pwritev2(int fd, const struct iovec *parts, int count, off_t offset, int flags)
{
	if (!is_vector_transfer(fd, count) || offset != -1)
		return NEXT(pwritev2)(fd, parts, count, offset, flags);
	return send_vector(fd, parts, count, flags & RWF_NOWAIT ? MSG_DONTWAIT : 0);
}
ALIAS(pwritev64v2, pwritev2);

EXPORT ssize_t send(int fd, const void *buffer, size_t length, int flags)
{
	if (!is_transferred(fd))
		return NEXT(send)(fd, buffer, length, flags);
	return send_vector(fd, &(struct iovec){ (void *)buffer, length }, 1, flags);
}

EXPORT ssize_t sendto(int fd, const void *buffer, size_t length, int flags, __CONST_SOCKADDR_ARG to,
		      socklen_t to_length)
{
	struct msghdr message = { (void *)to.__sockaddr__, to_length,
				  &(struct iovec){ (void *)buffer, length }, 1 };

	if (flags & MSG_FASTOPEN)
		hand_back(fd, "it uses TCP Fast Open");
	if (!is_transferred(fd))
		return NEXT(sendto)(fd, buffer, length, flags, to, to_length);
	return transfer_send(fd, &message, flags);
}

static void hand_back_passed(const struct msghdr *message)
{
	if (inside || !message)
		return;
	for (struct cmsghdr *header = CMSG_FIRSTHDR(message); header;
	     header = CMSG_NXTHDR((struct msghdr *)message, header)) {
		size_t left =
			(char *)message->msg_control + message->msg_controllen - (char *)header;
		size_t end = MIN(header->cmsg_len, left);
		int fd;

		if (header->cmsg_level != SOL_SOCKET || header->cmsg_type != SCM_RIGHTS)
			continue;
		for (size_t at = CMSG_LEN(0); at + sizeof(fd) <= end; at += sizeof(fd)) {
			memcpy(&fd, (char *)header + at, sizeof(fd));
			hand_back(fd, "it was passed to another process");
		}
	}
}

EXPORT ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
	if (flags & MSG_FASTOPEN)
		hand_back(fd, "it uses TCP Fast Open");
	if (is_transferred(fd))
		return transfer_send(fd, message, flags);
	hand_back_passed(message);
	return NEXT(sendmsg)(fd, message, flags);
}

static size_t length_of(const struct msghdr *message)
{
	size_t length = 0;

	for (size_t i = 0; i < message->msg_iovlen; i++)
		length += message->msg_iov[i].iov_len;
	return length;
}

EXPORT int sendmmsg(int fd, struct mmsghdr *messages, unsigned count, int flags)
{
	if (!is_transferred(fd)) {
		for (unsigned i = 0; i < MIN(count, IOV_MAX); i++)
			hand_back_passed(&messages[i].msg_hdr);
		return NEXT(sendmmsg)(fd, messages, count, flags);
	}
	for (unsigned done = 0; done < count; done++) {
		ssize_t length = transfer_send(fd, &messages[done].msg_hdr, flags);

		if (length < 0)
			return done ? (int)done : -1;
		messages[done].msg_len = length;
		if ((size_t)length < length_of(&messages[done].msg_hdr))
			return done + 1;
	}
	return count;
}

static ssize_t copy_file(int fd, int file, off_t *position, size_t count, char *buffer)
{
	size_t done = 0;

	while (done < count) {
		ssize_t found = pread(file, buffer, MIN(count - done, FILE_PIECE), *position);
		ssize_t sent = found > 0 ? send(fd, buffer, found, done ? MSG_NOSIGNAL : 0) : found;

		if (sent < 0)
			return done ? (ssize_t)done : -1;
		*position += sent;
		done += sent;
		if (!found || sent < found)
			break;
	}
	return done;
}

static ssize_t send_file(int fd, int file, off_t *position, size_t count)
{
	char *buffer = malloc(FILE_PIECE);
	ssize_t result;

	if (!buffer)
		return -1;
	pthread_cleanup_push(free, buffer);
	result = copy_file(fd, file, position, MIN(count, INT_MAX), buffer);
	pthread_cleanup_pop(true);
	return result;
}

EXPORT ssize_t sendfile(int fd, int file, off_t *offset, size_t count)
{
	hand_back(file, "it was the source of sendfile()");
	if (checked_kind(fd) != KIND_SWITCHED) {
		if (is_transferred(fd) && !transfer_may_send(fd))
			return -1;
		return transfer_count_sent(fd, NEXT(sendfile)(fd, file, offset, count));
	}
	if (offset)
		return send_file(fd, file, offset, count);
	off_t position = lseek(file, 0, SEEK_CUR);

	if (position < 0) {
		errno = errno == ESPIPE ? EINVAL : errno;
		return -1;
	}
	ssize_t result = send_file(fd, file, &position, count);

	if (result > 0)
		lseek(file, position, SEEK_SET);
	return result;
}
ALIAS(sendfile64, sendfile);

/* glibc writes for these by itself, where no hook sees it. */

EXPORT int vdprintf(int fd, const char *format, va_list arguments)
{
	if (!is_transferred(fd))
		return NEXT(vdprintf)(fd, format, arguments);
	char *text;
	int length = vasprintf(&text, format, arguments);
	ssize_t sent = 0;

	if (length < 0)
		return -1;
	for (int done = 0; done < length && sent >= 0; done += sent)
		sent = write(fd, text + done, length - done);
	free(text);
	return sent < 0 ? -1 : length;
}

EXPORT int dprintf(int fd, const char *format, ...)
{
	va_list arguments;
	int result;

	va_start(arguments, format);
	result = vdprintf(fd, format, arguments);
	va_end(arguments);
	return result;
}

EXPORT int __vdprintf_chk(int fd, int level, const char *format, va_list arguments)
{
	if (!is_transferred(fd))
		return NEXT(__vdprintf_chk)(fd, level, format, arguments);
	return vdprintf(fd, format, arguments);
}

EXPORT int __dprintf_chk(int fd, int level, const char *format, ...)
{
	va_list arguments;
	int result;

	va_start(arguments, format);
	result = __vdprintf_chk(fd, level, format, arguments);
	va_end(arguments);
	return result;
}
