/* Modifying and querying QPs, and attaching them to multicast groups. */
#pragma once

#include "preload/objects/qp.h"

struct ibv_qp_cap qp_capabilities(const struct qp *qp);
/* With the process's lock held: stops every post to the QP and every poll of its CQs. */
void qp_lock_all(struct qp *qp);
void qp_unlock_all(struct qp *qp);
/* With those locks held, once the daemon has let go: forgets its requests and completions. */
void qp_purge(struct qp *qp);
