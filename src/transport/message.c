/* Places incoming SENDs, WRITEs and datagrams, and completes the receive WQEs that they use. */
#include <errno.h>

#include "proto/grh.h"
#include "transport/internal.h"

void receive_fail(struct transport *transport, enum ibv_wc_status status,
		  enum transport_cause cause, const struct packet *packet)
{
	struct receive_completion completion = { .status = status,
						 .cause = cause,
						 .packet = packet };

	transport->responder.wqe = NULL;
	ops(transport)->complete_receive(transport, &completion);
}

static void receive_complete(struct transport *transport, const struct packet *packet,
			     uint32_t length)
{
	unsigned int traits = opcode_traits(packet->opcode);
	struct receive_completion completion = {
		.packet = packet,
		.opcode = traits & IS_WRITE ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV,
		.length = length,
		.solicited = packet->solicited,
	};

	if (traits & HAS_IMM) {
		completion.flags = IBV_WC_WITH_IMM;
		completion.imm = packet->imm;
	} else if (traits & HAS_IETH) {
		completion.flags = IBV_WC_WITH_INV;
		completion.imm = packet->rkey;
	}
	if ((traits & HAS_DETH) && packet->address.global)
		completion.flags |= IBV_WC_GRH;
	transport->responder.wqe = NULL;
	ops(transport)->complete_receive(transport, &completion);
}

/* On UC, the WQE of a message that was abandoned is still held, and serves the next. */
static enum transport_cause receive_take(struct transport *transport, uint32_t min_length)
{
	const struct recv_wqe *wqe;

	if (transport->responder.wqe)
		return CAUSE_NONE;

	int error = ops(transport)->take_receive(transport, min_length, &wqe);

	if (error)
		return error == -EMSGSIZE ? CAUSE_RECEIVE_TOO_SMALL : CAUSE_NO_RECEIVE;
	transport->responder.wqe = wqe;
	return CAUSE_NONE;
}

static bool receive_store(struct transport *transport, uint64_t offset, const void *from,
			  uint32_t length)
{
	return buffers_scatter(transport, HALF_RESPONDER, transport->responder.wqe->sge, offset,
			       from, length);
}

static enum transport_cause place_send(struct transport *transport, const struct packet *packet,
				       unsigned int traits)
{
	struct responder *responder = &transport->responder;
	uint64_t total = (uint64_t)responder->received + packet->length;
	enum transport_cause cause = receive_take(transport, 0);

	if (cause)
		return cause;
	if (total > smaller(LIMIT_MESSAGE, sge_total(responder->wqe->sge, responder->wqe->num_sge)))
		return CAUSE_RECEIVE_TOO_SMALL;
	if (!receive_store(transport, responder->received, packet->payload, packet->length))
		return CAUSE_RECEIVE_MEMORY;
	if (((traits & IS_LAST) || packet->ack_request) &&
	    !buffers_flush(transport, HALF_RESPONDER, false))
		return CAUSE_RECEIVE_MEMORY;
	if ((traits & HAS_IETH) && ops(transport)->invalidate(transport, packet->rkey))
		return CAUSE_BAD_INVALIDATE;
	return CAUSE_NONE;
}

static enum transport_cause check_write(struct transport *transport, const struct packet *packet,
					unsigned int traits)
{
	const struct responder *responder = &transport->responder;
	uint32_t left = responder->length - responder->received;

	if (!(transport->attr.qp_access_flags & IBV_ACCESS_REMOTE_WRITE))
		return CAUSE_QP_ACCESS;
	if (responder->length > LIMIT_MESSAGE ||
	    (traits & IS_LAST ? packet->length != left : packet->length >= left))
		return CAUSE_BAD_PACKET_LENGTH;
	if ((packet->opcode & OP_MASK) == OP_ATOMIC_WRITE) {
		if (packet->length != sizeof(uint64_t))
			return CAUSE_BAD_PACKET_LENGTH;
		if (responder->address % sizeof(uint64_t))
			return CAUSE_MISALIGNED;
	}
	return traits & HAS_IMM ? receive_take(transport, 0) : CAUSE_NONE;
}

static enum transport_cause place_write(struct transport *transport, const struct packet *packet,
					unsigned int traits)
{
	struct responder *responder = &transport->responder;

	if (traits & IS_FIRST) {
		responder->address = packet->remote_address;
		responder->rkey = packet->rkey;
		responder->length = packet->dma_length;
	}

	enum transport_cause cause = check_write(transport, packet, traits);
	struct memory_ref ref = {
		.address = responder->address + responder->received,
		.length = responder->length,
		.key = responder->rkey,
		.access = IBV_ACCESS_REMOTE_WRITE,
		.remote = true,
	};

	/* An empty WRITE has neither its key nor its address checked. */
	if (cause || responder->length == 0)
		return cause;
	if ((traits & (IS_FIRST | IS_LAST)) == IS_FIRST && ops(transport)->check(transport, &ref))
		return CAUSE_REMOTE_MEMORY;
	ref.length = packet->length;
	if (!buffers_write(transport, HALF_RESPONDER, &ref, packet->payload))
		return CAUSE_REMOTE_MEMORY;
	if (((traits & IS_LAST) || packet->ack_request) &&
	    !buffers_flush(transport, HALF_RESPONDER, traits & IS_LAST))
		return CAUSE_REMOTE_MEMORY;
	return CAUSE_NONE;
}

static bool length_fits(uint32_t length, unsigned int traits, uint32_t mtu)
{
	if (!(traits & IS_LAST))
		return length == mtu;
	return length <= mtu && (length || (traits & IS_FIRST));
}

enum transport_cause message_input(struct transport *transport, const struct packet *packet)
{
	struct responder *responder = &transport->responder;
	unsigned int traits = opcode_traits(packet->opcode);

	if (!length_fits(packet->length, traits, transport_mtu(transport)))
		return CAUSE_BAD_PACKET_LENGTH;
	if (traits & IS_FIRST)
		responder->received = 0;

	enum transport_cause cause =
		(traits & IS_SEND ? place_send : place_write)(transport, packet, traits);

	if (cause)
		return cause;
	responder->received += packet->length;
	responder->psn = psn_add(packet->psn, 1);
	if (!(traits & IS_LAST)) {
		responder->message = traits & (IS_SEND | IS_WRITE);
		return CAUSE_NONE;
	}
	responder->message = 0;
	responder->msn = psn_add(responder->msn, 1);
	if (traits & (IS_SEND | HAS_IMM))
		receive_complete(transport, packet, responder->received);
	return CAUSE_NONE;
}

enum transport_cause datagram_input(struct transport *transport, const struct packet *packet)
{
	if (packet->qkey != transport->attr.qkey)
		return CAUSE_WRONG_QKEY;
	if (packet->length > transport_mtu(transport))
		return CAUSE_BAD_PACKET_LENGTH;

	enum transport_cause cause = receive_take(transport, GRH_BYTES + packet->length);

	if (cause)
		return cause;
	if (packet->address.global) {
		uint8_t grh[GRH_BYTES];

		grh_for_receive(grh, &packet->address, transport->shared->roce, packet->length,
				packet->opcode == OPCODE_UD_SEND_IMM);
		if (!receive_store(transport, 0, grh, sizeof(grh)))
			return CAUSE_RECEIVE_MEMORY;
	}
	if (!receive_store(transport, GRH_BYTES, packet->payload, packet->length) ||
	    !buffers_flush(transport, HALF_RESPONDER, false))
		return CAUSE_RECEIVE_MEMORY;
	receive_complete(transport, packet, GRH_BYTES + packet->length);
	return CAUSE_NONE;
}
