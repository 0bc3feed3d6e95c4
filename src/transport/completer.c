/* Matches responses with requests, completes send WQEs, and decides when to try again. */
#include "transport/internal.h"

enum {
	TIMEOUT_UNIT_NS = 4096,
	LEAST_WINDOW = 4,
	LEAST_PROBE_NS = 8 * 1000 * 1000,
	MOST_PROBES = 6,
	/* The delays of weak ordering are not to be taken for losses. */
	WEAK_TIMEOUT_FLOOR = 14,
};

uint64_t transport_rnr_delay(unsigned int code)
{
	/* In units of 10 microseconds. */
	static const uint32_t delays[AETH_VALUE_MASK + 1] = {
		65536, 1,    2,	   3,	 4,    6,     8,     12,    16,	   24,	  32,
		48,    64,   96,   128,	 192,  256,   384,   512,   768,   1024,  1536,
		2048,  3072, 4096, 6144, 8192, 12288, 16384, 24576, 32768, 49152,
	};

	return delays[code] * UINT64_C(10000);
}

static const struct send_wqe *oldest(struct transport *transport)
{
	return ops(transport)->send_wqe(transport, 0);
}

void completer_fail(struct transport *transport, enum ibv_wc_status status,
		    enum transport_cause cause)
{
	error_begin(transport, is_reliable(transport) ? IBV_QPS_ERR : IBV_QPS_SQE, cause);
	ops(transport)->retire_send(transport, status, cause);
	error_finish(transport);
}

void completer_check_drained(struct transport *transport)
{
	if (!transport->attr.sq_draining || !transport_requester_idle(transport))
		return;
	transport->attr.sq_draining = 0;
	if (transport->attr.en_sqd_async_notify)
		ops(transport)->event(transport, IBV_EVENT_SQ_DRAINED, CAUSE_DRAINED, NULL);
}

void completer_progress(struct transport *transport, uint64_t position, uint64_t now)
{
	struct requester *requester = &transport->requester;

	requester->acked = position;
	/* A wait that needed a real retry says nothing about the path. */
	if (now > requester->timeout_start && !requester->retries)
		requester->usual_wait +=
			(int64_t)(now - requester->timeout_start - requester->usual_wait) / 8;
	requester->timeout_start = requester->probe_start = now;
	requester->retries = requester->rnr_retries = requester->probes = 0;
	requester->retrying = requester->gap_handled = requester->probed = false;
	requester->ready |= requester->stalled;
	if (position == requester->head + wqe_psns(transport, oldest(transport))) {
		requester->head = position;
		if (requester->cursor)
			requester->cursor--;
		ops(transport)->retire_send(transport, IBV_WC_SUCCESS, CAUSE_NONE);
	}
	/* An answer to an earlier transmission can overtake the cursor. */
	if (position >= requester->next)
		requester_rewind(requester);
	completer_check_drained(transport);
}

static void go_back(struct transport *transport, enum transport_cause cause,
		    const struct packet *packet)
{
	struct requester *requester = &transport->requester;

	note(transport, NOTE_RETRANSMIT, cause, packet);
	requester->retrying = requester->ready = true;
	requester->probed = cause == CAUSE_ANSWER_OVERDUE;
	if (cause != CAUSE_NO_RECEIVE && requester->window / 2 >= LEAST_WINDOW)
		requester->window /= 2;
	requester_rewind(requester);
}

void completer_change_path(struct transport *transport)
{
	struct requester *requester = &transport->requester;

	requester->retries = requester->probes = 0;
	requester->probed = false;
	if (requester->acked != requester->next)
		go_back(transport, CAUSE_PATH_CHANGED, NULL);
}

unsigned int transport_tries(const struct transport *transport)
{
	unsigned int retries = transport->attr.retry_cnt;

	return retries +
	       !(retries && transport->shared->profile->behaviour.retry_count_is_timeouts);
}

static void retry_after_loss(struct transport *transport, enum transport_cause cause,
			     const struct packet *packet)
{
	struct requester *requester = &transport->requester;
	unsigned int tries = cause == CAUSE_ACK_TIMEOUT ? transport_tries(transport)
							: transport->attr.retry_cnt + 1U;

	if (requester->retries + 1U >= tries) {
		if (!migration_try(transport, CAUSE_RETRIES_SPENT, NULL))
			completer_fail(transport, IBV_WC_RETRY_EXC_ERR, cause);
		return;
	}
	requester->retries++;
	go_back(transport, cause, packet);
}

/* One loss shows in every answer that is still on its way, and is to cost one retry. */
static void handle_gap(struct transport *transport, enum transport_cause cause,
		       const struct packet *packet)
{
	if (transport->requester.gap_handled)
		return;
	transport->requester.gap_handled = true;
	retry_after_loss(transport, cause, packet);
}

static void handle_rnr(struct transport *transport, const struct packet *packet, uint64_t now)
{
	struct requester *requester = &transport->requester;

	/* Nothing has been sent since the last NAK, so this is a copy of it. */
	if (requester->next == requester->acked)
		return;
	if (transport->attr.rnr_retry != RNR_RETRY_FOREVER &&
	    requester->rnr_retries++ >= transport->attr.rnr_retry) {
		completer_fail(transport, IBV_WC_RNR_RETRY_EXC_ERR, CAUSE_NO_RECEIVE);
		return;
	}
	requester->retries = requester->probes = 0;
	requester->rnr_timer = packet->syndrome & AETH_VALUE_MASK;
	requester->paused_until = now + transport_rnr_delay(requester->rnr_timer);
	go_back(transport, CAUSE_NO_RECEIVE, packet);
	/* Only the timer is left. An owner that is slower than the delay would else never rest. */
	requester->ready = false;
}

static void handle_nak(struct transport *transport, const struct packet *packet, uint64_t now)
{
	static const struct {
		enum transport_cause cause;
		enum ibv_wc_status status;
	} naks[] = {
		{ CAUSE_OUT_OF_SEQUENCE },
		{ CAUSE_NAK_INVALID_REQUEST, IBV_WC_REM_INV_REQ_ERR },
		{ CAUSE_NAK_REMOTE_ACCESS, IBV_WC_REM_ACCESS_ERR },
		{ CAUSE_NAK_REMOTE_OPERATION, IBV_WC_REM_OP_ERR },
	};
	unsigned int code = packet->syndrome & AETH_VALUE_MASK;

	if ((packet->syndrome & AETH_KIND_MASK) == AETH_KIND_RNR) {
		note(transport, NOTE_NAK_RECEIVED, CAUSE_NO_RECEIVE, packet);
		handle_rnr(transport, packet, now);
	} else if (packet->syndrome < AETH_NAK_SEQUENCE ||
		   packet->syndrome > AETH_NAK_REMOTE_OPERATION) {
		note(transport, NOTE_DROP, CAUSE_BAD_RESPONSE, packet);
	} else {
		note(transport, NOTE_NAK_RECEIVED, naks[code].cause, packet);
		if (naks[code].status)
			completer_fail(transport, naks[code].status, naks[code].cause);
		else
			handle_gap(transport, naks[code].cause, packet);
	}
}

/* Acknowledges all before `position`. Returns false at a READ or atomic, which needs its data. */
static bool acknowledge(struct transport *transport, uint64_t position, uint64_t now)
{
	struct requester *requester = &transport->requester;

	while (requester->acked < position) {
		const struct send_wqe *wqe = oldest(transport);

		if (wr_info(wqe->opcode)->traits & (WR_READS | WR_ATOMIC))
			return false;
		completer_progress(transport,
				   smaller(position, requester->head + wqe_psns(transport, wqe)),
				   now);
	}
	return true;
}

/* Stores a READ response or an atomic's result, which belongs at the first unanswered position. */
static void handle_data(struct transport *transport, const struct packet *packet, uint64_t now)
{
	struct requester *requester = &transport->requester;
	const struct send_wqe *wqe = oldest(transport);
	bool atomic = opcode_traits(packet->opcode) & IS_ATOMIC;
	uint32_t mtu = transport_mtu(transport);
	uint32_t length = atomic ? sizeof(packet->original) : packet->length;
	uint64_t offset = (requester->acked - requester->head) * mtu;
	uint64_t end = requester->head + wqe_psns(transport, wqe);
	uint64_t after = requester->acked + 1;

	/* An atomic write is answered by an empty READ response. */
	if (wqe->opcode == IBV_WR_ATOMIC_WRITE && length == 0) {
		completer_progress(transport, after, now);
		return;
	}
	if (!(wr_info(wqe->opcode)->traits & (atomic ? WR_ATOMIC : WR_READS)) ||
	    length != smaller(mtu, send_wqe_length(wqe) - offset)) {
		completer_fail(transport, IBV_WC_BAD_RESP_ERR, CAUSE_BAD_RESPONSE);
		return;
	}
	if (!buffers_scatter(transport, HALF_REQUESTER, wqe->sge, offset,
			     atomic ? (const void *)&packet->original : packet->payload, length) ||
	    (after == end && !buffers_flush(transport, HALF_REQUESTER, false))) {
		completer_fail(transport, IBV_WC_LOC_PROT_ERR, CAUSE_SCATTER_FAILED);
		return;
	}
	if (after <= requester->next &&
	    after == read_part_end(requester, requester->head, end, requester->acked))
		--*(atomic ? &requester->atomics : &requester->reads);
	completer_progress(transport, after, now);
}

void completer_input(struct transport *transport, const struct packet *packet, uint64_t now)
{
	struct requester *requester = &transport->requester;
	uint64_t position = requester->acked + psn_distance(requester->acked, packet->psn);
	bool has_data = (packet->opcode & OP_MASK) != OP_ACK;
	bool is_ack = !has_data && (packet->syndrome & AETH_KIND_MASK) == AETH_KIND_ACK;

	if (position >= requester->unsent) {
		note(transport, NOTE_DROP, CAUSE_STALE_RESPONSE, packet);
		return;
	}
	if (requester->window < requester->window_limit &&
	    (opcode_traits(packet->opcode) & IS_LAST))
		requester->window++;
	if (!acknowledge(transport, position + is_ack, now))
		handle_gap(transport, CAUSE_RESPONSE_LOST, packet);
	else if (has_data)
		handle_data(transport, packet, now);
	else if (!is_ack)
		handle_nak(transport, packet, now);
}

uint64_t transport_ack_timeout(const struct transport *transport)
{
	const struct requester *requester = &transport->requester;
	const struct profile_behaviour *behaviour = &transport->shared->profile->behaviour;
	unsigned int timeout = transport->attr.timeout;

	if (!timeout)
		return 0;
	if (timeout < requester->timeout_floor)
		timeout = requester->timeout_floor;
	if (timeout < WEAK_TIMEOUT_FLOOR && transport->shared->weak_ordering)
		timeout = WEAK_TIMEOUT_FLOOR;
	if (timeout < behaviour->least_timeout)
		timeout = behaviour->least_timeout;
	timeout += behaviour->doubles_timeouts;
	return (uint64_t)TIMEOUT_UNIT_NS << timeout;
}

static uint64_t timeout_deadline(const struct transport *transport)
{
	const struct requester *requester = &transport->requester;

	if (requester->acked == requester->next || !transport->attr.timeout)
		return TRANSPORT_NEVER;
	return requester->timeout_start + transport_ack_timeout(transport);
}

bool transport_awaits_receive(const struct transport *transport)
{
	const struct requester *requester = &transport->requester;

	return requester->paused_until && requester->retrying && !requester->retries;
}

uint64_t transport_failure_time(const struct transport *transport)
{
	const struct requester *requester = &transport->requester;
	int rnr_retries = transport->attr.rnr_retry - requester->rnr_retries;
	int retries = (int)transport_tries(transport) - 1 - requester->retries;

	if (transport_awaits_receive(transport))
		return transport->attr.rnr_retry == RNR_RETRY_FOREVER
			       ? TRANSPORT_NEVER
			       : requester->paused_until +
					 (rnr_retries > 0 ? rnr_retries : 0) *
						 transport_rnr_delay(requester->rnr_timer);
	if (timeout_deadline(transport) == TRANSPORT_NEVER)
		return TRANSPORT_NEVER;
	return timeout_deadline(transport) +
	       (retries > 0 ? retries : 0) * transport_ack_timeout(transport);
}

/* The start of an ACK timeout may wrap below 0, which leaves its end right. */
void transport_shorten_wait(struct transport *transport, uint64_t time)
{
	if (transport_awaits_receive(transport))
		transport->requester.paused_until -= time;
	else
		transport->requester.timeout_start -= time;
}

/* Nothing follows a lost last packet to reveal the loss, and an ACK timeout may last seconds. */
static uint64_t probe_deadline(const struct requester *requester)
{
	if (!requester->probing_allowed || requester->probes == MOST_PROBES)
		return TRANSPORT_NEVER;
	return requester->probe_start +
	       ((LEAST_PROBE_NS + 2 * requester->usual_wait) << requester->probes);
}

uint64_t completer_deadline(const struct transport *transport)
{
	uint64_t timeout = timeout_deadline(transport);

	return timeout == TRANSPORT_NEVER ? timeout
					  : smaller(timeout, probe_deadline(&transport->requester));
}

void completer_time_out(struct transport *transport, uint64_t now)
{
	struct requester *requester = &transport->requester;

	if (timeout_deadline(transport) <= now) {
		requester->gap_handled = false;
		retry_after_loss(transport, CAUSE_ACK_TIMEOUT, NULL);
	} else {
		requester->probes++;
		go_back(transport, CAUSE_ANSWER_OVERDUE, NULL);
	}
}
