/* Making and destroying QPs. */
#include <errno.h>

#include "daemon/adapter/engine/engine.h"
#include "daemon/adapter/memory/memory.h"
#include "daemon/adapter/shortcut/poster.h"
#include "daemon/adapter/shortcut/shortcut.h"
#include "daemon/adapter/verbs/handlers.h"

int qp_set_up(struct qp *qp, struct verb *verb, enum ibv_qp_type type)
{
	struct adapter *adapter = verb->object->adapter;
	uint32_t qpn = adapter->last_qpn;

	if (g_hash_table_size(adapter->qps) == verb_profile(verb)->limits.qp)
		return verb_refuse(verb_past_limit(verb), ENOMEM,
				   "the device is at its limit of %u QPs",
				   g_hash_table_size(adapter->qps));
	do
		qpn = number_to_try(adapter, qpn + 1) & QPN_MASK;
	while (qpn < 16 || qpn == QPN_MULTICAST || qp_find(adapter, qpn));
	adapter->last_qpn = qpn;
	qp->adapter = adapter;
	g_hash_table_insert(adapter->qps, GUINT_TO_POINTER(qpn), qp);
	memory_add_qp(qp);
	shortcut_add_qp(qp);
	engine_add_qp(qp, type, qpn);
	return 0;
}

static int find_queues(struct verb *verb, struct qp *qp)
{
	const struct verbs_request *request = &verb->request;
	bool receives = request->qp.type != IBV_QPT_XRC_SEND;

	qp->pd = (struct pd *)verb->object;
	qp->send_cq = verb_find(verb, request->qp.send_cq, OBJECT_CQ);
	qp->recv_cq = receives ? verb_find(verb, request->qp.recv_cq, OBJECT_CQ) : NULL;
	qp->srq = receives ? verb_find(verb, request->qp.srq, OBJECT_SRQ) : NULL;
	if (!qp->send_cq || (receives && !qp->recv_cq) || (request->qp.srq && !qp->srq))
		return verb_refuse(verb, EINVAL, "a CQ or the SRQ is another context's");
	if (qp->srq && qp->srq->domain)
		return verb_refuse(verb, EINVAL, "an XRC SRQ serves only XRC receive QPs");
	return 0;
}

static int build(struct verb *verb, struct qp *qp)
{
	struct qp_shape shape = { 0 };
	int error = qp_find_shape(verb, &shape);

	if (!error)
		error = find_queues(verb, qp) ?: verb_check_pinning(verb, qp_pinned(verb, &shape));
	if (error)
		return error;
	qp->block = verb_new_block(verb, BLOCK_PLAIN, qp_size(shape));
	if (!qp->block || qp_set_up(qp, verb, verb->request.qp.type)) {
		block_put(qp->block);
		return -ENOMEM;
	}
	qp->rings = qp_view(qp->block->memory, shape);
	object_pin(&qp->object, qp_pinned(verb, &shape));
	return 0;
}

int verb_create_qp(struct verb *verb)
{
	bool xrc = verb->request.qp.type == IBV_QPT_XRC_RECV;
	struct qp *qp;
	int error;

	if (verb->object->kind != (xrc ? OBJECT_XRCD : OBJECT_PD))
		return -EINVAL;
	if (xrc)
		return verb_create_xrc_qp(verb);
	qp = verb_new_object(verb, OBJECT_QP, sizeof(*qp));
	if (!qp)
		return -ENOMEM;
	error = build(verb, qp);
	if (error) {
		object_free(&qp->object);
		return error;
	}
	qp->block_loopback = verb->request.qp.block_loopback;
	if (qp->srq)
		srq_attach(qp->srq, qp);
	object_hold(&qp->object, qp->pd);
	object_hold(&qp->object, qp->send_cq);
	object_hold(&qp->object, qp->recv_cq);
	object_hold(&qp->object, qp->srq);
	verb->reply.qp.memory = qp->block->ref;
	verb->reply.qp.shape = qp->rings.shape;
	verb->reply.qp.qpn = qp_number(qp);
	verb->reply.qp.poster = qp->shortcut->poster->id;
	return 0;
}

void qp_dismantle(struct qp *qp)
{
	shortcut_remove_qp(qp);
	memory_remove_qp(qp);
	engine_remove_qp(qp);
	TRACE(qp_adapters(qp), qp_freed, qp);
	g_hash_table_remove(qp->adapter->qps, GUINT_TO_POINTER(qp_number(qp)));
	block_put(qp->block);
}

void qp_take_down(struct object *object)
{
	multicast_detach_all((struct qp *)object);
	qp_dismantle((struct qp *)object);
}
