/* Modifying and querying QPs. The table of states is the engine's. */
#include <errno.h>

#include "daemon/adapter/engine/failure.h"
#include "daemon/adapter/engine/work.h"
#include "daemon/adapter/memory/mem_fd.h"
#include "daemon/adapter/memory/memory.h"
#include "daemon/adapter/objects/names.h"
#include "daemon/adapter/objects/peer.h"
#include "daemon/adapter/objects/xrc.h"
#include "daemon/adapter/shortcut/gate.h"
#include "daemon/adapter/verbs/handlers.h"

static struct qp *qp_named(const struct verb *verb)
{
	return verb->object->kind == OBJECT_XRC_QP ? ((struct xrc_reference *)verb->object)->qp
						   : (struct qp *)verb->object;
}

static int check_alternate_path(struct verb *verb, const struct qp *qp)
{
	const struct ibv_qp_attr *attr = &verb->request.modify.attr;

	if (!(verb_profile(verb)->features.flags & IBV_DEVICE_AUTO_PATH_MIG))
		return verb_lacks(verb, "automatic path migration");
	if (!(adapter_capabilities(qp_adapters(qp)->fabric) & IBV_DEVICE_AUTO_PATH_MIG))
		return verb_refuse(verb, EINVAL, "Linux takes no alternate path on RoCE");
	if (attr->alt_ah_attr.port_num != attr->alt_port_num)
		return verb_refuse(verb, EINVAL,
				   "alt_ah_attr.port_num is %u, but alt_port_num is %u",
				   attr->alt_ah_attr.port_num, attr->alt_port_num);
	if (attr->alt_pkey_index >= adapter_pkey_count(qp->adapter))
		return verb_refuse(verb, EINVAL, "alt_pkey_index is %u; the table has %u entries",
				   attr->alt_pkey_index, adapter_pkey_count(qp->adapter));
	return address_check(verb, qp->adapter, &attr->alt_ah_attr, "in alt_ah_attr, ");
}

static int check_path(struct verb *verb, const struct qp *qp)
{
	const struct ibv_qp_attr *attr = &verb->request.modify.attr;
	int mask = verb->request.modify.mask;
	unsigned int number = mask & IBV_QP_PORT ? attr->port_num : qp->transport.attr.port_num;
	const struct port *port = device_port(qp->adapter->device, number);
	int error;

	if ((mask & IBV_QP_PORT) && !port)
		return verb_refuse(verb, EINVAL, "the device has no port %u", number);
	if ((mask & IBV_QP_PKEY_INDEX) && attr->pkey_index >= adapter_pkey_count(qp->adapter))
		return verb_refuse(verb, EINVAL, "pkey_index is %u; the table has %u entries",
				   attr->pkey_index, adapter_pkey_count(qp->adapter));
	if ((mask & IBV_QP_AV) && attr->ah_attr.port_num != number)
		return verb_refuse(verb, EINVAL, "ah_attr.port_num is %u, but the QP is on port %u",
				   attr->ah_attr.port_num, number);
	error = mask & IBV_QP_AV ? address_check(verb, qp->adapter, &attr->ah_attr, "") : 0;
	if (error)
		return error;
	if ((mask & IBV_QP_PATH_MTU) && port && adapter_is_roce(qp->adapter) &&
	    attr->path_mtu > port->subnet->mtu)
		return verb_refuse(verb, EINVAL,
				   "path_mtu is %u bytes, above the port's active MTU of %u",
				   128U << attr->path_mtu, 128U << port->subnet->mtu);
	return mask & IBV_QP_ALT_PATH ? check_alternate_path(verb, qp) : 0;
}

/* Outside the fabric, no more may be under way than the far end's buffer holds. */
static void limit_window(struct qp *qp)
{
	struct address address = address_of_peer(qp);
	uint32_t window = link_window(qp_adapters(qp)->link, qp_port(qp), &address.dgid,
				      transport_mtu(&qp->transport));

	if (window)
		transport_set_window(&qp->transport, window);
}

static void apply(struct qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	enum ibv_qp_state state = mask & IBV_QP_STATE ? attr->qp_state : qp_state(qp);

	if (state == IBV_QPS_ERR) {
		qp_prepare_for_error(qp, CAUSE_MODIFIED);
	} else {
		gates_close(qp);
		work_refresh(qp);
	}
	if (state == IBV_QPS_RESET) {
		gates_unpair(qp);
		memory_forget(qp);
		work_discard(qp);
		qp->engine->timeout_floor = false;
	}
	TRACE(qp_adapters(qp), qp_modified, qp, state, attr, mask);
	transport_modify(&qp->transport, attr, mask);
	if ((mask & IBV_QP_RETRY_CNT) && state == IBV_QPS_RTS)
		limit_window(qp);
	if (qp->transport.type == IBV_QPT_UD && qp_port(qp))
		transport_set_datagram_mtu(&qp->transport, qp_port(qp)->subnet->mtu);
	qp_publish_state(qp);
	engine_touch(qp);
	if (work_outstanding(qp))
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
	/* Linux has this rule too. With such a Q_Key a UD QP can send management packets. */
	if (verb->client->guest && (mask & IBV_QP_QKEY) && attr->qkey >> 31)
		return verb_refuse(verb, EPERM,
				   "only root may use a Q_Key with its highest bit set");
	error = check_path(verb, qp);
	if (error)
		return error;
	apply(qp, attr, mask);
	peer = qp_peer(qp);
	if (peer)
		engine_touch(peer);
	engines_drain(verb->adapters);
	if (peer && peer->rings.shape.gates && mem_fd_wanted(verb->owner, peer->object.owner))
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
