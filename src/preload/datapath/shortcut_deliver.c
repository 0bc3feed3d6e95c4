#include "preload/datapath/shortcut_deliver.h"

#include "preload/datapath/shortcut_memory.h"
#include "preload/datapath/shortcut_push.h"
#include "preload/datapath/wait.h"

/*
 * Opening deferral and closing it again are two calls to the daemon. So payloads are placed until
 * that has cost about as much, counted in small payloads, with no other access in between.
 */
enum {
	COST_OF_DEFERRAL = 64,
	BYTES_PER_COST = 8192,
};

/* Writes the attempt's buffers into a receive's, through the mem_fd. */
static bool write_payload(struct attempt *attempt, const struct delivery *delivery, uint64_t room)
{
	const struct destination *destination = attempt->destination;
	struct ibv_sge pieces[LIMIT_SGE];
	unsigned int count =
		landing_pieces(&destination->rq, rq_slot(&destination->rq, room),
			       delivery->needed - delivery->carried, delivery->carried, pieces);
	uint32_t offset = 0;

	for (const struct ibv_sge *piece = pieces; piece < pieces + count; piece++) {
		struct key_access remote = { piece->lkey,
					     destination->info.rq_pd,
					     IBV_ACCESS_LOCAL_WRITE,
					     0,
					     piece->addr,
					     piece->length };

		if (!shortcut_write(attempt, &remote, offset))
			return false;
		offset += piece->length;
	}
	return offset == delivery->carried;
}

/* The one sender of a QP's own queue knows which receive is next, so it needs no lock to place. */
static enum post_result place_unlocked(struct attempt *attempt, uint64_t room)
{
	struct delivery delivery = plan(attempt);

	if (rq_usable(room) < delivery.needed || !write_payload(attempt, &delivery, room))
		return POST_NEEDS_ENGINE;
	attempt->progress = POST_PLACED;
	return push_receive(attempt);
}

/*
 * With the entry committed as staged: places the payload from the byte ring, then shows the entry.
 */
static bool unstage(const struct attempt *attempt, const struct delivery *delivery,
		    const struct push *push)
{
	struct iovec staged = { attempt->destination->cq.ring.bytes, delivery->carried };
	struct attempt copy = *attempt;

	copy.buffers = &staged;
	copy.count = 1;
	copy.claim = &push->claim;
	return write_payload(&copy, delivery, push->room) && cq_unstage(&push->claim);
}

/* A staged payload counts as delivered, so its buffer's pages must be known to be there. */
static bool may_be_on_demand(const struct destination *destination, uint64_t room)
{
	struct key_grant grant;
	struct recv_wqe wqe;

	if (!(room & ROOM_SHARED))
		return false;
	rq_copy_wqe(&destination->rq, rq_slot(&destination->rq, room), &wqe);
	for (uint32_t i = 0; i < wqe.num_sge; i++)
		if (!key_load(destination->keys, wqe.sge[i].lkey, &grant) ||
		    (grant.flags & IBV_ACCESS_ON_DEMAND))
			return true;
	return false;
}

/*
 * Where other senders take from the queue too, the payload is placed under the CQ's lock. A sender
 * that lost the lock halfway would leave its bytes in another message's buffer. So it first stages
 * them at the start of the byte ring, which is empty while deferral is closed, and commits: from
 * then on the daemon can finish the push for it.
 */
static enum post_result place_locked(struct attempt *attempt)
{
	struct delivery delivery = plan(attempt);
	struct destination *destination = attempt->destination;
	enum post_result result;
	struct push push;

	if (attempt->on_demand || delivery.carried > CQ_MAX_PAYLOAD ||
	    (!destination->cq.ring.bytes &&
	     !destination_request(attempt->qp, destination, NEED_BYTE_RING)))
		return POST_NEEDS_ENGINE;
	delivery.flags &= ~CQE_DEFERRED;
	result = begin_push(attempt, &delivery, &push);
	if (result != POST_READY)
		return result;
	if ((push.claim.tail & CQ_DEGRADED) || may_be_on_demand(destination, push.room))
		result = POST_NEEDS_ENGINE;
	else if (destination_deferral(destination) != DEFERRAL_CLOSED)
		result = POST_BUSY;
	if (result != POST_READY) {
		abandon_push(attempt, &push);
		attempt->landed = false;
		return result;
	}
	gather(attempt, &delivery, destination->cq.ring.bytes);
	fill(attempt, &delivery, &push.claim, push.ordinal, push.room);
	if (!commit_push(attempt, &push, SLOT_STAGED))
		return POST_BUSY;
	if (unstage(attempt, &delivery, &push)) {
		end_push(attempt, &delivery, &push);
		return POST_DELIVERED;
	}
	if (!destination_request(attempt->qp, destination, NEED_LOCK))
		return POST_NEEDS_ENGINE;
	unlock_receives(attempt);
	return POST_DELIVERED;
}

/*
 * A peer gives its mem_fd when it connects a QP. So a UD QP has one only if a connected QP has
 * fetched it.
 */
static bool can_place(struct attempt *attempt)
{
	return attempt->datagram ? destination_borrows_mem_fd(attempt->destination)
				 : destination_has_mem_fd(attempt->qp, attempt->destination);
}

static enum post_result place(struct attempt *attempt, uint64_t room)
{
	if (!can_place(attempt) || !shortcut_await_landing(attempt))
		return POST_NEEDS_ENGINE;
	return attempt->destination->info.shared_rq ? place_locked(attempt)
						    : place_unlocked(attempt, room);
}

static bool byte_ring_has_room(const struct cq_ring *ring, uint32_t length)
{
	uint64_t tail = cq_resolve(ring->shared, ring->shared->tail);

	return !(tail & CQ_DEGRADED) &&
	       cq_reserve(cq_cursor(ring->shared->head), cq_cursor(tail), length);
}

/* With deferral closed. If the answer is no, this counts the payload as placed. */
static bool deferral_would_pay(struct attempt *attempt, const struct delivery *delivery)
{
	_Atomic uint32_t *cost = &attempt->destination->peer->page->placing_cost;
	uint32_t so_far = atomic_load_explicit(cost, memory_order_relaxed);

	if (!can_place(attempt))
		return true;
	if (so_far >= COST_OF_DEFERRAL)
		return !(delivery->flags & CQE_IN_RING) ||
		       byte_ring_has_room(&attempt->destination->cq.ring, delivery->carried);
	atomic_store_explicit(cost, so_far + 1 + delivery->carried / BYTES_PER_COST,
			      memory_order_relaxed);
	return false;
}

/* Gets what a deferred push needs. False if the payload should be placed instead. */
static bool prepare_to_defer(struct attempt *attempt, const struct delivery *delivery)
{
	struct destination *destination = attempt->destination;
	unsigned int needs = 0;

	if (destination_deferral(destination) != DEFERRAL_OPEN) {
		if (!deferral_would_pay(attempt, delivery))
			return false;
		needs |= NEED_DEFERRAL;
	}
	if ((delivery->flags & CQE_IN_RING) && !destination->cq.ring.bytes)
		needs |= NEED_BYTE_RING;
	if (needs && !destination_request(attempt->qp, destination, needs))
		return false;
	destination_list_cq(destination);
	return true;
}

/* A full byte ring is about to have room if its consumer is in the middle of a copy. */
static enum post_result defer(struct attempt *attempt, uint64_t room)
{
	const struct destination *destination = attempt->destination;
	struct wait wait = { 0 };
	enum post_result result;

	while ((result = push_receive(attempt)) == POST_NO_BYTES &&
	       cq_is_being_copied(&destination->cq.ring) && destination_may_defer(destination))
		if (!wait_more(&wait, WAIT_FOR_COPIER, &(uint64_t){ 0 })) {
			attempt->ring_full = true;
			return place(attempt, room);
		}
	return result;
}

static enum post_result deliver(struct attempt *attempt)
{
	struct destination *destination = attempt->destination;
	struct delivery delivery = plan(attempt);
	enum post_result result;
	uint32_t ordinal;
	uint64_t room;

	if (!destination->rq.shared)
		return POST_NEEDS_ENGINE;
	if (attempt->datagram &&
	    wr_qkey(attempt->wqe->ud.qkey, attempt->qp->qkey) != destination->info.qkey)
		return POST_NEEDS_ENGINE;
	if (!delivery.carried)
		return push_receive(attempt);
	result = peek_receive(destination, &ordinal, &room);
	if (result != POST_READY)
		return result;
	if ((room & ROOM_SHARED) || delivery.carried > CQ_MAX_PAYLOAD || attempt->on_demand)
		shortcut_discourage_deferral(destination);
	else if (!attempt->ring_full && prepare_to_defer(attempt, &delivery))
		return defer(attempt, room);
	return place(attempt, room);
}

/*
 * A sender that waits for its receiver spins as a poller does, and says so once. Otherwise a
 * receiver on the same CPU would spend the rest of each time slice on an empty CQ.
 */
enum post_result shortcut_deliver(struct attempt *attempt)
{
	const struct process *process = attempt->qp->queues.object.process;
	enum post_result result = deliver(attempt);

	if (post_is_blocked(result) && !attempt->was_blocked) {
		attempt->was_blocked = true;
		yield_to_other_poller(process->cpus, process->id);
	}
	return result;
}
