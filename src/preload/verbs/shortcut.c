#include "preload/verbs/shortcut.h"

#include <string.h>

#include "preload/verbs/patience.h"
#include "preload/verbs/send.h"
#include "preload/verbs/shortcut_push.h"

/* Waiting is only latency; giving up may cost an RNR delay, or a datagram. In nanoseconds. */
enum {
	PATIENCE = 1000 * 1000,
	/* With a process that has work to do, and only needs its turn. */
	PATIENCE_FOR_A_CPU = 200 * 1000 * 1000,
	PATIENCE_PER_BYTE = 2,
	PATIENCE_ALONE = 50 * 1000, /* the thread that would help may well be this one */
};

enum {
	HURRIED_POSTS = 32
};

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
		struct key_access access = { sge->lkey, queues->pd, rights,
					     0,		sge->addr,  sge->length };
		struct key_grant grant;

		if (!sge->length)
			continue;
		if (key_check(queues->object.process->keys, &access, &grant) != KEY_OK)
			return false;
		attempt->on_demand |= grant.flags & IBV_ACCESS_ON_DEMAND;
		attempt->buffers[attempt->count++] =
			(struct iovec){ (void *)key_translate(&grant, sge->addr), sge->length };
	}
	return true;
}

static enum outcome reach_memory(struct attempt *attempt, const struct wr_info *info)
{
	const struct route *route = attempt->route;
	const struct send_wqe *wqe = attempt->wqe;
	struct key_access remote = { wqe->remote.rkey, route->info.pd,	    info->access,
				     route->info.qpn,  wqe->remote.address, attempt->length };
	bool immediate = info->traits & WR_IMMEDIATE;

	if (!(route->info.access & info->access) || (immediate && !route->rq.shared))
		return OUTCOME_GIVE_UP;
	if ((wqe->opcode == IBV_WR_ATOMIC_WRITE || (info->traits & WR_ATOMIC)) && remote.iova % 8)
		return OUTCOME_GIVE_UP;
	if (info->traits & WR_ATOMIC)
		return shortcut_atomic(attempt, &remote);
	if (!attempt->placed) {
		if (immediate && !shortcut_has_receive(route))
			return OUTCOME_WAIT;
		if (attempt->length &&
		    !(info->traits & WR_READS ? shortcut_read(attempt, &remote)
					      : shortcut_write(attempt, &remote, 0)))
			return OUTCOME_GIVE_UP;
		attempt->placed = true;
	}
	return immediate ? shortcut_deliver(attempt) : OUTCOME_DONE;
}

static inline enum outcome try_once(struct attempt *attempt, const struct wr_info *info)
{
	enum outcome outcome = OUTCOME_GIVE_UP;

	enter(attempt->qp);
	if (route_is_open(attempt->route))
		outcome = info->traits & WR_SENDS ? shortcut_deliver(attempt)
						  : reach_memory(attempt, info);
	leave(attempt->qp);
	return outcome;
}

/* The two things that a request may wait for, each with a limit of its own. */
struct waits {
	struct patience receiver; /* to let go of its own CQ's lock */
	struct patience rest;
};

/* A receiver that holds its own lock needs a CPU before it can poll, whichever path we take. */
COLD static bool await_peer(const struct attempt *attempt, struct waits *waits)
{
	const struct route *route = attempt->route;
	struct qp *qp = attempt->qp;

	if (route->peer->page == qp->queues.object.process->page)
		return patience_wait(&waits->rest, PATIENCE_ALONE, &qp->sulk_until);
	if (route->rq.shared && cq_held_by_owner(&route->cq.ring))
		return patience_wait(&waits->receiver, PATIENCE_FOR_A_CPU, &qp->sulk_until);
	return patience_wait(&waits->rest, PATIENCE, &qp->sulk_until);
}

static inline bool perform(struct attempt *attempt, const struct wr_info *info)
{
	struct qp *qp = attempt->qp;
	struct waits waits = { 0 };
	enum outcome outcome;

	while ((outcome = try_once(attempt, info)) == OUTCOME_WAIT)
		if (!await_peer(attempt, &waits))
			return false;
	/* The next request may well be of the same kind, and then waiting for it gains nothing. */
	qp->hurried = outcome == OUTCOME_DONE ? 0 : HURRIED_POSTS;
	return outcome == OUTCOME_DONE;
}

/*
 * The way back from the engine: a request may not pass those that are queued. We wait for as long
 * as they go on completing, or a program that keeps its queue full would never come back. While the
 * gate is open the engine waits for nothing but a CPU, so the limit is for a stopped daemon.
 */
COLD static bool await_engine(struct qp *qp, const struct route *route)
{
	uint32_t consumed;

	if (qp->hurried) {
		qp->hurried--;
		return false;
	}
	while ((consumed = qp->rings.shared->consumed) != qp->produced) {
		const struct send_wqe *oldest = sq_wqe(&qp->rings, consumed);
		uint64_t length = oldest->num_sge <= qp->rings.shape.max_send_sge
					  ? send_wqe_length(oldest)
					  : 0;
		uint64_t limit = PATIENCE_FOR_A_CPU + length * PATIENCE_PER_BYTE;
		struct patience patience = { 0 };

		while (qp->rings.shared->consumed == consumed)
			if (!route_is_open(route) ||
			    !patience_wait(&patience, limit, &qp->sulk_until))
				return false;
	}
	return true;
}

static inline bool queue_drains(struct qp *qp, const struct route *route)
{
	return qp->rings.shared->consumed == qp->produced || await_engine(qp, route);
}

static inline bool complete(struct attempt *attempt)
{
	struct qp *qp = attempt->qp;
	struct patience patience = { 0 };
	enum cq_try result;

	do
		result = complete_once(attempt);
	while (result == CQ_BUSY && patience_wait(&patience, PATIENCE_ALONE, &qp->sulk_until));
	return result == CQ_CLAIMED;
}

/* Appends a request's bytes, if it is a WRITE that goes on where `merged` ends. */
static bool append(const struct qp *qp, struct send_wqe *merged, const struct ibv_send_wr *wr)
{
	const struct ibv_sge *sge = wr->sg_list;
	struct iovec buffer;

	if (wr->opcode != IBV_WR_RDMA_WRITE || wr->num_sge != 1 ||
	    wr->wr.rdma.rkey != merged->remote.rkey ||
	    wr->wr.rdma.remote_addr != merged->remote.address + merged->inline_length ||
	    sge->length > sizeof(merged->data) - merged->inline_length)
		return false;
	if (!send_find_buffer(qp, wr, &buffer))
		return false;
	memcpy(merged->data + merged->inline_length, buffer.iov_base, buffer.iov_len);
	merged->inline_length += sge->length;
	return true;
}

void shortcut_merge(struct qp *qp, const struct send_wqe *first, const struct ibv_send_wr *list,
		    uint32_t room)
{
	struct iovec buffer;
	struct attempt attempt = { .qp = qp, .count = 1, .buffers = &buffer };
	struct send_wqe merged;
	uint32_t count = 0;

	if (qp->ibv.qp_type == IBV_QPT_UD ||
	    (process_alert(qp->queues.object.process) & ALERT_DEAD))
		return;
	attempt.route = route_find(qp, first);
	if (!attempt.route || !shortcut_may_merge(attempt.route, first->remote.rkey) ||
	    qp->rings.shared->consumed != qp->produced)
		return;
	memcpy(&merged, first, SEND_WQE_HEADER);
	merged.inline_length = 0;
	for (; list && count < room && append(qp, &merged, list); list = list->next)
		count++;
	attempt.wqe = &merged;
	attempt.length = merged.inline_length;
	buffer = (struct iovec){ merged.data, merged.inline_length };
	if (count > 1 && try_once(&attempt, wr_info(IBV_WR_RDMA_WRITE)) == OUTCOME_DONE)
		qp->merged = count;
}

static bool carry(struct attempt *attempt, const struct wr_info *info, uint64_t length)
{
	struct qp *qp = attempt->qp;

	if ((info->traits & (WR_LOCAL | WR_INVALIDATES)) ||
	    !(info->qp_types & (1U << qp->ibv.qp_type)) ||
	    (process_alert(qp->queues.object.process) & ALERT_DEAD))
		return false;
	attempt->route = route_find(qp, attempt->wqe);
	if (!attempt->route ||
	    wr_check(qp->ibv.qp_type, attempt->wqe->opcode, length, attempt->route->info.mtu) ||
	    !find_buffers(attempt, info->traits) || !queue_drains(qp, attempt->route) ||
	    !perform(attempt, info))
		return false;
	count(attempt, info->traits);
	attempt->owed |= attempt->route->info.announce;
	attempt->route->info.announce = false;
	return true;
}

bool shortcut_post(struct qp *qp, struct send_wqe *wqe)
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
		.placed = qp->merged,
		.buffers = buffers,
	};

	qp->merged -= attempt.placed;
	if (!(wqe->flags & WQE_DONE) && !carry(&attempt, info, length))
		return false;
	wqe->flags &= ~WQE_DONE;
	if ((wqe->flags & IBV_SEND_SIGNALED) && !complete(&attempt))
		wqe->flags |= WQE_DONE;
	if (attempt.owed)
		ring_doorbell(&qp->queues.object);
	return !(wqe->flags & WQE_DONE);
}
