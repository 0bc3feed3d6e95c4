/* Posting receives, to a QP or an SRQ. */
#pragma once

#include "preload/objects/queues.h"

/* `depth` is the number of slots to use. Returns 0 or an errno. */
int receive_queue_init(struct receive_queue *rq, struct rq_ring ring, uint32_t depth);
void receive_queue_free(struct receive_queue *rq);
void set_receive_ops(struct verbs_context *verbs);
