/* The shortcut's pushes to a peer's CQ and to its own. Inline, so that each caller gets its own. */
#pragma once

#include "ipc/cqe.h"
#include "preload/datapath/attempt.h"
#include "preload/datapath/copy.h"
#include "preload/datapath/populate.h"
#include "proto/grh.h"
#include "proto/psn.h"

/*
 * Between enter() and leave() the daemon keeps whatever we may touch out of use, even if it closes
 * the gate. The exchange orders `ops` before our look at the gate: see struct qp_shared.
 */
ALWAYS_INLINE void enter(struct qp *qp)
{
	atomic_exchange(&qp->rings.shared->ops, ++qp->ops);
}

/*
 * The same for a poster that takes a lock or a permit before it looks at the gate, which saves x86
 * a locked instruction. So the CQ that it locks may be gone. That is safe because a CQ's memory is
 * reused only for CQs: the poster finds its gate closed, and gives the lock back.
 */
ALWAYS_INLINE void enter_to_push(struct qp *qp)
{
	store_before_rmw(&qp->rings.shared->ops, ++qp->ops);
}

/*
 * The release orders all that we did to the peer before it, and pairs with the daemon's load of
 * `ops`.
 */
ALWAYS_INLINE void leave(struct qp *qp)
{
	atomic_store_explicit(&qp->rings.shared->ops, ++qp->ops, memory_order_release);
}

/* How a message reaches the receive buffer. */
struct delivery {
	uint32_t header;  /* GRH_SIZE on UD */
	uint32_t needed;  /* the room that the receive must have */
	uint32_t carried; /* the bytes that have yet to land */
	uint8_t flags;
};

ALWAYS_INLINE struct delivery plan(const struct attempt *attempt)
{
	const struct destination_info *info = &attempt->destination->info;
	const struct send_wqe *wqe = attempt->wqe;
	struct delivery delivery = { 0 };

	if (wqe->flags & IBV_SEND_SOLICITED)
		delivery.flags |= CQE_SOLICITED;
	if (wqe->opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
		return delivery;
	delivery.carried = attempt->progress == POST_PLACED ? 0 : attempt->length;
	if (attempt->datagram) {
		delivery.header = GRH_SIZE;
		if (!attempt->tiny && info->address.global)
			delivery.carried += GRH_SIZE;
		else
			delivery.flags |= CQE_NO_GRH;
	}
	delivery.needed = delivery.header + attempt->length;
	if (attempt->tiny)
		delivery.flags |= CQE_IN_SLOT;
	else if (delivery.carried)
		delivery.flags |= delivery.carried <= CQ_SLOT_PAYLOAD && !info->timestamps
					  ? CQE_IN_SLOT
					  : CQE_IN_RING;
	return delivery;
}

/* Copies the message's payload to `to`, after its GRH if it has one. */
ALWAYS_INLINE void gather(const struct attempt *attempt, const struct delivery *delivery,
			  uint8_t *to)
{
	const struct process *process = attempt->qp->queues.object.process;

	if (delivery->header && !(delivery->flags & CQE_NO_GRH)) {
		grh_for_receive(to, &attempt->destination->info.address,
				process->session->host.link_layer == IBV_LINK_LAYER_ETHERNET,
				attempt->length, attempt->wqe->opcode == IBV_WR_SEND_WITH_IMM);
		to += GRH_SIZE;
	}
	for (unsigned int i = 0; i < attempt->count; i++) {
		copy_for_peer(to, attempt->buffers[i].iov_base, attempt->buffers[i].iov_len);
		to += attempt->buffers[i].iov_len;
	}
}

/* Writes the receive's entry to the claimed slot, and a deferred payload to where it waits. */
ALWAYS_INLINE void fill(const struct attempt *attempt, const struct delivery *delivery,
			const struct cq_claim *claim, uint32_t ordinal, uint64_t room)
{
	const struct destination *destination = attempt->destination;
	const struct destination_info *info = &destination->info;
	const struct send_wqe *wqe = attempt->wqe;
	bool grh = delivery->header && !(delivery->flags & CQE_NO_GRH);
	struct cqe cqe;

	if (delivery->flags & CQE_IN_RING)
		gather(attempt, delivery,
		       cq_payload(&destination->cq.ring, claim->cursor, delivery->carried));
	cqe_build_receive(&cqe, &(struct cqe_request){ info->queue, ordinal, info->qpn },
			  rq_slot(&destination->rq, room),
			  &(struct cqe_message){
				  .opcode = wqe->opcode == IBV_WR_RDMA_WRITE_WITH_IMM
						    ? IBV_WC_RECV_RDMA_WITH_IMM
						    : IBV_WC_RECV,
				  .length = delivery->header + attempt->length,
				  .imm = wqe->imm,
				  .source = destination->source,
				  .slid = info->address.slid,
				  .path_bits = info->path_bits,
				  .wc_flags = (wqe->opcode == IBV_WR_SEND ? 0 : IBV_WC_WITH_IMM) |
					      (grh ? IBV_WC_GRH : 0),
				  .flags = delivery->flags,
			  });
	cqe.cursor = claim->cursor;
	/*
	 * The consumer is reading the slot's line, and takes it back between stores that are far
	 * apart. So the slot is written last, and all at once.
	 */
	if (!attempt->tiny && info->timestamps)
		claim->slot->cqe.timestamp = adapter_clock();
	memcpy(&claim->slot->cqe, &cqe, offsetof(struct cqe, payload));
	if (delivery->flags & CQE_IN_SLOT)
		gather(attempt, delivery, claim->slot->cqe.payload);
}

/* The receive that the next message would take. Only the locks keep it from other senders. */
ALWAYS_INLINE enum post_result peek_receive(const struct destination *destination,
					    uint32_t *ordinal, uint64_t *room)
{
	*ordinal = destination->rq.shared->taken;
	__builtin_prefetch(rq_room(&destination->rq, *ordinal + 16));
	if (rq_peek(&destination->rq, *ordinal, room))
		return POST_READY;
	return *ordinal == destination->rq.shared->taken ? POST_NO_RECEIVE : POST_BUSY;
}

/* With the locks held that guard the receive queue, and the gate seen open since. */
ALWAYS_INLINE enum post_result find_receive(const struct destination *destination,
					    const struct delivery *delivery, uint32_t *ordinal,
					    uint64_t *room)
{
	enum post_result result = peek_receive(destination, ordinal, room);

	if (result != POST_READY)
		return result;
	if (rq_usable(*room) < delivery->needed ||
	    rq_crosses(&destination->rq, *ordinal, destination->rq.shared->limit))
		return POST_NEEDS_ENGINE;
	/* The daemon closes deferral and then takes this lock, so it finds whatever we commit. */
	if ((delivery->flags & CQE_DEFERRED) &&
	    (!destination_may_defer(destination) || (*room & ROOM_SHARED)))
		return POST_BUSY;
	return POST_READY;
}

/* Takes a CQ's lock, which is held only if this returns POST_READY. */
ALWAYS_INLINE enum post_result claim_slot(struct cq_producer *producer, uint32_t poster,
					  uint32_t bytes, struct cq_claim *claim)
{
	switch (cq_claim(producer, poster, bytes, claim)) {
	case CQ_CLAIMED:
		return POST_READY;
	case CQ_BUSY:
		return POST_BUSY;
	case CQ_NO_BYTES:
		return POST_NO_BYTES;
	default:
		return POST_NEEDS_ENGINE;
	}
}

/* A push to the peer's CQ, between taking its lock and letting go. */
struct push {
	struct cq_claim claim;
	uint32_t ordinal; /* of the receive */
	uint64_t room;
};

/* With the CQ's lock held: takes that of an SRQ that feeds other CQs too. See ipc/rq.h. */
ALWAYS_INLINE enum post_result lock_receives(const struct attempt *attempt)
{
	const struct destination *destination = attempt->destination;

	if (!destination_is_open(destination))
		return POST_NEEDS_ENGINE;
	if (destination->info.locked_rq &&
	    !rq_try_lock(&destination->rq, rq_holder(attempt->qp->poster, destination->info.cq_id)))
		return POST_BUSY;
	return POST_READY;
}

/* Only when the receive has been marked as taken, or the push will never be committed. */
ALWAYS_INLINE void unlock_receives(const struct attempt *attempt)
{
	const struct destination *destination = attempt->destination;

	if (destination->info.locked_rq)
		rq_unlock(&destination->rq,
			  rq_holder(attempt->qp->poster, destination->info.cq_id));
}

/* Gives the locks back with nothing pushed. */
ALWAYS_INLINE void abandon_push(const struct attempt *attempt, struct push *push)
{
	unlock_receives(attempt);
	cq_abandon(&attempt->destination->cq, &push->claim);
}

/* Takes the locks and finds the receive. They are held only if this returns POST_READY. */
ALWAYS_INLINE enum post_result begin_push(struct attempt *attempt, const struct delivery *delivery,
					  struct push *push)
{
	struct destination *destination = attempt->destination;
	enum post_result result =
		claim_slot(&destination->cq, attempt->qp->poster,
			   delivery->flags & CQE_IN_RING ? delivery->carried : 0, &push->claim);

	if (result != POST_READY)
		return result;
	result = lock_receives(attempt);
	if (result != POST_READY) {
		cq_abandon(&destination->cq, &push->claim);
		return result;
	}
	result = find_receive(destination, delivery, &push->ordinal, &push->room);
	if (result != POST_READY)
		abandon_push(attempt, push);
	return result;
}

/* As cq_commit(): if it fails, no lock is held. */
ALWAYS_INLINE bool commit_push(const struct attempt *attempt, const struct push *push,
			       enum slot_kind kind)
{
	if (cq_commit(&push->claim, kind))
		return true;
	unlock_receives(attempt);
	return false;
}

/* Once the consumer can see the entry: takes the receive, and lets go of the locks. */
ALWAYS_INLINE void end_push(struct attempt *attempt, const struct delivery *delivery,
			    const struct push *push)
{
	struct destination *destination = attempt->destination;

	rq_mark_taken(&destination->rq, push->ordinal);
	unlock_receives(attempt);
	attempt->owed |= cq_finish(&destination->cq, &push->claim, delivery->flags & CQE_SOLICITED);
	if ((delivery->flags & CQE_IN_RING) && delivery->carried < COPY_MEDIUM)
		cq_prefetch_payload(&destination->cq, push->claim.cursor, delivery->carried);
	populate_slots(&destination->cq.ring, &push->claim);
}

/* Completes a receive. A payload that has not been placed is deferred. */
ALWAYS_INLINE enum post_result push_receive(struct attempt *attempt)
{
	struct delivery delivery = plan(attempt);
	struct push push;
	enum post_result result = begin_push(attempt, &delivery, &push);

	if (result != POST_READY)
		return result;
	fill(attempt, &delivery, &push.claim, push.ordinal, push.room);
	if (!commit_push(attempt, &push, SLOT_FULL))
		return POST_BUSY;
	end_push(attempt, &delivery, &push);
	return POST_DELIVERED;
}

ALWAYS_INLINE enum post_result try_completing(struct attempt *attempt)
{
	const struct send_wqe *wqe = attempt->wqe;
	struct qp *qp = attempt->qp;
	struct cq_claim claim;
	enum post_result result = claim_slot(&qp->completions, qp->poster, 0, &claim);

	if (result != POST_READY)
		return result;
	claim.slot->cqe.cursor = claim.cursor;
	if (cq_of(qp->ibv.send_cq)->timestamps)
		claim.slot->cqe.timestamp = adapter_clock();
	cqe_build_send(&claim.slot->cqe,
		       &(struct cqe_request){ qp->queues.object.id, wqe->ordinal, qp->ibv.qp_num },
		       wqe->wr_id, attempt->completion, attempt->length);
	if (!cq_commit(&claim, SLOT_FULL))
		return POST_BUSY;
	attempt->owed |= cq_finish(&qp->completions, &claim, false);
	populate_slots(&qp->completions.ring, &claim);
	return POST_COMPLETED;
}

/* Pushes the completion of a request that has been delivered: POST_COMPLETED, or why not. */
ALWAYS_INLINE enum post_result complete_once(struct attempt *attempt)
{
	struct qp *qp = attempt->qp;
	enum post_result result;

	enter_to_push(qp);
	result = try_completing(attempt);
	leave(qp);
	return result;
}

/* Adds a request that has been delivered to its gate's tally. */
ALWAYS_INLINE void count(const struct attempt *attempt, unsigned int traits)
{
	struct gate_shared *gate = attempt->destination->gate;
	struct tally *tally = traits & (WR_READS | WR_ATOMIC) ? &gate->pulled : &gate->pushed;

	tally_add(&tally->psns, psn_count(attempt->length, attempt->destination->info.mtu));
	tally_add(&tally->messages, 1);
	tally_add(&tally->bytes, attempt->length);
}
