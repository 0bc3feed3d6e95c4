#include "preload/datapath/orphan.h"

#include <string.h>

#include "ipc/ticket.h"
#include "preload/datapath/poll.h"
#include "preload/objects/channel.h"
#include "preload/objects/qp.h"

/* The oldest queued request that has had no completion, or NULL. */
static const struct send_wqe *next_send(struct qp *qp)
{
	uint32_t consumed = qp->rings.shared->consumed;

	if ((int32_t)(consumed - qp->flushed) > 0 && (int32_t)(qp->produced - consumed) >= 0)
		qp->flushed = consumed;
	for (; qp->flushed != qp->produced; qp->flushed++) {
		const struct send_wqe *wqe = sq_wqe(&qp->rings, qp->flushed);

		if (qp->produced - qp->flushed <= qp->rings.shape.send_slots &&
		    (int32_t)(wqe->ordinal - qp->queues.retired) >= 0)
			return wqe;
	}
	return NULL;
}

/* With `wc` NULL these two only tell whether there may be something to flush. */
static bool flush_send(struct qp *qp, struct ibv_wc *wc)
{
	const struct send_wqe *wqe;

	/* A program may poll inside its own batch of ibv_wr_*(). Its turn then comes later. */
	if (pthread_mutex_trylock(&qp->send_lock))
		return !wc;
	wqe = next_send(qp);
	if (wqe && wc) {
		*wc = (struct ibv_wc){
			.wr_id = wqe->wr_id,
			.status = wqe->flags & WQE_COMPLETION_ONLY ? IBV_WC_SUCCESS
								   : IBV_WC_WR_FLUSH_ERR,
			.opcode = wr_info(wqe->opcode)->completion,
			.byte_len = send_wqe_length(wqe),
			.qp_num = qp->ibv.qp_num,
		};
		qp->queues.retired = wqe->ordinal + 1;
	}
	pthread_mutex_unlock(&qp->send_lock);
	return wqe;
}

/* A QP's own receives use the slots in turn, so the oldest follows the newest. */
static bool flush_receive(struct qp *qp, struct ibv_wc *wc)
{
	struct receive_queue *rq = &qp->queues.rq;
	uint32_t slot = 0;
	bool found = false;

	pthread_mutex_lock(&rq->lock);
	for (uint32_t i = 0; i < rq->depth && !found; i++) {
		slot = (rq->next_slot + i) % rq->depth;
		found = rq->busy[slot];
	}
	if (found && wc) {
		*wc = (struct ibv_wc){
			.wr_id = rq_wqe(&rq->ring, slot)->wr_id,
			.status = IBV_WC_WR_FLUSH_ERR,
			.opcode = IBV_WC_RECV,
			.qp_num = qp->ibv.qp_num,
		};
		rq->busy[slot] = 0;
	}
	pthread_mutex_unlock(&rq->lock);
	return found;
}

static bool flush(struct cq *cq, struct qp *qp, struct ibv_wc *wc)
{
	return (qp->ibv.send_cq == &cq->ibv && flush_send(qp, wc)) ||
	       (qp->ibv.recv_cq == &cq->ibv && flush_receive(qp, wc));
}

int orphan_poll(struct cq *cq, int count, struct ibv_wc *wc, uint64_t *timestamp)
{
	struct process *process = cq->object.process;
	struct qp *qp;
	int taken;

	pthread_mutex_lock(&process->lock);
	pthread_mutex_lock(&cq->lock);
	taken = cq_take(cq, count, wc, timestamp);
	LIST_FOREACH(qp, &process->qps, link)
		for (; taken < count && flush(cq, qp, &wc[taken]); taken++)
			*timestamp = adapter_clock();
	pthread_mutex_unlock(&cq->lock);
	pthread_mutex_unlock(&process->lock);
	if (taken)
		session_heed_stop();
	return taken;
}

/* With the process's lock held. */
static bool has_work(struct cq *cq)
{
	struct qp *qp;
	bool work;

	pthread_mutex_lock(&cq->lock);
	work = cq_holds_entry(&cq->ring, cq->position, false);
	LIST_FOREACH(qp, &cq->object.process->qps, link)
		work = work || flush(cq, qp, NULL);
	pthread_mutex_unlock(&cq->lock);
	return work;
}

bool orphan_take_event(struct cq *cq)
{
	struct cq_shared *shared = cq->ring.shared;
	uint32_t fired;

	if (has_work(cq))
		cq_fire_anyway(shared);
	fired = firings_in(shared->notify);
	/* That ends a ticket too, whose poster may never finish it. */
	return atomic_exchange(&shared->delivered, fired) != fired;
}

void orphan_wake(struct cq *cq)
{
	struct process *process = cq->object.process;
	struct event_socket *socket;

	if (!cq->ibv.channel)
		return;
	socket = &channel_of(cq->ibv.channel)->socket;
	pthread_mutex_lock(&process->lock);
	/* Until the swap the socket is at its end, and its reader looks at every CQ. */
	if (private_fd_valid(&socket->stand_in) && orphan_take_event(cq))
		event_socket_write(socket, &(struct event_record){ .cookie = (uintptr_t)cq });
	pthread_mutex_unlock(&process->lock);
}
