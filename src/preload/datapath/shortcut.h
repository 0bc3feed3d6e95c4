/*
 * The shortcut: the poster performs a request that will plainly succeed, and completes it. On any
 * doubt it leaves the request to the engine, where errors are implemented. What it has already
 * copied by then is copied again, like a retransmission.
 */
#pragma once

#include "preload/datapath/post_result.h"
#include "preload/objects/qp.h"

/*
 * With the send lock held: takes a request as far as it can from `start`, which is POST_READY
 * or POST_DELIVERED. Unless this returns POST_COMPLETED, the request must be queued.
 */
enum post_result shortcut_post(struct qp *qp, struct send_wqe *wqe, enum post_result start);
