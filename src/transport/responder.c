/* Puts incoming requests in sequence, and answers what is wrong with them. */
#include "transport/internal.h"

/* How each fatal cause shows: in the receive WQE if one is to blame, and otherwise as an event. */
static const struct {
	uint8_t nak; /* 0 for none */
	enum ibv_wc_status status;
	enum ibv_event_type event;
} failures[TRANSPORT_CAUSES] = {
	[CAUSE_RECEIVE_TOO_SMALL] = { AETH_NAK_INVALID_REQUEST, IBV_WC_LOC_LEN_ERR },
	[CAUSE_RECEIVE_MEMORY] = { AETH_NAK_REMOTE_OPERATION, IBV_WC_LOC_PROT_ERR },
	[CAUSE_BAD_INVALIDATE] = { 0, IBV_WC_MW_BIND_ERR },
	[CAUSE_REMOTE_MEMORY] = { AETH_NAK_REMOTE_ACCESS, .event = IBV_EVENT_QP_ACCESS_ERR },
	[CAUSE_QP_ACCESS] = { AETH_NAK_INVALID_REQUEST, .event = IBV_EVENT_QP_ACCESS_ERR },
	[CAUSE_MISALIGNED] = { AETH_NAK_INVALID_REQUEST, .event = IBV_EVENT_QP_ACCESS_ERR },
	[CAUSE_TOO_MANY_READS] = { AETH_NAK_INVALID_REQUEST, .event = IBV_EVENT_QP_ACCESS_ERR },
	[CAUSE_BAD_OPCODE] = { AETH_NAK_INVALID_REQUEST, .event = IBV_EVENT_QP_REQ_ERR },
	[CAUSE_BAD_OPCODE_ORDER] = { AETH_NAK_INVALID_REQUEST, .event = IBV_EVENT_QP_REQ_ERR },
	[CAUSE_BAD_PACKET_LENGTH] = { AETH_NAK_INVALID_REQUEST, .event = IBV_EVENT_QP_REQ_ERR },
	[CAUSE_BAD_SRQ] = { AETH_NAK_INVALID_REQUEST, .event = IBV_EVENT_QP_REQ_ERR },
};

void responder_fail(struct transport *transport, enum transport_cause cause,
		    const struct packet *packet)
{
	enum ibv_wc_status status = failures[cause].status;

	if (cause == CAUSE_REMOTE_MEMORY && (opcode_traits(packet->opcode) & HAS_IMM))
		status = IBV_WC_LOC_ACCESS_ERR;
	transport->responder.owed = 0;
	if (is_reliable(transport) && failures[cause].nak) {
		note(transport, NOTE_NAK_SENT, cause, packet);
		response_acknowledge(transport, failures[cause].nak, packet->psn);
	}
	error_begin(transport, IBV_QPS_ERR, cause);
	if (status)
		receive_fail(transport, status, cause, packet);
	else
		ops(transport)->event(transport, failures[cause].event, cause, packet);
	error_finish(transport);
}

void responder_establish(struct transport *transport, const struct packet *packet)
{
	if (transport->responder.established)
		return;
	transport->responder.established = true;
	if (transport->attr.qp_state == IBV_QPS_RTR)
		ops(transport)->event(transport, IBV_EVENT_COMM_EST, CAUSE_FIRST_PACKET, packet);
}

/* Executes a request that has the expected PSN. */
static enum transport_cause execute(struct transport *transport, const struct packet *packet,
				    uint64_t now)
{
	struct responder *responder = &transport->responder;
	unsigned int traits = opcode_traits(packet->opcode);

	if (!traits)
		return CAUSE_BAD_OPCODE;
	if (traits & IS_FIRST ? responder->message : !(traits & responder->message))
		return CAUSE_BAD_OPCODE_ORDER;
	if (traits & HAS_XRCETH) {
		if (traits & IS_FIRST)
			responder->srqn = packet->srqn;
		if (packet->srqn != responder->srqn ||
		    ops(transport)->select_srq(transport, packet->srqn))
			return CAUSE_BAD_SRQ;
	}
	if (traits & (IS_READ | IS_ATOMIC))
		return response_accept(transport, packet, now);
	return message_input(transport, packet);
}

static void acknowledge(struct transport *transport, const struct packet *packet)
{
	struct responder *responder = &transport->responder;

	if ((packet->opcode & OP_MASK) == OP_ATOMIC_WRITE && !responder->owed) {
		struct packet response = {
			.opcode = OP_READ_RESPONSE_ONLY,
			.psn = packet->psn,
			.syndrome = AETH_ACK,
			.msn = responder->msn,
		};

		transmit_to_peer(transport, &response);
	} else {
		response_acknowledge(transport, AETH_ACK, psn_add(responder->psn, PSN_MASK));
	}
}

/* After this NAK there is silence until the expected PSN comes. */
static void ask_again(struct transport *transport, uint8_t syndrome, enum transport_cause cause,
		      const struct packet *packet)
{
	note(transport, NOTE_NAK_SENT, cause, packet);
	transport->responder.nak_sent = true;
	response_acknowledge(transport, syndrome, transport->responder.psn);
}

static void handle_duplicate(struct transport *transport, const struct packet *packet)
{
	unsigned int traits = opcode_traits(packet->opcode);

	if (!(traits & (IS_READ | IS_ATOMIC))) {
		note(transport, NOTE_DUPLICATE, CAUSE_DUPLICATE, packet);
		if (packet->ack_request || (traits & IS_LAST))
			acknowledge(transport, packet);
	} else if (response_repeat(transport, packet)) {
		note(transport, NOTE_DUPLICATE, CAUSE_DUPLICATE, packet);
	} else {
		note(transport, NOTE_DROP, CAUSE_FORGOTTEN_DUPLICATE, packet);
	}
}

static void handle_expected(struct transport *transport, const struct packet *packet, uint64_t now)
{
	struct responder *responder = &transport->responder;
	unsigned int traits = opcode_traits(packet->opcode);

	if (responder->nak_sent)
		responder->nak_sent = responder->ack.waiting = false;

	enum transport_cause cause = execute(transport, packet, now);

	if (cause == CAUSE_NONE) {
		if ((traits & (IS_SEND | IS_WRITE)) && (packet->ack_request || (traits & IS_LAST)))
			acknowledge(transport, packet);
	} else if (cause == CAUSE_NO_RECEIVE) {
		ask_again(transport, AETH_KIND_RNR | transport->attr.min_rnr_timer, cause, packet);
	} else if (responder->owed) {
		responder->failure.cause = cause;
		responder->failure.packet = *packet;
		responder->failure.packet.payload = NULL;
	} else {
		responder_fail(transport, cause, packet);
	}
}

static void reliable_input(struct transport *transport, const struct packet *packet, uint64_t now)
{
	struct responder *responder = &transport->responder;
	int32_t ahead = psn_compare(packet->psn, responder->psn);

	if (responder->failure.cause)
		note(transport, NOTE_DROP, CAUSE_QP_IN_ERROR, packet);
	else if (ahead == 0)
		handle_expected(transport, packet, now);
	else if (ahead < 0)
		handle_duplicate(transport, packet);
	else if (!responder->nak_sent)
		ask_again(transport, AETH_NAK_SEQUENCE, CAUSE_OUT_OF_SEQUENCE, packet);
	else
		note(transport, NOTE_DROP, CAUSE_OUT_OF_SEQUENCE, packet);
}

static void abandon_message(struct transport *transport)
{
	transport->responder.message = 0;
	buffers_flush(transport, HALF_RESPONDER, false);
}

/* On UC, any first packet starts afresh, and a fault costs the rest of its message. */
static enum transport_cause unreliable_input(struct transport *transport,
					     const struct packet *packet, uint64_t now)
{
	struct responder *responder = &transport->responder;
	enum transport_cause cause = CAUSE_OUT_OF_SEQUENCE;

	if (opcode_traits(packet->opcode) & IS_FIRST) {
		if (responder->message)
			note(transport, NOTE_DROP, CAUSE_OUT_OF_SEQUENCE, packet);
		abandon_message(transport);
		responder->psn = packet->psn;
	}
	if (packet->psn == responder->psn)
		cause = execute(transport, packet, now);
	if (cause)
		abandon_message(transport);
	return cause;
}

void responder_input(struct transport *transport, const struct packet *packet, uint64_t now)
{
	enum transport_cause cause = CAUSE_NONE;

	if (transport->type == IBV_QPT_UD) {
		cause = opcode_traits(packet->opcode) ? datagram_input(transport, packet)
						      : CAUSE_BAD_OPCODE;
	} else {
		responder_establish(transport, packet);
		if (is_reliable(transport))
			reliable_input(transport, packet, now);
		else
			cause = unreliable_input(transport, packet, now);
	}
	if (cause == CAUSE_RECEIVE_MEMORY)
		responder_fail(transport, cause, packet);
	else if (cause)
		note(transport, NOTE_DROP, cause, packet);
}
