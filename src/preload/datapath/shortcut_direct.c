#include "preload/datapath/shortcut_direct.h"

#include "preload/datapath/by_alias.h"
#include "preload/datapath/shortcut_memory.h"
#include "preload/datapath/shortcut_quick.h"
#include "preload/objects/alias.h"

enum {
	QUICK_LENGTH = 4096 /* a longer copy gains nothing, and is more often preempted */
};

ALWAYS_INLINE bool spot_serves(const struct spot *spot, uint32_t right, uint32_t rkey,
			       uint64_t iova, uint32_t length)
{
	return spot->rkey == rkey && (spot->rights & right) && length - 1 < spot->longest &&
	       iova - spot->iova <= spot->length - length;
}

/* Makes the spot one that serves the request, if the general checks pass and there is an alias. */
__attribute__((noinline)) static bool move_spot(struct qp *qp, enum ibv_wr_opcode opcode,
						uint32_t rkey, uint64_t iova, uint32_t length)
{
	struct process *process = qp->queues.object.process;
	struct destination *destination = qp->recent;
	struct key_access remote =
		remote_access(destination, wr_info(opcode)->access, rkey, iova, length);
	struct alias_stretch stretch = { 0 };
	struct restart_guard guard;
	struct key_grant grant;
	uint64_t address;

	if (!process->aliases || !is_plain_length(qp, length, QUICK_LENGTH) ||
	    !shortcut_memory_is_at_hand(qp, opcode) ||
	    key_resolve(destination->keys, &remote, &grant, &address) != KEY_OK ||
	    !(grant.flags & KEY_MAPPABLE) || !guard_begin(process, destination->peer, &guard))
		return false;
	if (key_stands(destination->keys, &grant))
		stretch = alias_stretch(process, destination->keys, &grant, address);
	permit_return(guard.word);
	destination->spot = (struct spot){
		.rkey = rkey,
		.rights = grant.flags & destination->info.access &
			  (qp->ibv.qp_type == IBV_QPT_UC ? IBV_ACCESS_REMOTE_WRITE : ACCESS_REMOTE),
		.longest = MIN(MIN(stretch.length, QUICK_LENGTH),
			       process_profile(process)->limits.message),
		.version = grant.version,
		.slot = &destination->keys->slots[key_index(rkey)],
		.iova = grant.iova + stretch.offset,
		.length = stretch.length,
		.theirs = stretch.first,
	};
	return spot_serves(&destination->spot, remote.rights, rkey, iova, length);
}

/* Where we see the request's bytes in the peer, or NULL if it must take the general path. */
ALWAYS_INLINE uint8_t *find_theirs(struct qp *qp, const struct ibv_send_wr *wr, uint32_t right,
				   uint32_t rkey, uint64_t iova)
{
	const struct destination *destination;

	if (unlikely(wr->num_sge != 1 || !qp->recent) ||
	    (unlikely(qp->ibv.qp_type == IBV_QPT_XRC_SEND) && !destination_select(qp, wr)))
		return NULL;
	destination = qp->recent;
	if (unlikely(!spot_serves(&destination->spot, right, rkey, iova, wr->sg_list->length)) &&
	    !move_spot(qp, wr->opcode, rkey, iova, wr->sg_list->length))
		return NULL;
	if (unlikely(!send_room(qp) || qp->rings.shared->consumed != qp->produced ||
		     destination_deferral(destination) != DEFERRAL_CLOSED))
		return NULL;
	shortcut_discourage_deferral(destination);
	aliases_tidy(qp->queues.object.process);
	return destination->spot.theirs + (iova - destination->spot.iova);
}

/* After enter_to_push(), with the permit held. */
ALWAYS_INLINE bool spot_stands(struct destination *destination)
{
	if (likely(destination_is_open(destination) &&
		   destination->spot.slot->version == destination->spot.version))
		return true;
	destination->spot.rights = 0;
	return false;
}

ALWAYS_INLINE enum post_result conclude(struct qp *qp, const struct ibv_send_wr *wr,
					enum ibv_wc_opcode completion, unsigned int traits)
{
	struct send_wqe wqe;
	struct attempt attempt = { .qp = qp,
				   .destination = qp->recent,
				   .wqe = &wqe,
				   .length = wr->sg_list->length,
				   .completion = completion };

	send_begin(qp, &wqe, wr->wr_id, wr->opcode, wr->send_flags, 0);
	wqe.ordinal = qp->posted;
	return conclude_quickly(&attempt, traits);
}

/* A copy that was ended early has not reached its tail, so it may be made again from its start. */
ALWAYS_INLINE bool copy_whole(const struct restart_guard *guard, uint8_t *theirs,
			      const struct iovec *ours, bool reads)
{
	struct transfer transfer;

	if (likely(ours->iov_len == 8 && !((uintptr_t)theirs % 8)))
		return restartable_move(guard, reads ? ours->iov_base : theirs,
					reads ? theirs : ours->iov_base, 8);
	transfer.length = ours->iov_len;
	transfer.done = transfer.offset = 0;
	transfer.buffers = ours;
	transfer.tail = reads ? 0 : tail_of((uintptr_t)theirs, transfer.length);
	copy_pieces(&transfer, guard, theirs, reads);
	return transfer.done == transfer.length;
}

ALWAYS_INLINE enum post_result quick_copy(struct qp *qp, const struct ibv_send_wr *wr, bool reads)
{
	uint8_t *theirs =
		find_theirs(qp, wr, reads ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE,
			    wr->wr.rdma.rkey, wr->wr.rdma.remote_addr);
	struct restart_guard guard;
	struct iovec ours;
	bool done = false;

	if (unlikely(!theirs || !send_find_buffer(qp, wr->sg_list, wr->send_flags & IBV_SEND_INLINE,
						  reads, &ours)))
		return POST_READY;
	enter_to_push(qp);
	if (likely(guard_begin(qp->queues.object.process, qp->recent->peer, &guard))) {
		done = spot_stands(qp->recent) && copy_whole(&guard, theirs, &ours, reads);
		permit_return(guard.word);
	}
	leave(qp);
	if (unlikely(!done))
		return POST_READY;
	return reads ? conclude(qp, wr, IBV_WC_RDMA_READ, WR_READS)
		     : conclude(qp, wr, IBV_WC_RDMA_WRITE, WR_WRITES);
}

enum post_result quick_write(struct qp *qp, const struct ibv_send_wr *wr)
{
	return quick_copy(qp, wr, false);
}

enum post_result quick_read(struct qp *qp, const struct ibv_send_wr *wr)
{
	return quick_copy(qp, wr, true);
}

/* As apply() in shortcut_memory.c. */
ALWAYS_INLINE bool apply(struct qp *qp, const struct ibv_send_wr *wr, const _Atomic uint32_t *lock,
			 uint8_t *theirs, uint64_t *original)
{
	struct restart_guard guard;
	uint64_t value;
	bool done;

	if (unlikely(!guard_begin(qp->queues.object.process, qp->recent->peer, &guard)))
		return false;
	done = spot_stands(qp->recent) && *lock == qp->poster &&
	       restartable_move(&guard, original, theirs, sizeof(value)) &&
	       (!atomic_changes(wr->opcode, wr->wr.atomic.compare_add, wr->wr.atomic.swap,
				*original, &value) ||
		restartable_move(&guard, theirs, &value, sizeof(value)));
	permit_return(guard.word);
	return done;
}

/* An alias has the same offset in its page as the owner's own address. */
enum post_result quick_atomic(struct qp *qp, const struct ibv_send_wr *wr)
{
	uint8_t *theirs = find_theirs(qp, wr, IBV_ACCESS_REMOTE_ATOMIC, wr->wr.atomic.rkey,
				      wr->wr.atomic.remote_addr);
	_Atomic uint32_t *lock;
	uint64_t original = 0;
	struct iovec ours;
	bool done = false;

	if (unlikely(!theirs || ((uintptr_t)theirs | wr->wr.atomic.remote_addr) % 8 ||
		     wr->sg_list->length != sizeof(original) ||
		     !process_profile(qp->queues.object.process)->features.atomics ||
		     !send_find_buffer(qp, wr->sg_list, false, true, &ours)))
		return POST_READY;
	lock = atomic_lock_for(qp->recent->locks, (uintptr_t)theirs);
	enter_to_push(qp);
	if (likely(atomic_lock_try(lock, qp))) {
		done = apply(qp, wr, lock, theirs, &original);
		atomic_unlock(lock, qp);
	}
	leave(qp);
	if (unlikely(!done))
		return POST_READY;
	memcpy(ours.iov_base, &original, sizeof(original));
	return conclude(qp, wr, wr_info(wr->opcode)->completion, WR_ATOMIC);
}
