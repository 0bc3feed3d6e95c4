#include "sockets/connection.h"

#include <endian.h>
#include <errno.h>

#include "sockets/anchor.h"
#include "sockets/epoll.h"
#include "sockets/handshake.h"
#include "sockets/link.h"
#include "sockets/service.h"
#include "sockets/wait.h"

/* How long a server holds a connection up for a client that neither answers nor rejects. */
#define DIAL_PATIENCE MAX(1 * SECONDS, settings.timeout_ms * MILLISECONDS / 2)
/* How long a client that has written stays ready for a dial; also the above, if RDMA is a must. */
#define OFFER_PATIENCE (10 * SECONDS)
/* How long such a client keeps its end of file from a server that may be plain. */
#define ENDING_PATIENCE (200 * MILLISECONDS)
/* How long it holds up a writer, rather than send on TCP what it could not repeat. */
#define RING_PATIENCE (50 * MILLISECONDS)
/* How long either side holds its writes while the server catches up. */
#define CATCHING_UP_PATIENCE (1 * SECONDS)
/* How long a closed socket waits for the peer's program before it leaves the rest to the kernel. */
#define CLOSING_PATIENCE (1 * SECONDS)
/* The same for one that keeps reading, if RDMA is a must and the process is waiting to exit. */
#define EXIT_PATIENCE (8 * SECONDS)
/* How long a reader must have stalled before the writer gets more room than the ring. */
#define STALL_PATIENCE (5 * MILLISECONDS)
/* How often to look at a handshake that is in another process's hands. */
#define SIBLING_INTERVAL (10 * MILLISECONDS)

uint64_t readiness_changes;

void connection_notify(struct connection *connection, int events)
{
	readiness_changes++;
	waiters_wake(connection);
	epoll_notify(connection, events);
}

/* Another process may have changed the phase, so this is apart from connection_move(). */
static void notice_phase(struct connection *connection)
{
	enum phase phase = connection->stream->phase;

	if (connection->seen_phase == phase)
		return;
	connection->seen_phase = phase;
	connection->phase_deadline = 0;
	connection->stirred = true;
	connection_mark(connection);
	if (phase > PHASE_RDMA) {
		connection->suspicion = 0;
		connection_notify(connection, EVERY_EVENT);
	} else if (connection->starved) {
		connection_notify(connection, POLLOUT);
	}
}

void connection_move(struct connection *connection, enum phase phase)
{
	connection->stream->phase = phase;
	notice_phase(connection);
}

void connection_lock(struct connection *connection)
{
	if (pthread_mutex_lock(&connection->stream->lock) == EOWNERDEAD) {
		/* A process was killed between moving bytes and counting them. */
		pthread_mutex_consistent(&connection->stream->lock);
		connection_fail(connection, ECONNRESET);
	}
	notice_phase(connection);
}

void connection_unlock(struct connection *connection)
{
	pthread_mutex_unlock(&connection->stream->lock);
}

void connection_fail(struct connection *connection, int error)
{
	struct stream *stream = connection->stream;

	if (stream->phase >= PHASE_TCP)
		return;
	if (stream->phase == PHASE_RDMA) {
		anchor_queue_record(connection,
				    error == ETIMEDOUT ? RECORD_TIMED_OUT : RECORD_RESET);
		stream->out.shut = false;
		anchor_flush(connection);
	}
	anchor_abort(connection->fd);
	stream->error = error;
	counters.failed_connections += !connection->closing;
	connection_move(connection, PHASE_FAILED);
}

/* Starts the wait if need be, and has the connection attended to again when that ends. */
static bool expired(struct connection *connection, uint64_t *deadline, uint64_t patience)
{
	uint64_t time = now();

	if (!*deadline)
		*deadline = time + patience;
	if (time < *deadline)
		service_wake_at(connection, *deadline);
	return time >= *deadline;
}

void connection_suspect(struct connection *connection, int error, uint64_t grace)
{
	if (connection->suspicion || connection->stream->phase > PHASE_RDMA)
		return;
	connection->suspicion = error;
	connection->suspicion_deadline = 0;
	expired(connection, &connection->suspicion_deadline, grace);
}

/*
 * Programs that write much before they read count on the kernel's large buffer. A stalled writer
 * gets as much, but no more than the kernel could take over from us at exit.
 */
static void relieve_writer(struct connection *connection)
{
	struct stream *stream = connection->stream;
	struct outbox *out = &stream->out;
	bool uses_ring = stream->phase != PHASE_OFFERED || out->holding || settings.require_rdma;

	if (!connection->starved || connection->closing || stream->phase > PHASE_RDMA ||
	    !uses_ring || outbox_is_writable(stream) ||
	    !expired(connection, &connection->stall_deadline, STALL_PATIENCE))
		return;
	size_t capacity = MIN(anchor_capacity(connection->fd), SPILL_BYTES);

	out->spill_limit = MAX(out->spill_limit, out->released + capacity);
	if (outbox_is_writable(stream)) {
		connection->starved = false;
		connection_notify(connection, POLLOUT);
	}
}

void connection_starve(struct connection *connection)
{
	connection->starved = true;
	relieve_writer(connection);
}

void complain_of_tcp(const union address *peer, const char *reason)
{
	char text[ADDRESS_TEXT_SIZE];

	warn("the connection with %s must use RDMA, but %s", address_text(peer, text), reason);
}

static void refuse_tcp(struct connection *connection, const char *reason)
{
	complain_of_tcp(&connection->peer, reason);
	connection_fail(connection, ERROR_NOT_RDMA);
}

void connection_stay_on_tcp(struct connection *connection, const char *reason)
{
	struct stream *stream = connection->stream;

	if (stream->phase >= PHASE_RDMA)
		return;
	counters.tcp_connections++;
	counters.tcp_reason = stream->tcp_reason = reason;
	if (settings.require_rdma && stream->out.written) {
		refuse_tcp(connection, reason);
		return;
	}
	stream->in.promised = 0;
	anchor_queue_stream(connection, stream->out.flushed);
	connection_move(connection, PHASE_DRAINING);
}

void connection_leave_rdma(struct connection *connection, const char *reason)
{
	struct stream *stream = connection->stream;

	if (stream->leaving || stream->phase > PHASE_RDMA)
		return;
	stream->leaving = true;
	stream->tcp_reason = reason;
	if (settings.require_rdma)
		refuse_tcp(connection, reason);
}

static bool has_link_to(const union address *host)
{
	const struct connection *other;

	LIST_FOREACH(other, &connections, entry)
		if (other->seen_phase == PHASE_RDMA && address_same_host(&other->peer, host))
			return true;
	return false;
}

static void await_answer(struct connection *connection)
{
	struct stream *stream = connection->stream;

	if (stream->leaving) {
		connection_stay_on_tcp(connection, stream->tcp_reason);
	} else if (!connection->owner) {
		return;
	} else if (connection->closing && !stream->out.written) {
		connection_stay_on_tcp(connection, "it was closed before the switch");
	} else if (expired(connection, &connection->phase_deadline,
			   settings.require_rdma ? MAX(OFFER_PATIENCE, DIAL_PATIENCE)
						 : DIAL_PATIENCE)) {
		if (!has_link_to(&connection->peer))
			route_remember_failure(&connection->peer);
		connection_stay_on_tcp(connection, "the client's host did not answer");
	}
}

static const char too_late[] = "the server was slow to read what came before the switch";

static void catch_up(struct connection *connection)
{
	struct stream *stream = connection->stream;
	bool owes = stream->out.written || stream->out.shut;

	if (stream->leaving)
		connection_stay_on_tcp(connection, stream->tcp_reason);
	else if (!connection->owner)
		return;
	else if (stream->in.consumed == stream->in.promised)
		handshake_dial(connection);
	else if (settings.require_rdma || connection->closing ||
		 (owes && expired(connection, &connection->phase_deadline, CATCHING_UP_PATIENCE)))
		connection_stay_on_tcp(connection, too_late);
}

static void pace_early_writes(struct connection *connection)
{
	struct outbox *out = &connection->stream->out;

	if (out->holding) {
		if (expired(connection, &connection->holding_deadline, CATCHING_UP_PATIENCE))
			connection_stay_on_tcp(connection, too_late);
	} else if (!outbox_is_writable(connection->stream) &&
		   expired(connection, &connection->holding_deadline, RING_PATIENCE)) {
		connection->holding_deadline = 0;
		out->unkept = true;
		outbox_release(connection->stream, out->written);
		connection_notify(connection, POLLOUT);
	}
}

static void await_dial(struct connection *connection)
{
	struct stream *stream = connection->stream;
	bool ending = connection->closing || stream->out.shut;

	if (stream->leaving) {
		connection_stay_on_tcp(connection, stream->tcp_reason);
	} else if (!connection->owner || connection->connecting) {
		return;
	} else if (anchor_poll(connection->fd) & (POLLIN | POLLERR | POLLHUP)) {
		connection_stay_on_tcp(connection, "the server did not ask for RDMA");
	} else if ((connection->closing && !stream->out.written) ||
		   (ending && !settings.require_rdma &&
		    expired(connection, &connection->closing_deadline, ENDING_PATIENCE))) {
		connection_stay_on_tcp(connection, "it was closed before the switch");
	} else if ((ending || stream->out.written) &&
		   expired(connection, &connection->phase_deadline, OFFER_PATIENCE)) {
		connection_stay_on_tcp(connection, "the server did not ask for RDMA in time");
	} else if (!settings.require_rdma) {
		pace_early_writes(connection);
	}
}

static void await_greeting(struct connection *connection)
{
	struct outbox *out = &connection->stream->out;
	int result;

	if (!connection->owner && !connection->stream->leaving)
		return;
	result = anchor_take_greeting(connection);
	if (result < 0) {
		connection_stay_on_tcp(connection, "the server gave up the switch");
	} else if (result) {
		/* What went early on TCP and goes again by RDMA has become a spare copy. */
		uint64_t repeated = MIN(out->flushed - out->released, counters.tcp_sent);

		counters.tcp_sent -= repeated;
		counters.copies_sent += repeated;
		counters.rdma_connections++;
		out->posted = out->released;
		connection->closing_deadline = 0;
		connection_move(connection, PHASE_RDMA);
	} else if (!connection->owner) {
		service_wake_at(connection, now() + SIBLING_INTERVAL);
	}
}

static void obey_record(struct connection *connection)
{
	struct stream *stream = connection->stream;
	const struct record *record = &stream->in.record;
	uint64_t kind = be64toh(record->kind), consumed = be64toh(record->consumed);

	if (kind == RECORD_RESET || kind == RECORD_TIMED_OUT) {
		connection_fail(connection, kind == RECORD_RESET ? ECONNRESET : ETIMEDOUT);
		return;
	}
	stream->in.tcp_at = be64toh(record->start);
	stream->in.promised = be64toh(record->end);
	if ((kind != RECORD_RETURN && kind != RECORD_CLOSE) || consumed > stream->out.written ||
	    stream->in.tcp_at > stream->in.consumed || stream->in.promised < stream->in.received) {
		connection_fail(connection, EPROTO);
		return;
	}
	stream->over = stream->deserted = kind == RECORD_CLOSE;
	stream->in.crossed = stream->over && stream->phase == PHASE_RETURNING;
	if (stream->phase == PHASE_RDMA) {
		stream->tcp_reason = "the peer took it back to TCP";
		outbox_release(stream, consumed);
		if (stream->over)
			anchor_queue_stream(connection, stream->out.released);
		else
			anchor_queue_record(connection, RECORD_RETURN);
	}
	connection_move(connection, PHASE_DRAINING);
}

/*
 * A killed process loses both its anchor and its CM id, and a host that dies loses neither. One
 * without the other proves nothing yet: the record or the watch's verdict may be on its way.
 */
static void weigh_losses(struct connection *connection)
{
	uint64_t grace = (settings.timeout_ms * 5 / 4 + 1000) * MILLISECONDS;

	if (connection->anchor_lost && (connection->disconnected || !connection->owner))
		connection_fail(connection, ECONNRESET);
	else if (connection->anchor_lost || connection->disconnected)
		connection_suspect(connection, ECONNRESET, grace);
}

static void send_return(struct connection *connection)
{
	anchor_queue_record(connection, RECORD_RETURN);
	connection_move(connection, PHASE_RETURNING);
}

static bool reader_is_overdue(struct connection *connection)
{
	if (!settings.require_rdma)
		return expired(connection, &connection->closing_deadline, CLOSING_PATIENCE);
	return connection->hurried_since &&
	       (expired(connection, &connection->stall_deadline, CLOSING_PATIENCE) ||
		now() - connection->hurried_since > EXIT_PATIENCE);
}

static void close_on_rdma(struct connection *connection)
{
	struct stream *stream = connection->stream;
	bool last = stream->holders == 1 && !connection->provisional;
	bool unread = stream->in.consumed < MAX(stream->in.received, stream->in.record_at);

	/* The QP's verdict comes first: TCP must not deliver what a broken path has lost. */
	if (link_is_busy(connection->link) && !connection->disconnected)
		return;
	if (last && (unread || connection->abortive)) {
		connection_fail(connection, ECONNRESET);
	} else if (stream->out.posted < stream->out.written && !reader_is_overdue(connection)) {
		return;
	} else if (last) {
		stream->over = true;
		stream->in.tcp_at = stream->in.consumed;
		anchor_queue_record(connection, RECORD_CLOSE);
		connection_move(connection, PHASE_DRAINING);
	} else {
		stream->tcp_reason = "the process that had it on RDMA closed it";
		send_return(connection);
	}
}

static void run_on_rdma(struct connection *connection)
{
	struct stream *stream = connection->stream;

	if (!connection->owner && !stream->leaving)
		return;
	/* Look for a record before writing one, which would reset a peer that has closed. */
	if (connection->stirred || stream->leaving || connection->closing) {
		int error = anchor_take_record(connection);

		connection->stirred = false;
		if (!error)
			obey_record(connection);
		else if (error == -EPROTO || error == -ETIMEDOUT)
			connection_fail(connection, -error);
		else if (error != -EAGAIN)
			connection->anchor_lost = true;
	}
	if (stream->phase == PHASE_RDMA)
		weigh_losses(connection);
	if (stream->phase != PHASE_RDMA || (connection->suspicion && !connection->disconnected))
		return;
	if (stream->leaving) {
		counters.returned_connections++;
		counters.tcp_reason = stream->tcp_reason;
		send_return(connection);
		return;
	}
	link_transmit(connection->link);
	if (connection->closing && stream->phase == PHASE_RDMA)
		close_on_rdma(connection);
}

/* What the peer has sent can still be read after a failure here, so that is kept for later. */
static void flush(struct connection *connection)
{
	struct stream *stream = connection->stream;
	int error = anchor_flush(connection);

	if (!error || error == -EAGAIN)
		return;
	stream->out.flushing = false;
	if (error != -EPIPE)
		stream->error = -error;
}

static void await_record(struct connection *connection)
{
	int error;

	flush(connection);
	error = anchor_take_record(connection);
	if (!error)
		obey_record(connection);
	else if (error != -EAGAIN)
		connection_fail(connection, -error);
}

static void drain(struct connection *connection)
{
	struct stream *stream = connection->stream;
	struct inbox *in = &stream->in;
	int error;

	flush(connection);
	if (connection->needs_kernel) {
		inbox_drop(stream);
		in->promised = 0;
	} else if (in->crossed && MAX(in->consumed, in->received) == in->promised) {
		in->finished = true;
		return;
	}
	error = anchor_discard(connection, in->consumed);
	if (error && error != -EAGAIN)
		connection_fail(connection, -error);
	if (error || stream->out.flushing || in->consumed < in->promised)
		return;
	if (in->shut)
		shutdown(connection->fd, SHUT_RD);
	if (stream->error)
		connection_fail(connection, stream->error);
	else
		connection_move(connection, PHASE_TCP);
}

static void rest(struct connection *connection)
{
}

static void (*const steps[])(struct connection *) = {
	[PHASE_ACCEPTED] = rest,
	[PHASE_CATCHING_UP] = catch_up,
	[PHASE_DIALING] = await_answer,
	[PHASE_OFFERED] = await_dial,
	[PHASE_ANSWERED] = await_greeting,
	[PHASE_RDMA] = run_on_rdma,
	[PHASE_RETURNING] = await_record,
	[PHASE_DRAINING] = drain,
	[PHASE_TCP] = rest,
	[PHASE_FAILED] = rest,
};

static bool may_let_go(struct connection *connection)
{
	const struct stream *stream = connection->stream;

	if (stream->phase <= PHASE_RDMA)
		return !connection->owner && !stream->leaving;
	if (stream->phase >= PHASE_TCP)
		return true;
	if (stream->out.flushing)
		return false;
	/* A record or a copy that reached a closed socket would reset it, losing its queue. */
	if (stream->phase == PHASE_DRAINING &&
	    (stream->in.crossed || stream->in.tcp_at >= stream->in.consumed))
		return true;
	return expired(connection, &connection->phase_deadline, CLOSING_PATIENCE);
}

void connection_advance(struct connection *connection)
{
	struct stream *stream = connection->stream;
	enum phase before;

	do {
		before = stream->phase;
		steps[before](connection);
		if (connection->suspicion &&
		    expired(connection, &connection->suspicion_deadline, 0))
			connection_fail(connection, connection->suspicion);
	} while (stream->phase != before);

	relieve_writer(connection);
	if (connection->closing && !connection->closed && may_let_go(connection)) {
		connection->closed = true;
		stream->holders--;
		/* If exit caught the service thread with the lock, the other holders would fail. */
		service_forget(connection);
		connection_mark(connection);
	}
}

void connection_attend(struct connection *connection)
{
	connection_lock(connection);
	connection_advance(connection);
	connection_unlock(connection);
}

void connection_use(struct connection *connection)
{
	struct stream *stream = connection->stream;

	if (stream->phase == PHASE_ACCEPTED)
		handshake_dial(connection);
	else if (!connection->owner)
		connection_leave_rdma(connection, "a second process used it");
	connection_advance(connection);
	if (!connection->monitored && stream->phase < PHASE_TCP) {
		int error = service_monitor(connection);

		if (error)
			connection_fail(connection, -error);
	}
}
