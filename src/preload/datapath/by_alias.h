/*
 * The way into memory that a peer shares: plain copies through our own mapping of it. They are
 * restartable, with the permit as their guard, so the daemon can end one at any instruction. Reads
 * are guarded too, since the peer may shorten the file once the key has gone.
 */
#pragma once

#include "base/restartable.h"
#include "preload/datapath/permit.h"
#include "preload/datapath/transfer.h"
#include "preload/objects/alias.h"

ALWAYS_INLINE bool may_have_alias(const struct transfer *transfer)
{
	return (transfer->grant.flags & KEY_MAPPABLE) && !transfer->attempt->on_demand;
}

/* `theirs` is where we see the transfer's first byte. */
ALWAYS_INLINE void copy_pieces(struct transfer *transfer, const struct restart_guard *guard,
			       uint8_t *theirs, bool reads)
{
	while (transfer->done < transfer->length) {
		struct iovec ours = transfer_piece(transfer, transfer->done);
		size_t copied;

		/* An aligned word of 4 bytes does not tear either. */
		if (ours.iov_len > 4 && ours.iov_len < 8)
			ours.iov_len =
				(uintptr_t)(theirs + transfer->done) % 4 ? ours.iov_len - 4 : 4;
		copied = reads ? restartable_copy(guard, ours.iov_base, theirs + transfer->done,
						  ours.iov_len)
			       : restartable_copy(guard, theirs + transfer->done, ours.iov_base,
						  ours.iov_len);
		transfer->done += copied;
		if (copied != ours.iov_len)
			return;
	}
}

enum alias_try {
	ALIAS_USED, /* but the copy may have been ended early */
	ALIAS_NOT_READY,
	ALIAS_NOT_ALLOWED,
};

ALWAYS_INLINE enum alias_try try_alias(struct transfer *transfer, bool reads)
{
	const struct destination *destination = transfer->attempt->destination;
	struct process *process = transfer->attempt->qp->queues.object.process;
	enum alias_try result = ALIAS_NOT_ALLOWED;
	int32_t cpu = restartable_cpu();
	struct permit permit;

	if (cpu < 0 || !permit_take(process, destination->peer, WAY_ALIAS, cpu, &permit))
		return result;
	if (way_is_open(destination->peer, WAY_ALIAS) && transfer_is_allowed(transfer)) {
		uint8_t *theirs = alias_find(process, destination->keys, &transfer->grant,
					     transfer->address, transfer->length);

		result = theirs ? ALIAS_USED : ALIAS_NOT_READY;
		if (theirs)
			copy_pieces(transfer,
				    &(struct restart_guard){ permit.word, permit.value, cpu },
				    theirs, reads);
	}
	permit_return(&permit);
	return result;
}

/* Returns whether the transfer is done. It makes the alias, once that will pay. */
bool copy_by_alias(struct transfer *transfer, bool reads);
