/* libc's calls on descriptors, which may be emulated devices. */
#include "preload/hooks/descriptors.h"

#include <errno.h>
#include <rdma/rdma_user_ioctl.h>
#include <stdarg.h>
#include <string.h>

#include "preload/hooks/device_calls.h"
#include "preload/hooks/names.h"
#include "preload/hooks/netlink.h"
#include "preload/libc.h"

void (*before_sigio)(int fd);

EXPORT ssize_t read(int fd, void *buffer, size_t length)
{
	struct device_fd device;

	return device_identify(fd, &device) ? device_call(&device, DEVICE_READ, buffer, length)
					    : NEXT(read)(fd, buffer, length);
}

EXPORT ssize_t __read_chk(int fd, void *buffer, size_t length, size_t room)
{
	struct device_fd device;

	return length <= room && device_identify(fd, &device)
		       ? device_call(&device, DEVICE_READ, buffer, length)
		       : NEXT(__read_chk)(fd, buffer, length, room);
}

EXPORT ssize_t write(int fd, const void *data, size_t length)
{
	struct device_fd device;

	device_expect_write(fd, data, length);
	return device_identify(fd, &device) ? device_call(&device, DEVICE_WRITE, data, length)
					    : NEXT(write)(fd, data, length);
}

/* Those that the kernel serves for any file, before it asks a driver. */
static bool is_generic(unsigned long command)
{
	return command == FIONBIO || command == FIOCLEX || command == FIONCLEX ||
	       command == FIOASYNC;
}

/* `result` is the kernel's. It takes a request at any alignment, and Python gives it one so. */
static int mend_interface(void *argument, bool mask, int result)
{
	struct ifreq request;

	if (result && errno != EADDRNOTAVAIL)
		return result;
	memcpy(&request, argument, sizeof(request));
	if (result && !names_describe_alias(&request, mask))
		return result;
	if (!mask)
		names_mend_interface_address(&request);
	memcpy(argument, &request, sizeof(request));
	return 0;
}

EXPORT int ioctl(int fd, unsigned long command, ...)
{
	struct device_fd device;
	va_list arguments;

	va_start(arguments, command);
	void *argument = va_arg(arguments, void *);
	va_end(arguments);
	if (_IOC_TYPE(command) == IB_IOCTL_MAGIC)
		device_forget(fd);
	if (command == FIOASYNC && before_sigio)
		before_sigio(fd);
	if (!is_generic(command) && device_identify(fd, &device))
		return device_call(&device, DEVICE_IOCTL, argument, command);

	int result = NEXT(ioctl)(fd, command, argument);

	if (command == SIOCGIFADDR || command == SIOCGIFNETMASK)
		return mend_interface(argument, command == SIOCGIFNETMASK, result);
	return result;
}

EXPORT int fstat(int fd, struct stat *status)
{
	int result = NEXT(fstat)(fd, status);
	struct device_fd device;

	if (!result && S_ISSOCK(status->st_mode) && device_identify(fd, &device)) {
		status->st_mode = S_IFCHR | 0666;
		status->st_rdev = device.number;
	}
	return result;
}
EXPORT_ALIAS(fstat, fstat64);

/* What binaries built for glibc before 2.33 call, as conda's are. */
EXPORT int __fxstat(int version, int fd, struct stat *status)
{
	return fstat(fd, status);
}
EXPORT_ALIAS(__fxstat, __fxstat64);

static int duplicated(int fd)
{
	device_forget(fd);
	return fd;
}

EXPORT int dup(int fd)
{
	return duplicated(NEXT(dup)(fd));
}

EXPORT int dup2(int fd, int target)
{
	return duplicated(NEXT(dup2)(fd, target));
}

EXPORT int dup3(int fd, int target, int flags)
{
	return duplicated(NEXT(dup3)(fd, target, flags));
}

static bool prepares_sigio(int command, uintptr_t argument)
{
	return command == F_SETOWN || command == F_SETOWN_EX || command == F_SETSIG ||
	       (command == F_SETFL && (argument & O_ASYNC));
}

EXPORT int fcntl(int fd, int command, ...)
{
	va_list arguments;

	va_start(arguments, command);
	void *argument = va_arg(arguments, void *);
	va_end(arguments);
	if (before_sigio && prepares_sigio(command, (uintptr_t)argument))
		before_sigio(fd);

	int result = NEXT(fcntl)(fd, command, argument);

	return command == F_DUPFD || command == F_DUPFD_CLOEXEC ? duplicated(result) : result;
}
EXPORT_ALIAS(fcntl, fcntl64);

static void note_received_descriptors(struct msghdr *message)
{
	for (struct cmsghdr *part = CMSG_FIRSTHDR(message); part;
	     part = CMSG_NXTHDR(message, part)) {
		if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS)
			continue;
		for (size_t at = 0; CMSG_LEN(at + sizeof(int)) <= part->cmsg_len;
		     at += sizeof(int)) {
			int fd;

			memcpy(&fd, CMSG_DATA(part) + at, sizeof(fd));
			device_forget(fd);
		}
	}
}

EXPORT ssize_t recvmsg(int fd, struct msghdr *message, int flags)
{
	socklen_t room = message ? address_room(message->msg_name, &message->msg_namelen) : 0;
	ssize_t size = NEXT(recvmsg)(fd, message, flags);

	if (size < 0 || !message)
		return size;
	note_received_descriptors(message);
	netlink_mend_sender(message->msg_name, room, &message->msg_namelen);
	return size;
}

EXPORT int recvmmsg(int fd, struct mmsghdr *messages, unsigned int room, int flags,
		    struct timespec *timeout)
{
	int count = NEXT(recvmmsg)(fd, messages, room, flags, timeout);

	for (int i = 0; i < count; i++)
		note_received_descriptors(&messages[i].msg_hdr);
	return count;
}
