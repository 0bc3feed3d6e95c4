#include "daemon/adapter/shortcut/gate.h"
#include "daemon/adapter/memory/mem_fd.h"
#include "daemon/adapter/objects/peer.h"
#include "daemon/adapter/objects/xrc.h"
#include "daemon/adapter/shortcut/cq_lock.h"
#include "daemon/adapter/shortcut/landing.h"
#include "daemon/adapter/shortcut/tally.h"

static struct gate_table *table_of(const struct qp *qp)
{
	return qp->shortcut->gate_table ? qp->shortcut->gate_table->memory : NULL;
}

static uint32_t gate_count(const struct qp *qp)
{
	return qp->shortcut->gates ? qp->shortcut->gates->len : 0;
}

static struct gate *find_gate(const struct qp *qp, uint32_t index)
{
	return index < gate_count(qp) ? qp->shortcut->gates->pdata[index] : NULL;
}

struct gate *gate_at(struct qp *qp, uint32_t index)
{
	struct qp_shortcut *shortcut = qp->shortcut;
	struct gate *gate = find_gate(qp, index);

	if (gate)
		return gate;
	if (qp->rings.shape.gates > 1 && !shortcut->gate_table) {
		shortcut->gate_table =
			block_new(qp->object.owner->arena, BLOCK_PLAIN, sizeof(struct gate_table));
		if (!shortcut->gate_table)
			return NULL;
	}
	if (!shortcut->gates)
		shortcut->gates = g_ptr_array_new_with_free_func(g_free);
	if (index >= shortcut->gates->len)
		g_ptr_array_set_size(shortcut->gates, (int)index + 1);
	gate = shortcut->gates->pdata[index] = g_new0(struct gate, 1);
	gate->from = qp;
	gate->link.data = gate;
	gate->shared = table_of(qp) ? &table_of(qp)->gates[index] : &qp->rings.shared->gate;
	return gate;
}

struct gate *gate_of(const struct qp *qp)
{
	return qp->transport.type == IBV_QPT_UD ? NULL : find_gate(qp, 0);
}

static void visit_index(struct qp *qp, uint32_t index, void (*visit)(struct gate *gate))
{
	struct gate *gate = find_gate(qp, index);

	if (gate)
		visit(gate);
}

static void each_outgoing(struct qp *qp, void (*visit)(struct gate *gate))
{
	for (uint32_t i = 0; i < gate_count(qp); i++)
		visit_index(qp, i, visit);
}

/*
 * Visits at least the gates that may have carried something since the log of the QP's struct
 * gate_table was `*seen` long, and brings that up to date. The loads pair with gate_table_log().
 * The last shows whether the poster has overwritten an entry before we read it.
 */
static void each_used(struct qp *qp, uint32_t *seen, void (*visit)(struct gate *gate))
{
	const struct gate_table *table = table_of(qp);
	uint32_t first = *seen - 1;

	*seen = table ? table->logged : 0;
	if (table && *seen - first < MIN(gate_count(qp), GATE_LOG_SIZE)) {
		for (uint32_t i = first; i != *seen; i++)
			visit_index(qp, table->log[i % GATE_LOG_SIZE], visit);
		if (table->logged - first < GATE_LOG_SIZE)
			return;
	}
	each_outgoing(qp, visit);
}

/* `visit` may unpair the gate. */
static void each_incoming(struct qp *qp, void (*visit)(struct gate *gate))
{
	for (GList *link = qp->shortcut->incoming.head, *next; link; link = next) {
		next = link->next;
		visit(link->data);
	}
}

static void poison(struct gate *gate)
{
	if (gate->to && gate_receiver(gate))
		mem_fd_poison(gate_receiver(gate), gate->from->object.owner);
}

void gates_poison(struct qp *qp)
{
	each_outgoing(qp, poison);
}

/*
 * We change the generation and then read `ops`, both sequentially consistent. That pairs with the
 * library's enter(), after which a poster has made `ops` odd and then reads the generation. So a
 * poster that we see outside a call will find the gate closed.
 *
 * One that is inside may have passed its check. We poison its mem_fd, keep the queues that it may
 * still write to from being reused, and end its push if it has one under way.
 */
static void close_gate(struct gate *gate)
{
	struct poster *poster = gate->from->shortcut->poster;
	uint32_t ops;

	if (!gate_is_open(gate))
		return;
	gate->shared->generation = ++gate->generation;
	ops = poster_ops(poster);
	if (ops & 1) {
		poison(gate);
		poster_keep(poster, ops, gate_cq(gate)->block);
		poster_keep(poster, ops, gate_cq(gate)->byte_ring);
		poster_keep(poster, ops, gate_srq(gate) ? gate_srq(gate)->block : gate->to->block);
	}
	cq_end_push(gate_cq(gate), poster);
	gate_harvest(gate);
}

static void unpair(struct gate *gate)
{
	close_gate(gate);
	gate_harvest(gate);
	if (gate->to)
		g_queue_unlink(&gate->to->shortcut->incoming, &gate->link);
	gate->to = NULL;
	gate->xrc_srq = NULL;
}

static void open_gate(struct gate *gate, struct qp *to, struct srq *xrc_srq,
		      const struct address *address)
{
	if (gate->to != to || gate->xrc_srq != xrc_srq) {
		unpair(gate);
		gate->to = to;
		gate->xrc_srq = xrc_srq;
		g_queue_push_tail_link(&to->shortcut->incoming, &gate->link);
	}
	gate->address = *address;
	if (!gate_is_open(gate))
		gate->shared->generation = ++gate->generation;
}

void gates_close_incoming(struct qp *qp)
{
	each_incoming(qp, close_gate);
}

static void each_to_xrc_srq(struct srq *srq, void (*visit)(struct gate *gate))
{
	for (GList *qps = srq->domain->qps.head; qps; qps = qps->next) {
		const struct qp *qp = qps->data;

		for (GList *link = qp->shortcut->incoming.head; link; link = link->next)
			if (((struct gate *)link->data)->xrc_srq == srq)
				visit(link->data);
	}
}

void gates_close_to_cq(struct cq *cq)
{
	const GQueue *objects = cq->object.context->objects;

	for (GList *link = objects[OBJECT_QP].head; link; link = link->next)
		if (((struct qp *)link->data)->recv_cq == cq)
			gates_close_incoming(link->data);
	for (GList *link = objects[OBJECT_SRQ].head; link; link = link->next) {
		struct srq *srq = link->data;

		if (srq->domain && srq->cq == cq)
			each_to_xrc_srq(srq, close_gate);
	}
}

static void forget_srq(struct gate *gate)
{
	close_gate(gate);
	gate->xrc_srq = NULL;
}

void gates_forget_srq(struct srq *srq)
{
	each_to_xrc_srq(srq, forget_srq);
	deferral_close(srq->object.owner);
}

static void land_behind(struct gate *gate)
{
	if (gate_receiver(gate))
		deferral_close(gate_receiver(gate));
}

/* Deferred payloads have been acknowledged, so they land before anything else befalls the QP. */
static void land_what_came_in(struct qp *qp)
{
	if (qp->object.owner)
		deferral_close(qp->object.owner);
	else
		each_incoming(qp, land_behind);
}

void gates_close(struct qp *qp)
{
	each_outgoing(qp, close_gate);
	each_incoming(qp, close_gate);
	land_what_came_in(qp);
}

void gates_close_all(struct adapters *adapters)
{
	qps_foreach(adapters, gates_close);
}

void gates_unpair(struct qp *qp)
{
	gates_close(qp);
	each_outgoing(qp, unpair);
	each_incoming(qp, unpair);
}

void gates_free(struct qp *qp)
{
	g_clear_pointer(&qp->shortcut->gates, g_ptr_array_unref);
	g_clear_pointer(&qp->shortcut->gate_table, block_put);
}

void gates_harvest(struct qp *qp)
{
	each_used(qp, &qp->shortcut->harvested, gate_harvest);
	if (qp->transport.type != IBV_QPT_UD)
		each_incoming(qp, gate_harvest);
}

static void deliver(struct gate *gate)
{
	if (gate->to && gate_cq(gate))
		cq_deliver(gate_cq(gate));
}

void gates_deliver(struct qp *qp)
{
	cq_deliver(qp->send_cq);
	each_used(qp, &qp->shortcut->delivered, deliver);
}

/* Whether the process can have a part in the shortcut, at either end. */
static bool may_take_part(const struct process *process)
{
	return !process->checked && !process->client->guest;
}

static bool may_receive(struct process *process)
{
	return may_take_part(process) && process_lives(process) &&
	       !holder_died(&process->page->alive);
}

/* The conditions for an open gate that are the same for every type of QP. */
static bool way_is_clear(const struct qp *from, const struct qp *to)
{
	const struct adapters *adapters = qp_adapters(from);
	enum ibv_qp_type type = from->transport.type;
	enum ibv_qp_state state = qp_state(to);

	if (!may_take_part(from->object.owner) ||
	    to->transport.type != (type == IBV_QPT_XRC_SEND ? IBV_QPT_XRC_RECV : type))
		return false;
	if (link_is_tapped(adapters->link) || adapters->fabric->options.weak_ordering ||
	    qp_state(from) != IBV_QPS_RTS || state < IBV_QPS_RTR || state == IBV_QPS_ERR ||
	    !pkey_match(qp_pkey(from), qp_pkey(to)))
		return false;
	return !link_is_filtered(adapters->link, qp_port(from), qp_port(to));
}

/* Whether the QP's longest packet would arrive. If not, the engine finds out which ones do. */
static bool carries_full_packets(const struct qp *from, const struct address *address)
{
	struct subnet_traffic look = { .payload = transport_mtu(&from->transport) };

	return !subnet_route(qp_port(from)->subnet, address, qp_pkey(from), look).drop;
}

static bool links_are_wide_enough(const struct qp *from, const struct qp *to)
{
	struct address forth = address_of_peer(from), back = address_of_peer(to);

	return carries_full_packets(from, &forth) && carries_full_packets(to, &back);
}

/*
 * Whether the two QPs agree on where they are, so that a poster can go on from there. No packet is
 * under way, so equal PSNs mean that all that was sent has arrived. The responder may be inside a
 * message only if the requester still has it queued, and a poster waits for its queue to drain.
 */
static bool in_step(const struct qp *from, const struct qp *to)
{
	const struct transport *requester = &from->transport;
	const struct transport *responder = &to->transport;

	return qp_peer(to) == from && transport_mtu(requester) == transport_mtu(responder) &&
	       !transport_retrying(requester) &&
	       transport_send_psn(requester) == transport_expected_psn(responder) &&
	       (transport_responder_idle(responder) || !transport_requester_idle(requester));
}

/* The shortcut carries no MigReq bit, so a request or an answer whose bit counts takes the engine.
 */
static bool migration_pending(const struct qp *from, const struct qp *to)
{
	return transport_migration_pending(&to->transport, &from->transport) ||
	       (from->transport.type != IBV_QPT_UC &&
		transport_migration_pending(&from->transport, &to->transport));
}

/* The peer of a connected QP if the two may use the shortcut, or NULL. */
static struct qp *peer_within_reach(const struct qp *qp)
{
	struct qp *peer = qp_state(qp) == IBV_QPS_RTS ? qp_peer(qp) : NULL;

	if (!peer || !way_is_clear(qp, peer) || !in_step(qp, peer) || migration_pending(qp, peer))
		return NULL;
	return links_are_wide_enough(qp, peer) ? peer : NULL;
}

struct process *xrc_keeper(const struct qp *qp, struct process *receiver)
{
	struct process *keeper = NULL;

	for (GSList *link = qp->xrc_references; link && keeper != receiver; link = link->next) {
		struct process *holder = ((struct object *)link->data)->owner;

		if (holder == receiver || (!keeper && may_receive(holder)))
			keeper = holder;
	}
	return keeper;
}

/* `peer` is from peer_within_reach(). */
static void review(struct gate *gate, struct qp *peer)
{
	struct srq *srq = peer && peer->domain ? xrc_srq(peer, gate->srqn) : NULL;
	struct process *receiver = srq ? srq->object.owner : peer ? peer->object.owner : NULL;
	struct address address;

	if (!receiver || !may_receive(receiver) || (srq && !xrc_keeper(peer, receiver))) {
		close_gate(gate);
		return;
	}
	address = address_of_peer(gate->from);
	open_gate(gate, peer, srq, &address);
}

void gate_review(struct qp *qp)
{
	struct qp *peer;

	/* It has no state in shared memory, so qp_publish_state() has passed it over. */
	if (qp->domain && qp_state(qp) == IBV_QPS_ERR)
		gates_close(qp);
	if (!qp->rings.shape.gates || qp->transport.type == IBV_QPT_UD)
		return;
	peer = peer_within_reach(qp);
	if (peer && qp->rings.shape.gates == 1)
		gate_at(qp, 0);
	for (uint32_t i = 0; i < gate_count(qp); i++)
		if (find_gate(qp, i))
			review(find_gate(qp, i), peer);
}

void gate_review_xrc(struct gate *gate, uint32_t srqn)
{
	gate->srqn = srqn;
	review(gate, peer_within_reach(gate->from));
}

void gate_review_datagram(struct gate *gate, const struct ibv_ah_attr *av, uint32_t qpn)
{
	struct qp *qp = gate->from;
	struct address address;
	struct qp *to;

	unpair(gate);
	if (qp_state(qp) != IBV_QPS_RTS)
		return;
	address = address_from(qp, av);
	to = qp_reached(qp, &address, qpn);
	if (to && way_is_clear(qp, to) && may_receive(to->object.owner) &&
	    carries_full_packets(qp, &address))
		open_gate(gate, to, NULL, &address);
}
