/*
 * A process is an orphan once its daemon has gone. The library then flushes the queues and sends
 * completion events by itself: the one error path that is not the engine's.
 */
#pragma once

#include "preload/objects/cq.h"

/* As cq_poll(): what the ring holds, and then the flushed requests. */
COLD int orphan_poll(struct cq *cq, int count, struct ibv_wc *wc, uint64_t *timestamp);
/* Sends the CQ's event, if it is armed and has something to poll. */
COLD void orphan_wake(struct cq *cq);
/*
 * With the process's lock held: fires the CQ if it should, and returns whether an event is owed,
 * counting it as delivered.
 */
bool orphan_take_event(struct cq *cq);
