/* Binding and invalidating memory windows, which are work requests of a QP. */
#pragma once

#include "daemon/adapter/objects/qp.h"

/* Performs a bind or a local invalidation. False if it is refused; see memory_last_failure(). */
bool window_perform(struct qp *qp, const struct send_wqe *wqe);
/* The same for the peer's SEND with invalidate. */
bool window_invalidate_for_peer(struct qp *qp, uint32_t rkey);
