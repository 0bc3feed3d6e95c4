#include <errno.h>
#include <rdma/rdma_cma.h>
#include <stdlib.h>
#include <time.h>

#include "sockets/anchor.h"
#include "sockets/connection.h"
#include "sockets/descriptors.h"
#include "sockets/device.h"
#include "sockets/epoll.h"
#include "sockets/heir.h"
#include "sockets/history.h"
#include "sockets/libc.h"
#include "sockets/link.h"
#include "sockets/service.h"
#include "sockets/young.h"

/* Past this, a connection that keeps exit or exec waiting is reset. */
#define LAST_TIMEOUT (12 * SECONDS)
/* How long a return to TCP waits for the peer, where something else can be done instead. */
#define RETURN_TIMEOUT (1 * SECONDS)

struct connections connections;
static SLIST_HEAD(, connection) unswept;

struct connection *connection_create(int fd)
{
	static uint64_t serial;
	struct connection *connection =
		fd < MAX_DESCRIPTORS ? calloc(1, sizeof(*connection)) : NULL;

	if (!connection)
		return NULL;
	connection->serial = ++serial;
	connection->fd = fd;
	connection->descriptors = 1;
	connection->direct = true;
	LIST_INSERT_HEAD(&connections, connection, entry);
	descriptor_set(fd, KIND_UNCONNECTED, connection);
	connection->cookie = descriptors[fd].cookie;
	return connection;
}

static void relabel(struct connection *connection, enum kind kind, const void *object)
{
	int fd = connection->descriptors == 1 ? connection->fd - 1 : -1;

	for (unsigned i = 0; i < connection->descriptors; i++) {
		fd = descriptor_find(connection, fd + 1);
		descriptor_set(fd, kind, object);
	}
}

int connection_start(struct connection *connection, enum phase phase)
{
	connection->stream = stream_create(phase);
	if (!connection->stream)
		return -errno;
	connection->seen_phase = phase;
	relabel(connection, KIND_SWITCHED, connection);
	if (phase != PHASE_YOUNG || connection->never_direct)
		epoll_set_direct(connection, false);
	history_share();
	return 0;
}

void connection_mark(struct connection *connection)
{
	if (!connection->unswept)
		SLIST_INSERT_HEAD(&unswept, connection, unswept_entry);
	connection->unswept = true;
}

static void drop_listener(struct connection *connection)
{
	if (!connection->listener)
		return;
	call_block_signals();
	rdma_destroy_id(connection->listener);
	connection->listener = NULL;
}

static void drop_link(struct connection *connection)
{
	if (!connection->id)
		return;
	call_block_signals();
	if (connection->link)
		link_destroy(connection->link);
	rdma_destroy_id(connection->id);
	connection->id = NULL;
}

static void destroy(struct connection *connection)
{
	drop_listener(connection);
	drop_link(connection);
	service_forget(connection);
	if (kind_of(connection->fd) == KIND_PRIVATE &&
	    descriptors[connection->fd].connection == connection)
		private_close(connection->fd);
	stream_destroy(connection->stream);
	slots_destroy(connection->slots);
	LIST_REMOVE(connection, entry);
	free(connection);
}

static void leave_to_kernel(struct connection *connection, enum kind kind, const char *reason)
{
	epoll_set_direct(connection, true);
	epoll_forget(connection);
	relabel(connection, kind, reason);
	destroy(connection);
}

void connection_abandon(struct connection *connection, const char *reason)
{
	if (!reason) {
		leave_to_kernel(connection, KIND_FOREIGN, NULL);
		return;
	}
	counters.tcp_connections++;
	counters.tcp_reason = reason;
	leave_to_kernel(connection, settings.require_rdma ? KIND_FORBIDDEN : KIND_TCP, reason);
}

static void sweep(struct connection *connection)
{
	const struct stream *stream = connection->stream;

	if (connection->closed && !connection->descriptors) {
		destroy(connection);
		return;
	}
	if (connection->seen_phase == PHASE_TCP && connection->descriptors) {
		bool forbidden = settings.require_rdma && !stream->over;
		enum kind allowed = stream->deserted ? KIND_DESERTED : KIND_TCP;

		leave_to_kernel(connection, forbidden ? KIND_FORBIDDEN : allowed,
				stream->tcp_reason);
		return;
	}
	if (connection->seen_phase > PHASE_OFFERED)
		drop_listener(connection);
	if (connection->seen_phase > PHASE_RDMA || connection->seen_phase < PHASE_DIALING)
		drop_link(connection);
	connection->unswept = false;
}

void connections_sweep(void)
{
	struct connection *connection;

	/* One stays marked while it is swept, so that its last completions cannot list it again. */
	while ((connection = SLIST_FIRST(&unswept))) {
		SLIST_REMOVE_HEAD(&unswept, unswept_entry);
		sweep(connection);
	}
}

/* Says which connections a wait is for. */
typedef bool awaited(const struct connection *connection);

static bool is_closing(const struct connection *connection)
{
	return connection->closing && !connection->closed;
}

static bool is_returning(const struct connection *connection)
{
	return connection->stream && !connection->closing && connection->stream->needs_kernel &&
	       connection->seen_phase < PHASE_TCP;
}

/* A peer that has gone may have left bytes that only we have, and nothing can put them back. */
static bool can_return(const struct connection *connection)
{
	return is_returning(connection) &&
	       (connection->seen_phase != PHASE_DRAINING ||
		connection->stream->in.tcp_at <= connection->stream->in.consumed);
}

static bool holds_up_spawn(const struct connection *connection)
{
	return can_return(connection) && !connection->stream->bequeathed;
}

/* After exec, no process would be left to finish the return. */
static bool holds_up_exec(const struct connection *connection)
{
	return can_return(connection) && connection->stream->holders == 1;
}

static bool matches(const struct connection *connection, awaited *is_awaited, uint64_t serial)
{
	return (!serial || connection->serial == serial) && is_awaited(connection);
}

/*
 * Drives the awaited connection with this serial, or all for 0, until none is left or `timeout`
 * ends. A wait with no end lets signals in, so that the process can still be ended.
 */
static void await(awaited *is_awaited, uint64_t serial, uint64_t timeout)
{
	const sigset_t mask = call_mask();
	uint64_t start = now();
	struct connection *connection;

	for (;;) {
		bool waiting = false;

		devices_poll();
		LIST_FOREACH(connection, &connections, entry) {
			if (!matches(connection, is_awaited, serial))
				continue;
			connection->stirred = true;
			connection_attend(connection);
			waiting |= is_awaited(connection);
		}
		uint64_t waited = now() - start;

		if (!waiting || waited >= timeout)
			return;
		process_unlock();
		NEXT(ppoll)
		(NULL, 0, &(struct timespec){ 0, MIN(waited / 4, 10 * MILLISECONDS) },
		 timeout == NEVER && waited > RETURN_TIMEOUT ? &mask : NULL);
		process_lock();
	}
}

static void fail_all(awaited *is_awaited, uint64_t serial, int error)
{
	struct connection *connection;

	LIST_FOREACH(connection, &connections, entry) {
		if (!matches(connection, is_awaited, serial))
			continue;
		connection_lock(connection);
		connection_fail(connection, error);
		connection_advance(connection);
		connection_unlock(connection);
	}
}

static void await_or_reset(uint64_t serial)
{
	await(is_closing, serial, LAST_TIMEOUT);
	fail_all(is_closing, serial, ETIMEDOUT);
}

static struct linger begin_closing(struct connection *connection)
{
	struct linger linger = { 0 };

	connection_lock(connection);
	/* The kernel closes a young one by itself. */
	if (connection->stream->phase != PHASE_YOUNG)
		linger = anchor_linger(connection);
	young_judge_offer(connection);
	connection->closing = true;
	connection->stall_deadline = 0;
	connection->abortive = linger.l_onoff && !linger.l_linger;
	connection_advance(connection);
	connection_unlock(connection);
	return linger;
}

static void change_anchor(struct connection *connection, int fd)
{
	bool monitored = connection->monitored;

	service_unmonitor(connection);
	connection->fd = fd;
	if (monitored || connection->closing)
		service_monitor(connection);
}

/* The service thread finishes the work, with a descriptor of its own that keeps the anchor open. */
static void close_in_background(struct connection *connection, struct linger linger)
{
	uint64_t serial = connection->serial;
	int fd = private_dup(anchor_of(connection));

	if (fd >= 0) {
		descriptor_set(fd, KIND_PRIVATE, connection);
		change_anchor(connection, fd);
		connection_lock(connection);
		if (linger.l_onoff && linger.l_linger)
			anchor_set_linger(connection, (struct linger){ 0 });
		connection_unlock(connection);
	}
	if (fd < 0 || !connection->monitored) {
		connection->hurried_since = now();
		await_or_reset(serial);
	} else if (linger.l_onoff && linger.l_linger) {
		await(is_closing, serial, (unsigned)linger.l_linger * SECONDS);
	}
}

void connection_release(struct connection *connection, int fd, bool still_open)
{
	if (--connection->descriptors) {
		if (fd == connection->fd)
			change_anchor(connection, descriptor_find(connection, 0));
		return;
	}
	epoll_forget(connection);
	if (!connection->stream) {
		destroy(connection);
		return;
	}
	connection_notify(connection, EVERY_EVENT);
	connection_mark(connection);
	if (!still_open) {
		/* The number is another file's by now. To the peer, it is as if we were killed. */
		connection->monitored = false;
		connection->fd = -1;
		connection->closing = connection->closed = true;
		return;
	}
	devices_poll();
	struct linger linger = begin_closing(connection);

	if (!connection->closed)
		close_in_background(connection, linger);
	connections_sweep();
}

static void begin_hand_back(struct connection *connection, const char *reason)
{
	connection_lock(connection);
	connection->stream->needs_kernel = true;
	connection_leave_rdma(connection, reason);
	if (connection->stream->phase == PHASE_ACCEPTED)
		connection_stay_on_tcp(connection, reason);
	connection_unlock(connection);
}

void connection_try_hand_back(struct connection *connection, const char *reason)
{
	uint64_t timeout = is_returning(connection) ? 0 : RETURN_TIMEOUT;

	begin_hand_back(connection, reason);
	await(can_return, connection->serial, timeout);
}

void connection_hand_back(int fd, const char *reason)
{
	if (kind_of(fd) == KIND_UNCONNECTED) {
		connection_abandon(descriptors[fd].connection, reason);
	} else if (switched(fd)) {
		uint64_t serial = switched(fd)->serial;

		begin_hand_back(switched(fd), reason);
		await(can_return, serial, NEVER);
		fail_all(is_returning, serial, ECONNRESET);
		connections_sweep();
	} else if (kind_of(fd) == KIND_INHERITED) {
		const sigset_t mask = call_mask();
		sigset_t held;

		process_unlock();
		pthread_sigmask(SIG_SETMASK, &mask, &held);
		heir_await(fd, NEVER);
		pthread_sigmask(SIG_SETMASK, &held, NULL);
		process_lock();
	}
}

/*
 * Under --require-rdma an heir may not use the connection anyway. So it stays on RDMA, and an heir
 * that gets it by accident, as under system(), does it no harm.
 */
static void begin_bequests(void)
{
	for (int fd = 0; fd < descriptors_end; fd++) {
		if (!switched(fd) || descriptor_is_stale(fd) || fcntl(fd, F_GETFD))
			continue;
		if (settings.require_rdma)
			heir_hold(fd);
		else
			begin_hand_back(switched(fd), "another program inherited it");
	}
}

void connections_before_spawn(void)
{
	struct connection *connection;

	begin_bequests();
	await(holds_up_spawn, 0, RETURN_TIMEOUT);
	LIST_FOREACH(connection, &connections, entry) {
		if (!is_returning(connection))
			continue;
		connection_lock(connection);
		connection->stream->bequeathed = connection->stream->phase < PHASE_TCP;
		if (connection->stream->bequeathed)
			heir_hold(anchor_of(connection));
		connection_unlock(connection);
	}
}

void connections_before_daemon(void)
{
	struct connection *connection;

	for (int fd = 0; fd < descriptors_end; fd++)
		if (switched(fd) && switched(fd)->owner)
			connection_hand_back(fd, "a second process used it");
	LIST_FOREACH(connection, &connections, entry)
		connection->hurried_since = connection->closing ? now() : 0;
	await_or_reset(0);
}

void connections_before_exit(void)
{
	struct connection *connection;

	devices_poll();
	LIST_FOREACH(connection, &connections, entry) {
		connection->hurried_since = now();
		if (connection->stream && !connection->closing)
			begin_closing(connection);
	}
	await_or_reset(0);
}

void connections_before_exec(void)
{
	struct connection *connection;

	connections_before_spawn();
	await(holds_up_exec, 0, NEVER);
	LIST_FOREACH(connection, &connections, entry)
		connection->provisional = !connection->closing;
	connections_before_exit();
}

void connections_after_failed_exec(void)
{
	struct connection *connection;

	LIST_FOREACH(connection, &connections, entry) {
		connection->provisional = false;
		connection->hurried_since = 0;
		if (!connection->closed || !connection->descriptors)
			continue;
		connection_lock(connection);
		connection->stream->holders++;
		connection->closing = connection->closed = false;
		connection_notify(connection, EVERY_EVENT);
		connection_unlock(connection);
	}
}

void connections_before_fork(void)
{
	struct connection *connection;

	LIST_FOREACH(connection, &connections, entry) {
		if (!connection->stream || connection->closing)
			continue;
		if (!LIST_EMPTY(&connection->epoll_items))
			connection_forbid_direct(connection);
		connection_lock(connection);
		stream_share(connection->stream, connection->slots);
		connection_unlock(connection);
	}
}

/* The ids and QPs are the parent's, so the child only forgets them. */
void connections_after_fork(void)
{
	struct connection *connection;

	LIST_FOREACH(connection, &connections, entry) {
		free(connection->link);
		connection->link = NULL;
		connection->slots = NULL;
		connection->id = connection->listener = NULL;
		connection->owner = connection->monitored = connection->connecting = false;
		connection->suspicion = 0;
		connection->wake_at = 0;
		if (connection->closing) {
			connection->closed = true;
			connection_mark(connection);
		}
	}
}
