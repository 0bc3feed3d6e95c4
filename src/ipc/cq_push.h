/*
 * How a poster pushes to a CQ: cq_claim(), fill the slot, cq_commit(), cq_finish(). No step waits,
 * and the poster can lose the lock between any two: ipc/cq.h says why that is safe.
 */
#pragma once

#include "base/barriers.h"
#include "ipc/cq.h"

/* One poster's way into one ring. */
struct cq_producer {
	struct cq_ring ring;
	uint64_t left; /* the tail as this producer left it */
	uint64_t head; /* no later than the true head, so long as nobody else has pushed */
};

struct cq_claim {
	uint64_t tail; /* as locked */
	struct cq_slot *slot;
	uint16_t cursor; /* after the payload */
};

enum cq_try {
	CQ_CLAIMED,
	CQ_BUSY,     /* locked or full: waiting may help */
	CQ_NO_BYTES, /* the slot is there, but the byte ring has no room now */
	CQ_REFUSED,  /* only the daemon can go on from here */
};

ALWAYS_INLINE struct cq_producer cq_producer(struct cq_ring ring)
{
	return (struct cq_producer){ .ring = ring, .left = CQ_LOCKED };
}

/* Whether an entry with `bytes` in the byte ring fits behind `tail`, as far as is known. */
ALWAYS_INLINE enum cq_try cq_fit(const struct cq_producer *producer, uint64_t tail, uint32_t bytes,
				 uint16_t *cursor)
{
	if (cq_distance(producer->head, tail) >= producer->ring.capacity)
		return CQ_BUSY;
	*cursor = cq_cursor(tail);
	if (!bytes)
		return CQ_CLAIMED;
	*cursor = tail & CQ_DEGRADED ? 0 : cq_reserve(cq_cursor(producer->head), *cursor, bytes);
	return *cursor ? CQ_CLAIMED : CQ_NO_BYTES;
}

static inline bool cq_is_locked(const struct cq_ring *ring)
{
	return cq_resolve(ring->shared, ring->shared->tail) & CQ_LOCKED;
}

/* Gives the lock back with nothing pushed, unless the daemon has taken it. */
ALWAYS_INLINE void cq_abandon(struct cq_producer *producer, struct cq_claim *claim)
{
	uint64_t locked = claim->tail;

	atomic_compare_exchange_strong(&producer->ring.shared->tail, &locked, locked & ~CQ_LOCKED);
}

/*
 * Takes the lock, if there is room for an entry with `bytes` in the byte ring.
 *
 * The poster locks and then looks at the gate, at `deferral` and at the receive's room. Whoever
 * changes one of those does so first, and then looks at this lock or takes it. All are sequentially
 * consistent, so at least one side sees the other.
 */
ALWAYS_INLINE enum cq_try cq_claim(struct cq_producer *producer, uint64_t poster, uint32_t bytes,
				   struct cq_claim *claim)
{
	struct cq_shared *shared = producer->ring.shared;
	/* Acquire: pairs with the store by which the daemon or cq_abandon() freed the lock. */
	uint64_t seen = atomic_load_explicit(&shared->tail, memory_order_acquire);
	uint64_t tail = cq_resolve(shared, seen);

	if (tail & CQ_LOCKED)
		return CQ_BUSY;
	/* The consumer's line is read only when need be, or when the ring could wrap early. */
	if (tail != producer->left || cq_fit(producer, tail, bytes, &claim->cursor) ||
	    (claim->cursor ^ cq_cursor(tail)) >= (128 << 10) / CQ_UNIT) {
		/* Acquire: pairs with cq_publish(), so the consumer has read what we will reuse. */
		producer->head = atomic_load_explicit(&shared->head, memory_order_acquire);
		enum cq_try fit = cq_fit(producer, tail, bytes, &claim->cursor);

		if (fit)
			return fit;
	}
	claim->tail = cq_locked_by(tail, poster);
	if (!atomic_compare_exchange_strong(&shared->tail, &seen, claim->tail))
		return CQ_BUSY;
	claim->slot = cq_slot(&producer->ring, cq_position(tail));
	if ((tail & CQ_DEGRADED) && slot_is_void(atomic_load(&claim->slot->word))) {
		cq_abandon(producer, claim);
		return CQ_REFUSED;
	}
	return CQ_CLAIMED;
}

/*
 * Makes the slot SLOT_FULL or SLOT_STAGED. False if the daemon took the lock first; then nothing
 * was pushed, and nothing is held. The compare-and-swap orders the entry and its payload before the
 * slot's word, and pairs with the load in cq_kind_at().
 */
ALWAYS_INLINE bool cq_commit(const struct cq_claim *claim, enum slot_kind kind)
{
	uint32_t word = atomic_load_explicit(&claim->slot->word, memory_order_relaxed);

	return !slot_is_void(word) && atomic_compare_exchange_strong(&claim->slot->word, &word,
								     slot_word(claim->tail, kind));
}

/*
 * Shows a staged entry to the consumer, in order after its placed payload, as cq_commit() does.
 * False if the daemon has begun to finish the push.
 */
static inline bool cq_unstage(const struct cq_claim *claim)
{
	uint32_t word = slot_word(claim->tail, SLOT_STAGED);

	return atomic_compare_exchange_strong(&claim->slot->word, &word,
					      slot_word(claim->tail, SLOT_FULL));
}

/* Asks for a slot that this producer will fill, if nobody else pushes meanwhile. */
ALWAYS_INLINE void cq_prefetch(const struct cq_producer *producer, uint32_t ahead)
{
	prefetch_for_writing(cq_slot(&producer->ring, cq_position(producer->left) + ahead));
}

/* Asks for the room that the next payload will have, if it is as long as the last. */
ALWAYS_INLINE void cq_prefetch_payload(const struct cq_producer *producer, uint16_t cursor,
				       uint32_t length)
{
	size_t start = (size_t)cursor * CQ_UNIT;

	for (size_t at = start; at < start + length; at += CQ_LINE)
		prefetch_for_writing(producer->ring.bytes + at % CQ_BYTE_RING_SIZE);
}

/*
 * Lets go of the lock after a commit. Returns whether an event is owed, as cq_fire() does.
 */
ALWAYS_INLINE bool cq_finish(struct cq_producer *producer, const struct cq_claim *claim,
			     bool solicited)
{
	struct cq_shared *shared = producer->ring.shared;
	uint64_t locked = claim->tail;
	uint64_t kept = locked & ~(CQ_DEGRADED - 1) & ~CQ_LOCKED;
	bool owed = cq_fire(shared, solicited, locked);

	producer->left = kept | cq_word(locked + 1, claim->cursor);
	/* The release orders the push before the unlock, and pairs with cq_resolve(). */
	if (atomic_load_explicit(&shared->tail, memory_order_relaxed) == locked)
		atomic_store_explicit(&shared->released, producer->left, memory_order_release);
	else
		producer->left = CQ_LOCKED;
	cq_prefetch(producer, 3);
	return owed;
}
