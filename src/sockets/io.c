#include "sockets/io.h"

#include <errno.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>

#include "sockets/anchor.h"
#include "sockets/link.h"

enum {
	/*
	 * A long write is posted in pieces, so that the peer starts on one while we copy the next.
	 */
	WRITE_PIECE = 16 << 10,
};

static ssize_t refuse_tcp(struct connection *connection)
{
	complain_of_tcp(&connection->peer, connection->stream->tcp_reason);
	connection_fail(connection, ERROR_NOT_RDMA);
	return IO_FAILED;
}

static ssize_t receive_from_slots(struct connection *connection, struct cursor *to, int flags)
{
	struct stream *stream = connection->stream;
	size_t length = MIN(to->left, inbox_length(stream));

	if (flags & MSG_TRUNC)
		cursor_skip(to, length);
	else
		inbox_peek(stream, to);
	if (flags & MSG_PEEK)
		return length;
	slot_set emptied = inbox_consume(stream, length);

	counters.rdma_received += length;
	if (stream->phase == PHASE_RDMA && connection->link)
		link_recycle(connection->link, emptied);
	return length;
}

/* An anchor that ends before what the peer has promised is broken. */
static ssize_t receive_from_anchor(struct connection *connection, struct cursor *to, int flags)
{
	struct inbox *in = &connection->stream->in;
	bool vouched = in->consumed < in->promised;
	struct iovec run = cursor_run(to, vouched ? in->promised - in->consumed : to->left);
	ssize_t length = recv(connection->fd, run.iov_base, run.iov_len,
			      (flags & (MSG_PEEK | MSG_TRUNC)) | MSG_DONTWAIT);

	if (length < 0 && errno == EAGAIN)
		return in->shut ? 0 : -EAGAIN;
	if (length < 0 || (!length && vouched)) {
		connection_fail(connection, length < 0 ? errno : ECONNRESET);
		return IO_FAILED;
	}
	if (length && !vouched && settings.require_rdma)
		return refuse_tcp(connection);
	cursor_skip(to, length);
	if (!(flags & MSG_PEEK)) {
		in->consumed += length;
		in->tcp_at += length;
		counters.tcp_received += length;
	}
	return length;
}

static bool anchor_is_level(const struct stream *stream)
{
	return stream->phase == PHASE_CATCHING_UP ||
	       (stream->phase == PHASE_DRAINING && stream->in.tcp_at == stream->in.consumed);
}

ssize_t io_receive(struct connection *connection, struct cursor *to, int flags)
{
	struct stream *stream = connection->stream;
	ssize_t result;

	if (stream->phase == PHASE_TCP)
		return IO_IN_KERNEL;
	if (inbox_length(stream))
		result = receive_from_slots(connection, to, flags);
	else if (stream->in.finished)
		return 0;
	else if (stream->phase == PHASE_FAILED)
		return IO_FAILED;
	else if (anchor_is_level(stream))
		result = receive_from_anchor(connection, to, flags);
	else
		return stream->in.shut ? 0 : -EAGAIN;

	/*
	 * The anchor's next bytes may have been waiting behind these, and will raise no new event.
	 */
	if (result > 0 && stream->phase != PHASE_RDMA)
		connection_advance(connection);
	return result;
}

static ssize_t send_on_anchor(struct connection *connection, struct cursor *from, int flags,
			      size_t limit)
{
	struct iovec run = cursor_run(from, limit);
	int more = run.iov_len < limit ? MSG_MORE : flags & MSG_MORE;
	ssize_t length =
		send(connection->fd, run.iov_base, run.iov_len, more | MSG_DONTWAIT | MSG_NOSIGNAL);

	if (length >= 0) {
		if (!connection->stream->deserted)
			counters.tcp_sent += length;
		return length;
	}
	return -errno;
}

/*
 * As the server may be plain, the bytes go now. While the ring has them all, RDMA can repeat them.
 */
static ssize_t send_early(struct connection *connection, struct cursor *from, int flags)
{
	struct stream *stream = connection->stream;
	size_t limit = stream->out.unkept ? from->left : MIN(from->left, outbox_room(stream));
	ssize_t length = limit ? send_on_anchor(connection, from, flags, limit) : -EAGAIN;

	if (length < 0)
		return length;
	if (!stream->out.unkept) {
		outbox_write(stream, from, length);
	} else {
		cursor_skip(from, length);
		stream->out.released = stream->out.ring_end = stream->out.written += length;
	}
	stream->out.flushed = stream->out.written;
	return length;
}

static ssize_t send_to_ring(struct connection *connection, struct cursor *from)
{
	struct stream *stream = connection->stream;
	size_t length = MIN(from->left, outbox_room(stream));

	for (size_t done = 0; done < length; done += WRITE_PIECE) {
		outbox_write(stream, from, MIN(length - done, WRITE_PIECE));
		if (stream->phase == PHASE_RDMA && connection->link)
			link_transmit(connection->link);
	}
	return length ? (ssize_t)length : -EAGAIN;
}

static ssize_t send_after_rdma(struct connection *connection, struct cursor *from, int flags)
{
	struct stream *stream = connection->stream;
	ssize_t length;

	if (settings.require_rdma && !stream->over)
		return refuse_tcp(connection);
	if (stream->out.flushing)
		return -EAGAIN;
	length = send_on_anchor(connection, from, flags, from->left);
	if (length > 0)
		cursor_skip(from, length);
	return length;
}

ssize_t io_send(struct connection *connection, struct cursor *from, int flags)
{
	struct stream *stream = connection->stream;
	ssize_t result;

	if (stream->phase >= PHASE_TCP)
		return stream->phase == PHASE_TCP ? IO_IN_KERNEL : IO_FAILED;
	if (stream->out.shut)
		return -EPIPE;
	if (!from->left)
		return 0;
	if (stream->phase > PHASE_RDMA)
		result = send_after_rdma(connection, from, flags);
	else if (stream->phase != PHASE_OFFERED || stream->out.holding)
		result = send_to_ring(connection, from);
	else if (!settings.require_rdma)
		result = send_early(connection, from, flags);
	else
		result = anchor_poll(connection->fd) & POLLOUT ? send_to_ring(connection, from)
							       : -EAGAIN;
	if (from->left)
		connection_starve(connection);
	if (stream->phase < PHASE_RDMA)
		connection_advance(connection);
	return result;
}

int io_take_error(struct connection *connection)
{
	struct stream *stream = connection->stream;
	bool told = stream->error_told;

	stream->error_told = true;
	return told ? 0 : stream->error;
}

static int read_readiness(const struct stream *stream, int anchor)
{
	int events = inbox_length(stream) ? POLLIN : 0;

	if (stream->in.finished || stream->in.shut)
		events |= POLLIN | POLLRDHUP;
	if (anchor_is_level(stream))
		events |= anchor & POLLIN;
	if (stream->phase == PHASE_DRAINING)
		events |= anchor & (POLLRDHUP | POLLHUP | POLLERR);
	return events;
}

static bool is_writable(const struct stream *stream, int anchor)
{
	if (stream->out.shut)
		return true;
	if (stream->phase > PHASE_RDMA)
		return !stream->out.flushing && (anchor & POLLOUT);
	if (stream->phase == PHASE_OFFERED)
		return (anchor & POLLOUT) && outbox_is_writable(stream);
	return outbox_is_writable(stream);
}

static int readiness(struct connection *connection)
{
	const struct stream *stream = connection->stream;
	int anchor = 0, events;

	if (stream->phase == PHASE_FAILED)
		return stream->error_told ? EVERY_EVENT & ~POLLERR : EVERY_EVENT;
	if (stream->phase > PHASE_RDMA || stream->phase == PHASE_OFFERED || anchor_is_level(stream))
		anchor = anchor_poll(connection->fd);
	if (stream->phase == PHASE_TCP)
		return anchor;
	events = read_readiness(stream, anchor);
	if (is_writable(stream, anchor))
		events |= POLLOUT;
	else
		connection_starve(connection);
	return events | ((events & POLLRDHUP) && stream->out.shut ? POLLHUP : 0);
}

int io_poll(struct connection *connection)
{
	int events;

	connection_lock(connection);
	connection_use(connection);
	events = readiness(connection);
	connection_unlock(connection);
	return with_synonyms(events);
}

bool io_may_grow(const struct connection *connection)
{
	const struct stream *stream = connection->stream;

	return stream->phase == PHASE_RDMA && !stream->in.finished && !stream->in.shut &&
	       stream->in.count < DATA_SLOTS - CREDIT_BATCH;
}

int io_unread(struct connection *connection)
{
	const struct stream *stream = connection->stream;
	int held = inbox_length(stream);

	if (stream->phase == PHASE_TCP || anchor_is_level(stream))
		return MAX(held, anchor_queued(connection->fd, SIOCINQ));
	return held;
}

int io_unsent(struct connection *connection)
{
	const struct stream *stream = connection->stream;

	if (stream->phase == PHASE_RDMA)
		return stream->out.written - stream->out.posted;
	return anchor_queued(connection->fd, SIOCOUTQ) +
	       (stream->phase < PHASE_TCP ? stream->out.written - stream->out.flushed : 0);
}

int io_shutdown(struct connection *connection, int how)
{
	struct stream *stream = connection->stream;

	if (stream->phase >= PHASE_TCP)
		return shutdown(connection->fd, how) ? -errno : 0;
	if (how != SHUT_RD && how != SHUT_WR && how != SHUT_RDWR)
		return -EINVAL;
	stream->in.shut |= how != SHUT_WR;
	stream->out.shut |= how != SHUT_RD;
	if (stream->phase > PHASE_RDMA)
		stream->out.flushing = true;
	connection_notify(connection, EVERY_EVENT);
	connection_advance(connection);
	return 0;
}
