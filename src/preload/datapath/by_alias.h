/*
 * The way into memory that a peer shares: plain copies through our own mapping of it. They are
 * restartable, with the permit as their guard, so the daemon can end one at any instruction. Reads
 * are guarded too, since the peer may shorten the file once the key has gone.
 */
#pragma once

#include "base/restartable.h"
#include "preload/datapath/permit.h"
#include "preload/datapath/transfer.h"

ALWAYS_INLINE bool may_have_alias(const struct transfer *transfer)
{
	return (transfer->grant.flags & KEY_MAPPABLE) && !transfer->attempt->on_demand;
}

/* Takes a permit for this way, which is held only if this returns true. */
ALWAYS_INLINE bool guard_begin(struct process *process, const struct peer *peer,
			       struct restart_guard *guard)
{
	struct permit permit;

	guard->cpu = restartable_cpu();
	if (unlikely(guard->cpu < 0 || !permit_take(process, peer, WAY_ALIAS, guard->cpu, &permit)))
		return false;
	guard->word = permit.word;
	guard->value = permit.value;
	if (likely(way_is_open(peer, WAY_ALIAS)))
		return true;
	permit_return(permit.word);
	return false;
}

/* Goes on with a transfer, under the guard. `theirs` is where we see its first byte. */
void copy_pieces(struct transfer *transfer, const struct restart_guard *guard, uint8_t *theirs,
		 bool reads);
/* Returns whether the transfer is done. It makes the alias, once that will pay. */
bool copy_by_alias(struct transfer *transfer, bool reads);
