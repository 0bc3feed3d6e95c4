#include "daemon/fault/flows.h"

#include <infiniband/umad_types.h>

#include "daemon/fault/words.h"

enum {
	MOST_FLOWS = 1 << 20,
	RESEND_REACH = 1 << 16, /* a PSN up to so far behind is a retransmission */
};

/* How every CM message begins. It is copied out, as a payload may have any alignment. */
struct cm_start {
	struct umad_hdr header;
	uint32_t sender_id;
};

void flows_start(struct faults *faults)
{
	faults->flows = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, g_free);
}

void flows_stop(struct faults *faults)
{
	g_hash_table_unref(faults->flows);
}

void flows_forget(struct faults *faults)
{
	g_hash_table_remove_all(faults->flows);
}

uint8_t mad_class_of(const struct packet *packet)
{
	return packet->destination_qp == 1 && packet->length == MAD_SIZE
		       ? packet->payload[offsetof(struct umad_hdr, mgmt_class)]
		       : 0;
}

static struct cm_start cm_start_of(const struct packet *packet)
{
	struct cm_start start;

	memcpy(&start, packet->payload, sizeof(start));
	return start;
}

const char *cm_name_of(const struct packet *packet)
{
	return mad_class_of(packet) == UMAD_CLASS_CM
		       ? cm_packet_name(be16toh(cm_start_of(packet).header.attr_id))
		       : NULL;
}

/* 0 for a switch's port, and for NULL. */
static uint64_t number_of(const struct subnet_port *end)
{
	const struct port *port = port_of(end);

	return port ? port->index << 16 | port->device->host->number : 0;
}

static uint64_t key_of(const struct subnet_port *from, const struct subnet_port *to,
		       uint64_t from_qp, uint32_t to_qp, uint64_t response)
{
	return mix(mix(number_of(from), number_of(to) << 32),
		   response << 48 | from_qp << 24 | to_qp);
}

static struct flow *flow_at(struct faults *faults, uint64_t key)
{
	if (g_hash_table_size(faults->flows) >= MOST_FLOWS)
		flows_forget(faults);

	struct flow *flow = g_hash_table_lookup(faults->flows, &key);

	if (!flow) {
		flow = g_new0(struct flow, 1);
		flow->key = key;
		g_hash_table_add(faults->flows, flow);
	}
	return flow;
}

struct flow *flow_of(struct faults *faults, const struct frame *frame)
{
	const struct packet *packet = &frame->packet;

	return flow_at(faults, key_of(frame->source, frame->destination, packet->source_qp,
				      packet->destination_qp,
				      !!(opcode_traits(packet->opcode) & IS_RESPONSE)));
}

/* Returns whether the PSN is beyond all that the flow has had. */
static bool advance(struct flow *flow, uint32_t psn)
{
	if (flow->has_psn && psn_distance(psn, flow->newest_psn) < RESEND_REACH)
		return false;
	flow->has_psn = true;
	flow->newest_psn = psn;
	return true;
}

/* A CM message has no PSN, so each is remembered as a flow of its own. */
static bool see_cm_message(struct faults *faults, const struct frame *frame)
{
	struct cm_start start = cm_start_of(&frame->packet);
	uint64_t key = mix(mix(number_of(frame->source), start.header.tid),
			   (uint64_t)start.header.attr_id << 32 | start.sender_id);

	return advance(flow_at(faults, key), 0);
}

bool flows_see_first_time(struct faults *faults, const struct frame *frame)
{
	const struct packet *packet = &frame->packet;
	unsigned int traits = opcode_traits(packet->opcode);

	if (frame->ip || packet->destination_qp <= 1)
		return cm_name_of(packet) && see_cm_message(faults, frame);
	if (traits & HAS_DETH)
		return true;
	if (traits & IS_RESPONSE) {
		if (!(traits & IS_READ))
			return false;
		/* A READ that is repeated asks only for the rest, by the PSN of a response. */
		advance(flow_at(faults, key_of(frame->destination, frame->source,
					       packet->destination_qp, packet->source_qp, false)),
			packet->psn);
	}
	return traits && advance(flow_of(faults, frame), packet->psn);
}
