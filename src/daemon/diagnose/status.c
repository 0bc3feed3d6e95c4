#include "daemon/diagnose/status.h"

#include "daemon/adapter/engine/work.h"
#include "daemon/adapter/objects/peer.h"
#include "daemon/adapter/objects/xrc.h"
#include "daemon/adapter/shortcut/gate.h"
#include "daemon/diagnose/story.h"

static json_t *describe_qp(struct qp *qp)
{
	const struct qp *peer = qp_peer(qp);
	const struct qp_notes *notes = qp_notes(qp);
	const struct ibv_qp_attr *attr = &qp->transport.attr;
	json_t *object;

	gates_harvest(qp);
	object = json_pack("{ss si ss ss sb sI sI sI sI si}", "device", qp->adapter->device->name,
			   "qpn", qp_number(qp), "type", qp_type_name(qp->transport.type), "state",
			   qp_state_name(qp_state(qp)), "shortcut", gate_is_open(gate_of(qp)),
			   "shortcut_messages", (json_int_t)notes->shortcut_messages,
			   "engine_messages", (json_int_t)notes->engine_messages, "bytes",
			   (json_int_t)notes->bytes, "retries", (json_int_t)notes->retries,
			   "outstanding", work_outstanding(qp));
	if (qp->transport.type != IBV_QPT_UD && qp_state(qp) >= IBV_QPS_RTR)
		json_object_update_new(
			object, json_pack("{si ss}", "peer_qpn", attr->dest_qp_num, "migration",
					  migration_state_name(attr->path_mig_state)));
	if (peer)
		json_object_update_new(
			object, json_pack("{ss ss}", "peer_host", adapter_host(peer->adapter)->name,
					  "peer_device", peer->adapter->device->name));
	return object;
}

void status_add_queues(struct client *client, json_t *status)
{
	const struct process *owner = client->process;
	json_t *qps = json_array();
	json_t *cqs = json_array();

	for (uint32_t id = 1; owner && id < owner->objects->len; id++) {
		struct object *object = object_at(owner, id);
		const struct cq *cq = (struct cq *)object;

		if (object && object->kind == OBJECT_QP)
			json_array_append_new(qps, describe_qp((struct qp *)object));
		if (object && object->kind == OBJECT_XRC_QP)
			json_array_append_new(qps,
					      describe_qp(((struct xrc_reference *)object)->qp));
		if (object && object->kind == OBJECT_CQ)
			json_array_append_new(cqs,
					      json_pack("{si si sb}", "cq", cq->number, "entries",
							cq->ring.capacity, "overrun", cq->overrun));
	}
	json_object_set_new(status, "qps", qps);
	json_object_set_new(status, "cqs", cqs);
}
