/* The ibv_wr_ calls. Requests gather in a batch, which is posted whole or not at all. */
#pragma once

#include "preload/objects/qp.h"

/* The IBV_QP_EX_WITH_ flags that a QP of this type can have. */
uint64_t send_ops_of(enum ibv_qp_type type);
int send_batch_init(struct qp *qp);
