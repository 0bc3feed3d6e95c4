#include "sockets/transfer.h"

#include <errno.h>
#include <limits.h>
#include <linux/sockios.h>

#include "sockets/anchor.h"
#include "sockets/heir.h"
#include "sockets/io.h"
#include "sockets/libc.h"
#include "sockets/link.h"
#include "sockets/wait.h"
#include "sockets/young.h"

enum {
	MAX_TRANSFER = 0x7ffff000, /* as in the kernel */
};

#define FAR_OFF (NEVER / 4)
/* How long a write waits for its acknowledgements, before it gives the kernel a copy instead. */
#define ACK_TIMEOUT (10 * MILLISECONDS)
/* How long a write that should not block waits for the server's switch, before it takes TCP. */
#define SWITCH_TIMEOUT (100 * MILLISECONDS)

struct transfer {
	int fd;
	int flags;
	bool sending;
	bool follows;
	struct cursor cursor;
	size_t done;
	uint64_t serial;
	bool is_checked; /* the descriptor, and no attempt has been made since */
	bool has_waited;
	struct wait wait;
};

void hand_back(int fd, const char *reason)
{
	enum kind kind = checked_kind(fd);
	struct call call;

	if (kind == KIND_INHERITED)
		heir_await(fd, NEVER);
	if (kind != KIND_SWITCHED && kind != KIND_UNCONNECTED)
		return;
	call_begin(&call);
	connection_hand_back(fd, reason);
	call_end(&call);
}

bool try_hand_back(int fd, const char *reason)
{
	struct call call;

	if (checked_kind(fd) != KIND_SWITCHED) {
		hand_back(fd, reason);
		return true;
	}
	call_begin(&call);
	if (switched(fd))
		connection_try_hand_back(switched(fd), reason);
	call_end(&call);
	return kind_of(fd) != KIND_SWITCHED;
}

static ssize_t refuse_tcp(int fd)
{
	union address peer = { 0 };
	struct call call;

	call_begin(&call);
	address_of_peer(&peer, fd);
	if (kind_of(fd) == KIND_FORBIDDEN)
		complain_of_tcp(&peer, descriptors[fd].reason);
	anchor_abort(fd);
	counters.failed_connections++;
	return call_return(&call, -ERROR_NOT_RDMA);
}

bool transfer_may_send(int fd)
{
	union address peer;

	if (kind_of(fd) == KIND_INHERITED)
		heir_await(fd, NEVER);
	/* Without a peer, the kernel has a better error to give. */
	return kind_of(fd) != KIND_FORBIDDEN || !address_of_peer(&peer, fd) || !refuse_tcp(fd);
}

ssize_t transfer_count_sent(int fd, ssize_t result)
{
	if (result > 0 && hooked_kind(fd) >= KIND_SWITCHED && kind_of(fd) != KIND_DESERTED)
		counters.tcp_sent += result;
	return result;
}

ssize_t transfer_count_received(int fd, ssize_t result)
{
	if (result <= 0 || hooked_kind(fd) < KIND_SWITCHED)
		return result;
	if (kind_of(fd) == KIND_FORBIDDEN)
		return refuse_tcp(fd);
	counters.tcp_received += result;
	return result;
}

static bool fail_if_error_kept(int fd)
{
	int error = descriptor_take_error(fd);

	if (error)
		errno = error;
	return error;
}

static ssize_t receive_in_kernel(int fd, struct msghdr *message, int flags)
{
	ssize_t result = NEXT(recvmsg)(fd, message, flags);

	if (!result && fail_if_error_kept(fd))
		return -1;
	if ((flags & MSG_ERRQUEUE) || ((flags & MSG_PEEK) && kind_of(fd) != KIND_FORBIDDEN))
		return result;
	return transfer_count_received(fd, result);
}

static ssize_t send_in_kernel(int fd, const struct msghdr *message, int flags)
{
	if (!transfer_may_send(fd) || fail_if_error_kept(fd))
		return -1;
	return transfer_count_sent(fd, NEXT(sendmsg)(fd, message, flags));
}

static int start_cursor(struct cursor *cursor, const struct msghdr *message)
{
	*cursor = (struct cursor){ message->msg_iov };
	if (message->msg_iovlen > IOV_MAX)
		return -EMSGSIZE;
	for (size_t i = 0; i < message->msg_iovlen; i++) {
		if (message->msg_iov[i].iov_len > SSIZE_MAX)
			return -EINVAL;
		cursor->left = MIN(cursor->left + message->msg_iov[i].iov_len, MAX_TRANSFER);
	}
	return 0;
}

static bool has_null_part(const struct msghdr *message)
{
	for (size_t i = 0; i < message->msg_iovlen; i++)
		if (!message->msg_iov[i].iov_base && message->msg_iov[i].iov_len)
			return true;
	return false;
}

/* Every call that was waiting gets the error; of later calls, only the first. */
static int failure(struct transfer *transfer, struct connection *connection)
{
	int error;

	if (transfer->done)
		return 0;
	error = transfer->follows ? 0 : io_take_error(connection);
	if (transfer->has_waited)
		error = connection->stream->error;
	return -(error ?: transfer->sending ? EPIPE : ENOTCONN);
}

static ssize_t peek(struct transfer *transfer, struct connection *connection)
{
	struct cursor cursor = transfer->cursor;
	ssize_t result = io_receive(connection, &cursor, transfer->flags);

	if (result <= 0)
		return result;
	transfer->done = result;
	if (cursor.left && (transfer->flags & MSG_WAITALL) && io_expect_more(connection))
		return -EAGAIN;
	if (!cursor.left || !(transfer->flags & MSG_WAITALL) || connection->seen_phase != PHASE_TCP)
		return 0;
	transfer->done = 0;
	return IO_IN_KERNEL;
}

/* Moves what can be moved now. Returns 0 if that is all there is to do. */
static ssize_t move(struct transfer *transfer, struct connection *connection)
{
	size_t before = transfer->done;
	bool is_whole = !before;
	ssize_t result;

	if (!transfer->sending && (transfer->flags & MSG_PEEK))
		return peek(transfer, connection);
	do {
		result = transfer->sending
				 ? io_send(connection, &transfer->cursor, transfer->flags)
				 : io_receive(connection, &transfer->cursor, transfer->flags);
		transfer->done += MAX(result, 0);
		/* One system call has done all that the kernel can do now. */
		if (result > 0 && transfer->cursor.left && is_whole && connection->direct)
			result = -EAGAIN;
	} while (result > 0 && transfer->cursor.left);
	if (transfer->done != before)
		young_count_work(connection, transfer->done - before);
	return MIN(result, 0);
}

static int attempt(struct transfer *transfer)
{
	struct connection *connection = switched(transfer->fd);
	ssize_t result;

	if (!connection)
		return kind_of(transfer->fd) > KIND_SWITCHED || !transfer->serial ? IO_IN_KERNEL
										  : -EBADF;
	if (transfer->serial && transfer->serial != connection->serial)
		return -EBADF;
	connection->fd_is_checked = transfer->is_checked && transfer->fd == connection->fd;
	transfer->serial = connection->serial;
	transfer->wait.interest = interest_in(connection);
	connection_lock(connection);
	connection_use(connection);
	result = move(transfer, connection);
	if (result == IO_FAILED)
		result = failure(transfer, connection);
	transfer->wait.direct = (struct pollfd){ transfer->fd };
	if (connection->direct)
		transfer->wait.direct.events = transfer->sending ? POLLOUT : POLLIN;
	connection->fd_is_checked = transfer->is_checked = false;
	connection_unlock(connection);
	return result;
}

static bool wants_more(const struct transfer *transfer)
{
	return !transfer->done || transfer->sending || (transfer->flags & MSG_WAITALL);
}

/* The kernel keeps O_NONBLOCK and the timeouts for us, and is asked only when they matter. */
static uint64_t find_deadline(const struct transfer *transfer)
{
	struct timeval timeout = { 0 };

	if ((transfer->flags & MSG_DONTWAIT) || (fcntl(transfer->fd, F_GETFL) & O_NONBLOCK))
		return 0;
	getsockopt(transfer->fd, SOL_SOCKET, transfer->sending ? SO_SNDTIMEO : SO_RCVTIMEO,
		   &timeout, &(socklen_t){ sizeof(timeout) });
	if (!timeout.tv_sec && !timeout.tv_usec)
		return NEVER;
	return deadline_after(&(struct timespec){ timeout.tv_sec, timeout.tv_usec * 1000 });
}

/* The connection of the last attempt, if the descriptor still has it. */
static struct connection *find_again(const struct transfer *transfer)
{
	struct connection *connection = switched(transfer->fd);

	return connection && connection->serial == transfer->serial ? connection : NULL;
}

/* A dialing server has no safe place for bytes, but programs count on a first write to fit. */
static int await_switch(struct transfer *transfer)
{
	uint64_t start = now();
	struct connection *connection;

	while ((connection = find_again(transfer)) && connection->seen_phase == PHASE_DIALING) {
		if (now() - start < SWITCH_TIMEOUT || settings.require_rdma) {
			wait_briefly(start);
			continue;
		}
		connection_lock(connection);
		if (connection->stream->phase == PHASE_DIALING)
			young_take_silence(connection, "a write could not wait for the switch");
		connection_unlock(connection);
	}
	return attempt(transfer);
}

static bool is_unacknowledged(const struct connection *connection, uint64_t requests)
{
	return connection && connection->link && connection->link->completions < requests;
}

/* Returns once what the call has posted would outlive this process. */
static void secure_sent(struct transfer *transfer)
{
	struct connection *connection = find_again(transfer);
	uint64_t requests = connection && connection->link ? connection->link->requests : 0;
	uint64_t start = 0;

	while (is_unacknowledged(connection, requests)) {
		bool safe;

		start = start ?: now();
		connection_lock(connection);
		safe = connection->stream->phase != PHASE_RDMA ||
		       connection->stream->out.flushed == connection->stream->out.written ||
		       (now() - start >= ACK_TIMEOUT && connection_secure(connection));
		connection_unlock(connection);
		if (safe)
			return;
		wait_briefly(start);
		connection = find_again(transfer);
	}
}

static int run(struct transfer *transfer)
{
	int result;

	/* A reader looks first, for all that has come; a writer afterwards, to lose no time. */
	if (!transfer->sending)
		wait_poll();
	result = attempt(transfer);
	if (transfer->sending) {
		wait_poll();
		if (result == -EAGAIN)
			result = attempt(transfer);
	}
	if (result != -EAGAIN || !wants_more(transfer))
		return result;
	transfer->wait.deadline = find_deadline(transfer);
	transfer->has_waited = true;
	if (transfer->sending && transfer->wait.deadline != NEVER)
		result = await_switch(transfer);
	while (result == -EAGAIN && wants_more(transfer) && !wait_is_over(&transfer->wait)) {
		size_t before = transfer->done;

		/* Like one with a deadline, a call that has moved bytes is not restarted. */
		if (transfer->done)
			transfer->wait.deadline = MIN(transfer->wait.deadline, FAR_OFF);
		if ((transfer->wait.direct.events || !wait_spin(&transfer->wait)) &&
		    wait_sleep(&transfer->wait))
			return -EINTR;
		result = attempt(transfer);
		if (transfer->done != before && !wait_is_interrupted(&transfer->wait))
			transfer->wait.spin_until = 0;
	}
	return result;
}

/*
 * A call that has moved bytes ends at any signal, and leaves an error for the next call. The kernel
 * would take the rest for a new call, and do neither, so the wait for its first byte is ours.
 */
static bool can_go_on_in_kernel(const struct transfer *transfer)
{
	short events;

	/* These come before any error, and may be too few for SO_RCVLOWAT. */
	if (!transfer->sending && anchor_queued(transfer->fd, SIOCINQ))
		return true;
	events = wait_for_kernel(&(struct wait){ .deadline = find_deadline(transfer) },
				 transfer->fd, transfer->sending ? POLLOUT : POLLIN);
	return events && !((events & POLLERR) && (events & POLLHUP));
}

/* The connection went to TCP in the middle of a call. */
static ssize_t finish_in_kernel(struct transfer *transfer)
{
	while (transfer->cursor.left && wants_more(transfer) && !(transfer->flags & MSG_PEEK) &&
	       can_go_on_in_kernel(transfer)) {
		struct iovec part = cursor_run(&transfer->cursor, transfer->cursor.left);
		struct msghdr message = { .msg_iov = &part, .msg_iovlen = 1 };
		ssize_t length = transfer->sending ? send_in_kernel(transfer->fd, &message,
								    transfer->flags | MSG_NOSIGNAL)
						   : receive_in_kernel(transfer->fd, &message,
								       transfer->flags);

		/* A reset can still come between that wait and the call. */
		if (length < 0 && (errno == ECONNRESET || errno == ETIMEDOUT))
			descriptor_keep_error(transfer->fd, errno);
		transfer->done += MAX(length, 0);
		if (length != (ssize_t)part.iov_len)
			break;
		cursor_skip(&transfer->cursor, length);
	}
	return transfer->done;
}

/* Returns a count, a negative errno, or IO_IN_KERNEL. */
static ssize_t perform(int fd, const struct msghdr *message, int flags, bool sending, bool follows)
{
	struct call call;
	struct transfer transfer = {
		fd, flags, sending, follows, .is_checked = !follows, .wait = { &call }
	};
	int result = start_cursor(&transfer.cursor, message);

	if (result || (!sending && !transfer.cursor.left))
		return result;
	if ((sending || !(flags & MSG_TRUNC)) && has_null_part(message))
		return -EFAULT;
	pthread_testcancel();
	call_begin_quick(&call);
	result = run(&transfer);
	if (sending && transfer.done) {
		if (transfer.has_waited)
			wait_poll();
		secure_sent(&transfer);
	}
	call_end(&call);
	if (!transfer.done)
		return result;
	return result == IO_IN_KERNEL ? finish_in_kernel(&transfer) : (ssize_t)transfer.done;
}

/* Returns IO_IN_KERNEL or a negative errno. */
static int await_inheritance(int fd, int flags, bool sending)
{
	return heir_await(fd, find_deadline(&(struct transfer){ fd, flags, sending }))
		       ?: IO_IN_KERNEL;
}

ssize_t transfer_receive(int fd, struct msghdr *message, int flags, bool follows)
{
	ssize_t result = IO_IN_KERNEL;

	if (kind_of(fd) == KIND_SWITCHED && !(flags & (MSG_ERRQUEUE | MSG_OOB)))
		result = perform(fd, message, flags, false, follows);
	else if (kind_of(fd) == KIND_INHERITED)
		result = await_inheritance(fd, flags, false);
	if (result == IO_IN_KERNEL && follows && !(flags & (MSG_ERRQUEUE | MSG_OOB)) &&
	    !can_go_on_in_kernel(&(struct transfer){ fd, flags }))
		result = -EAGAIN;
	if (result == IO_IN_KERNEL) {
		result = receive_in_kernel(fd, message, flags);
		if (result < 0 && follows && (errno == ECONNRESET || errno == ETIMEDOUT))
			descriptor_keep_error(fd, errno);
		return result;
	}
	if (result < 0) {
		errno = -result;
		return -1;
	}
	message->msg_namelen = message->msg_controllen = message->msg_flags = 0;
	return result;
}

ssize_t transfer_send(int fd, const struct msghdr *message, int flags)
{
	ssize_t result = IO_IN_KERNEL;

	if (flags & MSG_OOB)
		hand_back(fd, "it carries urgent data");
	if (kind_of(fd) == KIND_SWITCHED)
		result = perform(fd, message, flags, true, false);
	else if (kind_of(fd) == KIND_INHERITED)
		result = await_inheritance(fd, flags, true);
	if (result == IO_IN_KERNEL)
		return send_in_kernel(fd, message, flags);
	if (result >= 0)
		return result;
	if (result == -EPIPE && !(flags & MSG_NOSIGNAL))
		raise(SIGPIPE);
	errno = -result;
	return -1;
}
