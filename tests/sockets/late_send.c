/* Preloaded behind the switch: lets a test reset a connection just before a sendmsg() on it. */
#include <dlfcn.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

static _Atomic int bell = -1;

/* The next sendmsg() that may block writes a byte to `fd`, and then waits for its socket's end. */
__attribute__((visibility("default"))) void hold_next_send(int fd)
{
	bell = fd;
}

__attribute__((visibility("default"))) ssize_t sendmsg(int fd, const struct msghdr *message,
						       int flags)
{
	__typeof__(&sendmsg) next = dlsym(RTLD_NEXT, "sendmsg");

	if (bell >= 0 && !(flags & MSG_DONTWAIT) && write(bell, "", 1) == 1) {
		bell = -1;
		poll(&(struct pollfd){ fd }, 1, -1);
	}
	return next(fd, message, flags);
}
