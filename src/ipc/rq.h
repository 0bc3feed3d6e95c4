/*
 * A receive queue in shared memory: a QP's own, or an SRQ.
 *
 * The owner puts a WQE in any free slot and then publishes a word in the `room` ring. Senders and
 * the daemon take WQEs in that ring's order, under the lock of the CQ that they complete into.
 * The ring has twice the queue's depth, so that a sender reads no line that the owner is writing.
 *
 * No one CQ's lock can guard an SRQ that feeds several. There a sender takes the SRQ's own `lock`
 * too, after the CQ's, and keeps it until the receive is marked as taken. The lock names that CQ.
 * The daemon takes it by writing over it and then taking the CQ's lock, which either makes the
 * holder's push void or finishes it.
 */
#pragma once

#include <stdatomic.h>

#include "base/inline.h"
#include "ipc/wqe.h"

struct rq_shared {
	_Alignas(128) _Atomic uint32_t taken; /* never goes back, not even in RESET */
	_Atomic uint32_t limit;		      /* an armed SRQ's; the daemon writes it */
	_Atomic uint64_t lock;		      /* 0, or from rq_holder() */
	/* From the top bit: usable bytes (32 bits), ROOM_SHARED, slot (15), the ring's lap (16). */
	_Alignas(128) _Atomic uint64_t room[];
};

/* Some of the receive's buffer is in a shared mapping, so its payload is never deferred. */
#define ROOM_SHARED (UINT64_C(1) << 31)
_Static_assert(LIMIT_QP_WR <= 1 << 15 && LIMIT_SRQ_WR <= 1 << 15, "a slot's number has 15 bits");

struct rq_shape {
	uint32_t slots; /* a power of two, or 0 for no queue */
	uint32_t max_sge;
};

/* One process's view of a queue. */
struct rq_ring {
	struct rq_shared *shared;
	uint8_t *wqes;
	struct rq_shape shape;
	uint32_t stride;
	uint32_t lap_shift;
};

static inline _Atomic uint64_t *rq_room(const struct rq_ring *ring, uint32_t ordinal)
{
	return &ring->shared->room[ordinal & (2 * ring->shape.slots - 1)];
}

static inline uint16_t rq_lap(const struct rq_ring *ring, uint32_t ordinal)
{
	return (ordinal >> ring->lap_shift) + 1;
}

/* `usable` is how much a sender may deliver with no further check: 0 on any doubt. */
static inline uint64_t rq_room_word(const struct rq_ring *ring, uint32_t ordinal, uint16_t slot,
				    uint32_t usable)
{
	return (uint64_t)usable << 32 | (uint32_t)slot << 16 | rq_lap(ring, ordinal);
}

/*
 * Whether that receive has been posted; if so, `word` describes it. The load orders the reads of
 * its WQE after it, and pairs with the release in the library's post of a receive.
 */
ALWAYS_INLINE bool rq_peek(const struct rq_ring *ring, uint32_t ordinal, uint64_t *word)
{
	*word = atomic_load(rq_room(ring, ordinal));
	return (uint16_t)*word == rq_lap(ring, ordinal);
}

/* Whether taking that receive leaves fewer than `limit`. */
ALWAYS_INLINE bool rq_crosses(const struct rq_ring *ring, uint32_t ordinal, uint32_t limit)
{
	uint64_t word;

	return limit && !rq_peek(ring, ordinal + limit, &word);
}

static inline uint32_t rq_usable(uint64_t word)
{
	return word >> 32;
}

static inline uint16_t rq_slot(const struct rq_ring *ring, uint64_t word)
{
	return (word >> 16) & (ring->shape.slots - 1);
}

/* Only its first shape.max_sge entries exist, whatever num_sge says. */
static inline struct recv_wqe *rq_wqe(const struct rq_ring *ring, uint32_t slot)
{
	return (void *)(ring->wqes + (size_t)(slot & (ring->shape.slots - 1)) * ring->stride);
}

/*
 * Counts a receive as taken. If the daemon finishes a poster's push both do this, and it counts
 * once.
 */
static inline void rq_mark_taken(const struct rq_ring *ring, uint32_t ordinal)
{
	atomic_compare_exchange_strong(&ring->shared->taken, &ordinal, ordinal + 1);
}

/* `cq` is the object id of the CQ whose lock the poster has. */
static inline uint64_t rq_holder(uint32_t poster, uint32_t cq)
{
	return (uint64_t)poster << 32 | cq;
}

static inline uint32_t rq_holders_cq(uint64_t holder)
{
	return (uint32_t)holder;
}

/* Orders our look at `taken` after the last holder's change to it: pairs with rq_unlock(). */
static inline bool rq_try_lock(const struct rq_ring *ring, uint64_t holder)
{
	return atomic_compare_exchange_strong(&ring->shared->lock, &(uint64_t){ 0 }, holder);
}

/* Does nothing if the daemon has taken the lock. */
static inline void rq_unlock(const struct rq_ring *ring, uint64_t holder)
{
	atomic_compare_exchange_strong(&ring->shared->lock, &holder, 0);
}

/* A copy that can be trusted to stay within its bounds. */
void rq_copy_wqe(const struct rq_ring *ring, uint32_t slot, struct recv_wqe *copy);
size_t rq_size(struct rq_shape shape);
struct rq_ring rq_view(void *memory, struct rq_shape shape);
