#include "sockets/io.h"

#include <errno.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>

#include "sockets/anchor.h"
#include "sockets/link.h"
#include "sockets/young.h"

enum {
	/*
	 * A long write is posted in pieces, so that the peer starts on one while we copy the next.
	 */
	PIECE_MESSAGES = 4,
};

static ssize_t refuse_tcp(struct connection *connection)
{
	complain_of_tcp(&connection->peer, connection->stream->tcp_reason);
	connection_fail(connection, ERROR_NOT_RDMA);
	return IO_FAILED;
}

static void peek_inbox(struct connection *connection, struct cursor *to, size_t length,
		       bool in_slots)
{
	const struct stream *stream = connection->stream;

	if (in_slots)
		inbox_peek(stream, connection->slots ?: &stream->mirror, to);
	else
		inbox_peek_copy(stream, to, length);
}

static ssize_t receive_from_inbox(struct connection *connection, struct cursor *to, int flags)
{
	struct stream *stream = connection->stream;
	size_t held = inbox_length(stream), copied = inbox_copy_length(stream);
	/* A peek cannot go on from the slots to the copies, so it takes the longer. */
	bool in_slots = held && (!(flags & MSG_PEEK) || held >= copied);
	size_t length = MIN(to->left, in_slots ? held : copied);

	if (flags & MSG_TRUNC)
		cursor_skip(to, length);
	else
		peek_inbox(connection, to, length, in_slots);
	if (flags & MSG_PEEK)
		return length;
	if (!in_slots) {
		stream->in.consumed += length;
		counters.tcp_received += length;
		return length;
	}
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
	ssize_t length = recv(anchor_of(connection), run.iov_base, run.iov_len,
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

/* Reads go on during a dial, since its client repeats from where the dial says. */
static bool reads_as_young(const struct stream *stream)
{
	return stream->phase == PHASE_YOUNG ||
	       (stream->phase == PHASE_DIALING && stream->was_young);
}

static ssize_t receive_young(struct connection *connection, struct cursor *to, int flags)
{
	struct inbox *in = &connection->stream->in;
	struct iovec run;
	struct msghdr message = cursor_message(to, SIZE_MAX, &run);
	ssize_t length = recvmsg(anchor_of(connection), &message,
				 (flags & (MSG_PEEK | MSG_TRUNC)) | MSG_DONTWAIT);

	if (length < 0 && errno == EAGAIN)
		return in->shut ? 0 : -EAGAIN;
	if (length < 0)
		return young_take_error(connection, errno);
	cursor_skip(to, length);
	if (!(flags & MSG_PEEK)) {
		in->tcp_at = in->consumed += length;
		counters.tcp_received += length;
	}
	return length;
}

static bool anchor_is_level(const struct stream *stream)
{
	return stream->phase == PHASE_CATCHING_UP || reads_as_young(stream) ||
	       (stream->phase == PHASE_DRAINING && stream->in.tcp_at == stream->in.consumed);
}

ssize_t io_receive(struct connection *connection, struct cursor *to, int flags)
{
	struct stream *stream = connection->stream;
	ssize_t result;

	if (stream->phase == PHASE_TCP)
		return IO_IN_KERNEL;
	if (!(flags & MSG_PEEK))
		connection->counted = connection->wants_backlog = false;
	if (inbox_length(stream) || inbox_copy_length(stream))
		result = receive_from_inbox(connection, to, flags);
	else if (stream->in.finished)
		return 0;
	else if (stream->phase == PHASE_FAILED)
		return IO_FAILED;
	else if (reads_as_young(stream))
		result = receive_young(connection, to, flags);
	else if (anchor_is_level(stream))
		result = receive_from_anchor(connection, to, flags);
	else
		return stream->in.shut ? 0 : -EAGAIN;

	/*
	 * The anchor's next bytes may have been waiting behind these, and will raise no new event.
	 * And if we were killed with their copy still there, the kernel would take it for unread.
	 */
	if (result > 0 && (stream->phase != PHASE_RDMA || stream->in.tcp_at < stream->in.copy_end ||
			   stream->in.holds_copies)) {
		connection->stirred = true;
		connection_advance(connection);
	}
	return result;
}

/* Leaves the cursor where it is. */
static ssize_t send_on_anchor(struct connection *connection, struct cursor *from, int flags,
			      size_t limit)
{
	struct iovec run = cursor_run(from, MIN(from->left, limit));
	int more = run.iov_len < MIN(from->left, limit) ? MSG_MORE : flags & MSG_MORE;

	return limit ? anchor_send(connection, run, more) : -EAGAIN;
}

/* How much a client may write before the switch. */
static size_t early_room(const struct connection *connection)
{
	const struct stream *stream = connection->stream;
	bool is_dialed = stream->phase == PHASE_ANSWERED || stream->out.holding;

	if (stream->was_young && stream->out.holding)
		return outbox_room(stream, YOUNG_HELD_BYTES);
	if (stream->phase == PHASE_YOUNG)
		return SIZE_MAX;
	if (settings.require_rdma)
		return outbox_room(
			stream, MIN(MAX(anchor_capacity(connection->fd), RING_BYTES), SPILL_BYTES));
	return outbox_room(stream, is_dialed || stream->out.unkept ? SPILL_BYTES : RING_BYTES);
}

/*
 * As the server may be plain, the bytes go now. While the ring has them all, RDMA can repeat them.
 */
static ssize_t send_early(struct connection *connection, struct cursor *from, int flags)
{
	struct stream *stream = connection->stream;
	ssize_t length = send_on_anchor(connection, from, flags, early_room(connection));

	if (length < 0)
		return length;
	counters.tcp_sent += length;
	(stream->out.unkept ? outbox_pass : outbox_write)(stream, from, length);
	stream->out.flushed = stream->out.written;
	return length;
}

static ssize_t send_young(struct connection *connection, struct cursor *from, int flags)
{
	struct stream *stream = connection->stream;
	struct outbox *out = &stream->out;
	size_t room = early_room(connection);
	struct iovec run;
	struct msghdr message = cursor_message(from, room, &run);
	ssize_t length;

	if (!room)
		return -EAGAIN;
	length = sendmsg(anchor_of(connection), &message,
			 (flags & (MSG_MORE | MSG_EOR)) | MSG_DONTWAIT | MSG_NOSIGNAL);
	if (length < 0)
		return errno == EAGAIN ? -EAGAIN : young_take_error(connection, errno);
	counters.tcp_sent += length;
	if (out->holding || (connection->listener && length <= YOUNG_KEPT_BYTES))
		outbox_write(stream, from, length);
	else
		outbox_pass(stream, from, length);
	if (!out->holding && out->written > YOUNG_KEPT_BYTES)
		outbox_release(stream, out->written - YOUNG_KEPT_BYTES);
	out->flushed = out->written;
	return length;
}

/* Under --require-rdma the anchor must get nothing until the server is known not to be plain. */
static ssize_t hold_early(struct connection *connection, struct cursor *from)
{
	size_t length = MIN(from->left, early_room(connection));

	if (!length || !(anchor_poll(connection->fd) & POLLOUT))
		return -EAGAIN;
	anchor_reset_at_death(connection, true);
	outbox_write(connection->stream, from, length);
	return length;
}

static size_t copy_room(const struct stream *stream)
{
	return outbox_room(stream, stream->out.stalled ? SPILL_BYTES : PROMPT_BYTES);
}

/* Takes only what the kernel does. Its errors are weighed once the anchor has been read. */
static ssize_t send_with_copy(struct connection *connection, struct cursor *from)
{
	struct stream *stream = connection->stream;
	size_t room = copy_room(stream);
	ssize_t length;

	if (!room || anchor_copy(connection) ||
	    (length = send_on_anchor(connection, from, 0, room)) < 0)
		return -EAGAIN;
	counters.copies_sent += length;
	outbox_write(stream, from, length);
	stream->out.flushed = stream->out.written;
	connection_advance(connection);
	return length;
}

/* The caller must wait for the acknowledgement of what this posts. */
static ssize_t send_on_rdma(struct connection *connection, struct cursor *from)
{
	struct stream *stream = connection->stream;
	/* A message ends where the ring wraps, which link_room() does not allow for. */
	size_t ring = ring_size(&stream->out), to_wrap = ring - stream->out.written % ring;
	size_t piece = MIN(PIECE_MESSAGES * slot_size(stream->out.is_wide), to_wrap);
	size_t length;

	if (!connection->link)
		return -EAGAIN;
	length = MIN(MIN(from->left, piece), link_room(connection->link));
	if (!length)
		return send_with_copy(connection, from);
	outbox_write(stream, from, length);
	link_transmit(connection->link);
	return length;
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
	if (length < 0)
		return length;
	cursor_skip(from, length);
	if (!stream->deserted)
		counters.tcp_sent += length;
	return length;
}

static ssize_t try_sending(struct connection *connection, struct cursor *from, int flags)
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
	else if (stream->phase == PHASE_RDMA)
		result = send_on_rdma(connection, from);
	else if (stream->phase == PHASE_YOUNG)
		result = send_young(connection, from, flags);
	else if (stream->phase < PHASE_OFFERED)
		result = -EAGAIN;
	else if (settings.require_rdma)
		result = hold_early(connection, from);
	else
		result = send_early(connection, from, flags);
	return result;
}

ssize_t io_send(struct connection *connection, struct cursor *from, int flags)
{
	ssize_t result = try_sending(connection, from, flags);

	/* Room that has come in between wakes nobody, since the caller does not sleep yet. */
	if (result == -EAGAIN && !connection_starve(connection)) {
		result = try_sending(connection, from, flags);
		connection->starved |= result == -EAGAIN;
	}
	if (connection->stream->phase < PHASE_RDMA)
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
	int events = inbox_length(stream) || inbox_copy_length(stream) ? POLLIN : 0;

	if (stream->in.finished || stream->in.shut)
		events |= POLLIN | POLLRDHUP;
	if (anchor_is_level(stream))
		events |= anchor & POLLIN;
	if (stream->phase == PHASE_DRAINING || reads_as_young(stream))
		events |= anchor & (POLLRDHUP | POLLHUP | POLLERR);
	return events;
}

static bool anchor_is_writable(const struct connection *connection)
{
	int events = anchor_poll(connection->fd);

	/* On RDMA, a broken anchor is no news for the writer until it has been weighed. */
	return (events & POLLOUT) &&
	       !(connection->stream->phase == PHASE_RDMA && (events & POLLHUP));
}

bool io_is_writable(const struct connection *connection)
{
	const struct stream *stream = connection->stream;

	/* A server's first write waits for the switch, or else ends it. */
	if (stream->out.shut || (stream->phase < PHASE_OFFERED && !stream->was_young))
		return true;
	if (stream->phase == PHASE_DIALING)
		return false;
	if (stream->phase > PHASE_RDMA)
		return !stream->out.flushing && anchor_is_writable(connection);
	if (stream->phase < PHASE_RDMA)
		return early_room(connection) >= WRITABLE_BYTES && anchor_is_writable(connection);
	if (!connection->link)
		return false;
	return link_room(connection->link) >= WRITABLE_BYTES ||
	       (copy_room(stream) && anchor_is_writable(connection));
}

static int readiness(struct connection *connection)
{
	const struct stream *stream = connection->stream;
	int anchor = 0, events;

	if (stream->phase == PHASE_FAILED)
		return stream->error_told ? EVERY_EVENT & ~POLLERR : EVERY_EVENT;
	if (stream->phase > PHASE_RDMA || anchor_is_level(stream))
		anchor = anchor_poll(connection->fd);
	if (stream->phase == PHASE_TCP)
		return anchor;
	events = read_readiness(stream, anchor);
	if (io_is_writable(connection) || !connection_starve(connection))
		events |= POLLOUT;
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

static void want_backlog(struct connection *connection)
{
	connection->wants_backlog = true;
	connection_advance(connection);
}

bool io_expect_more(struct connection *connection)
{
	const struct stream *stream = connection->stream;

	/* The kernel's readiness does not tell when more has come, so the peek is left to it. */
	if (reads_as_young(stream))
		connection_stay_on_tcp(connection, "it was peeked at with MSG_WAITALL");
	want_backlog(connection);
	return stream->phase == PHASE_RDMA && !stream->in.finished && !stream->in.shut &&
	       !(stream->in.trusts_copies && stream->in.copy_is_last);
}

int io_unread(struct connection *connection)
{
	const struct stream *stream = connection->stream;
	int held;

	if (connection->counted)
		want_backlog(connection);
	connection->counted = true;
	held = MAX(inbox_length(stream), inbox_copy_length(stream));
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
		return shutdown(anchor_of(connection), how) ? -errno : 0;
	if (how != SHUT_RD && how != SHUT_WR && how != SHUT_RDWR)
		return -EINVAL;
	if (stream->phase == PHASE_YOUNG && shutdown(anchor_of(connection), how))
		return -errno;
	stream->in.shut |= how != SHUT_WR;
	stream->out.shut |= how != SHUT_RD;
	if (stream->phase > PHASE_RDMA)
		stream->out.flushing = true;
	connection_notify(connection, EVERY_EVENT);
	connection_advance(connection);
	return 0;
}
