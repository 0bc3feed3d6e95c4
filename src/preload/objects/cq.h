/* A CQ, as its consumer keeps it. */
#pragma once

#include "ipc/cq.h"
#include "preload/objects/process.h"

struct completion {
	struct ibv_wc wc;
	uint64_t timestamp;
};

struct cq;

/* Returns how many it took, or a negative errno. `timestamp` is for the last of them. */
typedef int poll_function(struct cq *cq, int count, struct ibv_wc *wc, uint64_t *timestamp,
			  uintptr_t site);

/* datapath/arm_check.c's, under the CQ's lock. */
struct arm_check {
	uint32_t emptied_at; /* the position of the last poll that found nothing */
	uintptr_t site;	     /* of the last arming, if that needs a poll after it; else 0 */
	uintptr_t reported;  /* the site of the last finding */

	/* How things stood at that arming. */
	uint32_t position, end; /* of the entries that the CQ held */
	pthread_t thread;
	long sleeps;
	uint32_t sends;
	uint32_t posts;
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
	poll_function *poll;
	struct completion current;
	struct arm_check arm_check;

	unsigned int users; /* under the process's lock */
	LIST_ENTRY(cq) link;

	/* Under its channel's lock. */
	uint32_t events_by_pipe;
	LIST_ENTRY(cq) on_channel;
};

static inline struct cq *cq_of(struct ibv_cq *cq)
{
	return (struct cq *)cq;
}
