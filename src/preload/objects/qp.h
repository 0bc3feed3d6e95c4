/* A QP, as its poster keeps it. */
#pragma once

#include "ipc/cq_push.h"
#include "preload/objects/queues.h"

/* How a QP's posts avoid waits that have lately been of no use. See datapath/wait.h. */
struct backoff {
	uint64_t until; /* CLOCK_MONOTONIC; before then they spin, but do not yield */
	uint32_t waits_to_skip;
};

struct qp {
	union {
		struct ibv_qp ibv;
		struct ibv_qp_ex ex;
	};
	struct queues queues;
	struct qp_rings rings; /* all zero for an XRC receive QP, which the daemon alone drives */
	uint32_t poster;       /* its id in the locks that it takes */
	bool signal_all;
	bool send_ops; /* it has the extended interface */

	pthread_mutex_t send_lock; /* guards the rest */
	uint32_t posted;	   /* requests, by either path */
	uint32_t produced;	   /* of those, the ones queued for the engine */
	uint32_t flushed;	   /* of `produced`, with the daemon gone */
	uint32_t ops;		   /* our copy of the shared word */
	_Atomic uint32_t qkey;
	struct backoff backoff;
	struct cq_producer completions;
	/* NULL until the first post. */
	struct destination *recent;		/* the last one used; an RC or UC QP has no other */
	struct destination_table *destinations; /* of a UD or XRC QP */
	struct batch {
		uint8_t *wqes;
		uint32_t count;
		int error;
	} batch;

	LIST_ENTRY(qp) link;
};

static inline struct qp *qp_of(struct ibv_qp *qp)
{
	return (struct qp *)qp;
}
