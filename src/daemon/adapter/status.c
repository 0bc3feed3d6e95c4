/* A process's QPs and CQs in `weft status`. */
#include "daemon/adapter/explain.h"
#include "daemon/adapter/handlers.h"
#include "daemon/adapter/network.h"

static json_t *describe_qp(struct qp *qp)
{
	const struct qp *peer = network_peer(qp);
	const struct gate *gate = qp->rings.shape.gates == 1 && qp->gates ? qp->gates[0] : NULL;
	json_t *object;

	gates_harvest(qp);
	object = json_pack("{si ss ss sb sI sI sI sI si}", "qpn", qp_number(qp), "type",
			   qp_type_name(qp->transport.type), "state", qp_state_name(qp_state(qp)),
			   "shortcut", gate && (gate->generation & 1), "shortcut_messages",
			   (json_int_t)qp->shortcut_messages, "engine_messages",
			   (json_int_t)qp->engine_messages, "bytes", (json_int_t)qp->bytes,
			   "retries", (json_int_t)qp->retries, "outstanding",
			   qp->visible - qp->retired);
	if (qp->transport.type != IBV_QPT_UD && qp_state(qp) >= IBV_QPS_RTR)
		json_object_set_new(object, "peer_qpn",
				    json_integer(qp->transport.attr.dest_qp_num));
	if (peer)
		json_object_set_new(object, "peer_host", json_string(peer->adapter->host->name));
	return object;
}

void adapter_client_status(struct client *client, json_t *status)
{
	const struct adapter_client *owner = client->adapter;
	json_t *qps = json_array();
	json_t *cqs = json_array();

	for (uint32_t handle = 1; owner && handle < owner->objects->len; handle++) {
		struct object *object = object_at(owner, handle);
		const struct cq *cq = (struct cq *)object;

		if (object && object->kind == OBJECT_QP)
			json_array_append_new(qps, describe_qp((struct qp *)object));
		if (object && object->kind == OBJECT_XRC_QP)
			json_array_append_new(qps, describe_qp(((struct xrc_handle *)object)->qp));
		if (object && object->kind == OBJECT_CQ)
			json_array_append_new(cqs,
					      json_pack("{si si sb}", "cq", cq->number, "entries",
							cq->ring.capacity, "overrun", cq->overrun));
	}
	json_object_set_new(status, "qps", qps);
	json_object_set_new(status, "cqs", cqs);
}
