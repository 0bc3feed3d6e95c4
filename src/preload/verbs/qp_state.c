#include "preload/verbs/qp_state.h"

#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <valgrind/memcheck.h>

#include "preload/datapath/destination.h"
#include "preload/datapath/sweep.h"

struct ibv_qp_cap qp_capabilities(const struct qp *qp)
{
	const struct qp_shape *shape = &qp->rings.shape;

	return (struct ibv_qp_cap){ shape->send_depth, shape->receive_depth, shape->max_send_sge,
				    shape->rq.max_sge, shape->max_inline };
}

static void each_lock(struct qp *qp, int (*operation)(pthread_mutex_t *))
{
	struct cq *send = cq_of(qp->ibv.send_cq);
	struct cq *receive = cq_of(qp->ibv.recv_cq);
	struct cq *first = send < receive ? send : receive;
	struct cq *second = send < receive ? receive : send;

	if (first && first != second)
		operation(&first->lock);
	if (second)
		operation(&second->lock);
	operation(&qp->send_lock);
	operation(&qp->queues.rq.lock);
}

void qp_lock_all(struct qp *qp)
{
	each_lock(qp, pthread_mutex_lock);
}

void qp_unlock_all(struct qp *qp)
{
	each_lock(qp, pthread_mutex_unlock);
}

void qp_purge(struct qp *qp)
{
	struct receive_queue *rq = &qp->queues.rq;

	if (qp->ibv.send_cq)
		cq_purge(cq_of(qp->ibv.send_cq), qp->ibv.qp_num, NO_OBJECT);
	if (qp->ibv.recv_cq && qp->ibv.recv_cq != qp->ibv.send_cq)
		cq_purge(cq_of(qp->ibv.recv_cq), qp->ibv.qp_num, NO_OBJECT);
	memset((void *)rq->busy, 0, rq->depth);
	qp->queues.retired = qp->posted;
	destinations_free(qp);
}

static int reset(struct qp *qp, struct call *call)
{
	struct process *process = qp->queues.object.process;
	int error;

	pthread_mutex_lock(&process->lock);
	qp_lock_all(qp);
	error = call_daemon(process, call);
	if (!error)
		qp_purge(qp);
	qp_unlock_all(qp);
	pthread_mutex_unlock(&process->lock);
	return error;
}

/*
 * Gives a peer the way into our memory. We open it, since the kernel may forbid others to. If that
 * fails, the peer's requests take the engine.
 */
static void give_mem_fd(struct process *process, uint32_t peer)
{
	int mem_fd = session_open_memory();
	struct call call;

	if (mem_fd < 0)
		return;
	call_init(&call, VERBS_GIVE_MEM_FD, NO_OBJECT, 0);
	call.request.peer = peer;
	call.give = &mem_fd;
	call_daemon(process, &call);
	syscall(SYS_close, mem_fd);
}

EXPORT int ibv_modify_qp(struct ibv_qp *ibv, struct ibv_qp_attr *attr, int mask)
{
	struct qp *qp = qp_of(ibv);
	struct process *process = qp->queues.object.process;
	enum ibv_qp_state state = mask & IBV_QP_STATE ? attr->qp_state : IBV_QPS_UNKNOWN;
	struct call call;
	int error;

	if (OBJECT_CHECK(&qp->queues.object, ibv, "ibv_modify_qp", CALL_SITE))
		return errno;
	call_init(&call, VERBS_MODIFY_QP, qp->queues.object.id, CALL_SITE);
	/* Programs need set only the fields of the mask. The last field is not in every header. */
	memcpy(&call.request.modify.attr, attr, offsetof(struct ibv_qp_attr, rate_limit));
	(void)VALGRIND_MAKE_MEM_DEFINED(&call.request.modify.attr, sizeof(*attr));
	call.request.modify.mask = mask;
	error = state == IBV_QPS_RESET ? reset(qp, &call) : call_daemon(process, &call);
	if (error)
		return verb_result(error);
	if (mask & IBV_QP_STATE)
		ibv->state = state;
	if (mask & IBV_QP_QKEY)
		qp->qkey = attr->qkey;
	if (call.reply.wants_mem_fd)
		give_mem_fd(process, call.reply.wants_mem_fd);
	if (state == IBV_QPS_ERR && ibv->recv_cq)
		cq_land_all(cq_of(ibv->recv_cq));
	return 0;
}

EXPORT int ibv_query_qp(struct ibv_qp *ibv, struct ibv_qp_attr *attr, int mask,
			struct ibv_qp_init_attr *init)
{
	struct qp *qp = qp_of(ibv);
	struct call call;
	int error;

	if (OBJECT_CHECK(&qp->queues.object, ibv, "ibv_query_qp", CALL_SITE))
		return errno;
	call_init(&call, VERBS_QUERY_QP, qp->queues.object.id, CALL_SITE);
	error = call_daemon(qp->queues.object.process, &call);
	if (error)
		return verb_result(error);
	memcpy(attr, &call.reply.attr, offsetof(struct ibv_qp_attr, rate_limit));
	attr->cap = qp_capabilities(qp);
	*init = (struct ibv_qp_init_attr){ ibv->qp_context, ibv->send_cq, ibv->recv_cq,	 ibv->srq,
					   attr->cap,	    ibv->qp_type, qp->signal_all };
	if (mask & IBV_QP_STATE)
		ibv->state = attr->qp_state;
	return 0;
}

static int change_group(struct ibv_qp *qp, enum verbs_op op, const union ibv_gid *gid, uint16_t lid,
			uintptr_t site)
{
	const struct object *object = &qp_of(qp)->queues.object;
	struct call call;

	if (OBJECT_CHECK(object, qp,
			 op == VERBS_ATTACH_MCAST ? "ibv_attach_mcast" : "ibv_detach_mcast", site))
		return errno;
	call_init(&call, op, object->id, site);
	memcpy(&call.request.mcast.gid, gid, sizeof(*gid));
	call.request.mcast.lid = lid;
	return verb_result(call_daemon(object->process, &call));
}

EXPORT int ibv_attach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	return change_group(qp, VERBS_ATTACH_MCAST, gid, lid, CALL_SITE);
}

EXPORT int ibv_detach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	return change_group(qp, VERBS_DETACH_MCAST, gid, lid, CALL_SITE);
}
