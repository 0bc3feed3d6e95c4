#include "sockets/anchor.h"

#include <endian.h>
#include <errno.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "sockets/libc.h"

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

int anchor_send_greeting(struct connection *connection)
{
	const struct greeting *greeting = &connection->stream->greeting;
	ssize_t sent =
		send(connection->fd, greeting, sizeof(*greeting), MSG_DONTWAIT | MSG_NOSIGNAL);

	if (sent != sizeof(*greeting))
		return sent < 0 && errno != EPIPE ? -errno : -ECONNRESET;
	push(connection->fd);
	return 0;
}

int anchor_take_greeting(struct connection *connection)
{
	struct greeting *greeting = &connection->stream->greeting;
	struct greeting seen;
	int events = anchor_poll(connection->fd);
	ssize_t length;

	if (!(events & (POLLIN | POLLERR | POLLHUP)))
		return 0;
	/* Peeking at an empty socket would take its error, which is the program's to find. */
	if (!anchor_queued(connection->fd, SIOCINQ))
		return -ENOMSG;
	length = recv(connection->fd, &seen, sizeof(seen), MSG_PEEK | MSG_DONTWAIT);
	if (length <= 0 || memcmp(&seen, greeting, MIN((size_t)length, sizeof(seen.nonce))))
		return -ENOMSG;
	if (length != sizeof(seen))
		return events & POLLRDHUP ? -ENOMSG : 0;
	return recv(connection->fd, greeting, sizeof(seen), MSG_DONTWAIT) == length ? 1 : -ENOMSG;
}

void anchor_queue_stream(struct connection *connection, uint64_t position)
{
	struct outbox *out = &connection->stream->out;

	out->flushed = position;
	out->flushing = true;
}

void anchor_queue_record(struct connection *connection, enum record_kind kind)
{
	struct stream *stream = connection->stream;
	struct outbox *out = &stream->out;
	bool broken = kind == RECORD_RESET || kind == RECORD_TIMED_OUT;

	anchor_queue_stream(connection, broken ? out->written : out->released);
	out->record = (struct record){
		.secret = stream->greeting.secret,
		.kind = htobe64(kind),
		.start = htobe64(out->flushed),
		.end = htobe64(out->written),
		.consumed = htobe64(stream->in.consumed),
	};
	out->record_left = sizeof(out->record);
}

static int flush_some(struct connection *connection)
{
	struct outbox *out = &connection->stream->out;
	struct iovec parts[] = {
		{ (char *)(&out->record + 1) - out->record_left, out->record_left },
		outbox_run(connection->stream, out->flushed),
	};
	ssize_t sent =
		sendmsg(connection->fd, &(struct msghdr){ .msg_iov = parts, .msg_iovlen = 2 },
			MSG_DONTWAIT | MSG_NOSIGNAL);

	if (sent < 0)
		return -errno;
	size_t of_record = MIN((size_t)sent, out->record_left);
	size_t of_stream = sent - of_record;
	size_t copies = out->posted > out->flushed ? MIN(of_stream, out->posted - out->flushed) : 0;

	out->record_left -= of_record;
	out->flushed += of_stream;
	counters.copies_sent += copies;
	if (!connection->stream->deserted)
		counters.tcp_sent += of_stream - copies;
	return 0;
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
	bool wrote = false;

	if (!out->flushing)
		return 0;
	while (out->record_left || out->flushed < out->written) {
		int error = flush_some(connection);

		if (error && (error != -EAGAIN || !widen(connection->fd)))
			return error;
		wrote = true;
	}
	if (wrote)
		push(connection->fd);
	if (out->shut)
		shutdown(connection->fd, SHUT_WR);
	out->flushing = false;
	return 0;
}

static ssize_t take(int fd, void *buffer, size_t length, int flags)
{
	ssize_t taken = recv(fd, buffer, length, flags | MSG_DONTWAIT);

	if (taken > 0)
		return taken;
	return taken < 0 && errno != ENOTCONN ? -errno : -ECONNRESET;
}

int anchor_discard(struct connection *connection, uint64_t position)
{
	struct inbox *in = &connection->stream->in;

	while (in->tcp_at < position) {
		ssize_t taken = take(connection->fd, NULL, position - in->tcp_at, MSG_TRUNC);

		if (taken < 0)
			return taken;
		in->tcp_at += taken;
	}
	return 0;
}

int anchor_take_record(struct connection *connection)
{
	struct stream *stream = connection->stream;
	struct inbox *in = &stream->in;
	int error = anchor_discard(connection, in->record_at);

	while (!error && in->record_length < sizeof(in->record)) {
		ssize_t taken = take(connection->fd, (char *)&in->record + in->record_length,
				     sizeof(in->record) - in->record_length, 0);

		if (taken < 0)
			return taken;
		in->record_length += taken;
		if (memcmp(&in->record.secret, &stream->greeting.secret,
			   MIN(in->record_length, sizeof(in->record.secret))))
			error = -EPROTO;
	}
	return error;
}
