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
 * only its completion could not be pushed.
 */
bool shortcut_post(struct qp *qp, struct send_wqe *wqe);

/* A request on its way, for the files that move its bytes. */
struct attempt {
	struct qp *qp;
	struct route *route;
	const struct send_wqe *wqe;
	uint32_t length;
	bool on_demand; /* its buffers may not be mapped, so only the kernel may touch them */
	bool placed;	/* its bytes are in the peer's memory */
	bool owed;	/* the daemon has a completion event to send */
	unsigned int ring_full; /* times that the byte ring had no room */
	unsigned int count;
	struct iovec buffers[LIMIT_SGE];
};

enum outcome {
	OUTCOME_DONE,
	OUTCOME_WAIT, /* for the peer, or for another poster */
	OUTCOME_GIVE_UP,
};

/* shortcut_memory.c */

/* Copies between the buffers, from `offset` on, and the peer's memory. */
bool shortcut_transfer(struct attempt *attempt, struct key_access remote, uint32_t offset);
enum outcome shortcut_atomic(struct attempt *attempt, const struct key_access *remote);

/* shortcut_deliver.c */

/* Takes a receive of the peer's and completes it, with the payload unless that has been placed. */
enum outcome shortcut_deliver(struct attempt *attempt);
/* Whether the peer has a receive posted. */
bool shortcut_has_receive(const struct route *route);
