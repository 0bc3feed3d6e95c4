/* The consumer's part in landing deferred payloads (ipc/landing.h). With the CQ's lock held. */
#pragma once

#include "preload/objects/queues.h"

/* Has the daemon finish the push that is under way, and land every payload. 0 or an errno. */
COLD int cq_sync_with_daemon(struct cq *cq);
/* Lands the deferred payload of the entry at a position, unless the daemon has. */
void cq_land(struct cq *cq, uint32_t position, const struct receive_queue *rq);
/* Once this returns, all that was pushed has landed, safely if its buffer has been unmapped. */
void cq_await_landing(struct cq *cq);
