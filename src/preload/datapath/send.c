/* ibv_post_send(), and the choice between the shortcut and the engine. */
#include "preload/datapath/send.h"

#include <string.h>

#include "preload/datapath/orphan.h"
#include "preload/datapath/run.h"
#include "preload/datapath/shortcut.h"
#include "preload/datapath/shortcut_direct.h"
#include "preload/datapath/shortcut_quick.h"
#include "preload/datapath/wait.h"

#define refuse_send(qp, wqe, ...)                                                                  \
	refuse((qp)->queues.object.process, "ibv_post_send", (wqe)->site, __VA_ARGS__)

static const struct profile *profile_of(const struct qp *qp)
{
	return process_profile(qp->queues.object.process);
}

static int refusal_of(const struct qp *qp)
{
	return profile_of(qp)->behaviour.refused_send_error;
}

/* `too_early` is the errno before RTS. */
static int check_state(struct qp *qp, const char *verb, uintptr_t site, int too_early)
{
	struct process *process = qp->queues.object.process;

	if (!qp->rings.shared)
		return refuse(process, verb, site, EINVAL, "the QP has no send queue");
	if (atomic_load_explicit(&qp->rings.shared->state, memory_order_relaxed) < IBV_QPS_RTS)
		return refuse(process, verb, site, too_early, "the QP has not been moved to RTS");
	return 0;
}

int send_check_qp(struct qp *qp, const char *verb, uintptr_t site, int too_early)
{
	int error = process_check(&qp->queues.object, verb, site);

	return error ? error : check_state(qp, verb, site, too_early);
}

int send_refuse_full(const struct qp *qp, uintptr_t site)
{
	struct process *process = qp->queues.object.process;
	struct full_note *note = &qp->rings.shared->full;
	uint32_t retired = qp->posted + send_room(qp) - qp->rings.shape.send_depth;

	if (note->site && note->retired == retired)
		return ENOMEM;
	if (!note->site)
		refuse_at_limit(
			process, "ibv_post_send", site, ENOMEM,
			"the send queue is full (max_send_wr is %u): only a polled completion frees slots",
			qp->rings.shape.send_depth);
	note->counter = (uintptr_t)&qp->queues.retired;
	note->retired = retired;
	note->site = process_site(process, site);
	return ENOMEM;
}

static int check_sge_count(const struct qp *qp, const struct send_wqe *wqe, size_t count)
{
	if (count <= qp->rings.shape.max_send_sge)
		return 0;
	return refuse_send(qp, wqe, refusal_of(qp),
			   "num_sge is %d, more than the QP's max_send_sge of %u", (int)count,
			   qp->rings.shape.max_send_sge);
}

int send_count_sges(const struct qp *qp, struct send_wqe *wqe, size_t count)
{
	const struct profile *profile = profile_of(qp);
	unsigned int traits = wr_info(wqe->opcode)->traits;
	int error = check_sge_count(qp, wqe, count);

	if (error)
		return error;
	if ((traits & WR_READS) && count > profile->limits.read_sge)
		return refuse_send(qp, wqe, EINVAL,
				   "num_sge is %zu, more than the device's max_sge_rd of %zu",
				   count, (size_t)profile->limits.read_sge);
	if ((traits & WR_ATOMIC) && !profile->features.atomics)
		return refuse_send(qp, wqe, EOPNOTSUPP, "the --profile's adapter has no atomics");
	wqe->num_sge = count;
	return 0;
}

int send_set_gather_list(const struct qp *qp, struct send_wqe *wqe, const struct ibv_sge *sge,
			 size_t count)
{
	int error = send_count_sges(qp, wqe, count);

	for (size_t i = 0; !error && i < count; i++)
		wqe->sge[i] = sge[i];
	return error;
}

int send_add_inline(const struct qp *qp, struct send_wqe *wqe, const void *data, size_t length)
{
	if (length > qp->rings.shape.max_inline - wqe->inline_length)
		return refuse_send(
			qp, wqe, ENOMEM,
			"the data is %zu bytes, more than the QP's max_inline_data of %u",
			wqe->inline_length + length, qp->rings.shape.max_inline);
	if (length)
		memcpy(wqe->data + wqe->inline_length, data, length);
	wqe->inline_length += length;
	wqe->flags |= IBV_SEND_INLINE;
	return 0;
}

int send_set_address(const struct qp *qp, struct send_wqe *wqe, const struct ibv_ah *ah,
		     uint32_t qpn, uint32_t qkey)
{
	if (!ah)
		return refuse_send(qp, wqe, EINVAL, "the request has no address handle");
	memcpy(&wqe->ud.av, &((const struct ah *)ah)->attr, sizeof(wqe->ud.av));
	wqe->ud.qpn = qpn & 0xffffff;
	wqe->ud.qkey = qkey;
	return 0;
}

int send_set_bind(struct send_wqe *wqe, const struct ibv_mw *mw, enum ibv_mw_type type,
		  uint32_t rkey, const struct ibv_mw_bind_info *info)
{
	if (!mw || (!info->mr && info->length))
		return EINVAL;
	wqe->bind.address = info->addr;
	wqe->bind.length = info->length;
	wqe->bind.window = mw->rkey;
	wqe->bind.rkey = rkey;
	wqe->bind.lkey = info->mr ? info->mr->lkey : 0;
	wqe->bind.access = info->mw_access_flags;
	wqe->bind.type = type;
	return 0;
}

static inline int set_target(const struct qp *qp, struct send_wqe *wqe,
			     const struct ibv_send_wr *wr)
{
	unsigned int traits = wr_info(wr->opcode)->traits;

	wqe->imm = traits & (WR_IMMEDIATE | WR_INVALIDATES) ? wr->imm_data : 0;
	wqe->remote_srqn = qp->ibv.qp_type == IBV_QPT_XRC_SEND ? wr->qp_type.xrc.remote_srqn : 0;
	if (qp->ibv.qp_type == IBV_QPT_UD && (traits & WR_SENDS))
		return send_set_address(qp, wqe, wr->wr.ud.ah, wr->wr.ud.remote_qpn,
					wr->wr.ud.remote_qkey);
	if (wr->opcode == IBV_WR_BIND_MW)
		return send_set_bind(wqe, wr->bind_mw.mw, IBV_MW_TYPE_2, wr->bind_mw.rkey,
				     &wr->bind_mw.bind_info);
	if (traits & WR_ATOMIC) {
		wqe->remote.address = wr->wr.atomic.remote_addr;
		wqe->remote.rkey = wr->wr.atomic.rkey;
		wqe->remote.compare_add = wr->wr.atomic.compare_add;
		wqe->remote.swap = wr->wr.atomic.swap;
	} else if (traits & (WR_WRITES | WR_READS)) {
		wqe->remote.address = wr->wr.rdma.remote_addr;
		wqe->remote.rkey = wr->wr.rdma.rkey;
	}
	return 0;
}

static inline int set_inline_data(const struct qp *qp, struct send_wqe *wqe,
				  const struct ibv_send_wr *wr)
{
	int error = profile_of(qp)->behaviour.inline_counts_sges
			    ? check_sge_count(qp, wqe, wr->num_sge)
			    : 0;

	for (int i = 0; i < wr->num_sge && !error; i++)
		error = send_add_inline(qp, wqe, (void *)wr->sg_list[i].addr,
					wr->sg_list[i].length);
	return error;
}

static inline int build(const struct qp *qp, struct send_wqe *wqe, const struct ibv_send_wr *wr,
			uintptr_t site)
{
	const struct wr_info *info = wr_info(wr->opcode);
	int error;

	send_begin(qp, wqe, wr->wr_id, wr->opcode, wr->send_flags, site);
	if (!info->name)
		return refuse_send(qp, wqe, EINVAL, "the adapter has no opcode %d", wr->opcode);
	if (!send_room(qp))
		return send_refuse_full(qp, site);
	error = set_target(qp, wqe, wr);
	if (error || (info->traits & WR_LOCAL))
		return error;
	if ((wr->send_flags & IBV_SEND_INLINE) && (info->traits & (WR_SENDS | WR_WRITES)))
		return set_inline_data(qp, wqe, wr);
	error = send_set_gather_list(qp, wqe, wr->sg_list, wr->num_sge);
	if ((info->traits & WR_ATOMIC) && profile_of(qp)->behaviour.atomics_take_8_bytes)
		for (unsigned int i = 0; i < wqe->num_sge; i++)
			wqe->sge[i].length = wqe->sge[i].length ? sizeof(uint64_t) : 0;
	return error;
}

enum post_result send_submit(struct qp *qp, struct send_wqe *wqe, enum post_result start)
{
	size_t data = wqe->inline_length + wqe->num_sge * sizeof(struct ibv_sge);
	enum post_result result;

	wqe->ordinal = qp->posted++;
	result = start == POST_NEEDS_ENGINE ? start : shortcut_post(qp, wqe, start);
	if (result == POST_COMPLETED)
		return result;
	if (result == POST_DELIVERED)
		wqe->flags |= WQE_COMPLETION_ONLY;
	wqe->site = process_site(qp->queues.object.process, wqe->site);
	memcpy(sq_wqe(&qp->rings, qp->produced), wqe, SEND_WQE_HEADER + data);
	/* Orders the WQE and the tallies before the count. Pairs with the daemon's load of it. */
	atomic_store_explicit(&qp->rings.shared->produced, ++qp->produced, memory_order_release);
	return result;
}

void send_conclude(struct qp *qp, bool queued, uintptr_t site)
{
	empty_polls = 0;
	if (!queued)
		return;
	if (qp->queues.object.process->checked)
		tell_of_post(&qp->queues.object, true, site);
	else
		ring_doorbell(&qp->queues.object);
	atomic_store_explicit(&qp->queues.object.process->has_queued, true, memory_order_release);
	if (process_alert(qp->queues.object.process) & ALERT_DEAD)
		orphan_wake(cq_of(qp->ibv.send_cq));
}

/* Performs the run that begins with this request. Returns how many are now POST_DELIVERED. */
static uint32_t post_run(struct qp *qp, const struct ibv_send_wr *wr)
{
	struct run run;

	if (!run_begin(&run, qp, wr->opcode))
		return 0;
	while (wr && wr->opcode == run.opcode && wr->num_sge == 1 &&
	       run_add(&run, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr, wr->sg_list,
		       wr->send_flags & IBV_SEND_INLINE))
		wr = wr->next;
	return run_perform(&run);
}

/*
 * With the send lock held. `start` is how far the first request has come. Leaves `*list` at the
 * request that failed.
 */
__attribute__((noinline)) static int post_list(struct qp *qp, struct ibv_send_wr **list,
					       enum post_result start, bool *queued, uintptr_t site)
{
	struct ibv_send_wr *wr = *list;
	struct send_wqe wqe;
	uint32_t delivered = 0; /* of the requests from `wr` on */
	int error = 0;

	for (; wr && !(error = build(qp, &wqe, wr, site)); wr = wr->next) {
		if (!delivered && start == POST_READY && wr->next &&
		    makes_a_run(wr->opcode, wr->next->opcode))
			delivered = post_run(qp, wr);
		if (delivered) {
			start = POST_DELIVERED;
			delivered--;
		}
		*queued |= send_submit(qp, &wqe, start) != POST_COMPLETED;
		start = *queued ? POST_NEEDS_ENGINE : POST_READY;
	}
	*list = wr;
	return error;
}

ALWAYS_INLINE enum post_result post_quickly(struct qp *qp, const struct ibv_send_wr *wr)
{
	if (wr->opcode == IBV_WR_RDMA_WRITE)
		return quick_write(qp, wr);
	if (wr->opcode == IBV_WR_RDMA_READ)
		return quick_read(qp, wr);
	if (wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || wr->opcode == IBV_WR_ATOMIC_CMP_AND_SWP)
		return quick_atomic(qp, wr);
	return quick_send(qp, wr);
}

enum post_result send_quickly(struct qp *qp, const struct ibv_send_wr *wr)
{
	return post_quickly(qp, wr);
}

static int post_send(struct ibv_qp *ibv, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	struct qp *qp = qp_of(ibv);
	struct process *process = qp->queues.object.process;
	/* An open gate implies the rest of what send_check_qp() asks. */
	bool plain = !process_inherited(process) && !process_alert(process);
	enum post_result result = POST_READY;
	bool queued = false;
	bool locked;
	int error = plain ? 0 : send_check_qp(qp, "ibv_post_send", CALL_SITE, refusal_of(qp));

	if (error) {
		*bad = wr;
		return error;
	}
	locked = lock_if_threaded(&qp->send_lock);
	while (plain && wr && (result = post_quickly(qp, wr)) == POST_COMPLETED)
		wr = wr->next;
	if (wr && plain && result == POST_READY)
		error = check_state(qp, "ibv_post_send", CALL_SITE, refusal_of(qp));
	if (wr && !error)
		error = post_list(qp, &wr, result, &queued, CALL_SITE);
	unlock_if(locked, &qp->send_lock);
	send_conclude(qp, queued, CALL_SITE);
	if (error)
		*bad = wr;
	return verb_result(error);
}

static int bind_mw(struct ibv_qp *ibv, struct ibv_mw *mw, struct ibv_mw_bind *bind)
{
	struct qp *qp = qp_of(ibv);
	int error = send_check_qp(qp, "ibv_bind_mw", CALL_SITE, refusal_of(qp));
	struct send_wqe wqe = { 0 };

	if (error)
		return error;
	send_begin(qp, &wqe, bind->wr_id, IBV_WR_BIND_MW, bind->send_flags, CALL_SITE);
	pthread_mutex_lock(&qp->send_lock);
	error = send_room(qp) ? send_set_bind(&wqe, mw, IBV_MW_TYPE_1, ibv_inc_rkey(mw->rkey),
					      &bind->bind_info)
			      : send_refuse_full(qp, CALL_SITE);
	if (!error) {
		send_submit(qp, &wqe, POST_NEEDS_ENGINE);
		mw->rkey = wqe.bind.rkey;
	}
	pthread_mutex_unlock(&qp->send_lock);
	send_conclude(qp, !error, CALL_SITE);
	return verb_result(error);
}

void set_send_ops(struct verbs_context *verbs)
{
	verbs->context.ops.post_send = post_send;
	verbs->context.ops.bind_mw = bind_mw;
}
