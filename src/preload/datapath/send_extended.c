#include "preload/datapath/send_extended.h"

#include <stdlib.h>
#include <string.h>

#include "preload/datapath/run.h"
#include "preload/datapath/send.h"

uint64_t send_ops_of(enum ibv_qp_type type)
{
	uint64_t ops = 0;

	/* The flags follow the opcodes, up to the last one. */
	for (unsigned int opcode = 0; opcode < WR_OPCODES; opcode++)
		if (wr_info(opcode)->qp_types & (1U << type))
			ops |= opcode == IBV_WR_ATOMIC_WRITE ? IBV_QP_EX_WITH_ATOMIC_WRITE
							     : 1U << opcode;
#ifdef VERBS_LACK_ATOMIC_WRITE
	ops &= ~(uint64_t)IBV_QP_EX_WITH_ATOMIC_WRITE;
#endif
	return ops;
}

static struct qp *qp_of_ex(struct ibv_qp_ex *ex)
{
	return qp_of(&ex->qp_base);
}

static struct send_wqe *batch_wqe(const struct qp *qp, uint32_t index)
{
	return (void *)(qp->batch.wqes + (size_t)index * qp->rings.sq_stride);
}

/* Once a call has failed, the rest write to a request that is never posted. */
static struct send_wqe *current(struct qp *qp)
{
	if (!qp->batch.count && !qp->batch.error)
		qp->batch.error = EINVAL;
	return batch_wqe(qp, qp->batch.error ? 0 : qp->batch.count - 1);
}

static void note(struct qp *qp, int error)
{
	if (!qp->batch.error)
		qp->batch.error = error;
}

static struct send_wqe *add(struct ibv_qp_ex *ex, enum ibv_wr_opcode opcode, uint32_t imm,
			    uintptr_t site)
{
	struct qp *qp = qp_of_ex(ex);
	struct send_wqe *wqe;

	if (qp->batch.count++ >= send_room(qp) && !qp->batch.error)
		qp->batch.error = send_refuse_full(qp, site);
	wqe = batch_wqe(qp, qp->batch.error ? 0 : qp->batch.count - 1);
	memset(wqe, 0, SEND_WQE_HEADER);
	send_begin(qp, wqe, ex->wr_id, opcode, ex->wr_flags, site);
	wqe->imm = imm;
	return wqe;
}

static struct send_wqe *aim(struct send_wqe *wqe, uint32_t rkey, uint64_t address)
{
	wqe->remote.rkey = rkey;
	wqe->remote.address = address;
	return wqe;
}

static void wr_send(struct ibv_qp_ex *ex)
{
	add(ex, IBV_WR_SEND, 0, CALL_SITE);
}

static void wr_send_imm(struct ibv_qp_ex *ex, __be32 imm)
{
	add(ex, IBV_WR_SEND_WITH_IMM, imm, CALL_SITE);
}

static void wr_send_inv(struct ibv_qp_ex *ex, uint32_t rkey)
{
	add(ex, IBV_WR_SEND_WITH_INV, rkey, CALL_SITE);
}

static void wr_send_tso(struct ibv_qp_ex *ex, void *header, uint16_t size, uint16_t mss)
{
	note(qp_of_ex(ex), EOPNOTSUPP);
}

static void wr_local_inv(struct ibv_qp_ex *ex, uint32_t rkey)
{
	add(ex, IBV_WR_LOCAL_INV, rkey, CALL_SITE);
}

static void wr_rdma_write(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address)
{
	aim(add(ex, IBV_WR_RDMA_WRITE, 0, CALL_SITE), rkey, address);
}

static void wr_rdma_write_imm(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address, __be32 imm)
{
	aim(add(ex, IBV_WR_RDMA_WRITE_WITH_IMM, imm, CALL_SITE), rkey, address);
}

static void wr_rdma_read(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address)
{
	aim(add(ex, IBV_WR_RDMA_READ, 0, CALL_SITE), rkey, address);
}

static void wr_atomic_cmp_swp(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address,
			      uint64_t compare, uint64_t swap)
{
	struct send_wqe *wqe = aim(add(ex, IBV_WR_ATOMIC_CMP_AND_SWP, 0, CALL_SITE), rkey, address);

	wqe->remote.compare_add = compare;
	wqe->remote.swap = swap;
}

static void wr_atomic_fetch_add(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address,
				uint64_t amount)
{
	aim(add(ex, IBV_WR_ATOMIC_FETCH_AND_ADD, 0, CALL_SITE), rkey, address)->remote.compare_add =
		amount;
}

#ifndef VERBS_LACK_ATOMIC_WRITE
static void wr_atomic_write(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address, const void *data)
{
	struct send_wqe *wqe = aim(add(ex, IBV_WR_ATOMIC_WRITE, 0, CALL_SITE), rkey, address);

	wqe->flags |= IBV_SEND_INLINE;
	wqe->inline_length = sizeof(uint64_t);
	memcpy(wqe->data, data, sizeof(uint64_t));
}
#endif

static void wr_bind_mw(struct ibv_qp_ex *ex, struct ibv_mw *mw, uint32_t rkey,
		       const struct ibv_mw_bind_info *info)
{
	struct send_wqe *wqe = add(ex, IBV_WR_BIND_MW, 0, CALL_SITE);

	note(qp_of_ex(ex), send_set_bind(wqe, mw, IBV_MW_TYPE_2, rkey, info));
}

static void wr_set_ud_addr(struct ibv_qp_ex *ex, struct ibv_ah *ah, uint32_t qpn, uint32_t qkey)
{
	struct qp *qp = qp_of_ex(ex);

	note(qp, send_set_address(qp, current(qp), ah, qpn, qkey));
}

static void wr_set_xrc_srqn(struct ibv_qp_ex *ex, uint32_t srqn)
{
	current(qp_of_ex(ex))->remote_srqn = srqn;
}

/* The current request, with whatever data it was given before taken away. */
static struct send_wqe *emptied(struct qp *qp)
{
	struct send_wqe *wqe = current(qp);

	wqe->flags &= ~IBV_SEND_INLINE;
	wqe->inline_length = 0;
	wqe->num_sge = 0;
	return wqe;
}

static void wr_set_sge_list(struct ibv_qp_ex *ex, size_t count, const struct ibv_sge *list)
{
	struct qp *qp = qp_of_ex(ex);

	note(qp, send_set_gather_list(qp, emptied(qp), list, count));
}

static void wr_set_sge(struct ibv_qp_ex *ex, uint32_t lkey, uint64_t address, uint32_t length)
{
	struct qp *qp = qp_of_ex(ex);
	struct send_wqe *wqe = emptied(qp);

	/* In place: a copy of what has just been stored by parts would stall the CPU. */
	note(qp, send_count_sges(qp, wqe, 1));
	if (wqe->num_sge)
		wqe->sge[0] = (struct ibv_sge){ address, length, lkey };
}

static void wr_set_inline_data_list(struct ibv_qp_ex *ex, size_t count,
				    const struct ibv_data_buf *list)
{
	struct qp *qp = qp_of_ex(ex);
	struct send_wqe *wqe = emptied(qp);

	if (!(wr_info(wqe->opcode)->traits & (WR_SENDS | WR_WRITES)))
		note(qp, EINVAL);
	for (size_t i = 0; i < count && !qp->batch.error; i++)
		note(qp, send_add_inline(qp, wqe, list[i].addr, list[i].length));
}

static void wr_set_inline_data(struct ibv_qp_ex *ex, void *data, size_t length)
{
	wr_set_inline_data_list(ex, 1, &(struct ibv_data_buf){ data, length });
}

static void wr_start(struct ibv_qp_ex *ex)
{
	struct qp *qp = qp_of_ex(ex);
	bool inherited = process_inherited(qp->queues.object.process);

	/* A thread of the parent may have held it at the fork. */
	if (inherited)
		pthread_mutex_init(&qp->send_lock, NULL);
	pthread_mutex_lock(&qp->send_lock);
	qp->batch.count = 0;
	/* A batch that has failed leaves the QP's shared memory alone, which a child lacks. */
	qp->batch.error = inherited ? EIO : 0;
}

static void wr_abort(struct ibv_qp_ex *ex)
{
	pthread_mutex_unlock(&qp_of_ex(ex)->send_lock);
}

/* NULL if the request has more buffers than one, or none. `data` is used if that is inline. */
static struct ibv_sge *only_buffer(struct send_wqe *wqe, struct ibv_sge *data)
{
	if (!(wqe->flags & IBV_SEND_INLINE))
		return wqe->num_sge == 1 ? wqe->sge : NULL;
	*data = (struct ibv_sge){ (uintptr_t)wqe->data, wqe->inline_length };
	return data;
}

/* The commonest requests go as they would from ibv_post_send(), with no alert. */
static enum post_result try_quickly(struct qp *qp, struct send_wqe *wqe)
{
	struct ibv_send_wr wr;
	struct ibv_sge data;
	struct ah ah;

	wr.sg_list = only_buffer(wqe, &data);
	if (!wr.sg_list)
		return POST_READY;
	wr.wr_id = wqe->wr_id;
	wr.num_sge = 1;
	wr.opcode = wqe->opcode;
	wr.send_flags = wqe->flags;
	wr.imm_data = wqe->imm;
	wr.qp_type.xrc.remote_srqn = wqe->remote_srqn;
	if (qp->ibv.qp_type == IBV_QPT_UD) {
		memcpy(&ah.attr, &wqe->ud.av, sizeof(ah.attr));
		wr.wr.ud.ah = &ah.ibv;
		wr.wr.ud.remote_qpn = wqe->ud.qpn;
		wr.wr.ud.remote_qkey = wqe->ud.qkey;
	} else if (wr_info(wqe->opcode)->traits & WR_ATOMIC) {
		wr.wr.atomic.remote_addr = wqe->remote.address;
		wr.wr.atomic.rkey = wqe->remote.rkey;
		wr.wr.atomic.compare_add = wqe->remote.compare_add;
		wr.wr.atomic.swap = wqe->remote.swap;
	} else {
		wr.wr.rdma.remote_addr = wqe->remote.address;
		wr.wr.rdma.rkey = wqe->remote.rkey;
	}
	return send_quickly(qp, &wr);
}

static bool add_to_run(struct run *run, struct send_wqe *wqe)
{
	struct ibv_sge data;
	const struct ibv_sge *sge = only_buffer(wqe, &data);

	return wqe->opcode == run->opcode && sge &&
	       run_add(run, wqe->remote.rkey, wqe->remote.address, sge,
		       wqe->flags & IBV_SEND_INLINE);
}

/* Performs the run that begins at `first`, if any. Returns how many are now POST_DELIVERED. */
static uint32_t perform_run(struct qp *qp, uint32_t first)
{
	unsigned int opcode = batch_wqe(qp, first)->opcode;
	struct run run;

	if (first + 1 == qp->batch.count ||
	    !makes_a_run(opcode, batch_wqe(qp, first + 1)->opcode) || !run_begin(&run, qp, opcode))
		return 0;
	while (first < qp->batch.count && add_to_run(&run, batch_wqe(qp, first)))
		first++;
	return run_perform(&run);
}

/* Returns whether it has queued any request. */
static bool submit_batch(struct qp *qp)
{
	uint32_t delivered = 0; /* the requests before this one */
	bool plain = !process_alert(qp->queues.object.process);
	bool queued = false;

	for (uint32_t i = 0; i < qp->batch.count; i++) {
		enum post_result start = queued ? POST_NEEDS_ENGINE : POST_READY;

		if (i >= delivered && !queued && plain)
			start = try_quickly(qp, batch_wqe(qp, i));
		if (start == POST_COMPLETED)
			continue;
		if (i >= delivered && start == POST_READY)
			delivered = i + perform_run(qp, i);
		queued |= send_submit(qp, batch_wqe(qp, i),
				      i < delivered ? POST_DELIVERED : start) != POST_COMPLETED;
	}
	return queued;
}

static int wr_complete(struct ibv_qp_ex *ex)
{
	struct qp *qp = qp_of_ex(ex);
	/* rdma-core's post_sq_state_bad_flow() expects EINVAL here of every adapter. */
	int error = send_check_qp(qp, "ibv_wr_complete", CALL_SITE, EINVAL);
	bool queued = false;

	if (!error)
		error = qp->batch.error;
	if (!error)
		queued = submit_batch(qp);
	pthread_mutex_unlock(&qp->send_lock);
	send_conclude(qp, queued, CALL_SITE);
	return verb_result(error);
}

int send_batch_init(struct qp *qp)
{
	qp->ex.wr_atomic_cmp_swp = wr_atomic_cmp_swp;
	qp->ex.wr_atomic_fetch_add = wr_atomic_fetch_add;
#ifndef VERBS_LACK_ATOMIC_WRITE
	qp->ex.wr_atomic_write = wr_atomic_write;
#endif
	qp->ex.wr_bind_mw = wr_bind_mw;
	qp->ex.wr_local_inv = wr_local_inv;
	qp->ex.wr_rdma_read = wr_rdma_read;
	qp->ex.wr_rdma_write = wr_rdma_write;
	qp->ex.wr_rdma_write_imm = wr_rdma_write_imm;
	qp->ex.wr_send = wr_send;
	qp->ex.wr_send_imm = wr_send_imm;
	qp->ex.wr_send_inv = wr_send_inv;
	qp->ex.wr_send_tso = wr_send_tso;
	qp->ex.wr_set_ud_addr = wr_set_ud_addr;
	qp->ex.wr_set_xrc_srqn = wr_set_xrc_srqn;
	qp->ex.wr_set_inline_data = wr_set_inline_data;
	qp->ex.wr_set_inline_data_list = wr_set_inline_data_list;
	qp->ex.wr_set_sge = wr_set_sge;
	qp->ex.wr_set_sge_list = wr_set_sge_list;
	qp->ex.wr_start = wr_start;
	qp->ex.wr_complete = wr_complete;
	qp->ex.wr_abort = wr_abort;
	qp->batch.wqes = malloc((size_t)(qp->rings.shape.send_slots + 1) * qp->rings.sq_stride);
	return qp->batch.wqes ? 0 : ENOMEM;
}
