#include "sockets/anchor.h"

#include <endian.h>
#include <errno.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "sockets/descriptors.h"
#include "sockets/libc.h"

enum {
	SECRET_BYTES = sizeof(uint64_t),
	SCAN_BYTES = 64 << 10,
	/* Fewer may just have been lost. */
	IGNORED_PACKETS = 3,
};

static char scanned[SECRET_BYTES + SCAN_BYTES];

int anchor_of(const struct connection *connection)
{
	int fd = connection->fd;

	if (connection->fd_is_checked || socket_cookie(fd) == connection->cookie)
		return fd;
	for (fd = -1; (fd = descriptor_find(connection, fd + 1)) >= 0;)
		if (socket_cookie(fd) == connection->cookie)
			break;
	return fd;
}

/* Keeps a reset for whoever reads the anchor's end. EPIPE means that its FIN came first. */
static ssize_t note_error(struct connection *connection, ssize_t result)
{
	if (result >= 0)
		return result;
	if (errno != EAGAIN && errno != EPIPE && !connection->stream->anchor_error)
		connection->stream->anchor_error = errno == ENOTCONN ? ECONNRESET : errno;
	return -errno;
}

int anchor_poll(int fd)
{
	struct pollfd anchor = { fd, POLLIN | POLLOUT | POLLRDHUP };

	poll(&anchor, 1, 0);
	return anchor.revents;
}

int anchor_queued(int fd, unsigned long queue)
{
	int count = 0;

	NEXT(ioctl)(fd, queue, &count);
	return count;
}

void anchor_abort(int fd)
{
	const struct sockaddr nobody = { AF_UNSPEC };

	(void)connect(fd, &nobody, sizeof(nobody));
}

static int get_option(int fd, int level, int name)
{
	int value = 0;

	getsockopt(fd, level, name, &value, &(socklen_t){ sizeof(value) });
	return value;
}

static void set_option(int fd, int level, int name, int value)
{
	setsockopt(fd, level, name, &value, sizeof(value));
}

size_t anchor_capacity(int fd)
{
	/* The rest goes on the kernel's bookkeeping. */
	return get_option(fd, SOL_SOCKET, SO_SNDBUF) / 8 * 7;
}

/* Turning TCP_NODELAY on sends what Nagle's rule or a cork holds back. */
static void push(int fd)
{
	int was = get_option(fd, IPPROTO_TCP, TCP_NODELAY);

	set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
	if (!was)
		set_option(fd, IPPROTO_TCP, TCP_NODELAY, 0);
}

struct linger anchor_linger(const struct connection *connection)
{
	struct linger linger = connection->stream->linger;

	if (!connection->stream->resets_at_death)
		getsockopt(anchor_of(connection), SOL_SOCKET, SO_LINGER, &linger,
			   &(socklen_t){ sizeof(linger) });
	return linger;
}

void anchor_set_linger(struct connection *connection, struct linger linger)
{
	connection->stream->linger = linger;
	if (!connection->stream->resets_at_death)
		setsockopt(anchor_of(connection), SOL_SOCKET, SO_LINGER, &linger, sizeof(linger));
}

void anchor_reset_at_death(struct connection *connection, bool on)
{
	struct stream *stream = connection->stream;
	struct linger programs;

	if (on == stream->resets_at_death)
		return;
	programs = anchor_linger(connection);
	stream->resets_at_death = false;
	if (on)
		anchor_set_linger(connection, (struct linger){ true, 0 });
	stream->resets_at_death = on;
	anchor_set_linger(connection, programs);
}

static const struct {
	int level;
	int name;
} keepalive_options[] = {
	{ SOL_SOCKET, SO_KEEPALIVE },
	{ IPPROTO_TCP, TCP_KEEPIDLE },
	{ IPPROTO_TCP, TCP_KEEPINTVL },
	{ IPPROTO_TCP, TCP_KEEPCNT },
};

#define KEEPALIVE_OPTIONS (sizeof(keepalive_options) / sizeof(*keepalive_options))

bool anchor_is_keepalive_option(int level, int name)
{
	for (size_t i = 0; i < KEEPALIVE_OPTIONS; i++)
		if (level == keepalive_options[i].level && name == keepalive_options[i].name)
			return true;
	return false;
}

/* The count is the highest that there is, since silence is for the watch to judge. */
void anchor_keep_alive(struct connection *connection, bool on)
{
	struct stream *stream = connection->stream;
	int seconds = stream->guarded ? 1 : settings.timeout_ms / 2000 + 1;
	const int ours[KEEPALIVE_OPTIONS] = { true, seconds, seconds, 127 };

	if (on == stream->keeps_alive || (on && !settings.timeout_ms))
		return;
	for (size_t i = 0; on && i < KEEPALIVE_OPTIONS; i++)
		getsockopt(anchor_of(connection), keepalive_options[i].level,
			   keepalive_options[i].name, &stream->keepalive[i],
			   &(socklen_t){ sizeof(int) });
	if (stream->keepalive[0] && !stream->guarded)
		return;
	stream->keeps_alive = on;
	for (size_t i = 0; i < KEEPALIVE_OPTIONS; i++)
		setsockopt(anchor_of(connection), keepalive_options[i].level,
			   keepalive_options[i].name, on ? &ours[i] : &stream->keepalive[i],
			   sizeof(int));
}

void anchor_guard(struct connection *connection, bool on)
{
	if (on == connection->stream->guarded)
		return;
	anchor_keep_alive(connection, false);
	connection->stream->guarded = on;
	anchor_keep_alive(connection, on);
}

enum anchor_health anchor_health(const struct connection *connection)
{
	struct tcp_info info = { 0 };
	int ignored;

	getsockopt(anchor_of(connection), IPPROTO_TCP, TCP_INFO, &info,
		   &(socklen_t){ sizeof(info) });
	ignored = MAX(info.tcpi_probes, info.tcpi_retransmits);
	/* How long to try to connect is for the kernel to say. */
	if (!ignored || info.tcpi_state == TCP_SYN_SENT || info.tcpi_state == TCP_CLOSE)
		return ANCHOR_ANSWERS;
	return ignored >= IGNORED_PACKETS && info.tcpi_last_ack_recv >= settings.timeout_ms
		       ? ANCHOR_DEAD
		       : ANCHOR_IN_DOUBT;
}

ssize_t anchor_send(struct connection *connection, struct iovec bytes, int flags)
{
	return note_error(connection, send(anchor_of(connection), bytes.iov_base, bytes.iov_len,
					   flags | MSG_DONTWAIT | MSG_NOSIGNAL));
}

int anchor_send_greeting(struct connection *connection)
{
	struct greeting *greeting = &connection->stream->greeting;
	ssize_t sent = anchor_send(connection, (struct iovec){ greeting, sizeof(*greeting) }, 0);

	if (sent != sizeof(*greeting))
		return sent < 0 && sent != -EPIPE ? sent : -ECONNRESET;
	push(connection->fd);
	return 0;
}

int anchor_take_greeting(struct connection *connection)
{
	struct greeting *greeting = &connection->stream->greeting;
	struct greeting seen;
	int fd = anchor_of(connection), events = anchor_poll(fd);
	ssize_t length;

	if (!(events & (POLLIN | POLLERR | POLLHUP)))
		return 0;
	/* Peeking at an empty socket would take its error, which is the program's to find. */
	if (!anchor_queued(fd, SIOCINQ))
		return -ENOMSG;
	length = recv(fd, &seen, sizeof(seen), MSG_PEEK | MSG_DONTWAIT);
	if (length <= 0 || memcmp(&seen, greeting, MIN((size_t)length, sizeof(seen.nonce))))
		return -ENOMSG;
	if (length != sizeof(seen))
		return events & POLLRDHUP ? -ENOMSG : 0;
	return recv(fd, greeting, sizeof(seen), MSG_DONTWAIT) == length ? 1 : -ENOMSG;
}

/* At most one other record may be waiting. */
static void queue_record(struct stream *stream, enum record_kind kind)
{
	struct outbox *out = &stream->out;

	out->records[0] = out->records[1];
	out->records[1] = (struct record){
		.secret = stream->greeting.secret,
		.kind = htobe64(kind),
		.start = htobe64(out->flushed),
		.end = htobe64(out->written),
		.consumed = htobe64(stream->in.consumed),
	};
	out->records_left += sizeof(struct record);
	out->copying = kind == RECORD_COPY;
}

static void count_sent(const struct stream *stream, size_t length)
{
	const struct outbox *out = &stream->out;
	uint64_t on_rdma = out->copying ? out->written : out->posted;
	size_t copies = on_rdma > out->flushed ? MIN(length, on_rdma - out->flushed) : 0;

	counters.copies_sent += copies;
	if (!stream->deserted)
		counters.tcp_sent += length - copies;
}

/* Writes the queued records and then, if `with_stream`, all that follows them. */
static int write_owed(struct connection *connection, bool with_stream)
{
	struct stream *stream = connection->stream;
	struct outbox *out = &stream->out;

	while (out->records_left || (with_stream && out->flushed < out->written)) {
		struct iovec parts[] = {
			{ (char *)(&out->records + 1) - out->records_left, out->records_left },
			outbox_run(stream, out->flushed),
		};
		struct msghdr message = { .msg_iov = parts, .msg_iovlen = 1 + with_stream };
		ssize_t sent = note_error(connection, sendmsg(anchor_of(connection), &message,
							      MSG_DONTWAIT | MSG_NOSIGNAL));

		if (sent < 0)
			return sent;
		size_t of_records = MIN((size_t)sent, out->records_left);

		count_sent(stream, sent - of_records);
		out->records_left -= of_records;
		out->flushed += sent - of_records;
	}
	return 0;
}

int anchor_copy(struct connection *connection)
{
	struct outbox *out = &connection->stream->out;
	int error = write_owed(connection, false);

	if (!error && (!out->copying || out->flushed < out->released)) {
		out->flushed = MAX(out->flushed, out->released);
		queue_record(connection->stream, RECORD_COPY);
	}
	return error ?: write_owed(connection, true);
}

void anchor_end_copy(struct connection *connection)
{
	struct outbox *out = &connection->stream->out;
	bool is_last = out->shut && out->flushed == out->written;

	if (write_owed(connection, false) || !out->copying)
		return;
	queue_record(connection->stream, is_last ? RECORD_COPY_FIN : RECORD_COPY_END);
	if (!write_owed(connection, false))
		push(connection->fd);
}

void anchor_queue_stream(struct connection *connection, uint64_t position)
{
	struct outbox *out = &connection->stream->out;

	out->flushed = position;
	out->copying = false;
	out->flushing = true;
}

/*
 * The peer can do without a repeat of what it has in copies, unless it needs the kernel's socket.
 * So one that the kernel might not take, and that would hold up our exit, is only for a peer that
 * has asked to return.
 */
static uint64_t repeat_from(const struct connection *connection)
{
	const struct stream *stream = connection->stream;
	const struct outbox *out = &stream->out;
	size_t capacity = MAX(anchor_capacity(connection->fd), 2 * RING_BYTES);

	if (stream->in.record_length == sizeof(struct record) ||
	    out->written - out->released <= capacity)
		return out->released;
	return MAX(out->flushed, out->released);
}

void anchor_queue_record(struct connection *connection, enum record_kind kind)
{
	struct outbox *out = &connection->stream->out;
	bool broken = kind == RECORD_RESET || kind == RECORD_TIMED_OUT;

	out->deferred = !broken && out->posted < out->written && out->flushed == out->written;
	anchor_queue_stream(connection, broken ? out->written : repeat_from(connection));
	queue_record(connection->stream, kind);
}

/* With room for all of it in the kernel, a process can exit while its peer is not reading. */
static bool widen(int fd)
{
	int before = get_option(fd, SOL_SOCKET, SO_SNDBUF);

	set_option(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, -1);
	if (before >= 4 * RING_BYTES)
		return false;
	set_option(fd, SOL_SOCKET, SO_SNDBUF, SPILL_BYTES);
	return get_option(fd, SOL_SOCKET, SO_SNDBUF) > before;
}

int anchor_flush(struct connection *connection)
{
	struct outbox *out = &connection->stream->out;
	bool writes = out->records_left || out->flushed < out->written;
	int fd, error;

	out->flushing &= writes || out->shut;
	if (!out->flushing)
		return 0;
	fd = anchor_of(connection);
	/* Until the record is begun, the anchor ends well wherever this process does. */
	if (out->deferred && anchor_queued(fd, SIOCOUTQNSD) && !(anchor_poll(fd) & POLLHUP))
		return -EAGAIN;
	out->deferred = false;
	do
		error = write_owed(connection, true);
	while (error == -EAGAIN && widen(fd));
	if (error)
		return error;
	if (writes)
		push(fd);
	if (out->shut)
		shutdown(fd, SHUT_WR);
	out->flushing = false;
	return 0;
}

static ssize_t take(struct connection *connection, void *buffer, size_t length, int flags)
{
	ssize_t taken = note_error(
		connection, recv(anchor_of(connection), buffer, length, flags | MSG_DONTWAIT));

	if (taken > 0 || taken == -EAGAIN)
		return taken;
	return -(connection->stream->anchor_error ?: ESHUTDOWN);
}

int anchor_discard(struct connection *connection, uint64_t position)
{
	struct inbox *in = &connection->stream->in;

	while (in->tcp_at < position) {
		ssize_t taken = take(connection, NULL, position - in->tcp_at, MSG_TRUNC);

		if (taken < 0)
			return taken;
		in->tcp_at += taken;
	}
	return 0;
}

void anchor_rescue_unread(struct connection *connection)
{
	struct stream *stream = connection->stream;
	ssize_t taken;

	stream->in.copy_end = COPY_OPEN;
	stream->in.trusts_copies = true;
	do
		taken = take(connection, scanned, sizeof(scanned), 0);
	while (taken > 0 && inbox_add_copy(stream, scanned, taken));
}

/* How many of the bytes come before the secret, or before an ending that may be its start. */
static size_t before_secret(const char *bytes, size_t length, const uint64_t *secret)
{
	const char *found = memmem(bytes, length, secret, SECRET_BYTES);
	size_t at = length - MIN(length, SECRET_BYTES - 1);

	if (found)
		return found - bytes;
	while (at < length && memcmp(bytes + at, secret, length - at))
		at++;
	return at;
}

/* Takes up to `limit` bytes of a copy, but no more of the next record than its secret. */
static int take_copy(struct connection *connection, size_t limit)
{
	char *bytes = scanned;
	struct stream *stream = connection->stream;
	struct inbox *in = &stream->in;
	size_t held = in->record_length;
	ssize_t seen = take(connection, bytes + held, MIN(limit, SCAN_BYTES), MSG_PEEK);

	memcpy(bytes, &in->record, held);
	if (seen < 0) {
		if (seen != -EAGAIN && inbox_add_copy(stream, bytes, held))
			in->record_length = 0;
		return seen;
	}
	size_t length = before_secret(bytes, held + seen, &stream->greeting.secret);

	if (!inbox_add_copy(stream, bytes, length))
		return -EPROTO;
	in->record_length = MIN(held + seen - length, SECRET_BYTES);
	memcpy(&in->record, bytes + length, in->record_length);
	return MIN(take(connection, NULL, length + in->record_length - held, MSG_TRUNC), 0);
}

static int follow_copy_record(struct inbox *in, uint64_t kind)
{
	in->record_length = 0;
	in->copy_is_last |= kind == RECORD_COPY_FIN;
	if (kind != RECORD_COPY) {
		in->copy_end = in->tcp_at;
		return 0;
	}
	in->tcp_at = be64toh(in->record.start);
	in->copy_end = COPY_OPEN;
	return in->tcp_at > MAX(in->consumed, in->copied) ? -EPROTO : 0;
}

static int take_rest_of_record(struct connection *connection)
{
	struct inbox *in = &connection->stream->in;
	ssize_t taken = take(connection, (char *)&in->record + in->record_length,
			     sizeof(in->record) - in->record_length, 0);

	if (taken < 0)
		return taken;
	in->record_length += taken;

	uint64_t kind = be64toh(in->record.kind);

	if (in->record_length < sizeof(in->record) || kind < RECORD_COPY || kind > RECORD_COPY_FIN)
		return 0;
	return follow_copy_record(in, kind);
}

int anchor_take_record(struct connection *connection, bool eager)
{
	struct inbox *in = &connection->stream->in;
	int error = 0;

	while (!error && in->record_length < sizeof(in->record)) {
		size_t stale = in->consumed - MIN(in->consumed, in->tcp_at);

		if (in->record_length >= SECRET_BYTES)
			error = take_rest_of_record(connection);
		else if (!eager && in->consumed < in->tcp_at && in->tcp_at < in->copy_end)
			error = -EAGAIN;
		else
			error = take_copy(connection, eager ? SCAN_BYTES : stale + SECRET_BYTES);
	}
	inbox_trim(connection->stream);
	return error;
}
