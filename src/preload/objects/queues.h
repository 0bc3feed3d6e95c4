/* What QPs and SRQs have in common: the queues that a completion leads back to. */
#pragma once

#include "preload/objects/cq.h"
#include "preload/objects/keys.h"

struct receive_queue {
	struct rq_ring ring;
	pthread_mutex_t lock;
	uint32_t posted;
	uint32_t depth; /* the slots in use: an SRQ has more, to grow into */
	uint32_t next_slot;
	_Atomic uint8_t *busy; /* by slot, from its post until its completion is polled */
};

/* What a completion's object id leads to: a QP's queues, or an SRQ. */
struct queues {
	struct object object;
	uint32_t pd;
	struct keys keys; /* the PD's */
	struct receive_queue rq;
	struct cq *recv_cq; /* NULL for an SRQ, which may complete into several */
	/* Send requests up to the last whose completion was polled. Only those free their slots. */
	_Atomic uint32_t retired;
};

/*
 * With the process's lock held: makes completions find the queues, or no longer. The store orders
 * their setting up before it, and pairs with the acquire in poll.c's cqe_queues().
 */
static inline void queues_list(struct queues *queues, bool listed)
{
	struct queues *_Atomic *entry = &queues->object.process->queues[queues->object.id];

	if (listed || *entry == queues)
		*entry = listed ? queues : NULL;
}
