/*
 * The shortcut: the poster performs a request that will plainly succeed, and completes it. On any
 * doubt it leaves the request to the engine, where errors are implemented. What it has already
 * copied by then is copied again, like a retransmission.
 */
#pragma once

#include "preload/datapath/post_result.h"
#include "preload/objects/qp.h"

/*
 * With the send lock held: takes a request as far as it can from `start`, which is POST_READY,
 * POST_PLACED or POST_DELIVERED. Unless this returns POST_COMPLETED, the request must be queued.
 */
enum post_result shortcut_post(struct qp *qp, struct send_wqe *wqe, enum post_result start);

/*
 * If a list begins with small WRITEs that continue one another in a region with relaxed ordering,
 * copies their bytes with one call. `first` is the WQE of its head. Returns how many requests are
 * now POST_PLACED: at most `room`.
 */
uint32_t shortcut_merge(struct qp *qp, const struct send_wqe *first, const struct ibv_send_wr *list,
			uint32_t room);
