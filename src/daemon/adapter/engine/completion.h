/* The engine's pushes to a CQ, and what happens when one is full. */
#pragma once

#include "daemon/adapter/objects/cq.h"

/* Fills in the cursor and the timestamp. The entry is lost if the CQ overruns. */
void cq_push(struct cq *cq, struct cqe cqe);
/* With the CQ's lock held. Its QPs fail in a task, since an engine may be running. */
void cq_overrun(struct cq *cq, const char *why);
/* With the lock held: the slots between the consumer and the tail, up to the ring's size. */
uint32_t cq_span(const struct cq *cq);
/* With the lock held: the entries among the last `span` slots. */
uint32_t cq_count_entries(const struct cq *cq, uint32_t span);
