/* The faults that act on packets, and the counting of messages for after=. */
#include <infiniband/umad_types.h>

#include "daemon/adapter/adapter.h"
#include "daemon/adapter/faults.h"
#include "daemon/fault/fault.h"
#include "daemon/fault/registry.h"
#include "daemon/fault/words.h"
#include "daemon/mad_frame.h"
#include "daemon/module.h"

/* Long enough for the packets behind it to pass. */
#define REORDER_DELAY (200 * MICROSECOND)

enum {
	MOST_KEPT = 1 << 15, /* packets; a link that holds more drops them */
	MOST_FLOWS = 1 << 20,
	RESEND_REACH = 1 << 16, /* a PSN up to so far behind is a retransmission */
	DRAW_JITTER = CHANCES,
};

/* The packets of one QP to another, either its requests or its responses. */
struct flow {
	uint64_t key;
	uint64_t packets;
	uint64_t last_due;
	uint32_t last_counted_psn;
	bool counted;
};

/* A packet on its way. */
struct passage {
	struct subnet_port *source;
	struct subnet_port *destination;
	const struct packet *packet;
	const struct mad_packet *mad; /* if it comes from a MAD agent */
};

/* A copy of one, for later. */
struct kept {
	struct passage passage;
	uint64_t due;
	uint64_t order;
	struct packet packet;
	_Alignas(8) uint8_t data[]; /* the payload, or the whole struct mad_packet */
};

struct fate {
	const struct fault *dropped_by;
	struct fault *delayed_by; /* the last `lossy` that let it pass, if any */
	bool corrupted;
	bool duplicated;
	bool reordered;
	uint64_t delay;
};

static void release_due(struct timer *timer);

static GHashTable *flows;
static GSequence *delayed;
static GQueue held;
static uint64_t last_order;
static struct timer release_timer = { release_due };

static struct host *host_behind(const struct subnet_port *port)
{
	return port ? host_of_port(port) : NULL;
}

static bool touches(const struct fault *fault, const struct host *a, const struct host *b)
{
	const struct fault_spec *spec = &fault->spec;
	bool involved = spec->host == a || spec->host == b;

	if (fault->state == FAULT_WAITING)
		return spec->after_messages && (!spec->host || involved);
	if (spec->kind == FAULT_PARTITION)
		return a && b && (spec->sides[a->number - 1] | spec->sides[b->number - 1]) == 3;
	/* What a host sends to itself never reaches its link. */
	return involved && (spec->kind == FAULT_DROP || (spec->kind == FAULT_LOSSY && a != b));
}

bool faults_touch_route(const struct host *a, const struct host *b)
{
	LIVE_FAULTS_FOREACH(fault)
		if (touches(fault, a, b))
			return true;
	return false;
}

/* SplitMix64's finaliser. */
static uint64_t mix(uint64_t state, uint64_t value)
{
	uint64_t x = (state ^ value) + 0x9e3779b97f4a7c15ULL;

	x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ULL;
	x = (x ^ x >> 27) * 0x94d049bb133111ebULL;
	return x ^ x >> 31;
}

static struct flow *flow_of(const struct passage *passage)
{
	const struct packet *packet = passage->packet;
	const struct host *from = host_behind(passage->source);
	const struct host *to = host_behind(passage->destination);
	uint64_t response = !!(opcode_traits(packet->opcode) & IS_RESPONSE);
	uint64_t key =
		mix(mix(from ? from->number : 0, (uint64_t)(to ? to->number : 0) << 32),
		    response << 48 | (uint64_t)packet->source_qp << 24 | packet->destination_qp);

	if (flows && g_hash_table_size(flows) >= MOST_FLOWS)
		packets_forget_flows();
	if (!flows)
		flows = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, g_free);

	struct flow *flow = g_hash_table_lookup(flows, &key);

	if (!flow) {
		flow = g_new0(struct flow, 1);
		flow->key = key;
		g_hash_table_add(flows, flow);
	}
	return flow;
}

void packets_forget_flows(void)
{
	g_clear_pointer(&flows, g_hash_table_unref);
}

/*
 * From 0 to 1. It depends on the seed and on the packet's place in its flow, and so not on what
 * other QPs do, nor on the PSNs that a program happens to choose.
 */
static double draw(const struct fault *fault, const struct flow *flow, unsigned int purpose)
{
	uint64_t state = mix(mix(fabric.options.seed, flow->key), flow->packets);

	return (mix(state, (uint64_t)fault->spec.host->number << 8 | purpose) >> 11) * 0x1p-53;
}

static bool happens(struct fault *fault, const struct flow *flow, enum chance chance)
{
	bool result = draw(fault, flow, chance) < fault->spec.chances[chance];

	fault->effects[chance] += result;
	return result;
}

static void apply_lossy(struct fault *fault, const struct flow *flow, struct fate *fate)
{
	bool lost = happens(fault, flow, CHANCE_DROP);

	if (lost || happens(fault, flow, CHANCE_CORRUPT)) {
		fate->dropped_by = fault;
		fate->corrupted = !lost;
		fault->fired++;
		return;
	}

	bool duplicated = happens(fault, flow, CHANCE_DUPLICATE);
	bool reordered = happens(fault, flow, CHANCE_REORDER);
	double jitter = (2 * draw(fault, flow, DRAW_JITTER) - 1) * fault->spec.jitter;
	uint64_t delay = MAX(fault->spec.delay + jitter, 0);

	fate->delayed_by = fault;
	fate->duplicated |= duplicated;
	fate->reordered |= reordered;
	fate->delay += delay;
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

static void apply(struct fault *fault, const struct passage *passage, const struct flow *flow,
		  struct fate *fate)
{
	struct umad_hdr header;

	if (fault->spec.kind == FAULT_LOSSY) {
		/* As with the embedded SM, which is on a switch, the SA is spared. */
		if (!read_mad_header(passage->packet, &header) ||
		    header.mgmt_class != UMAD_CLASS_SUBN_ADM)
			apply_lossy(fault, flow, fate);
		return;
	}
	if (fault->spec.kind == FAULT_DROP &&
	    (!is_named(passage->packet, fault->spec.opcode) || ++fault->seen < fault->spec.nth))
		return;
	fate->dropped_by = fault;
	fault->fired++;
	if (fault->spec.nth)
		fault_end(fault);
}

static struct kept *keep(const struct passage *passage)
{
	const struct packet *packet = passage->packet;
	size_t size = passage->mad ? sizeof(*passage->mad) : packet->length;
	struct kept *kept = g_malloc(sizeof(*kept) + size);

	*kept = (struct kept){ *passage, .order = ++last_order, .packet = *packet };
	kept->passage.packet = &kept->packet;
	kept->packet.payload = kept->data;
	if (passage->mad) {
		kept->passage.mad = memcpy(kept->data, passage->mad, size);
		kept->packet.payload = kept->passage.mad->data;
	} else if (size) {
		memcpy(kept->data, packet->payload, size);
	}
	return kept;
}

static int by_due(const void *left, const void *right, void *unused)
{
	const struct kept *a = left;
	const struct kept *b = right;

	return a->due != b->due ? (a->due > b->due) - (a->due < b->due)
				: (a->order > b->order) - (a->order < b->order);
}

static struct kept *first_delayed(void)
{
	return g_sequence_is_empty(delayed) ? NULL
					    : g_sequence_get(g_sequence_get_begin_iter(delayed));
}

static void overflow(const struct passage *passage, struct fault *fault)
{
	g_autofree char *text = g_strdup_printf(
		"`lossy` can delay %d packets at a time, and that many were waiting", MOST_KEPT);

	if (fault)
		fault->overflowed++;
	adapter_note_loss(passage->source, passage->packet, "delay_overflow", text);
}

static void deliver_at(const struct passage *passage, uint64_t due, struct fault *fault)
{
	if (!delayed)
		delayed = g_sequence_new(NULL);
	if (g_sequence_get_length(delayed) >= MOST_KEPT) {
		overflow(passage, fault);
		return;
	}

	struct kept *kept = keep(passage);

	kept->due = due;
	g_sequence_insert_sorted(delayed, kept, by_due, NULL);
	timer_start(&release_timer, first_delayed()->due);
}

static void forward_mad(const struct passage *passage)
{
	for (const struct module *module = first_module; module; module = module->next)
		if (module->order > ORDER_FAULTS && module->intercept_mad &&
		    module->intercept_mad(passage->source, passage->mad))
			return;
	mad_packet_forward(passage->source, passage->mad);
}

static void deliver(const struct passage *passage)
{
	if (passage->mad)
		forward_mad(passage);
	else
		adapter_deliver_late(passage->source, passage->destination, passage->packet);
}

static void release_due(struct timer *timer)
{
	uint64_t now = clock_now();
	uint64_t newest = last_order;
	struct kept *kept;

	while ((kept = first_delayed()) && kept->due <= now && kept->order <= newest) {
		g_sequence_remove(g_sequence_get_begin_iter(delayed));
		deliver(&kept->passage);
		g_free(kept);
	}
	timer_start(timer, kept ? kept->due : NEVER);
}

/* True if the packet is not to be delivered now. */
static bool meet_fate(const struct passage *passage, struct flow *flow, const struct fate *fate)
{
	uint64_t now = clock_now();

	if (fate->dropped_by) {
		if (fate->corrupted && passage->destination)
			subnet_port_count(passage->destination, COUNTER_RCV_ERRORS);
		adapter_note_fault_drop(passage->source, passage->destination, passage->packet,
					fate->dropped_by->spec.text);
		return true;
	}

	/* Jitter alone does not reorder: a link delivers in the order in which it was given. */
	bool queues = fate->delay || (flow->last_due && delayed && first_delayed() &&
				      flow->last_due >= first_delayed()->due);
	uint64_t due = queues ? MAX(now + fate->delay, flow->last_due) : now;

	flow->last_due = queues ? due : 0;
	if (fate->reordered)
		due += REORDER_DELAY;
	if (queues || fate->reordered)
		deliver_at(passage, due, fate->delayed_by);
	if (fate->duplicated)
		deliver_at(passage, due, fate->delayed_by);
	return queues || fate->reordered;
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
static bool must_wait(const struct passage *passage)
{
	LIVE_FAULTS_FOREACH(fault)
		if (fault->state == FAULT_WAITING && fault->seen == fault->spec.after_messages &&
		    touches(fault, host_behind(passage->source), host_behind(passage->destination)))
			return is_request(passage->packet);
	return false;
}

static bool take(const struct passage *passage)
{
	const struct host *from = host_behind(passage->source);
	const struct host *to = host_behind(passage->destination);

	if (!faults_touch_route(from, to))
		return false;
	if (must_wait(passage)) {
		g_queue_push_tail(&held, keep(passage));
		return true;
	}

	struct flow *flow = flow_of(passage);
	bool new_message = ends_new_message(passage->packet, flow);
	struct fate fate = { 0 };

	flow->packets++;
	LIVE_FAULTS_FOREACH(fault) {
		if (!touches(fault, from, to))
			continue;
		if (fault->state == FAULT_ACTIVE && !fate.dropped_by)
			apply(fault, passage, flow, &fate);
		else if (fault->state == FAULT_WAITING && new_message &&
			 ++fault->seen == fault->spec.after_messages)
			task_schedule(&fault->task);
	}
	/* The last fault may have ended just now, and taken the flows with it. */
	return meet_fate(passage, fate.dropped_by ? NULL : flow, &fate);
}

bool faults_take_packet(struct subnet_port *source, struct subnet_port *destination,
			const struct packet *packet)
{
	return !TAILQ_EMPTY(&live_faults) && take(&(struct passage){ source, destination, packet });
}

bool packets_intercept_mad(struct subnet_port *source, const struct mad_packet *mad)
{
	if (TAILQ_EMPTY(&live_faults) || !mad->source_qp || !host_of_port(source))
		return false;

	struct packet packet = packet_of_mad(mad);
	struct subnet_route route =
		subnet_route(source, &mad->address, mad->pkey, (struct subnet_traffic){ 0 });

	if (route.drop && route.drop != DROP_UNKNOWN_GID)
		return false;
	return take(&(struct passage){ source, route.drop ? NULL : route.port, &packet, mad });
}

/* A held packet counts as not yet sent, so a link that has gone down since then stops it. */
static bool still_has_a_way(const struct passage *passage)
{
	const struct packet *packet = passage->packet;

	if (!passage->source)
		return true;

	struct subnet_route route = subnet_route(passage->source, &packet->address, packet->pkey,
						 (struct subnet_traffic){ 0 });

	return route.drop != DROP_LINK_DOWN && route.drop != DROP_PORT_NOT_ACTIVE &&
	       (route.drop != DROP_NO_ROUTE || packet->address.dlid >= LID_MULTICAST_FIRST);
}

void packets_release_held(void)
{
	GQueue waiting = held;
	struct kept *kept;

	g_queue_init(&held);
	while ((kept = g_queue_pop_head(&waiting))) {
		if (still_has_a_way(&kept->passage) && !take(&kept->passage))
			deliver(&kept->passage);
		g_free(kept);
	}
}

static void free_kept(void *kept, void *unused)
{
	g_free(kept);
}

void packets_clear(void)
{
	timer_stop(&release_timer);
	if (delayed)
		g_sequence_foreach(delayed, free_kept, NULL);
	g_clear_pointer(&delayed, g_sequence_free);
	g_queue_clear_full(&held, g_free);
	packets_forget_flows();
}
