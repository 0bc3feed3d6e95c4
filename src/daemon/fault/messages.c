#include "daemon/fault/messages.h"

#include "daemon/adapter/inject.h"
#include "daemon/fault/flows.h"
#include "daemon/fault/registry.h"
#include "daemon/fault/words.h"

void faults_watch_messages(struct fabric *fabric, struct message_watcher *watcher)
{
	fabric->faults->watcher = watcher;
	link_routes_changed(fabric->link);
}

/* Whether the fault's trigger counts what one port sends to another. */
static bool selects(const struct fault *fault, const struct subnet_port *from,
		    const struct subnet_port *to)
{
	const struct trigger *trigger = &fault->spec.trigger;
	const struct target *target = &fault->spec.target;

	if (fault->state != FAULT_WAITING || trigger->kind < TRIGGER_REQUESTS)
		return false;
	if (!trigger->by.host && !trigger->to.host)
		return !target->host || target_has_port(target, from) ||
		       target_has_port(target, to);
	return (!trigger->by.host || target_has_port(&trigger->by, from)) &&
	       (!trigger->to.host || target_has_port(&trigger->to, to));
}

static bool selects_either_way(const struct fault *fault, const struct subnet_port *a,
			       const struct subnet_port *b)
{
	return selects(fault, a, b) || selects(fault, b, a);
}

bool messages_are_counted(const struct faults *faults, const struct subnet_port *a,
			  const struct subnet_port *b)
{
	LIVE_FAULTS_FOREACH(faults, fault)
		if (selects_either_way(fault, a, b) &&
		    (fault->spec.trigger.kind != TRIGGER_CM_MESSAGES || fault_is_due(fault)))
			return true;
	return faults->watcher;
}

/* Of the request or CM message that the frame is part of; else NULL. */
static const char *name_of(const struct frame *frame)
{
	const struct packet *packet = &frame->packet;

	return packet->destination_qp > 1 ? request_name(packet->opcode) : cm_name_of(packet);
}

static bool strikes_inside_message(const struct trigger *trigger)
{
	return trigger->kind == TRIGGER_BYTES || trigger->fate == FATE_CUT;
}

bool messages_must_wait(const struct faults *faults, const struct frame *frame)
{
	bool has_read_data = opcode_traits(frame->packet.opcode) & IS_READ;

	LIVE_FAULTS_FOREACH(faults, fault)
		if (fault_is_due(fault) &&
		    selects_either_way(fault, frame->source, frame->destination) &&
		    (name_of(frame) ||
		     (has_read_data && strikes_inside_message(&fault->spec.trigger))))
			return true;
	return false;
}

bool messages_are_under_way(const struct fault *fault)
{
	const struct trigger *trigger = &fault->spec.trigger;
	const struct port *responder = port_of(fault->last.destination);

	return trigger->kind == TRIGGER_REQUESTS && trigger->fate <= FATE_LOST && responder &&
	       adapter_qp_owes_responses(responder->device, fault->last.destination_qp);
}

/* Whether the frame is a later request of the same QP. */
static bool follows(const struct frame *frame, const struct last_counted *last)
{
	const struct packet *packet = &frame->packet;

	return frame->source == last->source && frame->destination == last->destination &&
	       packet->destination_qp == last->destination_qp && request_name(packet->opcode) &&
	       psn_compare(packet->psn, last->psn) > 0;
}

/* Whether it tells the requester that the request has been carried out, or has failed for good. */
static bool answers(const struct frame *frame, const struct last_counted *last)
{
	const struct packet *packet = &frame->packet;
	bool asks_again = (packet->opcode & OP_MASK) == OP_ACK &&
			  (packet->syndrome == AETH_NAK_SEQUENCE ||
			   (packet->syndrome & AETH_KIND_MASK) == AETH_KIND_RNR);
	/* Only a frame that was made in this fabric says which QP it is from. */
	bool same_qps = last->source ? packet->destination_qp == last->source_qp
				     : packet->source_qp == last->destination_qp;

	return frame->source == last->destination && frame->destination == last->source &&
	       same_qps && (opcode_traits(packet->opcode) & IS_RESPONSE) && !asks_again &&
	       psn_compare(packet->psn, last->psn) >= 0;
}

/*
 * For a trigger that has its count. The request may need retries before it is answered, so those
 * behind it cannot be held that long, and are lost. Returns whether the frame is.
 */
static bool await_answer(struct fault *fault, const struct frame *frame)
{
	if (!answers(frame, &fault->last))
		return fault->stage == STAGE_AWAITING_ANSWER && follows(frame, &fault->last);
	fault_becomes_due(fault);
	return fault->spec.trigger.fate == FATE_UNACKED;
}

/* How much a frame that is no retransmission adds to the trigger's count. */
static uint32_t weight_of(const struct frame *frame, const struct trigger *trigger)
{
	const char *name = name_of(frame);
	bool at_start = trigger->fate == FATE_LOST || trigger->fate == FATE_CUT;
	bool management = frame->packet.destination_qp <= 1;

	if (trigger->kind == TRIGGER_BYTES)
		return management ? 0 : frame->packet.length;
	return name && (trigger->name ? g_str_equal(name, trigger->name) : !management) &&
	       (opcode_traits(frame->packet.opcode) & (at_start ? IS_FIRST : IS_LAST));
}

static bool needs_answer(const struct packet *packet, enum fate fate)
{
	enum packet_service service = packet->opcode & SERVICE_MASK;

	if (fate == FATE_CUT)
		return opcode_traits(packet->opcode) & IS_READ;
	return fate == FATE_UNACKED && (service == SERVICE_RC || service == SERVICE_XRC);
}

/* Returns whether the frame is lost. */
static bool count(struct fault *fault, const struct frame *frame)
{
	const struct trigger *trigger = &fault->spec.trigger;
	const struct packet *packet = &frame->packet;

	fault->seen += weight_of(frame, trigger);
	if (fault->seen < trigger->count)
		return false;
	fault->last = (struct last_counted){ frame->source, frame->destination, packet->source_qp,
					     packet->destination_qp, packet->psn };
	if (needs_answer(packet, trigger->fate))
		fault->stage = STAGE_AWAITING_ANSWER;
	else
		fault_becomes_due(fault);
	return trigger->fate == FATE_LOST;
}

const struct fault *messages_count(struct faults *faults, const struct frame *frame)
{
	bool first_time = flows_see_first_time(faults, frame);
	const struct fault *lost_by = NULL;

	if (faults->watcher && first_time && name_of(frame) &&
	    (opcode_traits(frame->packet.opcode) & IS_FIRST))
		faults->watcher->see(faults->watcher, frame, name_of(frame));
	LIVE_FAULTS_FOREACH(faults, fault) {
		bool lost;

		if (fault->state != FAULT_WAITING || fault->spec.trigger.kind < TRIGGER_REQUESTS)
			continue;
		if (fault->stage == STAGE_COUNTING)
			lost = first_time && selects(fault, frame->source, frame->destination) &&
			       count(fault, frame);
		else
			lost = await_answer(fault, frame);
		if (lost)
			lost_by = fault;
	}
	return lost_by;
}
