/* Hands the engine private copies of what programs post, and turns its verdicts into CQEs. */
#include <errno.h>

#include "daemon/adapter/check.h"
#include "daemon/adapter/explain.h"
#include "daemon/adapter/memory.h"
#include "daemon/adapter/network.h"
#include "daemon/counters.h"
#include "ipc/cqe.h"

HW_COUNTER(engine_messages);

static struct send_wqe *copy_of(const struct qp *qp, uint32_t index)
{
	return (void *)(qp->wqes +
			(size_t)(index & (qp->rings.shape.send_slots - 1)) * qp->rings.sq_stride);
}

static void fetch(struct qp *qp)
{
	const struct qp_shape *shape = &qp->rings.shape;
	const struct send_wqe *shared = sq_wqe(&qp->rings, qp->fetched);
	struct send_wqe *wqe;

	if (!qp->wqes)
		qp->wqes = g_malloc((size_t)shape->send_slots * qp->rings.sq_stride);
	wqe = copy_of(qp, qp->fetched++);
	memcpy(wqe, shared, SEND_WQE_HEADER);
	/* What follows is checked in the copy, which the process cannot change. */
	atomic_signal_fence(memory_order_seq_cst);
	if (wqe->flags & IBV_SEND_INLINE)
		wqe->num_sge = 0;
	else
		wqe->inline_length = 0;
	wqe->num_sge = MIN(wqe->num_sge, shape->max_send_sge);
	wqe->inline_length = MIN(wqe->inline_length, shape->max_inline);
	memcpy((uint8_t *)wqe + SEND_WQE_HEADER, (const uint8_t *)shared + SEND_WQE_HEADER,
	       wqe->inline_length + wqe->num_sge * sizeof(struct ibv_sge));
	check_fetched(qp, wqe, qp->fetched - 1);
	if ((wqe->flags & WQE_FOUND_NO_RECEIVE) && network_peer(qp))
		network_peer(qp)->receive_came_late = true;
}

const struct send_wqe *work_send_wqe(struct transport *transport, uint32_t n)
{
	struct qp *qp = qp_of(transport);

	if (n >= qp->visible - qp->retired)
		return NULL;
	while (qp->fetched - qp->retired <= n)
		fetch(qp);
	return copy_of(qp, qp->retired + n);
}

static void retire(struct qp *qp, const struct send_wqe *wqe, enum ibv_wc_status status,
		   enum transport_cause cause)
{
	struct cqe_request request = { qp->object.handle, wqe->ordinal, qp_number(qp), status,
				       cause };
	struct cqe cqe = { 0 };

	qp->retired++;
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
		explain_send_error(qp, wqe, status, cause);
	} else {
		check_retired(qp, wqe, qp->retired);
		qp->engine_messages++;
		qp->bytes += send_wqe_length(wqe);
		hw_counter_add(&engine_messages, qp_port(qp), 1);
		g_clear_pointer(&qp->loss, g_free);
	}
	retire(qp, wqe, status, cause);
}

void work_refresh(struct qp *qp)
{
	/* Read first: the tallies then hold all that the shortcut carried before these WQEs. */
	uint32_t produced = qp->block ? qp->rings.shared->produced : 0;
	bool was_empty = qp->visible == qp->retired;
	const struct send_wqe *first;

	gates_harvest(qp);
	if (produced - qp->retired > qp->rings.shape.send_slots ||
	    produced - qp->retired < qp->visible - qp->retired) {
		client_fail(qp->object.owner->client, "the send queue of QP 0x%x is corrupt",
			    qp_number(qp));
		return;
	}
	qp->visible = produced;
	first = was_empty ? work_send_wqe(&qp->transport, 0) : NULL;
	if (first && (first->flags & WQE_COMPLETION_ONLY))
		retire(qp, first, IBV_WC_SUCCESS, CAUSE_NONE);
}

void work_discard(struct qp *qp)
{
	const struct rq_ring *ring = &qp->rings.rq;
	uint64_t word;

	check_forget_qp(qp);
	qp->retired = qp->fetched = qp->visible;
	qp->receive_came_late = false;
	for (uint32_t i = 0; i < ring->shape.slots && rq_peek(ring, ring->shared->taken, &word);
	     i++)
		ring->shared->taken++;
}

static struct srq *xrc_srq(const struct qp *qp, uint32_t srqn)
{
	struct srq *srq = g_hash_table_lookup(qp->adapter->xrc_srqs, GUINT_TO_POINTER(srqn));

	return srq && srq->domain == qp->domain ? srq : NULL;
}

int work_select_srq(struct transport *transport, uint32_t srqn)
{
	struct qp *qp = qp_of(transport);

	qp->srq = xrc_srq(qp, srqn);
	return qp->srq ? 0 : -ENOENT;
}

static int take(struct qp *qp, const struct rq_ring *ring, uint32_t min_length)
{
	struct held_receive *held = qp->receive;
	uint64_t word;

	held->ordinal = ring->shared->taken;
	if (!ring->shape.slots || !rq_peek(ring, held->ordinal, &word))
		return -EAGAIN;
	held->slot = rq_slot(ring, word);
	rq_copy_wqe(ring, held->slot, &held->wqe);
	if (sge_total(held->wqe.sge, held->wqe.num_sge) < min_length)
		return -EMSGSIZE;
	held->queue = qp->srq ? qp->srq->object.handle : qp->object.handle;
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
	bool late = qp->receive_came_late;
	int error;

	qp->receive_came_late = false;
	if (!cq || (late && qp_state(qp) != IBV_QPS_ERR))
		return -EAGAIN;
	if (!qp->receive)
		qp->receive = g_new(struct held_receive, 1);
	cq_lock(cq);
	error = take(qp, qp->srq ? &qp->srq->ring : &qp->rings.rq, min_length);
	cq_unlock(cq);
	*wqe = &qp->receive->wqe;
	return error;
}

void work_complete_receive(struct transport *transport, const struct receive_completion *completion)
{
	struct qp *qp = qp_of(transport);
	const struct held_receive *held = qp->receive;
	const struct packet *packet = completion->packet;
	const struct srq *srq = qp->domain ? xrc_srq(qp, held->srqn) : NULL;
	struct cqe_request request = { held->queue, held->ordinal, qp_number(qp),
				       completion->status, completion->cause };
	struct cqe_message message = { 0 };
	struct cqe cqe = { 0 };

	placement_finish(qp);
	if (completion->status) {
		explain_receive_error(qp, &held->wqe, completion);
	} else {
		bool datagram = transport->type == IBV_QPT_UD;

		message = (struct cqe_message){
			.opcode = completion->opcode,
			.length = completion->length,
			.imm = completion->imm,
			.source = cqe_source(datagram ? packet->source_qp
						      : transport->attr.dest_qp_num,
					     &packet->address),
			.slid = packet->address.slid,
			.path_bits = packet->address.dlid & ((1U << qp_port(qp)->lmc) - 1),
			.wc_flags = completion->flags,
			.flags = completion->solicited ? CQE_SOLICITED : 0,
		};
	}
	cqe_build_receive(&cqe, &request, held->slot, &message);
	/* An XRC SRQ may have been destroyed in the middle of the message. */
	if (srq || !qp->domain)
		cq_push(srq ? srq->cq : qp->recv_cq, cqe);
}
