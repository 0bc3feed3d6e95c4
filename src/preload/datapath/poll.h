/* The consumer's end of a CQ. */
#pragma once

#include "preload/objects/queues.h"

/* Returns how many it took, or a negative errno. `timestamp` is for the last of them. */
int cq_poll(struct cq *cq, int count, struct ibv_wc *wc, uint64_t *timestamp, uintptr_t site);
void set_poll_ops(struct verbs_context *verbs, const struct profile *profile);

/* The rest are called with the CQ's lock held. */

/* As cq_poll(), from the ring alone. */
int cq_take(struct cq *cq, int count, struct ibv_wc *wc, uint64_t *timestamp);
/* Tells the producers how far the consumer has come. */
void cq_publish(struct cq *cq);
/* The receive that an entry completes, or NULL if that is not outstanding. */
struct receive_queue *cqe_receive_queue(const struct cq *cq, const struct cqe *cqe);
