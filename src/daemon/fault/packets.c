#include "daemon/fault/packets.h"

#include <infiniband/umad_types.h>

#include "daemon/fault/flows.h"
#include "daemon/fault/messages.h"
#include "daemon/fault/registry.h"
#include "daemon/fault/words.h"
#include "proto/frame.h"

/* Long enough for the packets behind it to pass. */
#define REORDER_DELAY (200 * MICROSECOND)

enum {
	DRAW_JITTER = CHANCES, /* a purpose of draw(), besides each enum chance */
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

/* Whether the fault acts on the packets from one port to another. NULL is another machine's. */
static bool touches(const struct fault *fault, const struct subnet_port *from,
		    const struct subnet_port *to)
{
	const struct fault_spec *spec = &fault->spec;
	bool involved = target_has_port(&spec->target, from) || target_has_port(&spec->target, to);

	if (fault->state == FAULT_WAITING)
		return false;
	if (spec->kind == FAULT_PARTITION)
		return is_parted(spec, port_of(from), port_of(to));
	/* What a port sends to itself never reaches its link. */
	return involved && (spec->kind == FAULT_DROP || (spec->kind == FAULT_LOSSY && from != to));
}

static bool watches(struct link_filter *filter, const struct subnet_port *a,
		    const struct subnet_port *b)
{
	const struct faults *faults = container_of(filter, struct faults, filter);

	LIVE_FAULTS_FOREACH(faults, fault)
		if (touches(fault, a, b) || touches(fault, b, a))
			return true;
	return messages_are_counted(faults, a, b);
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

/* Whether some queue of a rate= takes longer than the delay= that goes with it. */
static bool is_congested(struct link_filter *filter)
{
	const struct faults *faults = container_of(filter, struct faults, filter);
	uint64_t now = clock_recent(faults->fabric->loop);

	LIVE_FAULTS_FOREACH(faults, fault)
		for (unsigned int i = 0; fault->spec.rate && i < HOST_MAX_PORTS; i++)
			if (MAX(fault->busy_until[i][0], fault->busy_until[i][1]) >
			    now + fault->spec.delay)
				return true;
	return false;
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
	if (delay)
		link_note_delay(fault->faults->fabric->link, frame, delay, fault->spec.text);
	fault->delayed += delay > 0;
	fault->fired += duplicated || reordered || delay;
}

/* SEND stands for SEND_FIRST, SEND_ONLY and the rest. */
static bool is_named(const struct packet *packet, const char *wanted)
{
	const char *name = mad_class_of(packet) ? cm_name_of(packet) : opcode_name(packet->opcode);

	return name && g_str_has_prefix(name, wanted) && strchr("_", name[strlen(wanted)]);
}

static void apply(struct fault *fault, const struct frame *frame, const struct flow *flow,
		  struct outcome *outcome)
{
	if (fault->spec.kind == FAULT_LOSSY) {
		/* As with the embedded SM, which is on a switch, the SA is spared. */
		if (mad_class_of(&frame->packet) != UMAD_CLASS_SUBN_ADM)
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

static bool take(struct link_filter *filter, const struct frame *frame)
{
	struct faults *faults = container_of(filter, struct faults, filter);
	const struct subnet_port *from = frame->source;
	const struct subnet_port *to = frame->destination;

	if ((TAILQ_EMPTY(&faults->live) && !faults->watcher) ||
	    !(mad_class_of(&frame->packet) || watches(filter, from, to)))
		return false;
	if (messages_must_wait(faults, frame)) {
		g_queue_push_tail(&faults->held, frame_copy(frame));
		return true;
	}

	struct outcome outcome = { .dropped_by = messages_count(faults, frame) };
	struct flow *flow = flow_of(faults, frame);

	flow->packets++;
	LIVE_FAULTS_FOREACH(faults, fault)
		if (!outcome.dropped_by && touches(fault, from, to) &&
		    (!frame->ip || acts_on_ip(fault)))
			apply(fault, frame, flow, &outcome);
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
	faults->filter = (struct link_filter){ take, watches, claim_ip, is_congested };
	flows_start(faults);
	link_add_filter(faults->fabric->link, &faults->filter);
}

void packets_stop(struct faults *faults)
{
	link_unplug(faults->fabric->link, &faults->filter);
	g_queue_clear_full(&faults->held, g_free);
	flows_stop(faults);
}
