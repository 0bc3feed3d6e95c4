#include "daemon/adapter/engine/failure.h"
#include "daemon/adapter/engine/engine.h"
#include "daemon/adapter/engine/work.h"
#include "daemon/adapter/memory/memory.h"
#include "daemon/adapter/shortcut/gate.h"

void qp_publish_state(struct qp *qp)
{
	if (!qp->block)
		return;
	if (qp_state(qp) == IBV_QPS_ERR || qp_state(qp) == IBV_QPS_SQE)
		gates_close(qp);
	qp->rings.shared->state = qp_state(qp);
}

/*
 * The store of ERR and the engine's search for receives to flush are sequentially consistent. They
 * pair with ibv_post_recv(), which posts and then reads the state. So either the engine finds the
 * receive, or the library sees ERR and rings the doorbell.
 */
void qp_prepare_for_error(struct qp *qp, enum transport_cause cause)
{
	memory_land_held(qp);
	if (qp_state(qp) != IBV_QPS_ERR)
		TRACE(qp_adapters(qp), qp_state_changed, qp, cause);
	gates_close(qp);
	if (qp->block)
		qp->rings.shared->state = IBV_QPS_ERR;
	work_refresh(qp);
}

bool qp_fail(struct qp *qp, const char *cause, const char *why)
{
	if (qp_state(qp) == IBV_QPS_RESET || qp_state(qp) == IBV_QPS_ERR)
		return false;
	qp_prepare_for_error(qp, CAUSE_FORCED);
	if (cause) {
		qp_raise(qp, IBV_EVENT_QP_FATAL);
		TRACE(qp_adapters(qp), qp_fatal, qp, cause, why);
	}
	transport_fail(&qp->transport);
	engine_touch(qp);
	return true;
}
