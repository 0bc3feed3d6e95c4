/* The consumer's end of a CQ. */
#pragma once

#include "preload/objects/queues.h"

/* The kind of poll that a profile calls for, as each of the two interfaces needs it. */
struct poller {
	int (*plain)(struct ibv_cq *cq, int count, struct ibv_wc *wc);
	poll_function *extended;
};

struct poller poller_for(const struct profile *profile);

/* The rest are called with the CQ's lock held. */

/* As a poll_function, from the ring alone. */
int cq_take(struct cq *cq, int count, struct ibv_wc *wc, uint64_t *timestamp);
/* Tells the producers how far the consumer has come. */
void cq_publish(struct cq *cq);
/* The receive that an entry completes, or NULL if that is not outstanding. */
struct receive_queue *cqe_receive_queue(const struct cq *cq, const struct cqe *cqe);
