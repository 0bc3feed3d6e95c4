#include "sockets/connection.h"

#include <endian.h>
#include <errno.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>

#include "sockets/anchor.h"
#include "sockets/epoll.h"
#include "sockets/handshake.h"
#include "sockets/heir.h"
#include "sockets/history.h"
#include "sockets/io.h"
#include "sockets/link.h"
#include "sockets/service.h"
#include "sockets/wait.h"
#include "sockets/young.h"

/* How long a server holds a connection up for a client that neither answers nor rejects. */
#define DIAL_TIMEOUT MAX(1 * SECONDS, settings.timeout_ms * MILLISECONDS / 2)
/* How long a client that has written stays ready for a dial; also the above, if RDMA is a must. */
#define OFFER_TIMEOUT (10 * SECONDS)
/* How long such a client keeps its end of file from a server that may be plain. */
#define ENDING_TIMEOUT (200 * MILLISECONDS)
/* How long it holds up a writer, rather than send on TCP what it could not repeat. */
#define RING_TIMEOUT (50 * MILLISECONDS)
/* How long a client keeps its writes for a server that is catching up. */
#define CATCHING_UP_TIMEOUT (1 * SECONDS)
/* How long a closed socket waits for the peer's program before it leaves the rest to the kernel. */
#define CLOSING_TIMEOUT (1 * SECONDS)
/* The same for one that keeps reading, if RDMA is a must and the process is waiting to exit. */
#define EXIT_TIMEOUT (8 * SECONDS)
/* How long a reader must have stalled before the writer goes on with a copy. */
#define STALL_TIMEOUT (5 * MILLISECONDS)
/* How long RDMA may fail to bring copied bytes, before their writer is taken to be stopped. */
#define WRITER_TIMEOUT (1 * SECONDS)
/* By then the watch has reported a host that was already dead. */
#define WATCH_TIMEOUT (settings.timeout_ms * MILLISECONDS * 5 / 4)
/* How often to look at what raises no event, such as the work of another process. */
#define LOOK_INTERVAL (10 * MILLISECONDS)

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
	struct stream *stream = connection->stream;

	if (phase > PHASE_RDMA) {
		young_judge_offer(connection);
		anchor_reset_at_death(connection, false);
	}
	if (phase >= PHASE_RDMA)
		anchor_guard(connection, false);
	anchor_keep_alive(connection, phase == PHASE_RDMA || stream->guarded);
	if (stream->bequeathed && phase >= PHASE_TCP)
		heir_release(anchor_of(connection));
	stream->in.trusts_copies |= phase == PHASE_RETURNING || phase == PHASE_DRAINING;
	stream->phase = phase;
	notice_phase(connection);
}

void connection_lock(struct connection *connection)
{
	/* A signal that ended this process in here would cost the others the connection. */
	if (connection->stream->holders > 1)
		call_block_signals();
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
	anchor_abort(anchor_of(connection));
	stream->error = error;
	counters.failed_connections += !connection->closing;
	connection_move(connection, PHASE_FAILED);
}

bool connection_expired(struct connection *connection, uint64_t *deadline, uint64_t timeout)
{
	uint64_t time = now();

	if (!*deadline)
		*deadline = time + timeout;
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
	connection_expired(connection, &connection->suspicion_deadline, grace);
}

/*
 * Programs that write much before they read count on the kernel's large buffers, so a writer whose
 * reader has stalled gets those, for a copy.
 */
static void relieve_writer(struct connection *connection)
{
	struct stream *stream = connection->stream;

	if (!connection->starved || connection->closing || stream->phase != PHASE_RDMA)
		return;
	if (!io_is_writable(connection)) {
		if (stream->out.stalled ||
		    !connection_expired(connection, &connection->stall_deadline, STALL_TIMEOUT))
			return;
		stream->out.stalled = true;
		if (!io_is_writable(connection))
			return;
	}
	connection->starved = false;
	connection_notify(connection, POLLOUT);
}

bool connection_secure(struct connection *connection)
{
	/* Look for a record first: a copy would reset a peer that has closed. */
	connection->stirred = true;
	connection_advance(connection);
	if (connection->stream->phase != PHASE_RDMA)
		return true;
	if (connection->record_moment || anchor_copy(connection))
		return false;
	link_transmit(connection->link);
	return true;
}

bool connection_starve(struct connection *connection)
{
	connection->starved = true;
	relieve_writer(connection);
	return connection->starved;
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

static void await_answer(struct connection *connection)
{
	struct stream *stream = connection->stream;

	if (stream->leaving) {
		connection_stay_on_tcp(connection, stream->tcp_reason);
	} else if (!connection->owner) {
		return;
	} else if (connection->closing) {
		connection_stay_on_tcp(connection, "it was closed before the switch");
	} else if (connection_expired(connection, &connection->phase_deadline,
				      settings.require_rdma ? MAX(OFFER_TIMEOUT, DIAL_TIMEOUT)
							    : DIAL_TIMEOUT)) {
		young_take_silence(connection, "the client's host did not answer");
	}
}

static const char too_late[] = "the server was slow to read what came before the switch";

static void catch_up(struct connection *connection)
{
	struct stream *stream = connection->stream;

	if (stream->leaving)
		connection_stay_on_tcp(connection, stream->tcp_reason);
	else if (!connection->owner)
		return;
	else if (stream->in.consumed == stream->in.promised)
		handshake_dial(connection);
	else if (settings.require_rdma || connection->closing || connection->starved ||
		 stream->out.shut)
		connection_stay_on_tcp(connection, too_late);
}

static void pace_early_writes(struct connection *connection)
{
	struct outbox *out = &connection->stream->out;

	if (out->holding) {
		if (connection_expired(connection, &connection->holding_deadline,
				       CATCHING_UP_TIMEOUT))
			connection_stay_on_tcp(connection, too_late);
	} else if (outbox_room(connection->stream, RING_BYTES) < WRITABLE_BYTES &&
		   connection_expired(connection, &connection->holding_deadline, RING_TIMEOUT)) {
		connection->holding_deadline = 0;
		out->unkept = true;
		outbox_release(connection->stream, out->written);
		connection_notify(connection, POLLOUT);
	}
}

/* A port that the program has chosen may have told the server to dial later. */
static void take_early_reply(struct connection *connection)
{
	struct stream *stream = connection->stream;
	union address local;

	if (anchor_queued(connection->fd, SIOCINQ))
		history_note_tcp(&connection->peer);
	if (settings.require_rdma || !address_of_socket(&local, connection->fd) ||
	    handshake_hints_at_offer(&local)) {
		connection_stay_on_tcp(connection, "the server did not ask for RDMA");
		return;
	}
	outbox_release(stream, stream->out.written);
	young_begin(connection);
}

static void await_dial(struct connection *connection)
{
	struct stream *stream = connection->stream;
	bool ending = connection->closing || stream->out.shut;
	/* Until connect() has reached the kernel, the socket shows a hang-up. */
	int replies = POLLIN | POLLERR | (connection->connecting ? 0 : POLLHUP);

	if (stream->leaving) {
		connection_stay_on_tcp(connection, stream->tcp_reason);
	} else if (!connection->owner) {
		return;
	} else if (anchor_poll(connection->fd) & replies) {
		take_early_reply(connection);
	} else if ((connection->closing && !stream->out.written) ||
		   (ending && !settings.require_rdma &&
		    connection_expired(connection, &connection->closing_deadline,
				       ENDING_TIMEOUT))) {
		connection_stay_on_tcp(connection, "it was closed before the switch");
	} else if ((ending || stream->out.written) &&
		   connection_expired(connection, &connection->phase_deadline, OFFER_TIMEOUT)) {
		connection_stay_on_tcp(connection, "the server did not ask for RDMA in time");
	} else if (!settings.require_rdma) {
		pace_early_writes(connection);
	}
}

static void await_greeting(struct connection *connection)
{
	struct stream *stream = connection->stream;
	struct outbox *out = &stream->out;
	int result;

	if (!connection->owner && !stream->leaving)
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
		stream->in.received = stream->in.consumed;
		stream->proof = (struct proof){ stream->greeting.secret, htobe64(out->flushed) };
		connection->closing_deadline = 0;
		/* A slow switch must not make a connection look long. */
		connection->youth.birth = now();
		connection_move(connection, PHASE_RDMA);
	} else if (!connection->owner) {
		service_wake_at(connection, now() + LOOK_INTERVAL);
	} else if (stream->was_young) {
		young_pace_writes(connection);
	}
}

static void obey_record(struct connection *connection)
{
	struct stream *stream = connection->stream;
	const struct record *record = &stream->in.record;
	uint64_t kind = be64toh(record->kind), consumed = be64toh(record->consumed);

	if (kind == RECORD_RESET || kind == RECORD_TIMED_OUT) {
		stream->in.trusts_copies |= kind == RECORD_RESET;
		connection_fail(connection, kind == RECORD_RESET ? ECONNRESET : ETIMEDOUT);
		return;
	}
	stream->in.tcp_at = be64toh(record->start);
	stream->in.promised = be64toh(record->end);
	if ((kind != RECORD_RETURN && kind != RECORD_CLOSE) || consumed > stream->out.written ||
	    stream->in.tcp_at > inbox_end(&stream->in) ||
	    stream->in.promised < inbox_end(&stream->in)) {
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

/* Whether, after `timeout` with no data by RDMA, the peer's adapter has acknowledged a probe. */
static bool is_silent_but_reachable(struct connection *connection, uint64_t timeout)
{
	struct link *link = connection->link;

	if (!link || link->broken ||
	    !connection_expired(connection, &connection->silence_deadline, timeout))
		return false;
	if (!connection->probed && !link_is_busy(link)) {
		connection->probed = true;
		link_probe(link);
	}
	if (connection->probed && !link_is_busy(link))
		return true;
	service_wake_at(connection, now() + TICK);
	return false;
}

/*
 * TCP would deliver what RDMA cannot, if the writer is stopped, or if the reader waits for more
 * than the slots hold before it reads any.
 */
static void await_copied_bytes(struct connection *connection)
{
	struct inbox *in = &connection->stream->in;
	bool is_stuck = in->copied > in->consumed && (!in->count || connection->wants_backlog);

	if (is_stuck && !in->trusts_copies && !connection->anchor_lost &&
	    is_silent_but_reachable(connection, WRITER_TIMEOUT)) {
		connection->stirred = true;
		service_wake_at(connection, now());
		in->trusts_copies = true;
		connection_notify(connection, POLLIN);
	}
	if (in->trusts_copies && in->copy_is_last && !in->finished && in->consumed == in->copied) {
		in->finished = true;
		connection_notify(connection, EVERY_EVENT);
	}
}

/* The anchor has ended, so the stream does too, with what the slots and the copies hold. */
static void end_with_inbox(struct connection *connection)
{
	struct stream *stream = connection->stream;

	stream->over = stream->deserted = true;
	stream->in.tcp_at = stream->in.promised = inbox_end(&stream->in);
	stream->out.flushing = stream->out.deferred = false;
	stream->out.flushed = stream->out.written;
	stream->out.records_left = 0;
	connection_move(connection, PHASE_DRAINING);
}

/*
 * A killed process loses both its anchor and its CM id, and a host that dies loses neither. One
 * without the other proves nothing yet: the record or the watch's verdict may be on its way. An
 * anchor that has ended well is end of file only once something has come over the RDMA path.
 */
static void weigh_losses(struct connection *connection)
{
	struct stream *stream = connection->stream;
	bool sound = !connection->suspicion || connection->suspicion == ECONNRESET;

	if (!connection->anchor_lost && !connection->disconnected)
		return;
	if (connection->anchor_lost && connection->disconnected &&
	    (stream->anchor_error ||
	     (connection->link && link_has_left_unread(connection->link)))) {
		stream->in.trusts_copies = true;
		connection_fail(connection, ECONNRESET);
	} else if (connection->anchor_lost && !stream->anchor_error && sound &&
		   (connection->disconnected ||
		    is_silent_but_reachable(connection, WATCH_TIMEOUT))) {
		end_with_inbox(connection);
	} else {
		connection_suspect(connection, ECONNRESET, WATCH_TIMEOUT + 1 * SECONDS);
		if (!connection->owner)
			service_wake_at(connection, now() + LOOK_INTERVAL);
	}
}

static void send_return(struct connection *connection)
{
	anchor_queue_record(connection, RECORD_RETURN);
	connection_move(connection, PHASE_RETURNING);
}

static bool reader_is_overdue(struct connection *connection)
{
	if (!settings.require_rdma)
		return connection_expired(connection, &connection->closing_deadline,
					  CLOSING_TIMEOUT);
	return connection->hurried_since &&
	       (connection_expired(connection, &connection->stall_deadline, CLOSING_TIMEOUT) ||
		now() - connection->hurried_since > EXIT_TIMEOUT);
}

static void close_on_rdma(struct connection *connection)
{
	struct stream *stream = connection->stream;
	bool last = stream->holders == 1 && !connection->provisional;
	bool unread = stream->in.consumed < inbox_end(&stream->in);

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

/* The peer writes its last record after its sends have completed, so their bytes come first. */
static void obey_record_in_turn(struct connection *connection)
{
	connection->record_moment = connection->record_moment ?: devices_moment();
	if (!connection->link || devices_polled_since(connection->record_moment))
		obey_record(connection);
	else
		service_wake_at(connection, now());
}

static void read_anchor(struct connection *connection)
{
	struct stream *stream = connection->stream;
	/* In all these cases what matters is behind the copies. */
	bool eager = stream->leaving || connection->closing || connection->disconnected ||
		     connection->anchor_ends || stream->in.trusts_copies;
	size_t readable = inbox_copy_length(stream);
	bool was_last = stream->in.copy_is_last;
	int error = anchor_take_record(connection, eager);

	connection->stirred = false;
	if (!error) {
		obey_record_in_turn(connection);
	} else if (error == -EPROTO || error == -ETIMEDOUT) {
		connection_fail(connection, -error);
	} else if (error != -EAGAIN && !connection->anchor_lost) {
		connection->anchor_lost = true;
		connection->silence_deadline = 0;
		connection->probed = false;
	} else if (inbox_copy_length(stream) > readable || stream->in.copy_is_last != was_last) {
		connection_notify(connection, POLLIN);
	}
}

static void transmit(struct connection *connection)
{
	const struct stream *stream = connection->stream;
	const struct outbox *out = &stream->out;

	/* --require-rdma has kept the first bytes off the anchor until the switch. */
	if (stream->resets_at_death && (out->released == out->written || !anchor_copy(connection)))
		anchor_reset_at_death(connection, false);
	link_transmit(connection->link);
	if (stream->phase != PHASE_RDMA)
		return;
	if (out->records_left && !out->copying)
		anchor_end_copy(connection);
	/* The peer looks behind our copies, for another holder's record, when we disconnect. */
	if (out->posted < out->written && stream->holders > 1)
		service_wake_at(connection, now() + LOOK_INTERVAL);
}

static void run_on_rdma(struct connection *connection)
{
	struct stream *stream = connection->stream;

	if (!connection->owner && !stream->leaving)
		return;
	/* Look for a record before writing one, which would reset a peer that has closed. */
	if (connection->stirred || connection->record_moment || stream->leaving ||
	    connection->closing)
		read_anchor(connection);
	if (connection->record_moment)
		return;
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
	await_copied_bytes(connection);
	transmit(connection);
	if (connection->closing && stream->phase == PHASE_RDMA)
		close_on_rdma(connection);
}

/* What the peer has sent can still be read after a failure here, so that is kept for later. */
static void flush(struct connection *connection)
{
	struct stream *stream = connection->stream;
	int error = anchor_flush(connection);

	if (stream->out.deferred)
		service_wake_at(connection, now() + LOOK_INTERVAL);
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
	error = anchor_take_record(connection, true);
	if (!error)
		obey_record(connection);
	else if (error != -EAGAIN)
		connection_fail(connection, error == -ESHUTDOWN ? ECONNRESET : -error);
}

static void drain(struct connection *connection)
{
	struct stream *stream = connection->stream;
	struct inbox *in = &stream->in;
	int error;

	flush(connection);
	if (stream->needs_kernel && in->tcp_at <= in->consumed) {
		inbox_drop(stream);
		in->promised = 0;
	} else if (in->crossed && inbox_end(in) == in->promised) {
		in->finished = true;
		return;
	}
	error = anchor_discard(connection, in->consumed);
	if (error == -ESHUTDOWN && inbox_end(in) >= in->promised) {
		/* The peer was killed while it repeated what we have anyway. */
		end_with_inbox(connection);
		error = 0;
	} else if (error && error != -EAGAIN) {
		connection_fail(connection, error == -ESHUTDOWN ? ECONNRESET : -error);
	}
	if (error || stream->out.flushing || in->consumed < in->promised)
		return;
	if (in->shut)
		shutdown(anchor_of(connection), SHUT_RD);
	if (stream->error)
		connection_fail(connection, stream->error);
	else
		connection_move(connection, PHASE_TCP);
}

static void rest(struct connection *connection)
{
}

static void (*const steps[])(struct connection *) = {
	/* Before the switch. */
	[PHASE_ACCEPTED] = rest,
	[PHASE_YOUNG] = young_advance,
	[PHASE_CATCHING_UP] = catch_up,
	[PHASE_DIALING] = await_answer,
	[PHASE_OFFERED] = await_dial,
	[PHASE_ANSWERED] = await_greeting,
	/* From it on. */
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
	/* An heir waits for one of the holders to finish the return. */
	if (stream->bequeathed && !connection->hurried_since)
		return false;
	if (stream->bequeathed && stream->holders > 1 && !connection->owner)
		return true;
	if (stream->out.flushing &&
	    !(stream->out.deferred && (stream->holders == 1 || connection->hurried_since)))
		return false;
	/* A record or a copy that reached a closed socket would reset it, losing its queue. */
	if (stream->phase == PHASE_DRAINING && !stream->out.flushing &&
	    (stream->in.crossed || stream->in.tcp_at >= stream->in.consumed))
		return true;
	return connection_expired(connection, &connection->phase_deadline, CLOSING_TIMEOUT);
}

static void monitor(struct connection *connection)
{
	int error = connection->monitored ? 0 : service_monitor(connection);

	if (error)
		connection_fail(connection, -error);
}

static void choose_directness(struct connection *connection)
{
	const struct stream *stream = connection->stream;
	bool direct = stream->phase == PHASE_YOUNG && connection->owner && !stream->out.holding &&
		      !connection->never_direct;

	if (direct == connection->direct || stream->phase == PHASE_TCP || !connection->descriptors)
		return;
	epoll_set_direct(connection, direct);
	connection_notify(connection, EVERY_EVENT);
	if (direct)
		service_unmonitor(connection);
	else if (stream->phase < PHASE_TCP)
		monitor(connection);
}

void connection_advance(struct connection *connection)
{
	struct stream *stream = connection->stream;
	enum phase before;

	do {
		before = stream->phase;
		steps[before](connection);
		if (connection->suspicion &&
		    connection_expired(connection, &connection->suspicion_deadline, 0))
			connection_fail(connection, connection->suspicion);
	} while (stream->phase != before);

	choose_directness(connection);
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
		handshake_begin_serving(connection);
	else if (!connection->owner)
		connection_leave_rdma(connection, "a second process used it");
	connection_advance(connection);
	if (!connection->direct && stream->phase < PHASE_TCP)
		monitor(connection);
}

bool connection_is_direct(struct connection *connection)
{
	if (connection->stream && (connection->direct || connection->seen_phase <= PHASE_YOUNG)) {
		connection_lock(connection);
		connection_use(connection);
		connection_unlock(connection);
	}
	return connection->direct;
}

void connection_forbid_direct(struct connection *connection)
{
	connection->never_direct = true;
	if (connection->stream && connection->direct)
		connection_attend(connection);
}
