/*
 * The shortcut's accesses to a peer's memory, each by the fastest way that it can have. On failure
 * the request needs the engine.
 */
#pragma once

#include "preload/datapath/attempt.h"

/*
 * Comes before any access: has the daemon land the payloads that wait in the peer's CQs. False if
 * only the engine can reach its memory now.
 */
bool shortcut_await_landing(struct attempt *attempt);

/* The peer's memory is wanted for more than SENDs, so deferring those would not pay for a while. */
ALWAYS_INLINE void shortcut_discourage_deferral(const struct destination *destination)
{
	_Atomic uint32_t *cost = &destination->peer->page->placing_cost;

	if (atomic_load_explicit(cost, memory_order_relaxed))
		atomic_store_explicit(cost, 0, memory_order_relaxed);
}

/* What a request asks of the peer's memory. */
ALWAYS_INLINE struct key_access remote_access(const struct destination *destination,
					      uint32_t rights, uint32_t rkey, uint64_t address,
					      uint32_t length)
{
	return (struct key_access){ rkey,    destination->info.pd,
				    rights,  destination->info.qpn,
				    address, length };
}

/*
 * Whether such a request could reach the memory behind `qp->recent` with no wait and no call to the
 * daemon, and would need no doorbell.
 */
ALWAYS_INLINE bool shortcut_memory_is_at_hand(const struct qp *qp, enum ibv_wr_opcode opcode)
{
	const struct destination *destination = qp->recent;

	return destination &&
	       (qp->ibv.qp_type == IBV_QPT_RC || qp->ibv.qp_type == IBV_QPT_XRC_SEND ||
		(qp->ibv.qp_type == IBV_QPT_UC && opcode == IBV_WR_RDMA_WRITE)) &&
	       destination->has_mem_fd && !destination->info.announce &&
	       (destination->info.access & wr_info(opcode)->access) &&
	       destination_is_usable(destination) && qp->rings.shared->consumed == qp->produced &&
	       destination_deferral(destination) == DEFERRAL_CLOSED;
}

ALWAYS_INLINE bool is_plain_length(const struct qp *qp, uint32_t length, uint32_t most)
{
	return length && length <= most &&
	       length <= process_profile(qp->queues.object.process)->limits.message;
}

/* Orders our read of the word after the last holder's write: pairs with its atomic_unlock(). */
ALWAYS_INLINE bool atomic_lock_try(_Atomic uint32_t *lock, const struct qp *qp)
{
	return atomic_compare_exchange_strong(lock, &(uint32_t){ 0 }, qp->poster);
}

/* The daemon may have taken the lock from us. */
ALWAYS_INLINE void atomic_unlock(_Atomic uint32_t *lock, const struct qp *qp)
{
	atomic_compare_exchange_strong(lock, &(uint32_t){ qp->poster }, 0);
}

/* Whether an atomic writes its word, and if so what. */
ALWAYS_INLINE bool atomic_changes(unsigned int opcode, uint64_t compare_add, uint64_t swap,
				  uint64_t original, uint64_t *value)
{
	*value = opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? original + compare_add : swap;
	return opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || original == compare_add;
}

bool shortcut_read(struct attempt *attempt, const struct key_access *remote);
/* Copies from the buffers, from `offset` on. */
bool shortcut_write(struct attempt *attempt, const struct key_access *remote, uint32_t offset);
enum post_result shortcut_atomic(struct attempt *attempt, const struct key_access *remote);
