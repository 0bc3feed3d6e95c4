#include "preload/verbs/qp.h"

#include <stdlib.h>

#include "preload/datapath/destination.h"
#include "preload/datapath/receive.h"
#include "preload/datapath/send_extended.h"
#include "preload/objects/mapping.h"
#include "preload/objects/srq.h"
#include "preload/verbs/domain.h"
#include "preload/verbs/qp_state.h"

enum {
	INIT_ATTRS = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD | IBV_QP_INIT_ATTR_CREATE_FLAGS |
		     IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
};

static struct qp *new_qp(struct ibv_context *context, enum ibv_qp_type type, void *qp_context)
{
	struct qp *qp = calloc(1, sizeof(*qp));

	if (!qp)
		return NULL;
	qp->ibv.context = context;
	qp->ibv.qp_context = qp_context;
	qp->ibv.qp_type = type;
	pthread_mutex_init(&qp->ibv.mutex, NULL);
	pthread_cond_init(&qp->ibv.cond, NULL);
	pthread_mutex_init(&qp->send_lock, NULL);
	return qp;
}

static void free_qp(struct qp *qp)
{
	destinations_free(qp);
	mapping_put(qp->queues.object.process, qp->rings.shared);
	receive_queue_free(&qp->queues.rq);
	free(qp->batch.wqes);
	free(qp);
}

static void count_cq_users(struct qp *qp, int change)
{
	if (qp->ibv.send_cq)
		cq_of(qp->ibv.send_cq)->users += change;
	if (qp->ibv.recv_cq)
		cq_of(qp->ibv.recv_cq)->users += change;
}

static int map_queues(struct qp *qp, const struct verbs_reply *reply)
{
	void *memory;

	if (qp->ibv.qp_type != IBV_QPT_XRC_RECV) {
		memory = mapping_get(qp->queues.object.process, reply->qp.memory);
		if (!memory)
			return errno;
		qp->rings = qp_view(memory, reply->qp.shape);
	}
	if (qp->send_ops && send_batch_init(qp))
		return ENOMEM;
	return receive_queue_init(&qp->queues.rq, qp->rings.rq, qp->rings.shape.receive_depth);
}

/* Frees the QP if it fails. */
static struct ibv_qp *make_qp(struct process *process, struct qp *qp, struct call *call)
{
	int error;

	call->request.cookie = (uintptr_t)qp;
	error = call_create(process, call, &qp->queues.object);
	if (error)
		return fail_with(error, qp);
	error = map_queues(qp, &call->reply);
	if (error) {
		object_destroy(&qp->queues.object, 0);
		free_qp(qp);
		return fail_with(error, NULL);
	}
	qp->poster = call->reply.qp.poster;
	qp->ibv.handle = object_publish(&qp->queues.object, qp->ibv.context);
	qp->ibv.qp_num = call->reply.qp.qpn;
	qp->ibv.state = call->reply.qp.state;
	qp->queues.recv_cq = cq_of(qp->ibv.recv_cq);
	pthread_mutex_lock(&process->lock);
	if (qp->ibv.send_cq)
		qp->completions = cq_producer(cq_of(qp->ibv.send_cq)->ring);
	LIST_INSERT_HEAD(&process->qps, qp, link);
	queues_list(&qp->queues, true);
	count_cq_users(qp, 1);
	pthread_mutex_unlock(&process->lock);
	return &qp->ibv;
}

/* Sets `*id` for the request, if there is a CQ. Returns 0 or an errno. */
static int name_cq(const struct call *call, struct ibv_cq *cq, uint32_t *id)
{
	if (!cq)
		return 0;
	*id = cq_of(cq)->object.id;
	return OBJECT_CHECK(&cq_of(cq)->object, cq, "ibv_create_qp", call->request.site);
}

static int name_srq(struct call *call, struct ibv_srq *srq)
{
	if (!srq)
		return 0;
	call->request.qp.srq = srq_of(srq)->queues.object.id;
	return OBJECT_CHECK(&srq_of(srq)->queues.object, srq, "ibv_create_qp", call->request.site);
}

/* An adapter's lack of something is what programs probe for. */
static int refuse_creation(const struct qp *qp, const struct call *call, int error,
			   const char *reason)
{
	return refuse_as(error == EOPNOTSUPP ? REPORT_LIMIT : REPORT_REFUSED,
			 context_of(qp->ibv.context)->object.process, "ibv_create_qp",
			 call->request.site, error, "%s", reason);
}

static int describe_xrc_receiver(struct qp *qp, struct call *call,
				 const struct ibv_qp_init_attr_ex *attr)
{
	if (!(attr->comp_mask & IBV_QP_INIT_ATTR_XRCD) || !attr->xrcd)
		return refuse_creation(qp, call, EINVAL, "an XRC receive QP needs xrcd");
	if (xrcd_check(attr->xrcd, "ibv_create_qp", call->request.site))
		return errno;
	call->request.object_id = xrcd_of(attr->xrcd)->object.id;
	/* The QP needs no PD, but librdmacm reads this one back and goes on using it. */
	qp->ibv.pd = attr->comp_mask & IBV_QP_INIT_ATTR_PD ? attr->pd : NULL;
	return 0;
}

static int describe_queues(struct qp *qp, struct call *call, const struct ibv_qp_init_attr_ex *attr)
{
	bool receives = attr->qp_type != IBV_QPT_XRC_SEND;

	if (!(attr->comp_mask & IBV_QP_INIT_ATTR_PD) || !attr->pd || !attr->send_cq ||
	    (receives && !attr->recv_cq))
		return refuse_creation(qp, call, EINVAL, "pd, send_cq or recv_cq is not set");
	if (!pd_ready(pd_of(attr->pd), "ibv_create_qp", call->request.site))
		return errno;
	qp->ibv.pd = attr->pd;
	qp->ibv.send_cq = attr->send_cq;
	qp->ibv.recv_cq = receives ? attr->recv_cq : NULL;
	qp->ibv.srq = receives ? attr->srq : NULL;
	qp->queues.pd = pd_of(attr->pd)->number;
	qp->queues.keys = pd_of(attr->pd)->keys;
	qp->signal_all = attr->sq_sig_all;
	call->request.object_id = pd_of(attr->pd)->object.id;
	call->request.qp.cap = attr->cap;
	if (name_cq(call, qp->ibv.send_cq, &call->request.qp.send_cq) ||
	    name_cq(call, qp->ibv.recv_cq, &call->request.qp.recv_cq))
		return errno;
	return name_srq(call, qp->ibv.srq);
}

static int describe(struct qp *qp, struct call *call, const struct ibv_qp_init_attr_ex *attr)
{
	uint32_t flags = attr->comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS ? attr->create_flags : 0;

	if ((attr->comp_mask & ~INIT_ATTRS) || (flags & ~IBV_QP_CREATE_BLOCK_SELF_MCAST_LB))
		return refuse_creation(qp, call, EOPNOTSUPP,
				       "the adapter lacks part of comp_mask or create_flags");
	call->request.qp.type = attr->qp_type;
	call->request.qp.block_loopback = flags;
	if (attr->qp_type == IBV_QPT_XRC_RECV)
		return describe_xrc_receiver(qp, call, attr);
	if (attr->qp_type >= 16 || !(wr_info(IBV_WR_SEND)->qp_types & (1U << attr->qp_type)))
		return refuse_creation(qp, call, EOPNOTSUPP, "qp_type is not RC, UC, UD or XRC");
	call->request.qp.send_ops = send_ops_of(attr->qp_type);
	if (attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) {
		if (attr->send_ops_flags & ~call->request.qp.send_ops)
			return refuse_creation(qp, call, EOPNOTSUPP,
					       "this type of QP lacks part of send_ops_flags");
		call->request.qp.send_ops = attr->send_ops_flags;
		qp->send_ops = true;
	}
	return describe_queues(qp, call, attr);
}

static struct ibv_qp *create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr,
				uintptr_t site)
{
	struct process *process = context_ready(context_of(context));
	struct qp *qp = process ? new_qp(context, attr->qp_type, attr->qp_context) : NULL;
	struct call call;
	int error;

	if (!qp)
		return NULL;
	call_init(&call, VERBS_CREATE_QP, NO_OBJECT, site);
	error = describe(qp, &call, attr);
	if (error)
		return fail_with(error, qp);
	if (!make_qp(process, qp, &call))
		return NULL;
	attr->cap = qp_capabilities(qp);
	return &qp->ibv;
}

static struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	return create_qp(context, attr, CALL_SITE);
}

EXPORT struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	struct ibv_qp_init_attr_ex ex = {
		attr->qp_context, attr->send_cq,    attr->recv_cq,	 attr->srq, attr->cap,
		attr->qp_type,	  attr->sq_sig_all, IBV_QP_INIT_ATTR_PD, .pd = pd,
	};
	struct ibv_qp *qp = create_qp(pd->context, &ex, CALL_SITE);

	attr->cap = ex.cap;
	return qp;
}

static struct ibv_qp *open_qp(struct ibv_context *context, struct ibv_qp_open_attr *attr)
{
	const uint32_t needed =
		IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE;
	struct object *xrcd;
	struct call call;
	struct qp *qp;

	if (attr->comp_mask >= IBV_QP_OPEN_ATTR_RESERVED)
		return fail_with(EOPNOTSUPP, NULL);
	if ((attr->comp_mask & needed) != needed || attr->qp_type != IBV_QPT_XRC_RECV ||
	    !attr->xrcd)
		return fail_with(EINVAL, NULL);
	if (xrcd_check(attr->xrcd, "ibv_open_qp", CALL_SITE))
		return NULL;
	qp = new_qp(context, attr->qp_type,
		    attr->comp_mask & IBV_QP_OPEN_ATTR_CONTEXT ? attr->qp_context : NULL);
	if (!qp)
		return NULL;
	xrcd = &xrcd_of(attr->xrcd)->object;
	call_init(&call, VERBS_OPEN_QP, xrcd->id, CALL_SITE);
	call.request.qp.qpn = attr->qp_num;
	return make_qp(xrcd->process, qp, &call);
}

static void unlist(struct qp *qp)
{
	queues_list(&qp->queues, false);
	LIST_REMOVE(qp, link);
	count_cq_users(qp, -1);
}

EXPORT int ibv_destroy_qp(struct ibv_qp *ibv)
{
	struct qp *qp = qp_of(ibv);
	struct process *process = qp->queues.object.process;
	struct call call;
	int error;

	if (OBJECT_CHECK(&qp->queues.object, ibv, "ibv_destroy_qp", CALL_SITE))
		return errno;
	call_init(&call, VERBS_DESTROY, qp->queues.object.id, CALL_SITE);
	call.request.destroy.async_events =
		events_acknowledged(&ibv->mutex, &ibv->events_completed);
	pthread_mutex_lock(&process->lock);
	qp_lock_all(qp);
	error = call_destroy(&qp->queues.object, &call);
	if (!error) {
		qp_purge(qp);
		unlist(qp);
	}
	qp_unlock_all(qp);
	pthread_mutex_unlock(&process->lock);
	if (error)
		return verb_result(error);
	events_await(&ibv->mutex, &ibv->cond, &ibv->events_completed,
		     call.reply.destroy.async_events,
		     (struct destroyer){ process, SLEEP_FOR_QP_ACKS, CALL_SITE });
	free_qp(qp);
	return 0;
}

void context_forget_queues(struct context *context)
{
	struct process *process = context->object.process;
	const struct ibv_context *ibv = &context->verbs.context;
	struct srq *srq;
	struct qp *qp;
	struct cq *cq;

	pthread_mutex_lock(&process->lock);
	LIST_FOREACH(qp, &process->qps, link)
		if (qp->queues.object.given.context == ibv) {
			destinations_free(qp);
			unlist(qp);
		}
	LIST_FOREACH(srq, &process->srqs, link)
		if (srq->queues.object.given.context == ibv) {
			queues_list(&srq->queues, false);
			LIST_REMOVE(srq, link);
		}
	LIST_FOREACH(cq, &process->cqs, link)
		if (cq->object.given.context == ibv)
			LIST_REMOVE(cq, link);
	pthread_mutex_unlock(&process->lock);
}

EXPORT struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp)
{
	return qp_of(qp)->send_ops ? &qp_of(qp)->ex : NULL;
}

void set_qp_ops(struct verbs_context *verbs)
{
	verbs->create_qp_ex = create_qp_ex;
	verbs->open_qp = open_qp;
}
