#include "daemon/fault/packets.h"

#include <infiniband/umad_types.h>

#include "daemon/fault/registry.h"
#include "daemon/fault/words.h"
#include "proto/frame.h"

/* Long enough for the packets behind it to pass. */
#define REORDER_DELAY (200 * MICROSECOND)

enum {
	MOST_FLOWS = 1 << 20,
	RESEND_REACH = 1 << 16, /* a PSN up to so far behind is a retransmission */
	DRAW_JITTER = CHANCES,	/* a purpose of draw(), besides each enum chance */
};

/* The packets of one QP to another, either its requests or its responses. */
struct flow {
	uint64_t key;
	uint64_t packets;
	uint64_t last_due;	   /* when its newest delayed packet is delivered; else 0 */
	uint32_t last_counted_psn; /* of the last message that counted towards after= */
	bool counted;
};

/* What all the faults together do to one packet. */
struct outcome {
	const struct fault *dropped_by;
	struct fault *delayed_by; /* the last `lossy` that let it pass, if any */
	bool corrupted;
	bool duplicated;
	bool reordered;
	uint64_t delay;
};

static bool is_parted(const struct fault_spec *spec, const struct port *from, const struct port *to)
{
	if (!from || !to || (spec->oneway && *side_of(spec, from) != SIDE_FIRST))
		return false;
	return (*side_of(spec, from) | *side_of(spec, to)) == (SIDE_FIRST | SIDE_SECOND);
}

/* Whether the fault must see the packets from one port to another. NULL is another machine's. */
static bool touches(const struct fault *fault, const struct subnet_port *from,
		    const struct subnet_port *to)
{
	const struct fault_spec *spec = &fault->spec;
	bool involved = target_has_port(&spec->target, from) || target_has_port(&spec->target, to);

	if (fault->state == FAULT_WAITING)
		return spec->after_messages && (!spec->target.host || involved);
	if (spec->kind == FAULT_PARTITION)
		return is_parted(spec, port_of(from), port_of(to));
	/* What a port sends to itself never reaches its link. */
	return involved && (spec->kind == FAULT_DROP || (spec->kind == FAULT_LOSSY && from != to));
}

static bool watches(struct link_filter *filter, const struct subnet_port *a,
		    const struct subnet_port *b)
{
	LIVE_FAULTS_FOREACH(container_of(filter, struct faults, filter), fault)
		if (touches(fault, a, b) || touches(fault, b, a))
			return true;
	return false;
}

/* The other faults name or count only RDMA's packets. */
static bool acts_on_ip(const struct fault *fault)
{
	return fault->state == FAULT_ACTIVE &&
	       (fault->spec.kind == FAULT_LOSSY || fault->spec.kind == FAULT_PARTITION);
}

static void claim_smaller_side(const struct fabric *fabric, const uint8_t *sides, bool *hosts)
{
	unsigned int count = fabric->host_count * fabric->most_ports;
	unsigned int sizes[SIDE_SECOND + 1] = { 0 };

	for (unsigned int i = 0; i < count; i++)
		sizes[sides[i]]++;
	for (unsigned int i = 0; i < count; i++)
		hosts[i / fabric->most_ports] |=
			sides[i] ==
			(sizes[SIDE_FIRST] < sizes[SIDE_SECOND] ? SIDE_FIRST : SIDE_SECOND);
}

static void claim_ip(struct link_filter *filter, bool *hosts)
{
	const struct faults *faults = container_of(filter, struct faults, filter);

	LIVE_FAULTS_FOREACH(faults, fault) {
		if (!acts_on_ip(fault))
			continue;
		if (fault->spec.kind == FAULT_LOSSY)
			hosts[fault->spec.target.host->number - 1] = true;
		else
			claim_smaller_side(faults->fabric, fault->spec.sides, hosts);
	}
}

/* SplitMix64's finaliser. */
static uint64_t mix(uint64_t state, uint64_t value)
{
	uint64_t x = (state ^ value) + 0x9e3779b97f4a7c15ULL;

	x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ULL;
	x = (x ^ x >> 27) * 0x94d049bb133111ebULL;
	return x ^ x >> 31;
}

/* 0 for a switch's port, and for NULL. */
static uint64_t number_of(const struct subnet_port *end)
{
	const struct port *port = port_of(end);

	return port ? port->index << 16 | port->device->host->number : 0;
}

static struct flow *flow_of(struct faults *faults, const struct frame *frame)
{
	const struct packet *packet = &frame->packet;
	uint64_t response = !!(opcode_traits(packet->opcode) & IS_RESPONSE);
	uint64_t key =
		mix(mix(number_of(frame->source), number_of(frame->destination) << 32),
		    response << 48 | (uint64_t)packet->source_qp << 24 | packet->destination_qp);

	if (g_hash_table_size(faults->flows) >= MOST_FLOWS)
		packets_forget_flows(faults);

	struct flow *flow = g_hash_table_lookup(faults->flows, &key);

	if (!flow) {
		flow = g_new0(struct flow, 1);
		flow->key = key;
		g_hash_table_add(faults->flows, flow);
	}
	return flow;
}

void packets_forget_flows(struct faults *faults)
{
	g_hash_table_remove_all(faults->flows);
}

/*
 * From 0 to 1. It depends on the seed and on the packet's place in its flow, and so not on what
 * other QPs do, nor on the PSNs that a program happens to choose.
 */
static double draw(const struct fault *fault, const struct flow *flow, unsigned int purpose)
{
	uint64_t state = mix(mix(fault->faults->fabric->options.seed, flow->key), flow->packets);
	const struct target *target = &fault->spec.target;
	/* Two faults that a packet meets must not draw alike. */
	uint64_t place = target->host->number;

	if (target->node)
		place |= (target->node->info->position + 1ULL) << 16;
	if (target->port)
		place |= (uint64_t)target->port->number << 24;
	return (mix(state, place << 8 | purpose) >> 11) * 0x1p-53;
}

static bool happens(struct fault *fault, const struct flow *flow, enum chance chance)
{
	bool result = draw(fault, flow, chance) < fault->spec.chances[chance];

	fault->effects[chance] += result;
	return result;
}

/* How long the frame takes to pass a link of the fault's rate, with those that are ahead of it. */
static uint64_t time_on_link(struct fault *fault, const struct frame *frame, uint64_t now)
{
	const struct fabric *fabric = fault->faults->fabric;
	bool sent = target_has_port(&fault->spec.target, frame->source);
	const struct port *port = port_of(sent ? frame->source : frame->destination);
	uint64_t *busy_until = &fault->busy_until[port->index][sent];
	double bits = 8.0 * frame_size(&frame->packet, fabric_is_roce(fabric));

	/* A frame that will be lost for want of room takes no time from the others. */
	if (link_can_delay(fabric->link))
		*busy_until = MAX(*busy_until, now) + (uint64_t)(bits * SECOND / fault->spec.rate);
	return MAX(*busy_until, now) - now;
}

static void apply_lossy(struct fault *fault, const struct frame *frame, const struct flow *flow,
			struct outcome *outcome)
{
	bool lost = happens(fault, flow, CHANCE_DROP);

	if (lost || happens(fault, flow, CHANCE_CORRUPT)) {
		outcome->dropped_by = fault;
		outcome->corrupted = !lost;
		fault->fired++;
		return;
	}

	bool duplicated = happens(fault, flow, CHANCE_DUPLICATE);
	bool reordered = happens(fault, flow, CHANCE_REORDER);
	double jitter = (2 * draw(fault, flow, DRAW_JITTER) - 1) * fault->spec.jitter;
	uint64_t delay = MAX(fault->spec.delay + jitter, 0);

	if (fault->spec.rate)
		delay += time_on_link(fault, frame, clock_now(fault->faults->fabric->loop));
	outcome->delayed_by = fault;
	outcome->duplicated |= duplicated;
	outcome->reordered |= reordered;
	outcome->delay += delay;
	fault->delayed += delay > 0;
	fault->fired += duplicated || reordered || delay;
}

/* False if the packet is no MAD. The header is copied, as a payload may have any alignment. */
static bool read_mad_header(const struct packet *packet, struct umad_hdr *header)
{
	if (packet->destination_qp != 1 || packet->length != MAD_SIZE)
		return false;
	memcpy(header, packet->payload, sizeof(*header));
	return true;
}

/* SEND stands for SEND_FIRST, SEND_ONLY and the rest. */
static bool is_named(const struct packet *packet, const char *wanted)
{
	const char *name = opcode_name(packet->opcode);
	struct umad_hdr header;

	if (read_mad_header(packet, &header))
		name = header.mgmt_class == UMAD_CLASS_CM ? cm_packet_name(be16toh(header.attr_id))
							  : NULL;
	return name && g_str_has_prefix(name, wanted) && strchr("_", name[strlen(wanted)]);
}

static void apply(struct fault *fault, const struct frame *frame, const struct flow *flow,
		  struct outcome *outcome)
{
	struct umad_hdr header;

	if (fault->spec.kind == FAULT_LOSSY) {
		/* As with the embedded SM, which is on a switch, the SA is spared. */
		if (!read_mad_header(&frame->packet, &header) ||
		    header.mgmt_class != UMAD_CLASS_SUBN_ADM)
			apply_lossy(fault, frame, flow, outcome);
		return;
	}
	if (fault->spec.kind == FAULT_DROP &&
	    (!is_named(&frame->packet, fault->spec.opcode) || ++fault->seen < fault->spec.nth))
		return;
	outcome->dropped_by = fault;
	fault->fired++;
	if (fault->spec.nth)
		fault_end(fault);
}

static void deliver_at(struct link *link, const struct frame *frame, uint64_t due,
		       struct fault *fault)
{
	if (link_delay(link, frame, due))
		return;

	g_autofree char *text = g_strdup_printf(
		"`lossy` can delay %d packets at a time, and that many were waiting",
		LINK_MOST_DELAYED);

	if (fault)
		fault->overflowed++;
	link_lose(link, frame, "delay_overflow", text);
}

static void drop(struct link *link, const struct frame *frame, const struct outcome *outcome)
{
	g_autofree char *text =
		g_strdup_printf("the fault `%s` took it", outcome->dropped_by->spec.text);

	if (outcome->corrupted && frame->destination)
		subnet_port_count(frame->destination, COUNTER_RCV_ERRORS);
	link_lose(link, frame, "fault", text);
}

/* For a frame that is not dropped. True if it is not to be delivered now. */
static bool delay_or_duplicate(struct fabric *fabric, const struct frame *frame, struct flow *flow,
			       const struct outcome *outcome)
{
	struct link *link = fabric->link;
	uint64_t now = clock_now(fabric->loop);
	/* Jitter alone does not reorder: a link delivers in the order in which it was given. */
	bool queues = outcome->delay || (flow->last_due && flow->last_due >= link_first_due(link));
	uint64_t due = queues ? MAX(now + outcome->delay, flow->last_due) : now;

	flow->last_due = queues ? due : 0;
	if (outcome->reordered)
		due += REORDER_DELAY;
	if (queues || outcome->reordered)
		deliver_at(link, frame, due, outcome->delayed_by);
	if (outcome->duplicated)
		deliver_at(link, frame, due, outcome->delayed_by);
	return queues || outcome->reordered;
}

static bool is_request(const struct packet *packet)
{
	return packet->destination_qp > 1 && !(opcode_traits(packet->opcode) & IS_RESPONSE);
}

static bool ends_new_message(const struct packet *packet, struct flow *flow)
{
	bool repeated = flow->counted && (packet->opcode & SERVICE_MASK) != SERVICE_UD &&
			psn_distance(packet->psn, flow->last_counted_psn) < RESEND_REACH;

	if (!is_request(packet) || !(opcode_traits(packet->opcode) & IS_LAST) || repeated)
		return false;
	flow->counted = true;
	flow->last_counted_psn = packet->psn;
	return true;
}

/*
 * A fault cannot strike from inside the transport, so it does from a task. Requests wait for that,
 * which makes the count exact.
 */
static bool must_wait(const struct faults *faults, const struct frame *frame)
{
	LIVE_FAULTS_FOREACH(faults, fault)
		if (fault->state == FAULT_WAITING && fault->seen == fault->spec.after_messages &&
		    touches(fault, frame->source, frame->destination))
			return is_request(&frame->packet);
	return false;
}

static bool take(struct link_filter *filter, const struct frame *frame)
{
	struct faults *faults = container_of(filter, struct faults, filter);

	if (TAILQ_EMPTY(&faults->live))
		return false;

	const struct subnet_port *from = frame->source;
	const struct subnet_port *to = frame->destination;

	if (!watches(filter, from, to))
		return false;
	if (must_wait(faults, frame)) {
		g_queue_push_tail(&faults->held, frame_copy(frame));
		return true;
	}

	struct flow *flow = flow_of(faults, frame);
	bool new_message = ends_new_message(&frame->packet, flow);
	struct outcome outcome = { 0 };

	flow->packets++;
	LIVE_FAULTS_FOREACH(faults, fault) {
		if (!touches(fault, from, to) || (frame->ip && !acts_on_ip(fault)))
			continue;
		if (fault->state == FAULT_ACTIVE && !outcome.dropped_by)
			apply(fault, frame, flow, &outcome);
		else if (fault->state == FAULT_WAITING && new_message &&
			 ++fault->seen == fault->spec.after_messages)
			task_schedule(&fault->task);
	}
	if (!outcome.dropped_by)
		return delay_or_duplicate(faults->fabric, frame, flow, &outcome);
	/* `flow` is not used here: the last fault may have ended just now, and freed the flows. */
	drop(faults->fabric->link, frame, &outcome);
	return true;
}

/* A held packet counts as not yet sent, so a link that has gone down since then stops it. */
static bool still_has_a_way(const struct frame *frame)
{
	if (!frame->source)
		return true;

	struct subnet_route route = frame_look_up_route(frame);

	return route.drop != DROP_LINK_DOWN && route.drop != DROP_PORT_NOT_ACTIVE &&
	       (route.drop != DROP_NO_ROUTE || frame->packet.address.dlid >= LID_MULTICAST_FIRST);
}

void packets_release_held(struct faults *faults)
{
	GQueue waiting = faults->held;
	struct frame *frame;

	g_queue_init(&faults->held);
	while ((frame = g_queue_pop_head(&waiting))) {
		if (still_has_a_way(frame) && !take(&faults->filter, frame))
			link_deliver(faults->fabric->link, frame);
		g_free(frame);
	}
}

void packets_start(struct faults *faults)
{
	faults->filter = (struct link_filter){ take, watches, claim_ip };
	faults->flows = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, g_free);
	link_add_filter(faults->fabric->link, &faults->filter);
}

void packets_stop(struct faults *faults)
{
	link_unplug(faults->fabric->link, &faults->filter);
	g_queue_clear_full(&faults->held, g_free);
	g_hash_table_unref(faults->flows);
}
