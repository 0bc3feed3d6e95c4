/* Modifying, querying and failing QPs. The state table is the engine's. */
#include <errno.h>

#include "daemon/adapter/explain.h"
#include "daemon/adapter/handlers.h"
#include "daemon/adapter/memory.h"
#include "daemon/adapter/network.h"
#include "daemon/wire/wire.h"

static struct qp *qp_named(const struct verb *verb)
{
	return verb->object->kind == OBJECT_XRC_QP ? ((struct xrc_handle *)verb->object)->qp
						   : (struct qp *)verb->object;
}

void qp_publish_state(struct qp *qp)
{
	if (!qp->block)
		return;
	if (qp_state(qp) == IBV_QPS_ERR || qp_state(qp) == IBV_QPS_SQE)
		gates_close(qp);
	qp->rings.shared->state = qp_state(qp);
}

/* ERR is stored before the flush looks for receives; see ibv_post_recv(). */
static void prepare_for_error(struct qp *qp, enum transport_cause cause)
{
	placement_finish(qp);
	if (qp_state(qp) != IBV_QPS_ERR)
		qp->error_cause = cause;
	gates_close(qp);
	if (qp->block)
		qp->rings.shared->state = IBV_QPS_ERR;
	work_refresh(qp);
}

bool qp_fail(struct qp *qp, const char *cause, const char *why)
{
	if (qp_state(qp) == IBV_QPS_RESET || qp_state(qp) == IBV_QPS_ERR)
		return false;
	prepare_for_error(qp, CAUSE_FORCED);
	if (cause) {
		qp_raise(qp, IBV_EVENT_QP_FATAL);
		explain_qp_fatal(qp, cause, why);
	}
	transport_fail(&qp->transport);
	engine_touch(qp);
	return true;
}

static int check_path(struct verb *verb, const struct qp *qp)
{
	const struct ibv_qp_attr *attr = &verb->request.modify.attr;
	int mask = verb->request.modify.mask;
	unsigned int number = mask & IBV_QP_PORT ? attr->port_num : qp->transport.attr.port_num;
	const struct subnet_port *port = host_port(qp->adapter->host, number);

	if ((mask & IBV_QP_PORT) && !port)
		return verb_refuse(verb, EINVAL, "the device has no port %u", number);
	if ((mask & IBV_QP_PKEY_INDEX) && attr->pkey_index >= port_pkey_count())
		return verb_refuse(verb, EINVAL, "pkey_index is %u; the table has %u entries",
				   attr->pkey_index, port_pkey_count());
	if ((mask & IBV_QP_AV) && attr->ah_attr.port_num != number)
		return verb_refuse(verb, EINVAL, "ah_attr.port_num is %u, but the QP is on port %u",
				   attr->ah_attr.port_num, number);
	if ((mask & IBV_QP_AV) && address_fault(qp->adapter->host, &attr->ah_attr))
		return verb_refuse(verb, EINVAL, "%s",
				   address_fault(qp->adapter->host, &attr->ah_attr));
	if ((mask & IBV_QP_PATH_MTU) && port && fabric_is_roce() && attr->path_mtu > port->mtu)
		return verb_refuse(verb, EINVAL, "path_mtu is above the port's active MTU");
	if (mask & IBV_QP_ALT_PATH)
		return verb_refuse(verb, EOPNOTSUPP, "the adapter has no automatic path migration");
	return 0;
}

static bool leaves_by_wire(const struct qp *qp)
{
	struct address address = address_from(qp_port(qp), &qp->transport.attr.ah_attr);

	return wire_reaches(qp_port(qp), &address.dgid);
}

static void apply(struct qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	enum ibv_qp_state state = mask & IBV_QP_STATE ? attr->qp_state : qp_state(qp);

	if (state == IBV_QPS_ERR) {
		prepare_for_error(qp, CAUSE_MODIFIED);
	} else {
		qp->told_of_error = false;
		gates_close(qp);
		work_refresh(qp);
	}
	if (state == IBV_QPS_RESET) {
		gates_unpair(qp);
		stage_forget(qp);
		work_discard(qp);
		g_clear_pointer(&qp->loss, g_free);
		qp->timeout_floor = false;
	}
	if (mask & IBV_QP_SQ_PSN)
		qp->first_send_psn = attr->sq_psn & PSN_MASK;
	if (mask & IBV_QP_RQ_PSN)
		qp->first_receive_psn = attr->rq_psn & PSN_MASK;
	transport_modify(&qp->transport, attr, mask);
	if ((mask & IBV_QP_RETRY_CNT) && state == IBV_QPS_RTS && leaves_by_wire(qp))
		transport_set_window(&qp->transport, wire_window(transport_mtu(&qp->transport)));
	if (qp->transport.type == IBV_QPT_UD && qp_port(qp))
		transport_set_datagram_mtu(&qp->transport, qp_port(qp)->mtu);
	qp_publish_state(qp);
	engine_touch(qp);
	if (qp->retired != qp->visible)
		engine_wake(qp);
}

int verb_modify_qp(struct verb *verb)
{
	struct qp *qp = qp_named(verb);
	const struct ibv_qp_attr *attr = &verb->request.modify.attr;
	int mask = verb->request.modify.mask;
	struct qp *peer;
	const char *why;
	int error;

	if (transport_check_modify(&qp->transport, attr, mask, &why))
		return verb_refuse(verb, EINVAL, "QP 0x%x is in %s: %s", qp_number(qp),
				   qp_state_name(qp_state(qp)), why);
	error = check_path(verb, qp);
	if (error)
		return error;
	apply(qp, attr, mask);
	peer = network_peer(qp);
	if (peer)
		engine_touch(peer);
	engine_settle();
	if (peer && qp->rings.shape.gates && peer->rings.shape.gates &&
	    handle_wanted(verb->owner, peer->object.owner))
		verb->reply.wants_mem_fd = peer->object.owner->client->id;
	return 0;
}

int verb_query_qp(struct verb *verb)
{
	struct qp *qp = qp_named(verb);

	gates_harvest(qp);
	transport_query(&qp->transport, &verb->reply.attr);
	return 0;
}
