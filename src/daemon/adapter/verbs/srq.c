/* Shared receive queues. Each has room for the largest size, so resizing moves nothing. */
#include <errno.h>

#include "daemon/adapter/objects/xrc.h"
#include "daemon/adapter/shortcut/gate.h"
#include "daemon/adapter/verbs/handlers.h"

static int check_size(struct verb *verb, uint32_t max_wr)
{
	uint32_t most = verb_profile(verb)->limits.srq_wr;

	if (max_wr < 1 || max_wr > most)
		return verb_refuse(verb_past_limit(verb), EINVAL,
				   "max_wr is %u; it must be from 1 to %u", max_wr, most);
	return 0;
}

/* Rounded as a CQ is. UCX asks both for one size, and then fills the SRQ to what it was given. */
static uint32_t depth_for(const struct verb *verb, uint32_t max_wr)
{
	return verb_queue_size(verb, max_wr, cq_capacity, verb_profile(verb)->limits.srq_wr);
}

int verb_query_srq(struct verb *verb)
{
	const struct srq *srq = (struct srq *)verb->object;

	verb->reply.srq.attr =
		(struct ibv_srq_attr){ srq->max_wr, srq->ring.shape.max_sge, srq->limit };
	return 0;
}

static void join_domain(struct srq *srq, struct xrcd *xrcd, struct cq *cq)
{
	struct adapter *adapter = srq->object.adapter;

	do
		adapter->last_srqn = number_to_try(adapter, adapter->last_srqn + 1) & QPN_MASK;
	while (!adapter->last_srqn ||
	       g_hash_table_contains(adapter->xrc_srqs, GUINT_TO_POINTER(adapter->last_srqn)));
	srq->number = adapter->last_srqn;
	srq->domain = xrcd->domain;
	srq->cq = cq;
	g_hash_table_insert(adapter->xrc_srqs, GUINT_TO_POINTER(srq->number), srq);
	object_hold(&srq->object, xrcd);
	object_hold(&srq->object, cq);
}

int verb_create_srq(struct verb *verb)
{
	const struct ibv_srq_attr *attr = &verb->request.srq.attr;
	struct xrcd *xrcd = verb_find(verb, verb->request.srq.xrcd, OBJECT_XRCD);
	struct cq *cq = verb_find(verb, verb->request.srq.cq, OBJECT_CQ);
	const struct profile_limits *limits = &verb_profile(verb)->limits;
	struct rq_shape shape = { LIMIT_SRQ_WR, MAX(attr->max_sge, 1) };
	struct block *block;
	struct srq *srq;
	uint64_t pinned;
	int error;

	if (!limits->srq)
		return verb_lacks(verb, "SRQs");
	if (check_size(verb, attr->max_wr))
		return -EINVAL;
	if (attr->max_sge > limits->srq_sge)
		return verb_refuse(verb_past_limit(verb), EINVAL, "max_sge is %u; the limit is %u",
				   attr->max_sge, (uint32_t)limits->srq_sge);
	if (verb->request.srq.xrcd && (!xrcd || !cq))
		return verb_refuse(verb, EINVAL, "the XRC domain or the CQ is another context's");
	pinned = rq_pinned(depth_for(verb, attr->max_wr), shape.max_sge);
	error = verb_check_pinning(verb, pinned);
	if (error)
		return error;
	block = verb_new_block(verb, BLOCK_PLAIN, rq_size(shape));
	srq = block ? verb_new_object(verb, OBJECT_SRQ, sizeof(*srq)) : NULL;
	if (!srq) {
		block_put(block);
		return -ENOMEM;
	}
	srq->pd = (struct pd *)verb->object;
	srq->block = block;
	srq->ring = rq_view(block->memory, shape);
	srq->max_wr = depth_for(verb, attr->max_wr);
	object_pin(&srq->object, pinned);
	object_hold(&srq->object, srq->pd);
	if (xrcd)
		join_domain(srq, xrcd, cq);
	verb->reply.srq.memory = block->ref;
	verb->reply.srq.shape = shape;
	verb->reply.srq.number = srq->number;
	verb->object = &srq->object;
	return verb_query_srq(verb);
}

void srq_take_down(struct object *object)
{
	struct srq *srq = (struct srq *)object;

	if (srq->domain) {
		gates_forget_srq(srq);
		g_hash_table_remove(object->adapter->xrc_srqs, GUINT_TO_POINTER(srq->number));
		for (GList *link = srq->domain->qps.head; link; link = link->next)
			if (((struct qp *)link->data)->srq == srq)
				((struct qp *)link->data)->srq = NULL;
	}
	block_put(srq->block);
}

static uint32_t count_posted(const struct srq *srq)
{
	uint32_t taken = srq->ring.shared->taken;
	uint32_t count = 0;
	uint64_t word;

	while (count < LIMIT_SRQ_WR && rq_peek(&srq->ring, taken + count, &word))
		count++;
	return count;
}

int verb_modify_srq(struct verb *verb)
{
	struct srq *srq = (struct srq *)verb->object;
	const struct ibv_srq_attr *attr = &verb->request.srq.attr;
	int mask = verb->request.srq.mask;
	uint32_t max_wr = mask & IBV_SRQ_MAX_WR ? attr->max_wr : srq->max_wr;
	uint32_t limit = mask & IBV_SRQ_LIMIT ? attr->srq_limit : srq->limit;

	if (mask & ~(IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT))
		return verb_refuse(verb, EINVAL, "the mask has unknown bits");
	if ((mask & IBV_SRQ_MAX_WR) &&
	    !(verb_profile(verb)->features.flags & IBV_DEVICE_SRQ_RESIZE))
		return verb_refuse(verb, EINVAL, "the --profile's adapter cannot resize an SRQ");
	if (check_size(verb, max_wr))
		return -EINVAL;
	if ((mask & IBV_SRQ_MAX_WR) && max_wr < count_posted(srq))
		return verb_refuse(verb, EINVAL, "more than %u receives are posted", max_wr);
	if (limit > max_wr)
		return verb_refuse(verb, EINVAL, "srq_limit is %u, above max_wr (%u)", limit,
				   max_wr);
	srq->max_wr = depth_for(verb, max_wr);
	srq->ring.shared->limit = srq->limit = limit;
	return verb_query_srq(verb);
}

void srq_attach(struct srq *srq, struct qp *qp)
{
	if (!srq->object.users) {
		srq->cq = qp->recv_cq;
		srq->many_cqs = false;
	}
	if (srq->cq == qp->recv_cq || srq->many_cqs)
		return;
	srq->many_cqs = true;
	for (GList *link = srq->object.context->objects[OBJECT_QP].head; link; link = link->next)
		if (((struct qp *)link->data)->srq == srq)
			gates_close_incoming(link->data);
}
