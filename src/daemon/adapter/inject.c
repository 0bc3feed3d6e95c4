#include "daemon/adapter/inject.h"
#include "daemon/adapter/engine/completion.h"
#include "daemon/adapter/engine/engine.h"
#include "daemon/adapter/engine/failure.h"
#include "daemon/adapter/objects/address.h"
#include "daemon/adapter/objects/allowance.h"
#include "daemon/adapter/objects/xrc.h"
#include "daemon/adapter/shortcut/cq_lock.h"
#include "daemon/adapter/verbs/verbs.h"

void adapters_review_fast_calls(struct fabric *fabric)
{
	GHashTableIter iterator;
	void *process;

	adapters_new_epoch(fabric);
	g_hash_table_iter_init(&iterator, fabric->adapters->processes);
	while (g_hash_table_iter_next(&iterator, NULL, &process))
		process_review_alert(process);
}

static bool holds_entry(const struct cq *cq)
{
	return cq && cq_holds_entry(&cq->ring, cq_position(cq->ring.shared->head), false);
}

bool adapter_qp_has_unpolled_entries(const struct device *device, uint32_t qpn)
{
	const struct qp *qp = qp_find(device->adapter, qpn);

	return qp && (holds_entry(qp->send_cq) || holds_entry(qp->recv_cq));
}

bool adapter_qp_owes_responses(const struct device *device, uint32_t qpn)
{
	const struct qp *qp = qp_find(device->adapter, qpn);

	return qp && transport_owes_responses(&qp->transport);
}

GArray *adapter_list_qps(const struct device *device)
{
	g_autoptr(GList) qps =
		device->adapter ? g_hash_table_get_values(device->adapter->qps) : NULL;
	GArray *numbers = g_array_new(false, false, sizeof(uint32_t));

	for (GList *link = qps; link; link = link->next)
		g_array_append_vals(numbers, &((struct qp *)link->data)->transport.qpn, 1);
	return numbers;
}

GArray *adapter_list_cqs(const struct device *device)
{
	g_autoptr(GPtrArray) cqs = adapter_objects(device->adapter, OBJECT_CQ);
	GArray *numbers = g_array_new(false, false, sizeof(uint32_t));

	for (unsigned int i = 0; i < cqs->len; i++)
		g_array_append_vals(numbers, &((struct cq *)cqs->pdata[i])->number, 1);
	return numbers;
}

static uint32_t gid_held_by(const struct ibv_ah_attr *av, const struct port *port)
{
	return av->is_global && av->port_num == port->number ? 1U << av->grh.sgid_index : 0;
}

uint32_t adapter_held_gids(const struct port *port)
{
	const struct adapter *adapter = port->device->adapter;
	g_autoptr(GList) qps = adapter ? g_hash_table_get_values(adapter->qps) : NULL;
	g_autoptr(GPtrArray) handles = adapter_objects(adapter, OBJECT_AH);
	uint32_t held = allowances_held_gids(port);

	for (GList *link = qps; link; link = link->next) {
		const struct ibv_qp_attr *attr = &((struct qp *)link->data)->transport.attr;

		held |= gid_held_by(&attr->ah_attr, port) | gid_held_by(&attr->alt_ah_attr, port);
	}
	for (unsigned int i = 0; i < handles->len; i++)
		held |= gid_held_by(&((struct ah *)handles->pdata[i])->attr, port);
	return held;
}

unsigned int adapter_fail_qps(struct device *device, const struct port *only, uint32_t qpn)
{
	g_autoptr(GList) qps =
		device->adapter ? g_hash_table_get_values(device->adapter->qps) : NULL;
	unsigned int count = 0;

	for (GList *link = qps; link; link = link->next)
		if ((!qpn || qp_number(link->data) == qpn) &&
		    (!only || qp_port(link->data) == only))
			count += qp_fail(link->data, "injected", "a fault was injected");
	engines_drain(device->host->fabric->adapters);
	return count;
}

unsigned int adapter_overrun_cqs(struct device *device, uint32_t number)
{
	g_autoptr(GPtrArray) cqs = adapter_objects(device->adapter, OBJECT_CQ);
	unsigned int count = 0;

	for (unsigned int i = 0; i < cqs->len; i++) {
		struct cq *cq = cqs->pdata[i];

		if (cq->overrun || (number && cq->number != number))
			continue;
		cq_lock(cq);
		cq_overrun(cq, "a fault was injected");
		cq_unlock(cq);
		count++;
	}
	return count;
}

unsigned int adapter_fail_device(struct device *device)
{
	g_autoptr(GPtrArray) contexts = adapter_objects(device->adapter, OBJECT_CONTEXT);
	unsigned int count = 0;

	adapters_new_epoch(device->host->fabric);
	for (unsigned int i = 0; i < contexts->len; i++) {
		struct context *context = contexts->pdata[i];

		if (context->failed)
			continue;
		context->failed = true;
		count++;
		object_raise(&context->object, IBV_EVENT_DEVICE_FATAL);
		TRACE(device->adapter->all, port_event, context->object.owner,
		      device_port(device, 1), IBV_EVENT_DEVICE_FATAL);
		for (GList *link = context->objects[OBJECT_QP].head; link; link = link->next)
			qp_fail(link->data, NULL, NULL);
		for (GList *link = context->objects[OBJECT_XRC_QP].head; link; link = link->next)
			qp_fail(((struct xrc_reference *)link->data)->qp, NULL, NULL);
	}
	engines_drain(device->host->fabric->adapters);
	device->generation++;
	MODULES_CALL(device->host->fabric, device_failed, device);
	return count;
}
