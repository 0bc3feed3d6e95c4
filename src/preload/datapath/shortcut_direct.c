#include "preload/datapath/shortcut_direct.h"

#include "preload/datapath/by_alias.h"
#include "preload/datapath/send.h"
#include "preload/datapath/shortcut_memory.h"
#include "preload/datapath/shortcut_quick.h"

enum {
	QUICK_LENGTH = 4096 /* a longer copy gains nothing, and is more often preempted */
};

ALWAYS_INLINE enum post_result quick_access(struct qp *qp, const struct ibv_send_wr *wr, bool reads)
{
	enum ibv_wr_opcode opcode = reads ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE;
	struct transfer transfer;
	struct key_access remote;
	struct attempt attempt;
	struct iovec buffer;
	struct send_wqe wqe;

	if (wr->num_sge != 1 || !shortcut_memory_is_at_hand(qp, opcode) || !send_room(qp) ||
	    !is_plain_length(qp, wr->sg_list->length, QUICK_LENGTH))
		return POST_READY;
	attempt = (struct attempt){ .qp = qp,
				    .destination = qp->recent,
				    .wqe = &wqe,
				    .length = wr->sg_list->length,
				    .completion = reads ? IBV_WC_RDMA_READ : IBV_WC_RDMA_WRITE,
				    .count = 1,
				    .buffers = &buffer };
	remote = remote_access(qp->recent, reads ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE,
			       wr->wr.rdma.rkey, wr->wr.rdma.remote_addr, attempt.length);
	if (!transfer_begin(&transfer, &attempt, &remote) || !may_have_alias(&transfer) ||
	    !send_find_buffer(qp, wr->sg_list, wr->send_flags & IBV_SEND_INLINE, reads, &buffer))
		return POST_READY;
	shortcut_discourage_deferral(qp->recent);
	/* The permit serves as the fence. */
	enter_to_push(qp);
	try_alias(&transfer, reads);
	leave(qp);
	/* A copy that was ended early has not reached its tail, so nobody has acted on its bytes.
	 */
	if (transfer.done < transfer.length)
		return POST_READY;
	send_begin(qp, &wqe, wr->wr_id, opcode, wr->send_flags, 0);
	wqe.ordinal = qp->posted;
	return conclude_quickly(&attempt, reads ? WR_READS : WR_WRITES);
}

enum post_result quick_write(struct qp *qp, const struct ibv_send_wr *wr)
{
	return quick_access(qp, wr, false);
}

enum post_result quick_read(struct qp *qp, const struct ibv_send_wr *wr)
{
	return quick_access(qp, wr, true);
}
