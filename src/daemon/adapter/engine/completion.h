/* The engine's pushes to a CQ, and what happens when one is full. */
#pragma once

#include "daemon/adapter/engine/engine.h"
#include "daemon/adapter/objects/cq.h"

void completions_start(struct engines *engines);
/*
 * Fills in the cursor and the timestamp. The entry is lost if the CQ overruns. While memory/ has a
 * batch, it waits for completions_release().
 */
void cq_push(struct cq *cq, struct cqe cqe);
/* Lands the batch, and pushes the entries that wait for it. No CQ's lock may be held. */
void completions_release(struct adapters *adapters);
/* With the CQ's lock held. Its QPs fail in a task, since an engine may be running. */
void cq_overrun(struct cq *cq, const char *why);
/* With the lock held: the slots between the consumer and the tail, up to the ring's size. */
uint32_t cq_span(const struct cq *cq);
/* With the lock held: the entries among the last `span` slots. */
uint32_t cq_count_entries(const struct cq *cq, uint32_t span);
