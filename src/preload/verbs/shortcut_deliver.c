/* The shortcut's way into a peer's receive queue and CQ. */
#include <sys/param.h>

#include "preload/verbs/shortcut_push.h"

bool shortcut_has_receive(const struct route *route)
{
	uint64_t room;

	return rq_peek(&route->rq, route->rq.shared->taken, &room);
}

/* Only the one sender of a QP's own queue knows, outside the lock, which receive is next. */
COLD static enum outcome place_by_handle(struct attempt *attempt)
{
	const struct route *route = attempt->route;
	struct recv_wqe wqe;
	uint32_t offset = 0;
	uint64_t room;

	if (route->info.shared_rq)
		return OUTCOME_GIVE_UP;
	if (!rq_peek(&route->rq, route->rq.shared->taken, &room))
		return OUTCOME_WAIT;
	if (rq_usable(room) < attempt->length)
		return OUTCOME_GIVE_UP;
	rq_copy_wqe(&route->rq, rq_slot(&route->rq, room), &wqe);
	for (uint32_t i = 0; i < wqe.num_sge && offset < attempt->length; i++) {
		const struct ibv_sge *sge = &wqe.sge[i];
		struct key_access remote = {
			sge->lkey, route->info.pd, IBV_ACCESS_LOCAL_WRITE,
			0,	   sge->addr,	   MIN(sge->length, attempt->length - offset)
		};

		if (remote.length && !shortcut_write(attempt, &remote, offset))
			return OUTCOME_GIVE_UP;
		offset += remote.length;
	}
	attempt->placed = offset == attempt->length;
	return attempt->placed ? OUTCOME_DONE : OUTCOME_GIVE_UP;
}

enum outcome shortcut_deliver(struct attempt *attempt)
{
	/* A consumer that is keeping up frees the byte ring sooner than the handle would copy. */
	enum {
		TRIES_BEFORE_HANDLE = 200
	};
	const struct route *route = attempt->route;
	bool by_handle = attempt->length > CQ_MAX_PAYLOAD || attempt->on_demand ||
			 (attempt->ring_full > TRIES_BEFORE_HANDLE && !route->info.shared_rq);
	enum outcome outcome;
	bool no_bytes;

	if (!route->rq.shared)
		return OUTCOME_GIVE_UP;
	if (attempt->datagram &&
	    wr_qkey(attempt->wqe->ud.qkey, attempt->qp->qkey) != route->info.qkey)
		return OUTCOME_GIVE_UP;
	if (by_handle && !attempt->placed) {
		outcome = place_by_handle(attempt);
		if (outcome != OUTCOME_DONE)
			return outcome;
	}
	outcome = push(attempt, &no_bytes);
	attempt->ring_full += no_bytes;
	return outcome;
}
