/*
 * How the payload of a SEND on the shortcut lands: how it gets into the receive buffer.
 *
 * Usually the sender *places* it, through the receiver's mem_fd, before the completion
 * shows. That costs system calls, so in a stream the sender *defers* it: the payload waits in the
 * CQ, and the consumer copies it when it polls. No other access may notice that, so:
 *
 * - Senders defer only while the daemon has opened deferral for the receiving process.
 * - Whoever wants to reach that process's memory in any other way first has the daemon close
 *   deferral, which lands every payload that waits. The daemon also does so before a QP goes, and
 *   when a payload has waited for some milliseconds.
 * - A payload for a shared mapping is never deferred, since that memory outlasts its process.
 *
 * The daemon cannot wait for a consumer that is in the middle of a copy, which may be stopped
 * there. It *overtakes* that one: it lands the payload too, keeps the buffer's true bytes itself,
 * and writes them again once the consumer says that it has finished. Until then only the engine
 * reaches the process's memory.
 */
#pragma once

#include "ipc/cq.h"
#include "ipc/rq.h"

/* A process's `deferral` word holds one of these, below a count of the times that it was opened. */
enum deferral_state {
	DEFERRAL_CLOSED, /* no payload waits */
	DEFERRAL_OPEN,
	DEFERRAL_CLOSING, /* the daemon is landing payloads, or has overtaken a consumer */
	DEFERRAL_STATES = 4,
};

static inline enum deferral_state deferral_state(uint32_t deferral)
{
	return deferral % DEFERRAL_STATES;
}

/*
 * A CQ's `copier` word is one of these with a position, or 0 if the CQ's head tells as much. The
 * consumer sets it and then reads `daemon_lands`, both before and after a copy. The daemon sets
 * `daemon_lands` and then reads this. All four are sequentially consistent, so one sees the other.
 */
enum {
	COPIER_AT = 1 << 24,	 /* it may be copying that entry's payload */
	COPIER_BEFORE = 1 << 25, /* it has copied every payload before that entry */
};

/*
 * A consumer that is in the middle of a copy will go on polling as soon as it has a CPU, and to
 * overtake it sends every request to the engine. So unless some access needs its memory, senders
 * and the daemon give it this many nanoseconds, which is a few time slices.
 */
#define COPIER_PATIENCE UINT64_C(20000000)

/* Only a hint, for those who do not hold the consumer off. */
static inline bool cq_is_being_copied(const struct cq_ring *ring)
{
	return atomic_load_explicit(&ring->shared->copier, memory_order_relaxed) & COPIER_AT;
}

/* The bytes of the receive buffer that a payload skips. */
ALWAYS_INLINE uint32_t cqe_skip(const struct cqe *cqe)
{
	return cqe_flags(cqe) & CQE_NO_GRH ? GRH_SIZE : 0;
}

ALWAYS_INLINE uint32_t cqe_payload_length(const struct cqe *cqe)
{
	return cqe->byte_len - cqe_skip(cqe);
}

/* Where a deferred payload waits. NULL if the entry has none, or makes no sense. */
ALWAYS_INLINE const uint8_t *cqe_payload(const struct cq_ring *ring, const struct cqe *cqe)
{
	uint32_t length = cqe_payload_length(cqe);
	uint8_t flags = cqe_flags(cqe);

	if (flags & CQE_IN_RING)
		return cq_payload(ring, cqe->cursor, length);
	return (flags & CQE_IN_SLOT) && length <= CQ_SLOT_PAYLOAD ? cqe->payload : NULL;
}

/*
 * Fills `pieces` with the parts of a receive's buffer that take `length` bytes after the first
 * `skip`, and returns their number. They add up to less if the buffer is too short.
 */
unsigned int landing_pieces(const struct rq_ring *ring, uint32_t slot, uint32_t skip,
			    uint32_t length, struct ibv_sge pieces[LIMIT_SGE]);
