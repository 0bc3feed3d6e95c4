#include "preload/verbs/srq.h"

#include <stdlib.h>

#include "preload/datapath/receive.h"
#include "preload/datapath/sweep.h"
#include "preload/objects/mapping.h"
#include "preload/objects/srq.h"
#include "preload/verbs/domain.h"

static int describe(struct call *call, const struct ibv_srq_init_attr_ex *attr)
{
	const uint32_t xrc = IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;
	enum ibv_srq_type type =
		attr->comp_mask & IBV_SRQ_INIT_ATTR_TYPE ? attr->srq_type : IBV_SRQT_BASIC;

	call->request.srq.attr.max_wr = attr->attr.max_wr;
	call->request.srq.attr.max_sge = attr->attr.max_sge;
	if (type > IBV_SRQT_XRC || attr->comp_mask >= IBV_SRQ_INIT_ATTR_TM)
		return EOPNOTSUPP;
	if (type == IBV_SRQT_BASIC)
		return 0;
	if ((attr->comp_mask & xrc) != xrc || !attr->xrcd || !attr->cq)
		return EINVAL;
	if (xrcd_check(attr->xrcd, "ibv_create_srq_ex", call->request.site) ||
	    OBJECT_CHECK(&cq_of(attr->cq)->object, attr->cq, "ibv_create_srq_ex",
			 call->request.site))
		return errno;
	call->request.srq.xrcd = xrcd_of(attr->xrcd)->object.id;
	call->request.srq.cq = cq_of(attr->cq)->object.id;
	return 0;
}

static int make_srq(struct process *process, struct srq *srq, struct call *call)
{
	int error = call_create(process, call, &srq->queues.object);
	void *memory;

	if (error)
		return error;
	memory = mapping_get(process, call->reply.srq.memory);
	error = memory ? receive_queue_init(&srq->queues.rq, rq_view(memory, call->reply.srq.shape),
					    call->reply.srq.attr.max_wr)
		       : errno;
	if (error) {
		mapping_put(process, memory);
		object_destroy(&srq->queues.object, 0);
		return error;
	}
	srq->number = call->reply.srq.number;
	srq->ibv.handle = object_publish(&srq->queues.object, srq->ibv.context);
	pthread_mutex_lock(&process->lock);
	LIST_INSERT_HEAD(&process->srqs, srq, link);
	queues_list(&srq->queues, true);
	if (srq->xrc_cq)
		srq->xrc_cq->users++;
	pthread_mutex_unlock(&process->lock);
	return 0;
}

static struct ibv_srq *create_srq(struct ibv_srq_init_attr_ex *attr, uintptr_t site)
{
	struct pd *pd = pd_of(attr->pd);
	struct process *process = pd_ready(pd, "ibv_create_srq", site);
	struct srq *srq = process ? calloc(1, sizeof(*srq)) : NULL;
	struct call call;
	int error;

	if (!srq)
		return NULL;
	srq->ibv.context = pd->ibv.context;
	srq->ibv.srq_context = attr->srq_context;
	srq->ibv.pd = attr->pd;
	pthread_mutex_init(&srq->ibv.mutex, NULL);
	pthread_cond_init(&srq->ibv.cond, NULL);
	srq->queues.pd = pd->number;
	srq->queues.keys = pd->keys;
	call_init(&call, VERBS_CREATE_SRQ, pd->object.id, site);
	call.request.cookie = (uintptr_t)srq;
	error = describe(&call, attr);
	srq->xrc_cq = call.request.srq.cq ? cq_of(attr->cq) : NULL;
	if (!error)
		error = make_srq(process, srq, &call);
	if (error)
		return fail_with(error, srq);
	attr->attr.max_wr = call.reply.srq.attr.max_wr;
	attr->attr.max_sge = call.reply.srq.attr.max_sge;
	return &srq->ibv;
}

static struct ibv_srq *create_srq_ex(struct ibv_context *context, struct ibv_srq_init_attr_ex *attr)
{
	if (!(attr->comp_mask & IBV_SRQ_INIT_ATTR_PD) || !attr->pd)
		return fail_with(EINVAL, NULL);
	return create_srq(attr, CALL_SITE);
}

EXPORT struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *attr)
{
	struct ibv_srq_init_attr_ex ex = { attr->srq_context, attr->attr, .pd = pd };
	struct ibv_srq *srq = create_srq(&ex, CALL_SITE);

	attr->attr = ex.attr;
	return srq;
}

EXPORT int ibv_modify_srq(struct ibv_srq *ibv, struct ibv_srq_attr *attr, int mask)
{
	struct queues *queues = &srq_of(ibv)->queues;
	struct call call;
	int error;

	if (OBJECT_CHECK(&queues->object, ibv, "ibv_modify_srq", CALL_SITE))
		return errno;
	call_init(&call, VERBS_MODIFY_SRQ, queues->object.id, CALL_SITE);
	call.request.srq.mask = mask;
	call.request.srq.attr.max_wr = mask & IBV_SRQ_MAX_WR ? attr->max_wr : 0;
	call.request.srq.attr.srq_limit = mask & IBV_SRQ_LIMIT ? attr->srq_limit : 0;
	error = call_daemon(queues->object.process, &call);
	if (error || !(mask & IBV_SRQ_MAX_WR))
		return verb_result(error);
	pthread_mutex_lock(&queues->rq.lock);
	queues->rq.depth = attr->max_wr = call.reply.srq.attr.max_wr;
	queues->rq.next_slot = 0;
	pthread_mutex_unlock(&queues->rq.lock);
	return 0;
}

EXPORT int ibv_query_srq(struct ibv_srq *ibv, struct ibv_srq_attr *attr)
{
	const struct object *object = &srq_of(ibv)->queues.object;
	struct call call;
	int error;

	if (OBJECT_CHECK(object, ibv, "ibv_query_srq", CALL_SITE))
		return errno;
	call_init(&call, VERBS_QUERY_SRQ, object->id, CALL_SITE);
	error = call_daemon(object->process, &call);
	if (!error)
		*attr = call.reply.srq.attr;
	return verb_result(error);
}

static int get_srq_num(struct ibv_srq *srq, uint32_t *number)
{
	if (!srq_of(srq)->xrc_cq)
		return verb_result(EOPNOTSUPP);
	*number = srq_of(srq)->number;
	return 0;
}

static void unlist(struct srq *srq)
{
	if (srq->xrc_cq) {
		pthread_mutex_lock(&srq->xrc_cq->lock);
		cq_purge(srq->xrc_cq, 0, srq->queues.object.id);
		pthread_mutex_unlock(&srq->xrc_cq->lock);
		srq->xrc_cq->users--;
	}
	queues_list(&srq->queues, false);
	LIST_REMOVE(srq, link);
}

EXPORT int ibv_destroy_srq(struct ibv_srq *ibv)
{
	struct srq *srq = srq_of(ibv);
	struct process *process = srq->queues.object.process;
	struct call call;
	int error;

	if (OBJECT_CHECK(&srq->queues.object, ibv, "ibv_destroy_srq", CALL_SITE))
		return errno;
	call_init(&call, VERBS_DESTROY, srq->queues.object.id, CALL_SITE);
	call.request.destroy.async_events =
		events_acknowledged(&ibv->mutex, &ibv->events_completed);
	pthread_mutex_lock(&process->lock);
	error = call_destroy(&srq->queues.object, &call);
	if (!error)
		unlist(srq);
	pthread_mutex_unlock(&process->lock);
	if (error)
		return verb_result(error);
	events_await(&ibv->mutex, &ibv->cond, &ibv->events_completed,
		     call.reply.destroy.async_events,
		     (struct destroyer){ process, SLEEP_FOR_SRQ_ACKS, CALL_SITE });
	mapping_put(process, srq->queues.rq.ring.shared);
	receive_queue_free(&srq->queues.rq);
	free(srq);
	return 0;
}

void set_srq_ops(struct verbs_context *verbs)
{
	verbs->create_srq_ex = create_srq_ex;
	verbs->get_srq_num = get_srq_num;
}
