/*
 * The commonest request, a SEND of one buffer that continues a stream, straight from the
 * program's work request. It is the shortcut's own steps, tried once, with what is known filled in.
 */
#pragma once

#include "preload/datapath/destination_table.h"
#include "preload/datapath/send.h"
#include "preload/datapath/shortcut_push.h"
#include "preload/datapath/wake.h"

/* For a SEND to the QP's recent destination, which has receives. */
ALWAYS_INLINE bool quick_applies(const struct qp *qp, const struct ibv_send_wr *wr)
{
	const struct destination *destination = qp->recent;

	if (wr->num_sge != 1 || destination->info.announce ||
	    wr->sg_list->length > destination->info.mtu || !destination_is_usable(destination) ||
	    !destination_may_defer(destination) || !send_room(qp) ||
	    qp->rings.shared->consumed != qp->produced)
		return false;
	return qp->ibv.qp_type != IBV_QPT_UD ||
	       wr_qkey(wr->wr.ud.remote_qkey, qp->qkey) == destination->info.qkey;
}

/* For a request that has been delivered. Returns POST_COMPLETED or POST_DELIVERED. */
ALWAYS_INLINE enum post_result conclude_quickly(struct attempt *attempt, unsigned int traits)
{
	enum post_result result = POST_DELIVERED;
	struct qp *qp = attempt->qp;

	count(attempt, traits);
	if (!(attempt->wqe->flags & IBV_SEND_SIGNALED) ||
	    complete_once(attempt) == POST_COMPLETED) {
		result = POST_COMPLETED;
		qp->posted++;
	}
	if (attempt->owed)
		wake_consumers(qp, attempt->destination);
	return result;
}

/* `tiny` is a constant. It promises bytes that fit the slot, and no GRH. */
ALWAYS_INLINE enum post_result quick_deliver(struct qp *qp, const struct ibv_send_wr *wr, bool tiny,
					     bool datagram)
{
	struct iovec buffer;
	struct attempt attempt;
	enum post_result result;
	struct send_wqe wqe;

	if (!send_find_buffer(qp, wr->sg_list, wr->send_flags & IBV_SEND_INLINE, false, &buffer))
		return POST_READY;
	send_begin(qp, &wqe, wr->wr_id,
		   wr->opcode == IBV_WR_SEND ? IBV_WR_SEND : IBV_WR_SEND_WITH_IMM, wr->send_flags,
		   0);
	wqe.imm = wr->opcode == IBV_WR_SEND ? 0 : wr->imm_data;
	wqe.ordinal = qp->posted;
	attempt = (struct attempt){
		.qp = qp,
		.destination = qp->recent,
		.wqe = &wqe,
		.length = buffer.iov_len,
		.completion = IBV_WC_SEND,
		.tiny = tiny,
		.datagram = datagram,
		.count = 1,
		.buffers = &buffer,
	};
	enter_to_push(qp);
	result = push_receive(&attempt);
	leave(qp);
	if (result != POST_DELIVERED)
		return POST_READY;
	return conclude_quickly(&attempt, WR_SENDS);
}

/*
 * With the send lock held, and no alert. Unless this returns POST_COMPLETED, the request goes on to
 * send_submit() from where it is: POST_READY or POST_DELIVERED.
 */
ALWAYS_INLINE enum post_result quick_send(struct qp *qp, const struct ibv_send_wr *wr)
{
	bool datagram = qp->ibv.qp_type == IBV_QPT_UD;

	if ((wr->opcode != IBV_WR_SEND && wr->opcode != IBV_WR_SEND_WITH_IMM) || !qp->recent ||
	    (qp->destinations && !destination_select(qp, wr)) || !qp->recent->rq.shared)
		return POST_READY;
	/*
	 * The slot's line is to come during the checks, but not so early that the consumer takes it
	 * back before we write.
	 */
	cq_prefetch(&qp->recent->cq, 0);
	if (!quick_applies(qp, wr))
		return POST_READY;
	if (wr->sg_list->length <= CQ_SLOT_PAYLOAD && !qp->recent->info.timestamps) {
		if (!datagram)
			return quick_deliver(qp, wr, true, false);
		if (!qp->recent->info.address.global)
			return quick_deliver(qp, wr, true, true);
	}
	return qp->recent->cq.ring.bytes ? quick_deliver(qp, wr, false, datagram) : POST_READY;
}
