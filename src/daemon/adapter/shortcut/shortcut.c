#include "daemon/adapter/shortcut/shortcut.h"
#include "daemon/adapter/shortcut/cq_lock.h"
#include "daemon/adapter/shortcut/gate.h"
#include "daemon/adapter/shortcut/landing.h"

void shortcut_start(struct adapters *adapters)
{
	adapters->posters = posters_new();
}

void shortcut_stop(struct adapters *adapters)
{
	g_clear_pointer(&adapters->posters, posters_free);
}

void shortcut_add_process(struct process *process)
{
	process->shortcut = g_new0(struct process_shortcut, 1);
	process->shortcut->process = process;
}

void shortcut_remove_process(struct process *process)
{
	timer_stop(&process->shortcut->arming_tick);
	timer_stop(&process->shortcut->landing_tick);
	g_clear_pointer(&process->shortcut, g_free);
}

void shortcut_add_qp(struct qp *qp)
{
	qp->shortcut = g_new0(struct qp_shortcut, 1);
	if (qp->block)
		qp->shortcut->poster = poster_new(qp);
}

void shortcut_remove_qp(struct qp *qp)
{
	struct poster *poster = qp->shortcut->poster;

	gates_unpair(qp);
	gates_free(qp);
	if (poster) {
		cq_end_push(qp->send_cq, poster);
		poster_keep(poster, poster_ops(poster), qp->send_cq->block);
		poster_orphan(poster);
	}
	g_clear_pointer(&qp->shortcut, g_free);
}

void shortcut_add_cq(struct cq *cq)
{
	cq->shortcut = g_new0(struct cq_shortcut, 1);
	cq->shortcut->cq = cq;
}

void shortcut_remove_cq(struct cq *cq)
{
	landing_forget(cq);
	cq_abandon_ring(cq);
	g_clear_pointer(&cq->shortcut, g_free);
}
