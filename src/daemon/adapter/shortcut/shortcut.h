/* Making and freeing what shortcut/ keeps for the fabric, a process, a QP and a CQ. */
#pragma once

#include "daemon/adapter/shortcut/state.h"

void shortcut_start(struct adapters *adapters);
void shortcut_stop(struct adapters *adapters);
void shortcut_add_process(struct process *process);
/* Its objects have gone. */
void shortcut_remove_process(struct process *process);
/* The QP has its block, unless it is an XRC receive QP. */
void shortcut_add_qp(struct qp *qp);
/* Once this returns, no poster's byte or completion reaches the QP or leaves it. */
void shortcut_remove_qp(struct qp *qp);
void shortcut_add_cq(struct cq *cq);
/* Also gives up the CQ's ring; see cq_abandon_ring(). */
void shortcut_remove_cq(struct cq *cq);
