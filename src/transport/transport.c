/* The engine's entry points, and what an error does to the QP as a whole. */
#include "transport/internal.h"

void transport_init(struct transport *transport, struct transport_shared *shared,
		    enum ibv_qp_type type, uint32_t qpn, bool has_srq)
{
	*transport = (struct transport){
		.shared = shared,
		.type = type,
		.qpn = qpn,
		.has_srq = has_srq,
		.attr.path_mtu = type == IBV_QPT_UD ? IBV_MTU_4096 : IBV_MTU_256,
	};
	requester_reset(&transport->requester);
}

uint32_t transport_mtu(const struct transport *transport)
{
	return 128U << transport->attr.path_mtu;
}

void transport_set_datagram_mtu(struct transport *transport, enum ibv_mtu mtu)
{
	if (transport->type == IBV_QPT_UD)
		transport->attr.path_mtu = mtu;
}

enum packet_service transport_service(const struct transport *transport)
{
	switch (transport->type) {
	case IBV_QPT_RC:
		return SERVICE_RC;
	case IBV_QPT_UC:
		return SERVICE_UC;
	case IBV_QPT_UD:
		return SERVICE_UD;
	default:
		return SERVICE_XRC;
	}
}

void transmit_to_peer(struct transport *transport, struct packet *packet)
{
	packet->opcode |= transport_service(transport);
	packet->destination_qp = transport->attr.dest_qp_num;
	packet->source_qp = transport->qpn;
	packet->rearmed = transport_is_rearmed(transport);
	ops(transport)->transmit(transport, packet, &transport->attr.ah_attr);
}

static bool has_receive_queue(const struct transport *transport)
{
	return !transport->has_srq && transport->type != IBV_QPT_XRC_SEND &&
	       transport->type != IBV_QPT_XRC_RECV;
}

/* A program may post as fast as this flushes, so one call stops after the most a queue holds. */
static void flush_queues(struct transport *transport)
{
	bool sends = transport->type != IBV_QPT_XRC_RECV;
	bool receives = transport->attr.qp_state == IBV_QPS_ERR && has_receive_queue(transport);
	const struct recv_wqe *wqe;

	for (int i = 0; sends && i <= LIMIT_QP_WR; i++) {
		sends = ops(transport)->send_wqe(transport, 0);
		if (sends)
			ops(transport)->retire_send(transport, IBV_WC_WR_FLUSH_ERR, CAUSE_FLUSHED);
	}
	for (int i = 0; receives && i <= LIMIT_QP_WR; i++) {
		receives = !ops(transport)->take_receive(transport, 0, &wqe);
		if (receives)
			receive_fail(transport, IBV_WC_WR_FLUSH_ERR, CAUSE_FLUSHED, NULL);
	}
	transport->requester.ready = sends || receives;
}

static void enter_error_state(struct transport *transport, enum ibv_qp_state state)
{
	struct responder *responder = &transport->responder;

	transport->attr.qp_state = state;
	transport->attr.sq_draining = 0;
	requester_start(&transport->requester, transport->requester.unsent);
	if (state != IBV_QPS_ERR)
		return;
	/* No byte may land after the completion that gives its buffer back. */
	buffers_flush(transport, transport->staging.writer, false);
	*responder = (struct responder){ .psn = responder->psn, .wqe = responder->wqe };
}

void error_begin(struct transport *transport, enum ibv_qp_state state, enum transport_cause cause)
{
	enter_error_state(transport, state);
	ops(transport)->state_changed(transport, cause);
}

static void flush_after_error(struct transport *transport, enum transport_cause cause)
{
	bool fatal = transport->attr.qp_state == IBV_QPS_ERR;

	if (fatal && transport->responder.wqe)
		receive_fail(transport, IBV_WC_WR_FLUSH_ERR, CAUSE_FLUSHED, NULL);
	flush_queues(transport);
	if (fatal && transport->has_srq)
		ops(transport)->event(transport, IBV_EVENT_QP_LAST_WQE_REACHED, cause, NULL);
}

void error_finish(struct transport *transport)
{
	flush_after_error(transport, CAUSE_FLUSHED);
}

void error_impose(struct transport *transport, enum transport_cause cause)
{
	if (transport->attr.qp_state == IBV_QPS_RESET || transport->attr.qp_state == IBV_QPS_ERR)
		return;
	enter_error_state(transport, IBV_QPS_ERR);
	flush_after_error(transport, cause);
}

void transport_fail(struct transport *transport)
{
	error_impose(transport, CAUSE_FORCED);
}

static enum transport_cause reason_to_drop(const struct transport *transport,
					   const struct packet *packet, bool response)
{
	enum ibv_qp_state state = transport->attr.qp_state;

	if ((packet->opcode & SERVICE_MASK) != transport_service(transport) ||
	    transport->type == (response ? IBV_QPT_XRC_RECV : IBV_QPT_XRC_SEND))
		return CAUSE_WRONG_SERVICE;
	if (state == IBV_QPS_RESET || state == IBV_QPS_INIT)
		return CAUSE_QP_NOT_READY;
	return state == IBV_QPS_ERR ? CAUSE_QP_IN_ERROR : CAUSE_NONE;
}

void transport_input(struct transport *transport, const struct packet *packet, uint64_t now)
{
	bool response = opcode_traits(packet->opcode) & IS_RESPONSE;
	enum transport_cause cause = reason_to_drop(transport, packet, response);

	if (cause) {
		note(transport, NOTE_DROP, cause, packet);
		return;
	}
	migration_input(transport, packet);
	if (response)
		completer_input(transport, packet, now);
	else
		responder_input(transport, packet, now);
}

static bool responder_ready(const struct responder *responder)
{
	return responder->owed && !responder->paused_until;
}

bool transport_run(struct transport *transport, uint64_t now, uint32_t budget)
{
	struct responder *responder = &transport->responder;
	int64_t left = budget;

	if (completer_deadline(transport) <= now)
		completer_time_out(transport, now);
	if (responder->paused_until <= now)
		responder->paused_until = 0;
	if (responder_ready(responder)) {
		/* A long READ must not starve the QP's own requests. */
		int64_t reserved = transport->requester.ready ? left / 2 : 0;

		left = response_run(transport, left - reserved);
		left = reserved + (left > 0 ? left : 0);
	}
	if (transport->attr.qp_state == IBV_QPS_ERR || transport->attr.qp_state == IBV_QPS_SQE)
		flush_queues(transport);
	else if (transport->type != IBV_QPT_XRC_RECV)
		requester_run(transport, now, left);
	return transport_ready(transport);
}

bool transport_ready(const struct transport *transport)
{
	return transport->requester.ready || responder_ready(&transport->responder);
}

uint64_t transport_deadline(const struct transport *transport)
{
	uint64_t deadline = completer_deadline(transport);

	if (transport->requester.paused_until)
		deadline = smaller(deadline, transport->requester.paused_until);
	if (transport->responder.paused_until)
		deadline = smaller(deadline, transport->responder.paused_until);
	return deadline;
}

void transport_set_timeout_floor(struct transport *transport, uint8_t timeout)
{
	transport->requester.timeout_floor = timeout;
}

void transport_restart_timeout(struct transport *transport, uint64_t now)
{
	transport->requester.timeout_start = now;
}

uint32_t transport_send_psn(const struct transport *transport)
{
	return transport->requester.unsent & PSN_MASK;
}

uint32_t transport_expected_psn(const struct transport *transport)
{
	return transport->responder.psn;
}

bool transport_requester_idle(const struct transport *transport)
{
	return transport->requester.head == transport->requester.unsent;
}

bool transport_responder_idle(const struct transport *transport)
{
	const struct responder *responder = &transport->responder;

	return !responder->message && !responder->wqe && !responder->owed;
}

bool transport_owes_responses(const struct transport *transport)
{
	return transport->responder.owed;
}

bool transport_retrying(const struct transport *transport)
{
	return transport->requester.retrying;
}

void transport_advance_requester(struct transport *transport, uint64_t psns)
{
	if (psns)
		requester_start(&transport->requester, transport->requester.unsent + psns);
}

void transport_advance_responder(struct transport *transport, uint64_t psns, uint64_t messages)
{
	struct responder *responder = &transport->responder;

	if (!psns)
		return;
	responder->psn = psn_add(responder->psn, psns);
	responder->msn = psn_add(responder->msn, messages);
	responder->nak_sent = false;
	if (transport->type != IBV_QPT_UD)
		responder_establish(transport, NULL);
}
