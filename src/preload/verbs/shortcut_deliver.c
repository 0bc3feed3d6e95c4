/* The shortcut's way into a peer's receive queue and CQ. */
#include <string.h>
#include <sys/param.h>

#include "preload/verbs/shortcut.h"
#include "proto/grh.h"

/* How a message reaches the receive buffer. */
struct delivery {
	uint32_t header;  /* GRH_SIZE on UD */
	uint32_t needed;  /* the room that the receive must have */
	uint32_t carried; /* the bytes that go through the CQ */
	uint8_t flags;
};

bool shortcut_has_receive(const struct route *route)
{
	uint64_t room;

	return rq_peek(&route->rq, route->rq.shared->taken, &room);
}

/* Only the one sender of a QP's own queue knows, outside the lock, which receive is next. */
static enum outcome place_by_handle(struct attempt *attempt)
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

static inline struct delivery plan(const struct attempt *attempt)
{
	const struct route_info *info = &attempt->route->info;
	const struct send_wqe *wqe = attempt->wqe;
	struct delivery delivery = { .flags = CQE_RECEIVE };

	if (wqe->flags & IBV_SEND_SOLICITED)
		delivery.flags |= CQE_SOLICITED;
	if (wqe->opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
		return delivery;
	delivery.carried = attempt->placed ? 0 : attempt->length;
	if (attempt->qp->ibv.qp_type == IBV_QPT_UD) {
		delivery.header = GRH_SIZE;
		if (info->address.global)
			delivery.carried += GRH_SIZE;
		else
			delivery.flags |= CQE_NO_GRH;
	}
	delivery.needed = delivery.header + attempt->length;
	if (delivery.carried)
		delivery.flags |= delivery.carried <= CQ_SLOT_PAYLOAD && !info->timestamps
					  ? CQE_IN_SLOT
					  : CQE_IN_RING;
	return delivery;
}

static inline void gather(const struct attempt *attempt, const struct delivery *delivery,
			  uint8_t *to)
{
	const struct process *process = attempt->qp->queues.object.process;

	if (delivery->header && !(delivery->flags & CQE_NO_GRH)) {
		grh_for_receive(to, &attempt->route->info.address,
				process->session->host.link_layer == IBV_LINK_LAYER_ETHERNET,
				attempt->length, attempt->wqe->opcode == IBV_WR_SEND_WITH_IMM);
		to += GRH_SIZE;
	}
	for (unsigned int i = 0; i < attempt->count; i++)
		to = mempcpy(to, attempt->buffers[i].iov_base, attempt->buffers[i].iov_len);
}

static inline void fill(const struct attempt *attempt, const struct delivery *delivery,
			const struct cq_claim *claim, uint32_t ordinal, uint64_t room)
{
	const struct route *route = attempt->route;
	const struct route_info *info = &route->info;
	const struct send_wqe *wqe = attempt->wqe;
	bool grh = delivery->header && info->address.global;
	struct cqe cqe = {
		.queue = info->queue,
		.ordinal = ordinal,
		.qpn = info->qpn,
		.byte_len = delivery->header + attempt->length,
		.imm = wqe->imm,
		.source = attempt->qp->ibv.qp_num | grh_completion_sl(&info->address) << 24,
		.wqe = rq_slot(&route->rq, room),
		.cursor = claim->cursor,
		.slid = info->address.slid,
		.path_bits = info->path_bits,
		.opcode = wqe->opcode == IBV_WR_RDMA_WRITE_WITH_IMM ? IBV_WC_RECV_RDMA_WITH_IMM
								    : IBV_WC_RECV,
		.wc_flags =
			(wqe->opcode == IBV_WR_SEND ? 0 : IBV_WC_WITH_IMM) | (grh ? IBV_WC_GRH : 0),
		.flags = delivery->flags,
		.timestamp = info->timestamps ? adapter_clock() : 0,
	};

	/* The consumer is reading the slot's line, so that is written last, and all at once. */
	if (delivery->flags & CQE_IN_RING)
		gather(attempt, delivery,
		       cq_payload(&route->cq.ring, claim->cursor, delivery->carried));
	claim->slot->cqe = cqe;
	if (delivery->flags & CQE_IN_SLOT)
		gather(attempt, delivery, claim->slot->cqe.payload);
}

/* With the CQ's lock held, which guards the receive queue too. */
static inline enum outcome find_receive(const struct route *route, uint32_t needed,
					uint32_t *ordinal, uint64_t *room)
{
	if (!route_is_open(route))
		return OUTCOME_GIVE_UP;
	*ordinal = route->rq.shared->taken;
	if (!rq_peek(&route->rq, *ordinal, room))
		return OUTCOME_WAIT;
	if (rq_usable(*room) < needed || rq_crosses(&route->rq, *ordinal, route->rq.shared->limit))
		return OUTCOME_GIVE_UP;
	return OUTCOME_DONE;
}

static inline enum outcome push(struct attempt *attempt, bool *no_bytes)
{
	struct route *route = attempt->route;
	struct delivery delivery = plan(attempt);
	struct cq_claim claim;
	enum outcome outcome;
	enum cq_try result;
	uint32_t ordinal;
	uint64_t room;

	result = cq_claim(&route->cq, attempt->qp->poster,
			  delivery.flags & CQE_IN_RING ? delivery.carried : 0, &claim);
	*no_bytes = result == CQ_NO_BYTES;
	if (result != CQ_CLAIMED)
		return result == CQ_REFUSED ? OUTCOME_GIVE_UP : OUTCOME_WAIT;
	outcome = find_receive(route, delivery.needed, &ordinal, &room);
	if (outcome != OUTCOME_DONE) {
		cq_abandon(&route->cq, &claim);
		return outcome;
	}
	fill(attempt, &delivery, &claim, ordinal, room);
	if (!cq_commit(&claim))
		return OUTCOME_WAIT;
	rq_mark_taken(&route->rq, ordinal);
	attempt->owed |= cq_finish(&route->cq, &claim, delivery.flags & CQE_SOLICITED);
	return OUTCOME_DONE;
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
	if (attempt->qp->ibv.qp_type == IBV_QPT_UD &&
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
