/* When the shortcut may be taken, taking it away again, and accounting for what it carried. */
#include <errno.h>

#include "daemon/adapter/handlers.h"
#include "daemon/adapter/landing.h"
#include "daemon/adapter/network.h"
#include "daemon/counters.h"
#include "daemon/fault/fault.h"
#include "proto/frame.h"

HW_COUNTER(shortcut_messages);

static bool is_open(const struct gate *gate)
{
	return gate && (gate->generation & 1);
}

static struct gate *gate_at(struct qp *qp, uint32_t index)
{
	if (!qp->gates)
		qp->gates = g_new0(struct gate *, qp->rings.shape.gates);
	if (!qp->gates[index]) {
		struct gate *gate = g_new0(struct gate, 1);

		gate->from = qp;
		gate->link.data = gate;
		gate->shared = &qp->rings.shared->gates[index];
		qp->gates[index] = gate;
	}
	return qp->gates[index];
}

static void each_outgoing(struct qp *qp, void (*visit)(struct gate *gate))
{
	for (uint32_t i = 0; qp->gates && i < qp->rings.shape.gates; i++)
		if (qp->gates[i])
			visit(qp->gates[i]);
}

/* `visit` may unpair the gate. */
static void each_incoming(struct qp *qp, void (*visit)(struct gate *gate))
{
	for (GList *link = qp->incoming.head, *next; link; link = next) {
		next = link->next;
		visit(link->data);
	}
}

static struct tally_seen take_difference(const struct tally *tally, struct tally_seen *seen)
{
	struct tally_seen now = { tally->psns, tally->messages, tally->bytes };
	struct tally_seen more = { now.psns - seen->psns, now.messages - seen->messages,
				   now.bytes - seen->bytes };

	*seen = now;
	return more;
}

/* Every packet is taken to have the headers of a plain SEND. */
static void count_on_ports(const struct qp *from, const struct address *address, uint64_t packets,
			   uint64_t payload)
{
	struct packet packet = {
		.address = *address,
		.opcode = from->transport.type == IBV_QPT_UD ? OPCODE_UD_SEND : OP_SEND_ONLY,
	};

	if (packets)
		subnet_route(qp_port(from), address, qp_pkey(from),
			     (struct subnet_traffic){
				     packets,
				     payload + packets * frame_size(&packet, fabric_is_roce()) });
}

static void harvest(struct gate *gate)
{
	struct qp *from = gate->from;
	struct qp *to = gate->to;
	struct tally_seen pushed = take_difference(&gate->shared->pushed, &gate->pushed);
	struct tally_seen pulled = take_difference(&gate->shared->pulled, &gate->pulled);
	uint64_t messages = pushed.messages + pulled.messages;
	uint64_t psns = pushed.psns + pulled.psns;
	struct address back;

	if (!(psns | messages | pushed.bytes | pulled.bytes) || !qp_port(from))
		return;
	/* Only a scribble shows a tally while the engine has work. */
	if (transport_requester_idle(&from->transport))
		transport_advance_requester(&from->transport, psns);
	if (to && to->transport.type != IBV_QPT_UD)
		transport_advance_responder(&to->transport, psns, messages);
	from->shortcut_messages += messages;
	from->bytes += pushed.bytes + pulled.bytes;
	hw_counter_add(&shortcut_messages, qp_port(from), messages);
	count_on_ports(from, &gate->address, pushed.psns + pulled.messages, pushed.bytes);
	if (to && to->transport.type == IBV_QPT_RC) {
		back = address_from(qp_port(to), &to->transport.attr.ah_attr);
		count_on_ports(to, &back, pushed.messages + pulled.psns, pulled.bytes);
	}
}

static void close_gate(struct gate *gate)
{
	struct poster *poster = gate->from->poster;
	struct qp *to = gate->to;
	uint32_t ops;

	if (!is_open(gate))
		return;
	gate->shared->generation = ++gate->generation;
	ops = poster_ops(poster);
	if (ops & 1) {
		handle_poison(to->object.owner, gate->from->object.owner);
		poster_keep(poster, ops, to->recv_cq->block);
		poster_keep(poster, ops, to->recv_cq->byte_ring);
		poster_keep(poster, ops, to->srq ? to->srq->block : to->block);
	}
	cq_settle(to->recv_cq, poster);
	harvest(gate);
}

static void unpair(struct gate *gate)
{
	close_gate(gate);
	harvest(gate);
	if (gate->to)
		g_queue_unlink(&gate->to->incoming, &gate->link);
	gate->to = NULL;
}

static void open_gate(struct gate *gate, struct qp *to, const struct address *address)
{
	if (gate->to != to) {
		unpair(gate);
		gate->to = to;
		g_queue_push_tail_link(&to->incoming, &gate->link);
	}
	gate->address = *address;
	if (!is_open(gate))
		gate->shared->generation = ++gate->generation;
}

void gates_close_incoming(struct qp *qp)
{
	each_incoming(qp, close_gate);
}

/* What has been acknowledged lands before anything else happens to the QP. */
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

void adapter_close_gates(void)
{
	qps_foreach(gates_close);
}

void gates_unpair(struct qp *qp)
{
	each_outgoing(qp, unpair);
	each_incoming(qp, unpair);
	land_what_came_in(qp);
}

void gates_free(struct qp *qp)
{
	for (uint32_t i = 0; qp->gates && i < qp->rings.shape.gates; i++)
		g_free(qp->gates[i]);
	g_clear_pointer(&qp->gates, g_free);
}

void gates_harvest(struct qp *qp)
{
	each_outgoing(qp, harvest);
	if (qp->transport.type != IBV_QPT_UD)
		each_incoming(qp, harvest);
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

/* What holds for every type of QP. */
static bool way_is_clear(const struct qp *from, const struct qp *to)
{
	enum ibv_qp_state state = qp_state(to);

	if (from->object.owner->checks || to->transport.type != from->transport.type ||
	    to->object.owner->checks)
		return false;
	if (fabric.options.capture || fabric.options.weak_ordering ||
	    qp_state(from) != IBV_QPS_RTS || state < IBV_QPS_RTR || state == IBV_QPS_ERR ||
	    !pkey_match(qp_pkey(from), qp_pkey(to)) || !client_lives(to->object.owner) ||
	    holder_died(&to->object.owner->page->alive))
		return false;
	return !faults_touch_route(from->adapter->host, to->adapter->host);
}

/*
 * Whatever the engine has sent has arrived, so once it has nothing left both ends are between
 * messages.
 */
static bool in_step(const struct qp *from, const struct qp *to)
{
	const struct transport *requester = &from->transport;
	const struct transport *responder = &to->transport;

	return network_peer(to) == from && transport_mtu(requester) == transport_mtu(responder) &&
	       !transport_retrying(requester) &&
	       transport_send_psn(requester) == transport_expected_psn(responder) &&
	       (transport_responder_idle(responder) || !transport_requester_idle(requester));
}

void gate_review(struct qp *qp)
{
	struct address address;
	struct qp *peer;

	if (qp->rings.shape.gates != 1)
		return;
	peer = qp_state(qp) == IBV_QPS_RTS ? network_peer(qp) : NULL;
	if (peer && way_is_clear(qp, peer) && in_step(qp, peer)) {
		address = address_from(qp_port(qp), &qp->transport.attr.ah_attr);
		open_gate(gate_at(qp, 0), peer, &address);
	} else {
		each_outgoing(qp, close_gate);
	}
}

static void review_datagram_gate(struct gate *gate, const struct ibv_ah_attr *av, uint32_t qpn)
{
	struct qp *qp = gate->from;
	struct address address;
	struct qp *to;

	unpair(gate);
	if (qp_state(qp) != IBV_QPS_RTS)
		return;
	address = address_from(qp_port(qp), av);
	to = network_find(qp, &address, qpn);
	if (to && way_is_clear(qp, to))
		open_gate(gate, to, &address);
}

static void describe_receives(const struct qp *to, struct destination_info *info)
{
	const struct srq *srq = to->srq;

	if (srq && srq->many_cqs)
		return;
	info->cq = to->recv_cq->block->ref;
	info->byte_ring =
		to->recv_cq->byte_ring ? to->recv_cq->byte_ring->ref : (struct shm_ref){ 0 };
	info->cq_id = to->recv_cq->object.handle;
	info->cq_capacity = to->recv_cq->ring.capacity;
	info->timestamps = to->recv_cq->timestamps;
	info->queue = srq ? srq->object.handle : to->object.handle;
	info->rq_pd = srq ? srq->pd->number : to->pd->number;
	info->rq = srq ? srq->block->ref : to->block->ref;
	info->rq.offset += srq ? 0 : qp_rq_offset(to->rings.shape);
	info->rq_shape = srq ? srq->ring.shape : to->rings.shape.rq;
	info->shared_rq = srq || to->transport.type == IBV_QPT_UD;
}

static void describe(const struct gate *gate, struct destination_info *info)
{
	const struct qp *to = gate->to;
	const struct ibv_qp_attr *attr = &to->transport.attr;

	info->peer = to->object.owner->client->id;
	info->peer_page = to->object.owner->page_block->ref;
	info->mem_fd_withdrawn = handle_withdrawn(to->object.owner, gate->from->object.owner);
	info->keys = to->adapter->keys->id;
	info->locks = to->adapter->locks->id;
	info->pd = to->pd->number;
	info->qpn = qp_number(to);
	info->qkey = attr->qkey;
	info->announce = attr->qp_state == IBV_QPS_RTR;
	info->access = attr->qp_access_flags;
	/* Then a burst of READs can be an error, which only the engine finds. */
	if (MAX(gate->from->transport.attr.max_rd_atomic, 1) > attr->max_dest_rd_atomic)
		info->access &= IBV_ACCESS_REMOTE_WRITE;
	info->mtu = transport_mtu(&gate->from->transport);
	info->counts_rnr = to->transport.type == IBV_QPT_RC &&
			   gate->from->transport.attr.rnr_retry != RNR_RETRY_FOREVER;
	info->address = gate->address;
	info->path_bits = gate->address.dlid & ((1U << qp_port(to)->lmc) - 1);
	describe_receives(to, info);
}

int verb_route(struct verb *verb)
{
	struct qp *qp = (struct qp *)verb->object;
	struct gate *gate;

	if (verb->request.destination.index >= qp->rings.shape.gates)
		return -EINVAL;
	gate = gate_at(qp, verb->request.destination.index);
	engine_settle();
	if (qp->transport.type == IBV_QPT_UD)
		review_datagram_gate(gate, &verb->request.destination.av,
				     verb->request.destination.qpn);
	else
		gate_review(qp);
	gate->shared->generation = verb->reply.destination.generation = gate->generation;
	if (is_open(gate))
		describe(gate, &verb->reply.destination);
	return 0;
}

int verb_route_needs(struct verb *verb)
{
	struct qp *qp = (struct qp *)verb->object;
	uint32_t needs = verb->request.needs.set;
	struct gate *gate;

	if (verb->request.needs.index >= qp->rings.shape.gates)
		return -EINVAL;
	gate = gate_at(qp, verb->request.needs.index);
	engine_settle();
	/* Closing the gate has ended the poster's own push, so that much has been done for it. */
	if (!is_open(gate) || gate->generation != verb->request.needs.generation)
		return needs == NEED_LOCK ? 0 : -ESTALE;
	if (needs & NEED_LOCK) {
		cq_lock(gate->to->recv_cq);
		cq_unlock(gate->to->recv_cq);
	}
	if (needs & NEED_BYTE_RING) {
		if (!cq_make_byte_ring(gate->to->recv_cq))
			return -ENOMEM;
		verb->reply.byte_ring = gate->to->recv_cq->byte_ring->ref;
	}
	if ((needs & NEED_LANDING) && !deferral_close(gate->to->object.owner))
		return -EBUSY;
	return (needs & NEED_DEFERRAL) && !deferral_open(gate->to->object.owner) ? -EBUSY : 0;
}
