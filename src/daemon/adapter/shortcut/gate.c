#include "daemon/adapter/shortcut/gate.h"
#include "daemon/adapter/memory/mem_fd.h"
#include "daemon/adapter/objects/peer.h"
#include "daemon/adapter/shortcut/cq_lock.h"
#include "daemon/adapter/shortcut/landing.h"
#include "daemon/adapter/shortcut/tally.h"

struct gate *gate_at(struct qp *qp, uint32_t index)
{
	if (!qp->shortcut->gates)
		qp->shortcut->gates = g_new0(struct gate *, qp->rings.shape.gates);
	if (!qp->shortcut->gates[index]) {
		struct gate *gate = g_new0(struct gate, 1);

		gate->from = qp;
		gate->link.data = gate;
		gate->shared = &qp->rings.shared->gates[index];
		qp->shortcut->gates[index] = gate;
	}
	return qp->shortcut->gates[index];
}

struct gate *gate_of(const struct qp *qp)
{
	return qp->rings.shape.gates == 1 && qp->shortcut->gates ? qp->shortcut->gates[0] : NULL;
}

static void each_outgoing(struct qp *qp, void (*visit)(struct gate *gate))
{
	for (uint32_t i = 0; qp->shortcut->gates && i < qp->rings.shape.gates; i++)
		if (qp->shortcut->gates[i])
			visit(qp->shortcut->gates[i]);
}

/* `visit` may unpair the gate. */
static void each_incoming(struct qp *qp, void (*visit)(struct gate *gate))
{
	for (GList *link = qp->shortcut->incoming.head, *next; link; link = next) {
		next = link->next;
		visit(link->data);
	}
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
	struct qp *to = gate->to;
	uint32_t ops;

	if (!gate_is_open(gate))
		return;
	gate->shared->generation = ++gate->generation;
	ops = poster_ops(poster);
	if (ops & 1) {
		mem_fd_poison(to->object.owner, gate->from->object.owner);
		poster_keep(poster, ops, to->recv_cq->block);
		poster_keep(poster, ops, to->recv_cq->byte_ring);
		poster_keep(poster, ops, to->srq ? to->srq->block : to->block);
	}
	cq_end_push(to->recv_cq, poster);
	gate_harvest(gate);
}

static void unpair(struct gate *gate)
{
	close_gate(gate);
	gate_harvest(gate);
	if (gate->to)
		g_queue_unlink(&gate->to->shortcut->incoming, &gate->link);
	gate->to = NULL;
}

static void open_gate(struct gate *gate, struct qp *to, const struct address *address)
{
	if (gate->to != to) {
		unpair(gate);
		gate->to = to;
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

/* Deferred payloads have been acknowledged, so they land before anything else befalls the QP. */
static void land_what_came_in(struct qp *qp)
{
	if (qp->object.owner)
		deferral_close(qp->object.owner);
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
	each_outgoing(qp, unpair);
	each_incoming(qp, unpair);
	land_what_came_in(qp);
}

void gates_free(struct qp *qp)
{
	for (uint32_t i = 0; qp->shortcut->gates && i < qp->rings.shape.gates; i++)
		g_free(qp->shortcut->gates[i]);
	g_clear_pointer(&qp->shortcut->gates, g_free);
}

void gates_harvest(struct qp *qp)
{
	each_outgoing(qp, gate_harvest);
	if (qp->transport.type != IBV_QPT_UD)
		each_incoming(qp, gate_harvest);
}

static void deliver(struct gate *gate)
{
	if (gate->to)
		cq_deliver(gate->to->recv_cq);
}

void gates_deliver(struct qp *qp)
{
	cq_deliver(qp->send_cq);
	each_outgoing(qp, deliver);
}

/* The conditions for an open gate that are the same for every type of QP. */
static bool way_is_clear(const struct qp *from, const struct qp *to)
{
	const struct adapters *adapters = qp_adapters(from);
	enum ibv_qp_state state = qp_state(to);

	if (from->object.owner->checked || to->transport.type != from->transport.type ||
	    to->object.owner->checked)
		return false;
	if (from->object.owner->client->guest || to->object.owner->client->guest)
		return false;
	if (link_is_tapped(adapters->link) || adapters->fabric->options.weak_ordering ||
	    qp_state(from) != IBV_QPS_RTS || state < IBV_QPS_RTR || state == IBV_QPS_ERR ||
	    !pkey_match(qp_pkey(from), qp_pkey(to)) || !process_lives(to->object.owner) ||
	    holder_died(&to->object.owner->page->alive))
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

void gate_review(struct qp *qp)
{
	struct address address;
	struct qp *peer;

	if (qp->rings.shape.gates != 1)
		return;
	peer = qp_state(qp) == IBV_QPS_RTS ? qp_peer(qp) : NULL;
	if (peer && way_is_clear(qp, peer) && in_step(qp, peer) && !migration_pending(qp, peer) &&
	    links_are_wide_enough(qp, peer)) {
		address = address_of_peer(qp);
		open_gate(gate_at(qp, 0), peer, &address);
	} else {
		each_outgoing(qp, close_gate);
	}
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
	if (to && way_is_clear(qp, to) && carries_full_packets(qp, &address))
		open_gate(gate, to, &address);
}
