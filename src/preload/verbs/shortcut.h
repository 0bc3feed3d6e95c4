/*
 * The shortcut: the poster performs a request that will plainly succeed, and completes it. On any
 * doubt it leaves the request to the engine, where errors are implemented. What it has already
 * copied by then is copied again, like a retransmission.
 */
#pragma once

#include <sys/uio.h>

#include "preload/verbs/route.h"

/*
 * With the send lock held. False if the request must be queued: untouched, or marked WQE_DONE if
 * only its completion could not be pushed. One that comes with that mark is only completed.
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
	struct route *route;
	const struct send_wqe *wqe;
	uint32_t length;
	uint8_t completion; /* enum ibv_wc_opcode */
	bool datagram;
	bool tiny;	/* its bytes are known to fit a slot, which has no timestamp */
	bool on_demand; /* its buffers may not be mapped, so only the kernel may touch them */
	bool placed;	/* its bytes are in the peer's memory */
	bool owed;	/* the daemon has a completion event to send */
	unsigned int ring_full; /* times that the byte ring had no room */
	unsigned int count;
	struct iovec *buffers;
};

enum outcome {
	OUTCOME_DONE,
	OUTCOME_WAIT, /* for the peer, or for another poster */
	OUTCOME_GIVE_UP,
};

/* shortcut_memory.c */

bool shortcut_read(struct attempt *attempt, const struct key_access *remote);
/* Copies from the buffers, from `offset` on. */
bool shortcut_write(struct attempt *attempt, const struct key_access *remote, uint32_t offset);
/* Whether WRITEs to a region may land in any order. */
bool shortcut_may_merge(const struct route *route, uint32_t rkey);
enum outcome shortcut_atomic(struct attempt *attempt, const struct key_access *remote);

/* shortcut_deliver.c */

/* Takes a receive of the peer's and completes it, with the payload unless that has been placed. */
enum outcome shortcut_deliver(struct attempt *attempt);
/* Whether the peer has a receive posted. */
bool shortcut_has_receive(const struct route *route);
