/* A CQ, as its consumer keeps it. */
#pragma once

#include "ipc/cq.h"
#include "preload/objects/process.h"

struct completion {
	struct ibv_wc wc;
	uint64_t timestamp;
};

struct cq {
	union {
		struct ibv_cq ibv;
		struct ibv_cq_ex ex;
	};
	struct object object;
	bool timestamps;

	pthread_mutex_t lock; /* the consumer's */
	struct cq_ring ring;
	uint32_t position;
	uint16_t cursor;
	bool armed_over_entries; /* and since then neither emptied nor waited for */
	bool sleeps_on_entries;	 /* the last time that happened, the program waited for an event */

	pthread_mutex_t batch_lock; /* held from ibv_start_poll() to ibv_end_poll() */
	struct completion current;

	unsigned int users; /* under the process's lock */
	LIST_ENTRY(cq) link;
};

static inline struct cq *cq_of(struct ibv_cq *cq)
{
	return (struct cq *)cq;
}
