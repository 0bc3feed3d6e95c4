#include "preload/datapath/by_alias.h"

_Thread_local unsigned int usual_permit;

static bool prepare(const struct transfer *transfer)
{
	const struct destination *destination = transfer->attempt->destination;

	return destination->peer->pid &&
	       alias_prepare(transfer->attempt->qp->queues.object.process,
			     &(struct alias_request){ destination->peer->pid,
						      destination->info.keys, destination->keys,
						      &transfer->grant, transfer->address,
						      transfer->length });
}

bool copy_by_alias(struct transfer *transfer, bool reads)
{
	unsigned int tries = 0;

	while (transfer->done < transfer->length && tries++ < MAX_TRIES) {
		uint32_t before = transfer->done;
		enum alias_try result = try_alias(transfer, reads);

		if (result == ALIAS_NOT_ALLOWED ||
		    (result == ALIAS_NOT_READY && !prepare(transfer)))
			return false;
		if (transfer->done != before)
			tries = 0;
	}
	return transfer->done == transfer->length;
}
