#include "preload/datapath/sweep.h"

#include "preload/datapath/deferred.h"
#include "preload/datapath/poll.h"
#include "preload/objects/qp.h"
#include "preload/objects/srq.h"

void cq_land_all(struct cq *cq)
{
	pthread_mutex_lock(&cq->lock);
	cq_await_landing(cq);
	pthread_mutex_unlock(&cq->lock);
}

/*
 * How many slots may be rearranged: at least all that were pushed before this call. The daemon may
 * still read the one at the tail, and any whose payload has been deferred since.
 */
static uint32_t count_movable(struct cq *cq)
{
	uint32_t count;

	cq_await_landing(cq);
	count = cq_distance(cq->position, cq_fix_tail(cq->ring.shared));
	if (count > cq->ring.mask)
		return 0;
	for (uint32_t i = 0; i < count; i++) {
		const struct cqe *cqe = cq_entry(&cq->ring, cq->position + i);

		if (cqe && cqe_is_deferred(cqe))
			return i;
	}
	return count;
}

/* The entries that stay move towards the tail, so that the room of the others is free at once. */
void cq_purge(struct cq *cq, uint32_t qpn, uint32_t srq)
{
	uint32_t count = count_movable(cq);
	uint32_t kept = count;

	for (uint32_t i = count; i--;) {
		const struct cqe *cqe = cq_entry(&cq->ring, cq->position + i);
		struct cqe *place;

		if (!cqe)
			continue;
		if (qpn ? cqe->qpn == qpn : cqe->queue == srq) {
			struct receive_queue *rq =
				cqe->flags & CQE_RECEIVE ? cqe_receive_queue(cq, cqe) : NULL;

			if (rq)
				rq->busy[cqe->wqe] = 0;
			continue;
		}
		do
			place = cq_entry(&cq->ring, cq->position + --kept);
		while (!place && kept > i);
		if (place && place != cqe)
			*place = *cqe;
	}
	cq->position += kept;
	cq_publish(cq);
}

static bool wqe_names(const struct rq_ring *ring, uint32_t slot, uint32_t key)
{
	struct recv_wqe wqe;

	rq_copy_wqe(ring, slot, &wqe);
	for (uint32_t i = 0; i < wqe.num_sge; i++)
		if (wqe.sge[i].lkey == key)
			return true;
	return false;
}

/*
 * Sets the usable bytes of the receives that name the key to 0, which leaves them to the engine. A
 * sender reads that word under the CQ's lock, so once the lock has been free none acts on the old
 * one.
 */
static void withdraw_room(struct receive_queue *rq, uint32_t key)
{
	if (!rq->depth)
		return;
	pthread_mutex_lock(&rq->lock);
	for (uint32_t i = 1; i <= rq->posted - rq->ring.shared->taken && i <= rq->depth; i++) {
		_Atomic uint64_t *room = rq_room(&rq->ring, rq->posted - i);

		if (wqe_names(&rq->ring, rq_slot(&rq->ring, *room), key))
			*room = (uint32_t)*room;
	}
	pthread_mutex_unlock(&rq->lock);
}

uint32_t forget_key_user(const struct keys *keys, uint32_t key)
{
	struct key_use *use = &keys->uses[key_index(key)];
	uint32_t region = atomic_fetch_add_explicit(&use->regions, 1, memory_order_relaxed) + 1;

	/* Pairs with key_user(): whoever finds the record gone finds the count changed. */
	atomic_store_explicit(&use->user, NO_OBJECT, memory_order_release);
	return region;
}

/*
 * The key is gone already, so another thread's region may have its slot by now. The record is read
 * by a write, which pairs with note_key_user(): that comes before a check of the key.
 */
static uint32_t key_user(const struct keys *keys, uint32_t key, uint32_t region)
{
	struct key_use *use = &keys->uses[key_index(key)];
	uint32_t user = atomic_fetch_add(&use->user, 0);

	return atomic_load_explicit(&use->regions, memory_order_relaxed) == region ? user
										   : MANY_QUEUES;
}

void revoke_receives(struct process *process, const struct keys *keys, uint32_t key,
		     uint32_t region)
{
	uint32_t user = key_user(keys, key, region);
	struct queues *queues;
	struct srq *srq;
	struct qp *qp;
	struct cq *cq;

	if (user == NO_OBJECT)
		return;
	pthread_mutex_lock(&process->lock);
	queues = user == MANY_QUEUES ? NULL : process->queues[user];
	if (queues)
		withdraw_room(&queues->rq, key);
	if (user == MANY_QUEUES) {
		LIST_FOREACH(qp, &process->qps, link)
			withdraw_room(&qp->queues.rq, key);
		LIST_FOREACH(srq, &process->srqs, link)
			withdraw_room(&srq->queues.rq, key);
	}
	if (queues && queues->recv_cq)
		cq_land_all(queues->recv_cq);
	else if (queues || user == MANY_QUEUES)
		LIST_FOREACH(cq, &process->cqs, link)
			cq_land_all(cq);
	pthread_mutex_unlock(&process->lock);
}
