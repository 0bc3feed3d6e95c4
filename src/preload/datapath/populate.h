/*
 * Only the pages of a CQ that have been touched exist, and the first touch of each is a page fault
 * in the poster and another in the consumer. A CQ that is in real use gets them many at a time
 * instead. That is only for speed: where the kernel refuses, the faults happen.
 */
#pragma once

#include "ipc/cq_push.h"
#include "preload/populate.h"

enum {
	POPULATE_SLOTS = 1024
};

/* After a push. On the ring's first lap, each POPULATE_SLOTS entries bring as many slots more. */
ALWAYS_INLINE void populate_slots(const struct cq_ring *ring, const struct cq_claim *claim)
{
	uint32_t next = cq_position(claim->tail) + 1;

	if (unlikely(next % POPULATE_SLOTS == 0 && next < ring->mask))
		populate(cq_slot(ring, next), POPULATE_SLOTS * sizeof(struct cq_slot), true);
}
