/* Taking and returning a permit: see ipc/permit.h. */
#pragma once

#include "preload/objects/peer.h"

/* The one that this thread had last, which no other is likely to want. */
extern _Thread_local unsigned int usual_permit;

struct permit {
	_Atomic uint64_t *word;
	uint64_t value;
	unsigned int index;
};

/* The release orders the copy before it, and pairs with the daemon's look at a voided permit. */
ALWAYS_INLINE void permit_return(_Atomic uint64_t *word)
{
	atomic_store_explicit(word, 0, memory_order_release);
}

/*
 * False if none is free. The compare-and-swap is sequentially consistent, as are the checks that
 * follow. It pairs with permits_void() in the daemon.
 */
ALWAYS_INLINE bool permit_take(struct process *process, const struct peer *peer, enum way way,
			       uint32_t where, struct permit *permit)
{
	permit->value = permit_word(peer->id, way, where);
	for (unsigned int i = 0; i < PERMITS; i++) {
		uint64_t free = 0;

		permit->index = usual_permit;
		permit->word = &process->page->permits.held[permit->index].word;
		if (likely(atomic_compare_exchange_strong(permit->word, &free, permit->value)))
			return true;
		usual_permit = (usual_permit + 1) % PERMITS;
	}
	return false;
}

/*
 * With a permit: whether the peer may be reached in that way. Neither way fails by itself once the
 * peer has died, so some thread of it must be holding its `alive` mutex.
 */
ALWAYS_INLINE bool way_is_open(const struct peer *peer, enum way way)
{
	return !(peer->page->closed_ways & way) &&
	       (robust_word(&peer->page->alive) & FUTEX_TID_MASK);
}
