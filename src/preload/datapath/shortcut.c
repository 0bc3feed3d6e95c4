#include "preload/datapath/shortcut.h"

#include <string.h>

#include "preload/datapath/send.h"
#include "preload/datapath/shortcut_deliver.h"
#include "preload/datapath/shortcut_memory.h"
#include "preload/datapath/shortcut_push.h"
#include "preload/datapath/wait.h"
#include "preload/datapath/wake.h"

static inline bool find_buffers(struct attempt *attempt, unsigned int traits)
{
	const struct send_wqe *wqe = attempt->wqe;
	const struct queues *queues = &attempt->qp->queues;
	uint32_t rights = traits & (WR_READS | WR_ATOMIC) ? IBV_ACCESS_LOCAL_WRITE : 0;

	if (wqe->flags & IBV_SEND_INLINE)
		attempt->buffers[attempt->count++] =
			(struct iovec){ (void *)wqe->data, wqe->inline_length };
	for (unsigned int i = 0; i < wqe->num_sge; i++) {
		const struct ibv_sge *sge = &wqe->sge[i];
		struct local_buffer local;

		if (!sge->length)
			continue;
		if (key_resolve_local(queues->keys.table, queues->pd, sge, rights, &local) !=
		    KEY_OK)
			return false;
		attempt->on_demand |= local.flags & IBV_ACCESS_ON_DEMAND;
		attempt->buffers[attempt->count++] =
			(struct iovec){ (void *)local.address, sge->length };
	}
	return true;
}

static enum post_result reach_memory(struct attempt *attempt, const struct wr_info *info)
{
	const struct destination *destination = attempt->destination;
	const struct send_wqe *wqe = attempt->wqe;
	struct key_access remote = remote_access(destination, info->access, wqe->remote.rkey,
						 wqe->remote.address, attempt->length);
	bool immediate = info->traits & WR_IMMEDIATE;

	if (!(destination->info.access & info->access) || (immediate && !destination->rq.shared))
		return POST_NEEDS_ENGINE;
	if ((wqe->opcode == IBV_WR_ATOMIC_WRITE || (info->traits & WR_ATOMIC)) && remote.iova % 8)
		return POST_NEEDS_ENGINE;
	shortcut_discourage_deferral(destination);
	if (!shortcut_await_landing(attempt))
		return POST_NEEDS_ENGINE;
	if (info->traits & WR_ATOMIC)
		return shortcut_atomic(attempt, &remote);
	if (attempt->progress != POST_PLACED) {
		uint32_t ordinal;
		uint64_t room;
		enum post_result found =
			immediate ? peek_receive(destination, &ordinal, &room) : POST_READY;

		if (found != POST_READY)
			return found;
		if (attempt->length &&
		    !(info->traits & WR_READS ? shortcut_read(attempt, &remote)
					      : shortcut_write(attempt, &remote, 0)))
			return POST_NEEDS_ENGINE;
		attempt->progress = POST_PLACED;
	}
	return immediate ? shortcut_deliver(attempt) : POST_DELIVERED;
}

static inline enum post_result try_once(struct attempt *attempt, const struct wr_info *info)
{
	enum post_result result = POST_NEEDS_ENGINE;

	enter(attempt->qp);
	if (destination_is_open(attempt->destination))
		result = info->traits & WR_SENDS ? shortcut_deliver(attempt)
						 : reach_memory(attempt, info);
	leave(attempt->qp);
	return result;
}

/* What a request has waited for so far. */
struct waits {
	struct wait peer;
	struct wait byte_ring;
	bool lock_taken; /* by the daemon, at our request */
};

/* A poster that has kept the lock for so long is stopped, or has no CPU. */
static bool have_lock_taken(struct attempt *attempt, struct waits *waits)
{
	struct destination *destination = attempt->destination;

	if (waits->lock_taken || !destination->rq.shared || !destination_is_locked(destination))
		return false;
	waits->lock_taken = true;
	return destination_request(attempt->qp, destination, NEED_LOCK);
}

/* Returns whether to try again. */
COLD static bool await_peer(struct attempt *attempt, enum post_result result, struct waits *waits)
{
	struct qp *qp = attempt->qp;
	bool own = attempt->destination->peer->page == qp->queues.object.process->page;

	if (result == POST_NO_BYTES) {
		attempt->ring_full = !wait_more(&waits->byte_ring,
						own ? WAIT_FOR_OWN_PROCESS : WAIT_FOR_BYTE_RING,
						&(uint64_t){ 0 });
		return true;
	}
	if (result == POST_NO_RECEIVE)
		return attempt->destination->info.waits_for_receive &&
		       wait_more(&waits->peer, own ? WAIT_FOR_OWN_PROCESS : WAIT_FOR_RECEIVE,
				 &qp->backoff.until);
	return wait_more(&waits->peer, own ? WAIT_FOR_OWN_PROCESS : WAIT_FOR_PEER_CQ,
			 &qp->backoff.until) ||
	       have_lock_taken(attempt, waits);
}

static inline enum post_result perform(struct attempt *attempt, const struct wr_info *info)
{
	struct waits waits = { 0 };
	enum post_result result;

	do
		result = try_once(attempt, info);
	while (post_is_blocked(result) && await_peer(attempt, result, &waits));
	/* The next requests may well need the engine too, and then waiting for it gains nothing. */
	if (result == POST_NEEDS_ENGINE)
		wait_skip(WAIT_FOR_ENGINE, &attempt->qp->backoff);
	else if (result == POST_DELIVERED)
		attempt->qp->backoff.waits_to_skip = 0;
	return result;
}

/*
 * A request may not pass those that are queued, so it waits for the engine to finish them. It waits
 * for as long as they go on completing, or a program that keeps its queue full would never get back
 * to the shortcut. The load of `consumed` pairs with the daemon's release of it, which follows the
 * requests' effects and any change to the gate.
 */
COLD static bool await_engine(struct qp *qp, const struct destination *destination)
{
	uint32_t consumed;

	if (wait_is_skipped(&qp->backoff))
		return false;
	while ((consumed = qp->rings.shared->consumed) != qp->produced) {
		const struct send_wqe *oldest = sq_wqe(&qp->rings, consumed);
		uint64_t length = oldest->num_sge <= qp->rings.shape.max_send_sge
					  ? send_wqe_length(oldest)
					  : 0;
		struct wait wait = { .bytes = length };

		while (qp->rings.shared->consumed == consumed)
			if (!destination_is_open(destination) ||
			    !wait_more(&wait, WAIT_FOR_ENGINE, &qp->backoff.until))
				return false;
	}
	return true;
}

static inline bool queue_drains(struct qp *qp, const struct destination *destination)
{
	return qp->rings.shared->consumed == qp->produced || await_engine(qp, destination);
}

static inline enum post_result complete(struct attempt *attempt)
{
	struct qp *qp = attempt->qp;
	struct wait wait = { 0 };
	enum post_result result;

	/* An earlier request of its run has left its completion to the daemon. */
	if (qp->rings.shared->consumed != qp->produced)
		return POST_DELIVERED;
	do
		result = complete_once(attempt);
	while (result == POST_BUSY && wait_more(&wait, WAIT_FOR_OWN_PROCESS, &qp->backoff.until));
	return result == POST_COMPLETED ? result : POST_DELIVERED;
}

/* Returns POST_DELIVERED, or why the request must be queued. */
static enum post_result carry(struct attempt *attempt, struct send_wqe *wqe, uint64_t length)
{
	const struct wr_info *info = wr_info(wqe->opcode);
	struct qp *qp = attempt->qp;
	enum post_result result;

	if ((info->traits & (WR_LOCAL | WR_INVALIDATES)) ||
	    !(info->qp_types & (1U << qp->ibv.qp_type)) ||
	    (process_alert(qp->queues.object.process) & ALERT_DEAD))
		return POST_NEEDS_ENGINE;
	attempt->destination = destination_find(qp, wqe);
	if (!attempt->destination ||
	    wr_check(qp->ibv.qp_type, wqe->opcode, length, attempt->destination->info.mtu,
		     process_profile(qp->queues.object.process)->limits.message) ||
	    !find_buffers(attempt, info->traits) || !queue_drains(qp, attempt->destination))
		return POST_NEEDS_ENGINE;
	result = perform(attempt, info);
	/* The engine may run much later, and must not give the receiver that time for nothing. */
	if (result == POST_NO_RECEIVE && !attempt->destination->info.waits_for_receive)
		wqe->flags |= WQE_FOUND_NO_RECEIVE;
	if (result != POST_DELIVERED)
		return result;
	count(attempt, info->traits);
	if (attempt->destination->info.announce)
		ring_doorbell(&qp->queues.object);
	attempt->destination->info.announce = false;
	return POST_DELIVERED;
}

enum post_result shortcut_post(struct qp *qp, struct send_wqe *wqe, enum post_result start)
{
	const struct wr_info *info = wr_info(wqe->opcode);
	uint64_t length = send_wqe_length(wqe);
	struct iovec buffers[LIMIT_SGE];
	struct attempt attempt = {
		.qp = qp,
		.wqe = wqe,
		.length = length,
		.completion = info->completion,
		.datagram = qp->ibv.qp_type == IBV_QPT_UD,
		.progress = start,
		.buffers = buffers,
	};
	enum post_result result = start == POST_DELIVERED ? start : carry(&attempt, wqe, length);

	if (result != POST_DELIVERED)
		return result;
	result = wqe->flags & IBV_SEND_SIGNALED ? complete(&attempt) : POST_COMPLETED;
	if (attempt.owed)
		wake_consumers(qp, attempt.destination);
	return result;
}
