/*
 * syscall(), by which programs reach calls that their libc lacked, and the calls by which the
 * libraries that we use get descriptors.
 */
#include <errno.h>
#include <stdarg.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>

#include "sockets/descriptors.h"
#include "sockets/libc.h"

/* No system call returns this. */
#define UNHOOKED (-2L)

static mode_t mode_for(int flags, va_list arguments)
{
	return (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(arguments, int) : 0;
}

EXPORT int open(const char *path, int flags, ...)
{
	va_list arguments;
	mode_t mode;

	va_start(arguments, flags);
	mode = mode_for(flags, arguments);
	va_end(arguments);
	return library_descriptor_made(NEXT(open)(path, flags, mode));
}
ALIAS(open64, open);

EXPORT int eventfd(unsigned count, int flags)
{
	return library_descriptor_made(NEXT(eventfd)(count, flags));
}

EXPORT int timerfd_create(clockid_t clock, int flags)
{
	return library_descriptor_made(NEXT(timerfd_create)(clock, flags));
}

EXPORT int socketpair(int domain, int type, int protocol, int ends[2])
{
	int result = NEXT(socketpair)(domain, type, protocol, ends);

	for (int i = 0; i < 2 && !result; i++)
		library_descriptor_made(ends[i]);
	return result;
}

static void follow_received(struct msghdr *message)
{
	for (struct cmsghdr *header = CMSG_FIRSTHDR(message); header;
	     header = CMSG_NXTHDR(message, header)) {
		int fd;

		if (header->cmsg_level != SOL_SOCKET || header->cmsg_type != SCM_RIGHTS)
			continue;
		for (size_t at = CMSG_LEN(0); at < header->cmsg_len; at += sizeof(fd)) {
			memcpy(&fd, (char *)header + at, sizeof(fd));
			library_descriptor_made(fd);
		}
	}
}

static void follow_library_call(long number, const long *a, long result)
{
	if (number == SYS_close)
		library_descriptor_closed(a[0]);
	else if (result >= 0 && number == SYS_recvmsg)
		follow_received((struct msghdr *)a[1]);
	else if (number == SYS_openat || number == SYS_socket ||
		 (number == SYS_fcntl && a[1] == F_DUPFD_CLOEXEC))
		library_descriptor_made(result);
}

static long hook_transfer(long number, int fd, const long *a)
{
	void *data = (void *)a[1];

	switch (number) {
	case SYS_read:
		return read(fd, data, a[2]);
	case SYS_write:
		return write(fd, data, a[2]);
	case SYS_readv:
		return readv(fd, data, a[2]);
	case SYS_writev:
		return writev(fd, data, a[2]);
	case SYS_recvfrom:
		return recvfrom(fd, data, a[2], a[3], (struct sockaddr *)a[4], (socklen_t *)a[5]);
	case SYS_sendto:
		return sendto(fd, data, a[2], a[3], (struct sockaddr *)a[4], a[5]);
	case SYS_recvmsg:
		return recvmsg(fd, data, a[2]);
	case SYS_sendmsg:
		return sendmsg(fd, data, a[2]);
	case SYS_recvmmsg:
		return recvmmsg(fd, data, a[2], a[3], (struct timespec *)a[4]);
	case SYS_sendmmsg:
		return sendmmsg(fd, data, a[2], a[3]);
	case SYS_sendfile:
		return sendfile(fd, a[1], (off_t *)a[2], a[3]);
	default:
		return UNHOOKED;
	}
}

/* For a call whose first argument, if it is a descriptor at all, is one that we follow. */
static long hook_descriptor_call(long number, int fd, const long *a)
{
	switch (number) {
	case SYS_close:
		return close(fd);
	case SYS_dup:
		return dup(fd);
	case SYS_fcntl:
		return fcntl(fd, a[1], a[2]);
	case SYS_ioctl:
		return ioctl(fd, a[1], a[2]);
	case SYS_shutdown:
		return shutdown(fd, a[1]);
	case SYS_epoll_ctl:
		return epoll_ctl(fd, a[1], a[2], (struct epoll_event *)a[3]);
	case SYS_epoll_pwait:
		return epoll_pwait(fd, (struct epoll_event *)a[1], a[2], a[3], (sigset_t *)a[4]);
	default:
		return kind_of(fd) >= KIND_SWITCHED ? hook_transfer(number, fd, a) : UNHOOKED;
	}
}

static long hook(long number, const long *a)
{
	switch (number) {
	case SYS_close_range:
		return close_range(a[0], a[1], a[2]);
#ifdef SYS_dup2
	case SYS_dup2:
		return dup2(a[0], a[1]);
#endif
	case SYS_rt_sigaction:
		if (a[1])
			calls_stop_being_quick();
		return UNHOOKED;
	case SYS_dup3:
		return dup3(a[0], a[1], a[2]);
	default:
		return kind_of(a[0]) == KIND_FOREIGN ? UNHOOKED
						     : hook_descriptor_call(number, a[0], a);
	}
}

EXPORT long syscall(long number, ...)
{
	va_list arguments;
	long a[6], result;

	va_start(arguments, number);
	for (int i = 0; i < 6; i++)
		a[i] = va_arg(arguments, long);
	va_end(arguments);
	if (!inside && (result = hook(number, a)) != UNHOOKED)
		return result;
	result = NEXT(syscall)(number, a[0], a[1], a[2], a[3], a[4], a[5]);
	if (inside)
		follow_library_call(number, a, result);
	return result;
}
