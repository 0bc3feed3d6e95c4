#include "daemon/adapter/engine/work.h"

#include <errno.h>

#include "daemon/adapter/engine/completion.h"
#include "daemon/adapter/memory/memory.h"
#include "daemon/adapter/objects/peer.h"
#include "daemon/adapter/objects/xrc.h"
#include "daemon/adapter/shortcut/cq_lock.h"
#include "daemon/adapter/shortcut/gate.h"
#include "ipc/cqe.h"

static struct send_wqe *copy_of(const struct qp *qp, uint32_t index)
{
	return (void *)(qp->engine->wqes +
			(size_t)(index & (qp->rings.shape.send_slots - 1)) * qp->rings.sq_stride);
}

static void fetch(struct qp *qp)
{
	const struct qp_shape *shape = &qp->rings.shape;
	const struct send_wqe *shared = sq_wqe(&qp->rings, qp->engine->fetched);
	struct send_wqe *wqe;

	if (!qp->engine->wqes)
		qp->engine->wqes = g_malloc((size_t)shape->send_slots * qp->rings.sq_stride);
	wqe = copy_of(qp, qp->engine->fetched++);
	qp_adapters(qp)->engines->fetched++;
	memcpy(wqe, shared, SEND_WQE_HEADER);
	/*
	 * Keeps the compiler from reading the shared header again in place of the copy, which the
	 * process cannot change after our checks. It pairs with nothing.
	 */
	atomic_signal_fence(memory_order_seq_cst);
	if (wqe->flags & IBV_SEND_INLINE)
		wqe->num_sge = 0;
	else
		wqe->inline_length = 0;
	wqe->num_sge = MIN(wqe->num_sge, shape->max_send_sge);
	/* Every slot has room for an atomic write's word, though the QP may have no inline data. */
	wqe->inline_length = MIN(wqe->inline_length, MAX(shape->max_inline, sizeof(uint64_t)));
	memcpy((uint8_t *)wqe + SEND_WQE_HEADER, (const uint8_t *)shared + SEND_WQE_HEADER,
	       wqe->inline_length + wqe->num_sge * sizeof(struct ibv_sge));
	TRACE(qp_adapters(qp), request_fetched, qp, wqe, qp->engine->fetched - 1);
	if ((wqe->flags & WQE_FOUND_NO_RECEIVE) && qp_peer(qp))
		qp_peer(qp)->engine->receive_came_late = true;
}

const struct send_wqe *work_send_wqe(struct transport *transport, uint32_t n)
{
	struct qp *qp = qp_of(transport);

	if (n >= work_outstanding(qp))
		return NULL;
	while (qp->engine->fetched - qp->engine->retired <= n)
		fetch(qp);
	return copy_of(qp, qp->engine->retired + n);
}

static void retire(struct qp *qp, const struct send_wqe *wqe, enum ibv_wc_status status,
		   enum transport_cause cause)
{
	struct cqe_request request = { qp->object.id, wqe->ordinal, qp_number(qp), status, cause };
	struct cqe cqe = { 0 };

	qp->engine->retired++;
	if (!status && !(wqe->flags & IBV_SEND_SIGNALED))
		return;
	cqe_build_send(&cqe, &request, wqe->wr_id, wr_info(wqe->opcode)->completion,
		       send_wqe_length(wqe));
	cq_push(qp->send_cq, cqe);
}

void work_retire_send(struct transport *transport, enum ibv_wc_status status,
		      enum transport_cause cause)
{
	struct qp *qp = qp_of(transport);
	const struct send_wqe *wqe = work_send_wqe(transport, 0);

	if (status) {
		TRACE(qp_adapters(qp), request_failed, qp, wqe, status, cause);
	} else {
		TRACE(qp_adapters(qp), request_succeeded, qp, wqe, qp->engine->retired);
	}
	retire(qp, wqe, status, cause);
}

void work_refresh(struct qp *qp)
{
	/*
	 * This load orders the WQEs and the tallies after it, and pairs with the release in
	 * send_submit(). So the harvest finds all that the shortcut carried before these WQEs.
	 */
	uint32_t produced = qp->block ? qp->rings.shared->produced : 0;
	bool was_empty = qp->engine->visible == qp->engine->retired;
	const struct send_wqe *first;

	gates_harvest(qp);
	if (produced - qp->engine->retired > qp->rings.shape.send_slots ||
	    produced - qp->engine->retired < work_outstanding(qp)) {
		client_fail(qp->object.owner->client, "the send queue of QP 0x%x is corrupt",
			    qp_number(qp));
		return;
	}
	qp->engine->visible = produced;
	while (was_empty && (first = work_send_wqe(&qp->transport, 0)) &&
	       (first->flags & WQE_COMPLETION_ONLY))
		retire(qp, first, IBV_WC_SUCCESS, CAUSE_NONE);
}

void work_discard(struct qp *qp)
{
	const struct rq_ring *ring = &qp->rings.rq;
	uint64_t word;

	qp->engine->retired = qp->engine->fetched = qp->engine->visible;
	qp->engine->receive_came_late = false;
	for (uint32_t i = 0; i < ring->shape.slots && rq_peek(ring, ring->shared->taken, &word);
	     i++)
		ring->shared->taken++;
}

int work_select_srq(struct transport *transport, uint32_t srqn)
{
	struct qp *qp = qp_of(transport);

	qp->srq = xrc_srq(qp, srqn);
	return qp->srq ? 0 : -ENOENT;
}

/* With the CQ's lock held, before the receive is marked as taken. */
static void srq_check_limit(struct srq *srq, uint32_t ordinal)
{
	if (!rq_crosses(&srq->ring, ordinal, srq->limit))
		return;
	TRACE(srq->object.adapter->all, srq_limit, srq);
	srq->ring.shared->limit = srq->limit = 0;
	object_raise(&srq->object, IBV_EVENT_SRQ_LIMIT_REACHED);
}

static int take(struct qp *qp, const struct rq_ring *ring, uint32_t min_length)
{
	struct held_receive *held = qp->engine->receive;
	uint64_t word;

	held->ordinal = ring->shared->taken;
	if (!ring->shape.slots || !rq_peek(ring, held->ordinal, &word))
		return -EAGAIN;
	held->slot = rq_slot(ring, word);
	rq_copy_wqe(ring, held->slot, &held->wqe);
	if (sge_total(held->wqe.sge, held->wqe.num_sge) < min_length)
		return -EMSGSIZE;
	held->queue = qp->srq ? qp->srq->object.id : qp->object.id;
	held->srqn = qp->srq ? qp->srq->number : 0;
	if (qp->srq)
		srq_check_limit(qp->srq, held->ordinal);
	rq_mark_taken(ring, held->ordinal);
	return 0;
}

int work_take_receive(struct transport *transport, uint32_t min_length, const struct recv_wqe **wqe)
{
	struct qp *qp = qp_of(transport);
	struct cq *cq = qp->domain && qp->srq ? qp->srq->cq : qp->recv_cq;
	bool late = qp->engine->receive_came_late;
	int error;

	qp->engine->receive_came_late = false;
	if (!cq || (late && qp_state(qp) != IBV_QPS_ERR))
		return -EAGAIN;
	if (!qp->engine->receive)
		qp->engine->receive = g_new(struct held_receive, 1);
	srq_lock(qp->srq);
	cq_lock(cq);
	error = take(qp, qp_receive_ring(qp), min_length);
	cq_unlock(cq);
	srq_unlock(qp->srq);
	*wqe = &qp->engine->receive->wqe;
	return error;
}

void work_complete_receive(struct transport *transport, const struct receive_completion *completion)
{
	struct qp *qp = qp_of(transport);
	const struct held_receive *held = qp->engine->receive;
	const struct packet *packet = completion->packet;
	const struct srq *srq = qp->domain ? xrc_srq(qp, held->srqn) : NULL;
	struct cqe_request request = { held->queue, held->ordinal, qp_number(qp),
				       completion->status, completion->cause };
	struct cqe_message message = { 0 };
	struct cqe cqe = { 0 };

	memory_land_held(qp);
	if (completion->status) {
		TRACE(qp_adapters(qp), receive_failed, qp, &held->wqe, completion,
		      qp_adapters(qp)->engines->sender);
	} else {
		bool datagram = transport->type == IBV_QPT_UD;

		TRACE(qp_adapters(qp), data_moved, qp, qp_adapters(qp)->engines->sender);
		message = (struct cqe_message){
			.opcode = completion->opcode,
			.length = completion->length,
			.imm = completion->imm,
			.source = cqe_source(datagram ? packet->source_qp
						      : transport->attr.dest_qp_num,
					     &packet->address),
			.slid = packet->address.slid,
			.path_bits = address_path_bits(qp, &packet->address),
			.wc_flags = completion->flags,
			.flags = completion->solicited ? CQE_SOLICITED : 0,
		};
	}
	cqe_build_receive(&cqe, &request, held->slot, &message);
	/* An XRC SRQ may have been destroyed in the middle of the message. */
	if (srq || !qp->domain)
		cq_push(srq ? srq->cq : qp->recv_cq, cqe);
}
