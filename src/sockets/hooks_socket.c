/* Making, controlling, duplicating and closing sockets. */
#include <errno.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <stdarg.h>

#include "sockets/anchor.h"
#include "sockets/handshake.h"
#include "sockets/heir.h"
#include "sockets/history.h"
#include "sockets/io.h"
#include "sockets/libc.h"
#include "sockets/transfer.h"
#include "sockets/wait.h"

static const char no_memory[] = "memory ran out";

/* A number that the kernel has just handed out may have been closed where we could not see it. */
static void forget_stale(int fd)
{
	struct call call;

	if (hooked_kind(fd) == KIND_FOREIGN)
		return;
	call_begin(&call);
	descriptor_release(fd, false);
	call_end(&call);
}

static struct connection *follow(int fd)
{
	struct connection *connection = connection_create(fd);

	if (!connection)
		descriptor_set(fd, settings.require_rdma ? KIND_FORBIDDEN : KIND_TCP, no_memory);
	return connection;
}

EXPORT int socket(int domain, int type, int protocol)
{
	int fd = NEXT(socket)(domain, type, protocol);
	struct call call;

	forget_stale(library_descriptor_made(fd));
	if (fd < 0 || inside || (domain != AF_INET && domain != AF_INET6) ||
	    (type & ~(SOCK_NONBLOCK | SOCK_CLOEXEC)) != SOCK_STREAM ||
	    (protocol && protocol != IPPROTO_TCP))
		return fd;
	call_begin_quick(&call);
	follow(fd);
	call_end(&call);
	return fd;
}

EXPORT int listen(int fd, int backlog)
{
	int result = NEXT(listen)(fd, backlog);
	struct call call;

	if (result || hooked_kind(fd) != KIND_UNCONNECTED)
		return result;
	call_begin(&call);
	if (kind_of(fd) == KIND_UNCONNECTED)
		connection_abandon(descriptors[fd].connection, NULL);
	call_end(&call);
	return 0;
}

/* Accepting touches no RDMA, so the process that first uses the socket may be another. */
static int follow_accepted(int fd, const struct sockaddr *peer, socklen_t length)
{
	struct connection *connection;
	struct call call;
	int protocol = 0;

	if (fd < 0 || inside)
		return fd;
	call_begin_quick(&call);
	descriptor_release(fd, false);
	getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &(socklen_t){ sizeof(protocol) });
	if (protocol == IPPROTO_TCP && (connection = follow(fd))) {
		if (!address_from(&connection->peer, peer, length))
			address_of_peer(&connection->peer, fd);
		if (connection_start(connection, PHASE_ACCEPTED))
			connection_abandon(connection, no_memory);
		else if (fd <= STDERR_FILENO)
			connection_hand_back(fd, "it became a standard stream");
	}
	call_end(&call);
	return fd;
}

EXPORT int accept4(int listener, __SOCKADDR_ARG address, socklen_t *length, int flags)
{
	socklen_t room = address.__sockaddr__ && length ? *length : 0;
	int fd = NEXT(accept4)(listener, address, length, flags);

	return follow_accepted(fd, address.__sockaddr__, room && *length <= room ? *length : 0);
}

EXPORT int accept(int listener, __SOCKADDR_ARG address, socklen_t *length)
{
	return accept4(listener, address, length, 0);
}

static int offer(int fd, const union address *server)
{
	const char *reason =
		fd <= STDERR_FILENO ? "it became a standard stream" : handshake_offer(fd, server);

	if (!reason) {
		switched(fd)->connecting = true;
		return 0;
	}
	if (kind_of(fd) == KIND_UNCONNECTED)
		connection_abandon(descriptors[fd].connection, reason);
	if (!settings.require_rdma)
		return 0;
	complain_of_tcp(server, reason);
	return -ERROR_NOT_RDMA;
}

static void finish_connecting(int fd, bool was_refused)
{
	struct connection *connection;
	struct call call;

	call_begin_quick(&call);
	connection = switched(fd);
	if (connection) {
		connection->connecting = false;
		if (was_refused)
			history_doubt(&connection->peer);
		if (!connection_is_direct(connection))
			io_poll(connection);
		connection_notify(connection, POLLOUT);
	}
	call_end(&call);
}

EXPORT int connect(int fd, __CONST_SOCKADDR_ARG address, socklen_t length)
{
	const struct sockaddr *given = address.__sockaddr__;
	union address server;
	struct call call;
	int result;

	if (checked_kind(fd) == KIND_SWITCHED && given && given->sa_family == AF_UNSPEC)
		hand_back(fd, "it was dissolved");
	if (hooked_kind(fd) != KIND_UNCONNECTED || !address_from(&server, given, length))
		return NEXT(connect)(fd, address, length);
	call_begin_quick(&call);
	if (call_return(&call, offer(fd, &server)))
		return -1;
	result = NEXT(connect)(fd, address, length);
	finish_connecting(fd, result && errno == ECONNREFUSED);
	return result;
}

/* Begins a call on a switched socket and locks its stream, unless it is no longer one. */
static struct connection *begin_unchecked(struct call *call, int fd)
{
	struct connection *connection;

	if (hooked_kind(fd) != KIND_SWITCHED)
		return NULL;
	call_begin_quick(call);
	wait_poll();
	connection = switched(fd);
	if (connection)
		connection_lock(connection);
	else
		call_end(call);
	return connection;
}

static struct connection *begin(struct call *call, int fd)
{
	return checked_kind(fd) == KIND_SWITCHED ? begin_unchecked(call, fd) : NULL;
}

static int end(struct call *call, struct connection *connection, int result)
{
	connection_unlock(connection);
	return call_return(call, result);
}

EXPORT int shutdown(int fd, int how)
{
	struct call call;
	struct connection *connection = begin(&call, fd);

	if (hooked_kind(fd) == KIND_INHERITED)
		heir_await(fd, NEVER);
	if (!connection)
		return NEXT(shutdown)(fd, how);
	connection_use(connection);
	return end(&call, connection, io_shutdown(connection, how));
}

static int take_error(struct connection *connection, int fd)
{
	enum phase phase = connection->stream->phase;
	int error = 0;

	if (phase == PHASE_FAILED)
		return io_take_error(connection);
	/* On RDMA, the anchor's troubles count only once they have been weighed. */
	if (phase != PHASE_RDMA)
		getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){ sizeof(error) });
	if (error && phase > PHASE_RDMA) {
		connection_fail(connection, error);
		io_take_error(connection);
	}
	return error;
}

static int give_option(void *value, socklen_t *length, const void *option, size_t size)
{
	*length = MIN(*length, size);
	memcpy(value, option, *length);
	return 0;
}

/*
 * Between these two, the anchor has the program's own options for keepalives. The kernel gets the
 * program's call either way, so it does not matter whether the descriptor is still the anchor's.
 */
static struct connection *begin_keepalive_call(struct call *call, int fd, int level, int name)
{
	struct connection *connection =
		anchor_is_keepalive_option(level, name) ? begin_unchecked(call, fd) : NULL;

	if (connection)
		anchor_keep_alive(connection, false);
	return connection;
}

static int end_keepalive_call(struct call *call, struct connection *connection, int failed)
{
	int result = failed ? -errno : 0;

	anchor_keep_alive(connection,
			  connection->stream->phase == PHASE_RDMA || connection->stream->guarded);
	return end(call, connection, result);
}

EXPORT int getsockopt(int fd, int level, int name, void *value, socklen_t *length)
{
	struct connection *connection;
	struct linger linger;
	struct call call;
	int error;

	if ((connection = begin_keepalive_call(&call, fd, level, name)))
		return end_keepalive_call(&call, connection,
					  NEXT(getsockopt)(fd, level, name, value, length));
	if (inside || level != SOL_SOCKET || (name != SO_ERROR && name != SO_LINGER) || !value ||
	    !length)
		return NEXT(getsockopt)(fd, level, name, value, length);
	connection = begin(&call, fd);
	if (connection && name == SO_LINGER) {
		linger = anchor_linger(connection);
		return end(&call, connection, give_option(value, length, &linger, sizeof(linger)));
	}
	if (connection) {
		error = take_error(connection, fd);
		return end(&call, connection, give_option(value, length, &error, sizeof(error)));
	}
	if (name == SO_ERROR && (error = descriptor_take_error(fd)))
		return give_option(value, length, &error, sizeof(error));
	return NEXT(getsockopt)(fd, level, name, value, length);
}

/* Why an option needs the kernel to see the data, or NULL. */
static const char *option_needs_kernel(int level, int name, const void *value, socklen_t length)
{
	int number = 0;

	if (level == IPPROTO_TCP && name == TCP_ULP)
		return "it uses kernel TLS";
	if (level != SOL_SOCKET || !value || length < sizeof(number))
		return NULL;
	memcpy(&number, value, sizeof(number));
	if (name == SO_RCVLOWAT && number != 0 && number != 1)
		return "it has SO_RCVLOWAT";
	if (name == SO_PEEK_OFF && number >= 0)
		return "it has SO_PEEK_OFF";
	return name == SO_ZEROCOPY && number ? "it has SO_ZEROCOPY" : NULL;
}

EXPORT int setsockopt(int fd, int level, int name, const void *value, socklen_t length)
{
	enum kind kind = hooked_kind(fd);
	struct connection *connection;
	struct linger linger;
	const char *reason;
	struct call call;

	if ((connection = begin_keepalive_call(&call, fd, level, name)))
		return end_keepalive_call(&call, connection,
					  NEXT(setsockopt)(fd, level, name, value, length));
	if (level == SOL_SOCKET && name == SO_LINGER && value && length >= sizeof(linger) &&
	    (connection = begin(&call, fd))) {
		memcpy(&linger, value, sizeof(linger));
		anchor_set_linger(connection, linger);
		return end(&call, connection, 0);
	}
	if ((kind == KIND_SWITCHED || kind == KIND_UNCONNECTED) &&
	    (reason = option_needs_kernel(level, name, value, length)))
		hand_back(fd, reason);
	return NEXT(setsockopt)(fd, level, name, value, length);
}

EXPORT int ioctl(int fd, unsigned long request, ...)
{
	struct connection *connection = NULL;
	struct call call;
	va_list arguments;
	int *argument;

	va_start(arguments, request);
	argument = va_arg(arguments, void *);
	va_end(arguments);
	if (request == FIOASYNC && hooked_kind(fd) != KIND_FOREIGN && argument && *argument)
		hand_back(fd, "it has O_ASYNC");
	if ((request == SIOCINQ || request == SIOCOUTQ || request == SIOCOUTQNSD) && argument)
		connection = begin(&call, fd);
	if (!connection)
		return NEXT(ioctl)(fd, request, argument);
	connection_use(connection);
	*argument = request == SIOCINQ ? io_unread(connection) : io_unsent(connection);
	return end(&call, connection, 0);
}

static int follow_copy(int fd, int copy)
{
	struct call call;

	if (inside)
		return library_descriptor_made(copy);
	if (copy < 0 || (hooked_kind(fd) == KIND_FOREIGN && hooked_kind(copy) == KIND_FOREIGN))
		return copy;
	call_begin(&call);
	descriptor_copy(fd, copy);
	call_end(&call);
	return copy;
}

EXPORT int fcntl(int fd, int command, ...)
{
	va_list arguments;
	void *argument;
	int result;

	va_start(arguments, command);
	argument = va_arg(arguments, void *);
	va_end(arguments);
	if (command == F_SETFL && ((uintptr_t)argument & O_ASYNC))
		hand_back(fd, "it has O_ASYNC");
	result = NEXT(fcntl)(fd, command, argument);
	return command == F_DUPFD || command == F_DUPFD_CLOEXEC ? follow_copy(fd, result) : result;
}
ALIAS(fcntl64, fcntl);

EXPORT int dup(int fd)
{
	return follow_copy(fd, NEXT(dup)(fd));
}

/* False if the descriptor is one of our own, which to the program does not exist. */
static bool prepare_close(int fd)
{
	enum kind kind = hooked_kind(fd);
	struct call call;

	library_descriptor_closed(fd);
	if (kind == KIND_FOREIGN)
		return true;
	/* Under the lock, since a hidden one may have been closed and its number given out again.
	 */
	call_begin_quick(&call);
	kind = kind_of(fd);
	if (!is_hidden(kind))
		descriptor_release(fd, true);
	call_end(&call);
	return !is_hidden(kind);
}

static int replace(int fd, int copy, int flags)
{
	if (fcntl(fd, F_GETFD) < 0)
		return -errno;
	if (is_hidden(kind_of(copy)))
		return -EBUSY;
	descriptor_release(copy, true);
	if (dup3(fd, copy, flags) < 0)
		return -errno;
	descriptor_copy(fd, copy);
	return copy;
}

/* Under the lock, since the service thread may be using the number for a moment. */
EXPORT int dup3(int fd, int copy, int flags)
{
	struct call call;

	if (inside || !descriptors_end || fd == copy || (flags & ~O_CLOEXEC))
		return NEXT(dup3)(fd, copy, flags);
	call_begin(&call);
	return call_return(&call, replace(fd, copy, flags));
}

EXPORT int dup2(int fd, int copy)
{
	return fd == copy ? NEXT(dup2)(fd, copy) : dup3(fd, copy, 0);
}

EXPORT int close(int fd)
{
	if (prepare_close(fd))
		return NEXT(close)(fd);
	errno = EBADF;
	return -1;
}

EXPORT int fclose(FILE *file)
{
	int saved_errno = errno, fd = fileno(file);
	/* Such a stream writes through the hooks: see fdopen(). */
	bool failed = hooked_kind(fd) == KIND_SWITCHED && fflush(file);

	if (failed)
		saved_errno = errno;
	prepare_close(fd);
	errno = saved_errno;
	return NEXT(fclose)(file) || failed ? EOF : 0;
}

EXPORT int close_range(unsigned first, unsigned last, int flags)
{
	if (inside || first > last || (flags & ~CLOSE_RANGE_UNSHARE))
		return NEXT(close_range)(first, last, flags);
	/*
	 * Closing a socket may make a descriptor of our own, so those are stepped over afterwards.
	 */
	for (unsigned fd = first; fd <= last && fd < (unsigned)descriptors_end; fd++)
		prepare_close(fd);
	for (unsigned fd = first; fd <= last && fd < (unsigned)descriptors_end; fd++) {
		if (!is_hidden(kind_of(fd)))
			continue;
		if (fd > first && NEXT(close_range)(first, fd - 1, flags))
			return -1;
		first = fd + 1;
	}
	return first <= last ? NEXT(close_range)(first, last, flags) : 0;
}

EXPORT void closefrom(int first)
{
	if (close_range(MAX(first, 0), ~0U, 0))
		NEXT(closefrom)(first);
}
