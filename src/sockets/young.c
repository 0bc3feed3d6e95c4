#include "sockets/young.h"

#include <errno.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>

#include "sockets/anchor.h"
#include "sockets/descriptors.h"
#include "sockets/handshake.h"
#include "sockets/history.h"
#include "sockets/io.h"
#include "sockets/service.h"

enum {
	/* Work is counted in bytes. RDMA saves about as much on a call as on this many. */
	CALL_WORK = 64 << 10,
	/* By then, a client would have saved what a move costs. */
	PAYING_WORK = 256 * CALL_WORK,
	/* A server waits this many times as long as a client, so that it finds a listener. */
	SERVER_DELAY = 2,
};

#define GROWN_AGE (200 * MILLISECONDS)
/* A client that does not listen by then is taken to be plain, whatever its host has run. */
#define LAST_DIAL_AGE (8 * GROWN_AGE)
/* How long a connection stays young after the last sign that it might move. */
#define HOPE_TIMEOUT (10 * SECONDS)
/* A write may have to wait for its connection's dial, so dials must not stand in line. */
#define DIAL_SPACING (3 * MILLISECONDS)
#define FIRST_REDIAL_PAUSE (5 * MILLISECONDS)
#define LONGEST_REDIAL_PAUSE (2 * SECONDS)
#define HOLDING_TIMEOUT (50 * MILLISECONDS)
#define GUARD_INTERVAL (250 * MILLISECONDS)

static const char too_short[] = "it ended before moving it would have paid";

static bool knows_peer_as_switch(const struct connection *connection)
{
	union address peer = connection->peer;

	if (!connection->is_client)
		peer.v4.sin_port = 0;
	return history_knows_switch(&peer);
}

static const char *why_unmoved(const struct connection *connection, const char *otherwise)
{
	if (connection->is_client && !knows_peer_as_switch(connection))
		otherwise = "the server did not ask for RDMA";
	return connection->youth.obstacle ?: connection->youth.refusal ?: otherwise;
}

void young_begin(struct connection *connection)
{
	struct stream *stream = connection->stream;

	/* A shutdown that has waited for the switch is carried out on the way to TCP. */
	if (stream->out.shut || stream->in.shut || service_start()) {
		connection_stay_on_tcp(connection, too_short);
		return;
	}
	stream->was_young = true;
	stream->out.holding = stream->out.unkept = false;
	connection->youth.hope_deadline = connection->youth.hope_deadline ?: now() + HOPE_TIMEOUT;
	connection_move(connection, PHASE_YOUNG);
	connection_notify(connection, EVERY_EVENT);
}

void young_count_work(struct connection *connection, size_t bytes)
{
	connection->youth.work += CALL_WORK + bytes;
}

/* Has the connection attended to at that time, if it is still to come. */
static bool has_come(struct connection *connection, uint64_t time)
{
	return connection_expired(connection, &time, 0);
}

void young_judge_offer(struct connection *connection)
{
	struct youth *youth = &connection->youth;

	if (youth->offered_at_once && connection->owner &&
	    (youth->work || inbox_end(&connection->stream->in) ||
	     anchor_queued(connection->fd, SIOCINQ)))
		history_note_offer(&connection->peer,
				   youth->work >= PAYING_WORK || now() - youth->birth >= GROWN_AGE);
	youth->offered_at_once = false;
}

/* The streams can go on only as they began, once either has ended. */
static bool can_move(const struct connection *connection)
{
	return !connection->stream->out.shut && !connection->stream->in.shut &&
	       !connection->youth.obstacle;
}

void young_pace_writes(struct connection *connection)
{
	struct outbox *out = &connection->stream->out;

	if (out->holding &&
	    connection_expired(connection, &connection->holding_deadline, HOLDING_TIMEOUT)) {
		out->holding = false;
		connection_notify(connection, POLLOUT);
	}
}

void young_take_dial(struct connection *connection, bool holds)
{
	connection->youth.hope_deadline = now() + HOPE_TIMEOUT;
	connection->stream->out.holding = holds;
	connection->holding_deadline = 0;
}

static void tend_client(struct connection *connection)
{
	struct youth *youth = &connection->youth;

	young_pace_writes(connection);
	if (!connection->listener && can_move(connection) &&
	    (youth->work >= PAYING_WORK || has_come(connection, youth->birth + GROWN_AGE)))
		youth->obstacle = handshake_offer_late(connection);
}

static void tend_server(struct connection *connection)
{
	static uint64_t next_turn;
	const struct inbox *in = &connection->stream->in;
	struct youth *youth = &connection->youth;

	if (!can_move(connection) || in->consumed < in->promised)
		return;
	if (!youth->dial_time) {
		if (youth->work < (uint64_t)SERVER_DELAY * PAYING_WORK &&
		    !has_come(connection, youth->birth + SERVER_DELAY * GROWN_AGE))
			return;
		youth->dial_time = MAX(now(), next_turn);
		next_turn = youth->dial_time + DIAL_SPACING;
	}
	if (!has_come(connection, youth->dial_time))
		return;
	/* The last dial's id is there until the sweep. */
	if (connection->id)
		service_wake_at(connection, now());
	else
		handshake_dial(connection);
}

void young_take_refusal(struct connection *connection, const char *reason)
{
	struct youth *youth = &connection->youth;
	uint64_t next = youth->birth + SERVER_DELAY * GROWN_AGE;

	if (now() >= next && knows_peer_as_switch(connection))
		next = youth->birth + LAST_DIAL_AGE;
	if (settings.require_rdma || now() >= next) {
		connection_stay_on_tcp(connection, reason);
		return;
	}
	youth->refusal = reason;
	youth->dial_time = connection->stream->was_young ? next : 0;
	young_begin(connection);
}

/* The client holds its writes for a moment, so every second dial follows as soon as it can. */
void young_take_postponement(struct connection *connection, uint64_t tcp_bytes)
{
	struct youth *youth = &connection->youth;
	unsigned count = youth->postponements++;
	uint64_t pause = FIRST_REDIAL_PAUSE << MIN(count / 2, 16);

	connection->stream->in.promised = tcp_bytes;
	youth->dial_time = now() + (count % 2 ? MIN(pause, LONGEST_REDIAL_PAUSE) : 0);
	youth->hope_deadline = now() + HOPE_TIMEOUT;
	young_begin(connection);
}

void young_take_silence(struct connection *connection, const char *reason)
{
	if (!connection->stream->was_young || !knows_peer_as_switch(connection)) {
		connection_stay_on_tcp(connection, reason);
		return;
	}
	/* The client's host may have died, which the guard will find. */
	connection->youth.obstacle = reason;
	young_begin(connection);
}

static void fail(struct connection *connection, int error)
{
	anchor_rescue_unread(connection);
	connection_fail(connection, error);
}

ssize_t young_take_error(struct connection *connection, int error)
{
	if (connection->is_client)
		history_doubt(&connection->peer);
	if (connection->stream->guarded && (error == ECONNRESET || error == ETIMEDOUT)) {
		fail(connection, error);
		return IO_FAILED;
	}
	/* The kernel gives these as often as it is asked. */
	if (error != EPIPE && error != ENOTCONN && error != EFAULT)
		descriptor_keep_error(connection->fd, error);
	connection_stay_on_tcp(connection, why_unmoved(connection, too_short));
	connection_advance(connection);
	return IO_IN_KERNEL;
}

/*
 * The watch cannot tell a dead host from a failed RDMA path, which is no failure of a connection
 * that is on TCP. So a young one has a guard instead, which asks the peer's kernel by TCP. A plain
 * peer gets none, as far as we can know it.
 */
static void guard(struct connection *connection)
{
	struct stream *stream = connection->stream;
	struct youth *youth = &connection->youth;
	enum anchor_health health = ANCHOR_ANSWERS;

	if (!has_come(connection, youth->next_look ?: youth->birth + GROWN_AGE))
		return;
	youth->next_look = now() + GUARD_INTERVAL;
	service_wake_at(connection, youth->next_look);
	if (settings.timeout_ms && (stream->guarded || knows_peer_as_switch(connection))) {
		anchor_guard(connection, true);
		health = anchor_health(connection);
	}
	if (health == ANCHOR_DEAD)
		fail(connection, ETIMEDOUT);
	else if (health == ANCHOR_ANSWERS && now() >= youth->hope_deadline &&
		 !(stream->guarded && stream->out.shut))
		connection_stay_on_tcp(
			connection, why_unmoved(connection, "the peer did not take part in time"));
}

void young_advance(struct connection *connection)
{
	struct stream *stream = connection->stream;

	if (stream->leaving) {
		connection_stay_on_tcp(connection, stream->tcp_reason);
	} else if (!connection->owner) {
		return;
	} else if (connection->closing) {
		connection_stay_on_tcp(connection, why_unmoved(connection, too_short));
	} else {
		guard(connection);
		if (stream->phase == PHASE_YOUNG)
			(connection->is_client ? tend_client : tend_server)(connection);
	}
}
