/* The values behind a cause: both sides of whatever disagrees. */
#include <inttypes.h>

#include "daemon/diagnose/explain.h"
#include "proto/grh.h"

static void add_mtus(struct story *story, const struct evidence *seen)
{
	if (seen->requester && seen->responder)
		story_add(story, " (path_mtu is %u at the requester, and %u at the responder)",
			  transport_mtu(&seen->requester->transport),
			  transport_mtu(&seen->responder->transport));
	else if (seen->responder && seen->packet)
		story_add(story, " (the packet has %u bytes, and path_mtu is %u)",
			  seen->packet->length, transport_mtu(&seen->responder->transport));
}

static void add_lengths(struct story *story, const struct evidence *seen)
{
	const struct qp *responder = seen->responder;
	const struct packet *packet = seen->packet;
	uint64_t room = qp_notes(responder)->refused_room;

	if (packet && responder->transport.type == IBV_QPT_UD)
		story_add(story, " (%u bytes and %d for the GRH", packet->length, GRH_BYTES);
	else if (seen->wqe)
		story_add(story, " (%" PRIu64 " bytes", send_wqe_length(seen->wqe));
	else if (packet)
		story_add(story, " (%u bytes%s",
			  transport_received(&responder->transport) + packet->length,
			  opcode_traits(packet->opcode) & IS_LAST ? "" : " and more");
	else
		return;
	story_add(story, ", into %" PRIu64 ")", room);
}

static void add_missing_right(struct story *story, const struct evidence *seen)
{
	unsigned int request = seen->wqe ? wr_info(seen->wqe->opcode)->traits : 0;
	unsigned int packet = seen->packet ? opcode_traits(seen->packet->opcode) : 0;
	const char *right = "WRITE";

	if ((request & WR_READS) || (packet & IS_READ))
		right = "READ";
	if ((request & WR_ATOMIC) || (packet & IS_ATOMIC))
		right = "ATOMIC";
	story_add(story, " (they are 0x%x, without IBV_ACCESS_REMOTE_%s)",
		  seen->responder->transport.attr.qp_access_flags, right);
}

/* What the requester finds by itself. */
static void add_own_values(struct story *story, enum transport_cause cause, const struct qp *qp)
{
	if (cause == CAUSE_BAD_WR_OPCODE)
		story_add(story, " (it is %s)", qp_type_name(qp->transport.type));
	if (cause == CAUSE_BAD_WR_LENGTH && qp->transport.type == IBV_QPT_UD)
		story_add(story, " (the MTU is %u)", transport_mtu(&qp->transport));
}

static void add_responders_values(struct story *story, enum transport_cause cause,
				  const struct evidence *seen)
{
	const struct transport *responder = &seen->responder->transport;
	const struct packet *packet = seen->packet;

	if (cause == CAUSE_RECEIVE_TOO_SMALL)
		add_lengths(story, seen);
	if (cause == CAUSE_QP_ACCESS && (seen->wqe || packet))
		add_missing_right(story, seen);
	if (cause == CAUSE_TOO_MANY_READS) {
		story_add(story, " (that is %u", responder->attr.max_dest_rd_atomic);
		if (seen->requester)
			story_add(story, ", and the requester's max_rd_atomic is %u",
				  seen->requester->transport.attr.max_rd_atomic);
		story_add(story, ")");
	}
	if (cause == CAUSE_WRONG_QKEY && packet)
		story_add(story, " (it has 0x%x, and the QP 0x%x)", packet->qkey,
			  responder->attr.qkey);
	if (cause == CAUSE_WRONG_SERVICE && seen->requester)
		story_add(story, " (it is %s, and the sender is %s)", qp_type_name(responder->type),
			  qp_type_name(seen->requester->transport.type));
	if (cause == CAUSE_OUT_OF_SEQUENCE || cause == CAUSE_DUPLICATE)
		story_add(story, " (it expects 0x%x)", transport_expected_psn(responder));
	if (cause == CAUSE_QP_IN_ERROR && qp_state(seen->responder) == IBV_QPS_ERR) {
		story_add(story, ", because ");
		explain_add_why_in_error(story, seen->responder);
	}
}

void explain_add_values(struct story *story, enum transport_cause cause, struct evidence seen)
{
	if (cause == CAUSE_BAD_PACKET_LENGTH ||
	    (cause == CAUSE_BAD_RESPONSE && seen.requester && seen.responder))
		add_mtus(story, &seen);
	if (cause == CAUSE_MISALIGNED && (seen.wqe || seen.packet))
		story_add(story, " (it is 0x%" PRIx64 ")",
			  seen.wqe ? seen.wqe->remote.address : seen.packet->remote_address);
	if (cause == CAUSE_BAD_SRQ && (seen.wqe || seen.packet))
		story_add(story, " (%u)", seen.wqe ? seen.wqe->remote_srqn : seen.packet->srqn);
	if (seen.requester)
		add_own_values(story, cause, seen.requester);
	if (seen.responder)
		add_responders_values(story, cause, &seen);
}

void explain_add_why_in_error(struct story *story, const struct qp *qp)
{
	const struct qp_notes *notes = qp_notes(qp);

	if (notes->error_cause == CAUSE_MODIFIED) {
		story_add(story, "the program moved it there");
		story_add_site(story, " at ", qp->object.owner, notes->modified_site);
		story_add(story, " (rdma_disconnect() does that too)");
	} else if (notes->error_cause == CAUSE_FORCED) {
		story_add(story, "of a fatal async event");
	} else {
		story_add(story, "of an earlier error: %s",
			  transport_cause_text(notes->error_cause));
	}
}
