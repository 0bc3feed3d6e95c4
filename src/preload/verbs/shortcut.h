/*
 * The shortcut: the poster performs a request that will plainly succeed, and completes it. On any
 * doubt it leaves the request to the engine, where errors are implemented. What it has already
 * copied by then is copied again, like a retransmission.
 */
#pragma once

#include <sys/uio.h>

#include "preload/verbs/destination.h"

/*
 * With the send lock held. False if the request must be queued: untouched, or marked
 * WQE_COMPLETION_ONLY if only its completion could not be pushed. One that comes with that mark is
 * only completed.
 */
bool shortcut_post(struct qp *qp, struct send_wqe *wqe);

/*
 * If a list begins with small WRITEs that continue one another in a region with relaxed ordering,
 * copies their bytes with one call. `first` is the WQE of its head. The next shortcut_post() calls,
 * at most `room` of them, then have nothing left to copy.
 */
void shortcut_merge(struct qp *qp, const struct send_wqe *first, const struct ibv_send_wr *list,
		    uint32_t room);

/* A request on its way, for the files that move its bytes. */
struct attempt {
	struct qp *qp;
	struct destination *destination;
	const struct send_wqe *wqe;
	uint32_t length;
	uint8_t completion; /* enum ibv_wc_opcode */
	bool datagram;
	bool tiny;	/* its bytes are known to fit a slot, which has no timestamp */
	bool on_demand; /* its buffers may not be mapped, so only the kernel may touch them */
	bool placed;	/* its bytes are in the peer's memory */
	bool landed;	/* so are the payloads of all SENDs that came before it */
	bool ring_full; /* it has waited in vain for room in the byte ring */
	bool owed;	/* the daemon has a completion event to send */
	const struct cq_claim *claim; /* if set, it may write only while it holds this lock */
	unsigned int count;
	struct iovec *buffers;
};

/* Of one try. */
enum outcome {
	OUTCOME_DONE,
	OUTCOME_NO_RECEIVE,
	OUTCOME_NO_BYTES, /* the byte ring has no room */
	OUTCOME_BUSY,	  /* a lock is held, the CQ is full, or something changed during the try */
	OUTCOME_GIVE_UP,
};

/* shortcut_memory.c */

/*
 * Comes before any access through the mem_fd: has the daemon land the payloads that wait in the
 * peer's CQs. False if only the engine can reach its memory now.
 */
bool shortcut_await_landing(struct attempt *attempt);
/* The peer's memory is wanted for more than SENDs, so deferring those would not pay for a while. */
void shortcut_discourage_deferral(const struct destination *destination);
bool shortcut_read(struct attempt *attempt, const struct key_access *remote);
/* Copies from the buffers, from `offset` on. */
bool shortcut_write(struct attempt *attempt, const struct key_access *remote, uint32_t offset);
/* Whether WRITEs to a region may land in any order. */
bool shortcut_may_merge(const struct destination *destination, uint32_t rkey);
enum outcome shortcut_atomic(struct attempt *attempt, const struct key_access *remote);

/* shortcut_deliver.c */

/* Takes a receive of the peer's and completes it, with the payload unless that has been placed. */
enum outcome shortcut_deliver(struct attempt *attempt);
