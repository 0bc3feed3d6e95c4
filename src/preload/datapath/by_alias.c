#include "preload/datapath/by_alias.h"

#include "preload/objects/alias.h"

_Thread_local unsigned int usual_permit;

/* So much of a piece that begins here that no aligned word of the peer's is torn. */
static size_t next_step(const uint8_t *theirs, size_t length)
{
	size_t step = sizeof(uint64_t);

	while (((uintptr_t)theirs & (step - 1)) || length < step)
		step /= 2;
	return step == sizeof(uint64_t) ? length & ~(step - 1) : step;
}

void copy_pieces(struct transfer *transfer, const struct restart_guard *guard, uint8_t *theirs,
		 bool reads)
{
	while (transfer->done < transfer->length) {
		struct iovec ours = transfer_piece(transfer, transfer->done);
		uint8_t *next = theirs + transfer->done;
		void *to = reads ? ours.iov_base : next, *from = reads ? next : ours.iov_base;
		size_t step = next_step(next, ours.iov_len);
		size_t copied = step > sizeof(uint64_t)
					? restartable_copy(guard, to, from, step)
					: step * restartable_move(guard, to, from, step);

		transfer->done += copied;
		if (copied != step)
			return;
	}
}

static bool prepare(struct process *process, const struct transfer *transfer)
{
	const struct destination *destination = transfer->attempt->destination;

	return destination->peer->pid &&
	       alias_prepare(process, &(struct alias_request){
					      destination->peer->pid, destination->info.keys,
					      destination->keys, &transfer->grant,
					      transfer->address, transfer->length });
}

/* Returns whether another try may go further. */
static bool try_once(struct transfer *transfer, bool reads)
{
	const struct destination *destination = transfer->attempt->destination;
	struct process *process = transfer->attempt->qp->queues.object.process;
	struct restart_guard guard;
	uint8_t *theirs = NULL;
	bool allowed;

	if (!guard_begin(process, destination->peer, &guard))
		return false;
	allowed = transfer_is_allowed(transfer);
	if (allowed)
		theirs = alias_find(process, destination->keys, &transfer->grant, transfer->address,
				    transfer->length);
	if (theirs)
		copy_pieces(transfer, &guard, theirs, reads);
	permit_return(guard.word);
	return theirs || (allowed && prepare(process, transfer));
}

bool copy_by_alias(struct transfer *transfer, bool reads)
{
	unsigned int tries = 0;

	while (transfer->done < transfer->length && tries++ < MAX_TRIES) {
		uint32_t before = transfer->done;

		if (!try_once(transfer, reads))
			return false;
		if (transfer->done != before)
			tries = 0;
	}
	return transfer->done == transfer->length;
}
