#pragma once

#include <sys/uio.h>

#include "preload/datapath/destination.h"
#include "preload/datapath/post_result.h"

/* One request on the shortcut, with what its tries have found out so far. */
struct attempt {
	struct qp *qp;
	struct destination *destination;
	const struct send_wqe *wqe;
	enum post_result progress; /* POST_READY or POST_PLACED: where the next try starts */
	uint32_t length;
	uint8_t completion; /* enum ibv_wc_opcode */
	bool datagram;
	bool tiny;	/* its bytes are known to fit a slot, with no GRH and no timestamp */
	bool on_demand; /* its buffers may not be mapped, so only the kernel may touch them */
	bool landed;	/* the payloads of all SENDs that came before it are in the peer's memory */
	bool was_blocked;	      /* on its way to a receive, in some try */
	bool ring_full;		      /* it has waited in vain for room in the byte ring */
	bool owed;		      /* a CQ that it pushed to is owed an event */
	const struct cq_claim *claim; /* if set, it may write only while it holds this lock */
	unsigned int count;
	struct iovec *buffers;
};
