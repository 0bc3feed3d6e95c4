#include "preload/datapath/receive.h"

#include <stdlib.h>
#include <sys/param.h>

#include "preload/datapath/orphan.h"
#include "preload/objects/qp.h"
#include "preload/objects/srq.h"

int receive_queue_init(struct receive_queue *rq, struct rq_ring ring, uint32_t depth)
{
	*rq = (struct receive_queue){
		.ring = ring,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.depth = depth,
		.busy = calloc(MAX(ring.shape.slots, 1), 1),
	};
	return rq->busy ? 0 : ENOMEM;
}

void receive_queue_free(struct receive_queue *rq)
{
	free((void *)rq->busy);
}

/*
 * Records that the queue's receives may name the key. This is ordered before the check of the key.
 * It pairs with revoke_receives(), which reads the record once the key is gone, and so finds every
 * receive that passed the check.
 */
static inline void note_key_user(const struct queues *queues, uint32_t key)
{
	_Atomic uint32_t *user = &queues->keys.uses[key_index(key)].user;
	uint32_t known = atomic_load_explicit(user, memory_order_relaxed);

	while (known != queues->object.id && known != MANY_QUEUES &&
	       !atomic_compare_exchange_weak(user, &known, known ? MANY_QUEUES : queues->object.id))
		;
}

/*
 * Whether a payload may be copied to the buffer by its address. If so, adds its region's flags to
 * `*flags`. An on-demand region counts as shared, so its payloads are placed, which checks the
 * pages.
 */
ALWAYS_INLINE bool is_plain(const struct queues *queues, const struct ibv_sge *sge, uint32_t *flags)
{
	struct local_buffer buffer;

	note_key_user(queues, sge->lkey);
	if (key_resolve_local(queues->keys.table, queues->pd, sge, IBV_ACCESS_LOCAL_WRITE,
			      &buffer) != KEY_OK)
		return false;
	*flags |= buffer.flags;
	return buffer.address == sge->addr;
}

static inline bool find_slot(struct receive_queue *rq, uint32_t *slot)
{
	for (uint32_t i = 0; i < rq->depth; i++) {
		*slot = rq->next_slot;
		rq->next_slot = *slot + 1 < rq->depth ? *slot + 1 : 0;
		/* Acquire: pairs with the release by which a poll frees the slot. */
		if (!atomic_load_explicit(&rq->busy[*slot], memory_order_acquire))
			return true;
	}
	return false;
}

ALWAYS_INLINE int post_one(struct queues *queues, const struct ibv_recv_wr *wr, uintptr_t site)
{
	struct receive_queue *rq = &queues->rq;
	struct recv_wqe *wqe;
	uint64_t usable = 0;
	bool plain = true;
	uint32_t slot, flags = 0;

	if ((uint32_t)wr->num_sge > rq->ring.shape.max_sge)
		return refuse(queues->object.process, "ibv_post_recv", site, EINVAL,
			      "num_sge is %d, more than the %u that the queue was created for",
			      wr->num_sge, rq->ring.shape.max_sge);
	if (!find_slot(rq, &slot))
		return refuse_at_limit(
			queues->object.process, "ibv_post_recv", site, ENOMEM,
			"the queue is full, with %u receives whose completions have not been polled",
			rq->depth);
	wqe = rq_wqe(&rq->ring, slot);
	wqe->wr_id = wr->wr_id;
	wqe->site = site;
	wqe->num_sge = wr->num_sge;
	for (int i = 0; i < wr->num_sge; i++) {
		wqe->sge[i] = wr->sg_list[i];
		plain = plain &&
			(!wr->sg_list[i].length || is_plain(queues, &wr->sg_list[i], &flags));
		usable += plain ? wr->sg_list[i].length : 0;
	}
	/* Each release orders the WQE before it: the first for a poll, the second for rq_peek(). */
	atomic_store_explicit(&rq->busy[slot], 1, memory_order_release);
	atomic_store_explicit(
		rq_room(&rq->ring, rq->posted),
		rq_room_word(&rq->ring, rq->posted, slot, MIN(usable, LIMIT_MESSAGE)) |
			(flags & KEY_SHARED ? ROOM_SHARED : 0),
		memory_order_release);
	rq->posted++;
	prefetch_for_writing(rq_room(&rq->ring, rq->posted + 8));
	return 0;
}

ALWAYS_INLINE int post_each(struct queues *queues, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad,
			    uintptr_t site)
{
	bool locked = lock_if_threaded(&queues->rq.lock);
	int error = 0;

	while (wr && !(error = post_one(queues, wr, site)))
		wr = wr->next;
	unlock_if(locked, &queues->rq.lock);
	if (error)
		*bad = wr;
	return verb_result(error);
}

__attribute__((noinline)) static int post_explained(struct queues *queues, struct ibv_recv_wr *wr,
						    struct ibv_recv_wr **bad, uintptr_t site)
{
	int error = post_each(queues, wr, bad, site_of_user(site));

	if (queues->object.process->checked)
		tell_of_post(&queues->object, false, site);
	return verb_result(error);
}

ALWAYS_INLINE int post_list(struct queues *queues, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad,
			    uintptr_t site)
{
	return __builtin_expect(queues->object.process->explained, false)
		       ? post_explained(queues, wr, bad, site)
		       : post_each(queues, wr, bad, site);
}

static int post_recv(struct ibv_qp *ibv, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	struct qp *qp = qp_of(ibv);
	struct process *process = qp->queues.object.process;
	int error = process_check(&qp->queues.object, "ibv_post_recv", CALL_SITE);

	if (!error && (ibv->srq || !ibv->recv_cq))
		error = refuse(process, "ibv_post_recv", CALL_SITE, EINVAL,
			       "the QP has no receive queue of its own");
	if (!error && qp->rings.shared->state == IBV_QPS_RESET)
		error = refuse(process, "ibv_post_recv", CALL_SITE, EINVAL, "the QP is in RESET");
	if (error) {
		*bad = wr;
		return error;
	}
	error = post_list(&qp->queues, wr, bad, CALL_SITE);
	/*
	 * Orders the new receives before our load of the state. It pairs with the daemon, which
	 * stores ERR and then looks for receives to flush: one of us sees the other.
	 */
	full_fence();
	if (process_alert(process) & ALERT_DEAD)
		orphan_wake(qp->queues.recv_cq);
	else if (qp->rings.shared->state == IBV_QPS_ERR)
		ring_doorbell(&qp->queues.object);
	return error;
}

static int post_srq_recv(struct ibv_srq *ibv, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	struct queues *queues = &srq_of(ibv)->queues;
	int error = process_check(&queues->object, "ibv_post_srq_recv", CALL_SITE);

	if (error) {
		*bad = wr;
		return error;
	}
	return post_list(queues, wr, bad, CALL_SITE);
}

void set_receive_ops(struct verbs_context *verbs)
{
	verbs->context.ops.post_recv = post_recv;
	verbs->context.ops.post_srq_recv = post_srq_recv;
}
