/* Hands the engine private copies of what programs post, and turns its verdicts into CQEs. */
#pragma once

#include "daemon/adapter/engine/engine.h"

/* Before the engine is called: counts what the shortcut carried, and sees what has been posted. */
void work_refresh(struct qp *qp);
/* For RESET: drops all that has been posted. */
void work_discard(struct qp *qp);

/* How many WQEs of the send queue have been seen and not retired. */
static inline uint32_t work_outstanding(const struct qp *qp)
{
	return qp->engine->visible - qp->engine->retired;
}

/* The engine's callbacks. */
const struct send_wqe *work_send_wqe(struct transport *transport, uint32_t n);
void work_retire_send(struct transport *transport, enum ibv_wc_status status,
		      enum transport_cause cause);
int work_select_srq(struct transport *transport, uint32_t srqn);
int work_take_receive(struct transport *transport, uint32_t min_length,
		      const struct recv_wqe **wqe);
void work_complete_receive(struct transport *transport,
			   const struct receive_completion *completion);
