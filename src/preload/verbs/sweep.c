/* What becomes of unpolled entries when a key, a QP or an SRQ goes away. */
#include <sys/syscall.h>
#include <unistd.h>

#include "preload/verbs/queues.h"

static struct cqe *full_entry(const struct cq *cq, uint32_t position)
{
	struct cq_slot *slot = cq_slot(&cq->ring, position);

	return slot->word == slot_word(position, SLOT_FULL) ? &slot->cqe : NULL;
}

/*
 * How many slots lie before the tail, once every push that has begun is over. The daemon may still
 * read the one at the tail itself.
 */
static uint32_t settle(const struct cq *cq)
{
	uint64_t tail = cq_fix_tail(cq->ring.shared);
	uint32_t count;

	if (tail & CQ_LOCKED) {
		struct call call;

		call_init(&call, VERBS_SETTLE_CQ, cq->object.handle, 0);
		call_daemon(cq->object.process, &call);
		tail = cq_fix_tail(cq->ring.shared);
	}
	count = cq_distance(cq->position, tail);
	return count <= cq->ring.mask ? count : 0;
}

/* `context` is a handle on our own memory, opened on first need; -1 before. */
static void copy_by_handle(uint64_t to, const void *from, size_t length, void *context)
{
	int *handle = context;

	if (*handle == -1)
		*handle = session_open_memory();
	if (*handle >= 0)
		syscall(SYS_pwrite64, *handle, from, length, to);
	else
		__builtin_memcpy((void *)to, from, length);
}

void cq_land_all(struct cq *cq)
{
	int handle = -1;

	pthread_mutex_lock(&cq->lock);
	for (uint32_t i = 0, count = settle(cq); i < count; i++) {
		struct cqe *cqe = full_entry(cq, cq->position + i);
		struct receive_queue *rq;

		if (!cqe || !(cqe->flags & (CQE_IN_SLOT | CQE_IN_RING)))
			continue;
		rq = cqe_receive_queue(cq, cqe);
		if (rq)
			cqe_land(cq, cqe, rq, copy_by_handle, &handle);
		cqe->flags &= ~(CQE_IN_SLOT | CQE_IN_RING);
	}
	pthread_mutex_unlock(&cq->lock);
	if (handle >= 0)
		close(handle);
}

/* The entries that stay move towards the tail, so that the room of the others is free at once. */
void cq_purge(struct cq *cq, uint32_t qpn, uint32_t srq)
{
	uint32_t count = settle(cq);
	uint32_t kept = count;

	for (uint32_t i = count; i--;) {
		const struct cqe *cqe = full_entry(cq, cq->position + i);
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
			place = full_entry(cq, cq->position + --kept);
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

/* A sender reads the room under the CQ's lock, so once that is settled none sees the old word. */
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

void revoke_receives(struct process *process, uint32_t key)
{
	uint32_t user = atomic_exchange(&process->key_users[key_index(key)], NO_HANDLE);
	struct queues *queues;
	struct srq *srq;
	struct qp *qp;
	struct cq *cq;

	if (user == NO_HANDLE)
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
