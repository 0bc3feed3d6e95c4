#include "preload/datapath/shortcut_memory.h"

#include "preload/datapath/by_alias.h"
#include "preload/datapath/by_mem_fd.h"
#include "preload/datapath/by_pid.h"
#include "preload/objects/alias.h"

enum {
	/* Below this a read of the mem_fd is as fast as one by pid. */
	LONG_READ = 4096
};

bool shortcut_await_landing(struct attempt *attempt)
{
	struct destination *destination = attempt->destination;

	/*
	 * A payload that is deferred after this look is from a post that ran at the same time as
	 * ours, so either may come first.
	 */
	attempt->landed = attempt->landed || destination_deferral(destination) == DEFERRAL_CLOSED ||
			  destination_request(attempt->qp, destination, NEED_LANDING);
	return attempt->landed;
}

/* The daemon voids the permits of those that have fetched a mem_fd, so every way needs one. */
static bool begin(struct transfer *transfer, struct attempt *attempt,
		  const struct key_access *remote)
{
	aliases_tidy(attempt->qp->queues.object.process);
	return destination_has_mem_fd(attempt->qp, attempt->destination) &&
	       transfer_begin(transfer, attempt, remote);
}

/* It ignores protections. */
static bool may_use_mem_fd(const struct transfer *transfer, bool write)
{
	return !transfer->unchecked || peer_pages_allow(transfer->attempt->destination->peer,
							transfer->address, transfer->length, write);
}

static bool read_any_way(struct transfer *transfer)
{
	if (may_have_alias(transfer) && copy_by_alias(transfer, true))
		return true;
	if (reaches_by_pid(transfer->attempt->destination->peer) &&
	    (transfer->length >= LONG_READ || transfer->unchecked) && copy_by_pid(transfer, true))
		return true;
	return may_use_mem_fd(transfer, false) && read_by_mem_fd(transfer);
}

bool shortcut_read(struct attempt *attempt, const struct key_access *remote)
{
	struct transfer transfer;

	return begin(&transfer, attempt, remote) && read_any_way(&transfer);
}

/* Only a WRITE has a tail. If that is all of it, the mem_fd needs just one call, and a cheaper. */
static bool may_write_by_pid(const struct transfer *transfer)
{
	return transfer->tail && !(transfer->grant.flags & KEY_WINDOW) &&
	       (transfer->length > transfer->tail || transfer->unchecked) &&
	       reaches_by_pid(transfer->attempt->destination->peer);
}

static bool write_any_way(struct transfer *transfer)
{
	if (may_have_alias(transfer) && copy_by_alias(transfer, false))
		return true;
	if (may_write_by_pid(transfer) && copy_by_pid(transfer, false))
		return true;
	return may_use_mem_fd(transfer, true) && write_by_mem_fd(transfer);
}

bool shortcut_write(struct attempt *attempt, const struct key_access *remote, uint32_t offset)
{
	struct transfer transfer;

	if (!begin(&transfer, attempt, remote))
		return false;
	transfer.offset = offset;
	return write_any_way(&transfer);
}

/*
 * With the atomic's lock taken. Only the write has an effect, and one that fails has changed
 * nothing, so the engine may start anew. The lock is checked before each copy, like a key.
 */
static bool apply(struct transfer *transfer, uint64_t *original)
{
	const struct send_wqe *wqe = transfer->attempt->wqe;
	uint64_t value;
	struct iovec word = { &value, sizeof(value) };

	transfer->buffers = &word;
	if (!read_any_way(transfer))
		return false;
	*original = value;
	if (!atomic_changes(wqe->opcode, wqe->remote.compare_add, wqe->remote.swap, *original,
			    &value))
		return true;
	transfer->done = 0;
	return write_any_way(transfer);
}

/* Every way takes the device's lock, so all agree. As with an adapter, the CPU's atomics do not. */
enum post_result shortcut_atomic(struct attempt *attempt, const struct key_access *remote)
{
	struct transfer transfer;
	_Atomic uint32_t *lock;
	uint64_t original;
	const uint8_t *from = (const uint8_t *)&original;
	bool done;

	if (attempt->on_demand || !begin(&transfer, attempt, remote) || transfer.address % 8 ||
	    !may_use_mem_fd(&transfer, true))
		return POST_NEEDS_ENGINE;
	transfer.unchecked = false;
	transfer.lock = lock = atomic_lock_for(attempt->destination->locks, transfer.address);
	if (!atomic_lock_try(lock, attempt->qp))
		return POST_BUSY;
	done = apply(&transfer, &original);
	atomic_unlock(lock, attempt->qp);
	if (!done)
		return POST_NEEDS_ENGINE;
	for (unsigned int i = 0; i < attempt->count; i++) {
		memcpy(attempt->buffers[i].iov_base, from, attempt->buffers[i].iov_len);
		from += attempt->buffers[i].iov_len;
	}
	return POST_DELIVERED;
}
