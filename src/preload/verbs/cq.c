#include "preload/verbs/cq.h"

#include <stdlib.h>

#include "preload/datapath/poll_extended.h"
#include "preload/objects/channel.h"
#include "preload/objects/mapping.h"
#include "preload/objects/qp.h"
#include "preload/verbs/channel.h"
#include "preload/verbs/domain.h"

enum {
	TIMESTAMPS =
		IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK,
	CQ_FLAGS = IBV_CREATE_CQ_ATTR_SINGLE_THREADED | IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN,
};

static int describe(struct process *process, struct call *call, const struct ibv_context *context,
		    const struct ibv_cq_init_attr_ex *attr)
{
	uint32_t flags = attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS ? attr->flags : 0;
	uint64_t fields = attr->wc_flags & ~(uint64_t)(IBV_WC_STANDARD_FLAGS | TIMESTAMPS);
	uintptr_t site = call->request.site;

	if (attr->comp_vector >= (uint32_t)context->num_comp_vectors)
		return refuse(process, "ibv_create_cq", site, EINVAL,
			      "comp_vector is %d; num_comp_vectors is %d", (int)attr->comp_vector,
			      context->num_comp_vectors);
	if (attr->comp_mask & ~(IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD))
		return refuse(process, "ibv_create_cq", site, EINVAL,
			      "comp_mask (0x%x) has unknown bits", attr->comp_mask);
	if (fields || (flags & ~CQ_FLAGS))
		return refuse_at_limit(process, "ibv_create_cq", site, EOPNOTSUPP,
				       "the adapter lacks wc_flags 0x%llx and flags 0x%x",
				       (unsigned long long)fields, flags & ~CQ_FLAGS);
	if (attr->channel) {
		if (!channel_ready(channel_of(attr->channel)))
			return errno;
		call->request.cq.channel = channel_of(attr->channel)->object.id;
	}
	if (attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD) {
		if (!attr->parent_domain || !pd_of(attr->parent_domain)->base)
			return refuse(process, "ibv_create_cq", site, EINVAL,
				      "parent_domain is not from ibv_alloc_parent_domain()");
		if (!pd_ready(pd_of(attr->parent_domain), "ibv_create_cq", call->request.site))
			return errno;
		call->request.cq.parent_domain = pd_of(attr->parent_domain)->object.id;
	}
	call->request.cq.entries = attr->cqe;
	call->request.cq.timestamps = attr->wc_flags & TIMESTAMPS;
	call->request.cq.ignore_overrun = flags & IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN;
	return 0;
}

static int make_cq(struct process *process, struct cq *cq, struct call *call)
{
	int error = call_create(process, call, &cq->object);
	void *memory;

	if (error)
		return error;
	memory = mapping_get(process, call->reply.cq.memory);
	if (!memory) {
		error = errno;
		object_destroy(&cq->object, 0);
		return error;
	}
	cq->ring = cq_view(memory, call->reply.cq.capacity);
	cq->timestamps = call->request.cq.timestamps;
	cq->ibv.handle = object_publish(&cq->object, cq->ibv.context);
	cq->ibv.cqe = (int)cq->ring.capacity;
	pthread_mutex_lock(&process->lock);
	LIST_INSERT_HEAD(&process->cqs, cq, link);
	channel_add_cq(cq);
	if (cq->ibv.channel)
		cq->ibv.channel->refcnt++;
	pthread_mutex_unlock(&process->lock);
	return 0;
}

static struct ibv_cq_ex *create_cq(struct ibv_context *ibv, const struct ibv_cq_init_attr_ex *attr,
				   uintptr_t site)
{
	struct context *context = context_of(ibv);
	struct process *process = context_ready(context);
	struct cq *cq = process ? calloc(1, sizeof(*cq)) : NULL;
	struct call call;
	int error;

	if (!cq)
		return NULL;
	cq->ibv.context = ibv;
	cq->ibv.channel = attr->channel;
	cq->ibv.cq_context = attr->cq_context;
	pthread_mutex_init(&cq->ibv.mutex, NULL);
	pthread_cond_init(&cq->ibv.cond, NULL);
	pthread_mutex_init(&cq->lock, NULL);
	pthread_mutex_init(&cq->batch_lock, NULL);
	cq_set_extended_ops(cq, process_profile(process));
	call_init(&call, VERBS_CREATE_CQ, context->object.id, site);
	call.request.cookie = (uintptr_t)cq;
	error = describe(process, &call, ibv, attr);
	if (!error)
		error = make_cq(process, cq, &call);
	return error ? fail_with(error, cq) : &cq->ex;
}

static struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr)
{
	return create_cq(context, attr, CALL_SITE);
}

EXPORT struct ibv_cq *ibv_create_cq(struct ibv_context *context, int entries, void *cq_context,
				    struct ibv_comp_channel *channel, int vector)
{
	struct ibv_cq_init_attr_ex attr = {
		.cqe = entries,
		.cq_context = cq_context,
		.channel = channel,
		.comp_vector = vector,
	};

	return ibv_cq_ex_to_cq(create_cq(context, &attr, CALL_SITE));
}

/* The daemon moves the entries to a new ring, at the same positions. */
static int move_ring(struct cq *cq, struct call *call)
{
	struct process *process = cq->object.process;
	int error = call_daemon(process, call);
	uint8_t *bytes = cq->ring.bytes;
	void *memory;

	if (error)
		return error;
	memory = mapping_get(process, call->reply.cq.memory);
	if (!memory)
		return errno;
	mapping_put(process, cq->ring.shared);
	cq->ring = cq_view(memory, call->reply.cq.capacity);
	cq->ring.bytes = bytes;
	cq->position = cq_position(cq->ring.shared->head);
	cq->ibv.cqe = (int)cq->ring.capacity;
	return 0;
}

EXPORT int ibv_resize_cq(struct ibv_cq *ibv, int entries)
{
	struct cq *cq = cq_of(ibv);
	struct process *process = cq->object.process;
	struct call call;
	struct qp *qp;
	int error;

	if (OBJECT_CHECK(&cq->object, ibv, "ibv_resize_cq", CALL_SITE))
		return errno;
	call_init(&call, VERBS_RESIZE_CQ, cq->object.id, CALL_SITE);
	call.request.entries = entries;
	pthread_mutex_lock(&process->lock);
	pthread_mutex_lock(&cq->lock);
	LIST_FOREACH(qp, &process->qps, link)
		if (qp->ibv.send_cq == ibv)
			pthread_mutex_lock(&qp->send_lock);
	error = move_ring(cq, &call);
	LIST_FOREACH(qp, &process->qps, link)
		if (qp->ibv.send_cq == ibv) {
			qp->completions = cq_producer(cq->ring);
			pthread_mutex_unlock(&qp->send_lock);
		}
	pthread_mutex_unlock(&cq->lock);
	pthread_mutex_unlock(&process->lock);
	return verb_result(error);
}

EXPORT int ibv_destroy_cq(struct ibv_cq *ibv)
{
	struct cq *cq = cq_of(ibv);
	struct process *process = cq->object.process;
	struct call call;
	int error;

	if (OBJECT_CHECK(&cq->object, ibv, "ibv_destroy_cq", CALL_SITE))
		return errno;
	call_init(&call, VERBS_DESTROY, cq->object.id, CALL_SITE);
	call.request.destroy.async_events =
		events_acknowledged(&ibv->mutex, &ibv->async_events_completed);
	call.request.destroy.completion_events =
		events_acknowledged(&ibv->mutex, &ibv->comp_events_completed);
	pthread_mutex_lock(&process->lock);
	/* The daemon refuses a CQ in use too, and says who uses it, but only while it lives. */
	error = cq->users ? (call_destroy(&cq->object, &call) ?: EBUSY)
			  : channel_destroy_cq(cq, &call);
	if (!error) {
		LIST_REMOVE(cq, link);
		if (ibv->channel)
			ibv->channel->refcnt--;
	}
	pthread_mutex_unlock(&process->lock);
	if (error)
		return verb_result(error);
	events_await(&ibv->mutex, &ibv->cond, &ibv->async_events_completed,
		     call.reply.destroy.async_events,
		     (struct destroyer){ process, SLEEP_FOR_CQ_ASYNC_ACKS, CALL_SITE });
	events_await(&ibv->mutex, &ibv->cond, &ibv->comp_events_completed,
		     call.reply.destroy.completion_events,
		     (struct destroyer){ process, SLEEP_FOR_CQ_ACKS, CALL_SITE });
	mapping_put(process, cq->ring.shared);
	mapping_put(process, cq->ring.bytes);
	free(cq);
	return 0;
}

void set_cq_ops(struct verbs_context *verbs)
{
	verbs->create_cq_ex = create_cq_ex;
}
