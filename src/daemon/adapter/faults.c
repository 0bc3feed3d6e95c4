#include "daemon/adapter/faults.h"

#include "daemon/adapter/explain.h"
#include "daemon/adapter/network.h"
#include "daemon/fault/fault.h"
#include "daemon/module.h"
#include "daemon/wire/wire.h"

void adapter_faults_changed(void)
{
	adapter_close_gates();
	for (unsigned int i = 0; i < fabric.host_count; i++)
		for (GList *link = fabric.hosts[i].clients.head; link; link = link->next) {
			const struct adapter_client *client =
				((struct client *)link->data)->adapter;

			if (client)
				client->page->alert =
					faults_watch_fast_calls(&fabric.hosts[i]) ? ALERT_ASK : 0;
		}
}

void adapter_deliver_late(struct subnet_port *source, struct subnet_port *destination,
			  const struct packet *packet)
{
	if (!destination)
		wire_send(packet);
	else if (destination->state == IBV_PORT_ACTIVE)
		adapter_receive(destination, packet, source);
}

void adapter_note_fault_drop(struct subnet_port *source, struct subnet_port *destination,
			     const struct packet *packet, const char *fault)
{
	g_autofree char *text = g_strdup_printf("the fault `%s` took it", fault);

	adapter_note_loss(source, packet, "fault", text);
}

GArray *adapter_list_qps(const struct host *host)
{
	g_autoptr(GList) qps = host->adapter ? g_hash_table_get_values(host->adapter->qps) : NULL;
	GArray *numbers = g_array_new(false, false, sizeof(uint32_t));

	for (GList *link = qps; link; link = link->next)
		g_array_append_vals(numbers, &((struct qp *)link->data)->transport.qpn, 1);
	return numbers;
}

GArray *adapter_list_cqs(const struct host *host)
{
	g_autoptr(GPtrArray) cqs = host_objects(host, OBJECT_CQ);
	GArray *numbers = g_array_new(false, false, sizeof(uint32_t));

	for (unsigned int i = 0; i < cqs->len; i++)
		g_array_append_vals(numbers, &((struct cq *)cqs->pdata[i])->number, 1);
	return numbers;
}

unsigned int adapter_fail_qps(struct host *host, uint32_t qpn)
{
	g_autoptr(GList) qps = host->adapter ? g_hash_table_get_values(host->adapter->qps) : NULL;
	unsigned int count = 0;

	for (GList *link = qps; link; link = link->next)
		if (!qpn || qp_number(link->data) == qpn)
			count += qp_fail(link->data, "injected", "a fault was injected");
	engine_settle();
	return count;
}

unsigned int adapter_overrun_cqs(struct host *host, uint32_t number)
{
	g_autoptr(GPtrArray) cqs = host_objects(host, OBJECT_CQ);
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

unsigned int adapter_fail_device(struct host *host)
{
	g_autoptr(GPtrArray) contexts = host_objects(host, OBJECT_CONTEXT);
	unsigned int count = 0;

	for (unsigned int i = 0; i < contexts->len; i++) {
		struct context *context = contexts->pdata[i];

		if (context->failed)
			continue;
		context->failed = true;
		count++;
		object_raise(&context->object, IBV_EVENT_DEVICE_FATAL);
		explain_port_event(context->object.owner, host_port(host, 1),
				   IBV_EVENT_DEVICE_FATAL);
		for (GList *link = context->objects[OBJECT_QP].head; link; link = link->next)
			qp_fail(link->data, NULL, NULL);
		for (GList *link = context->objects[OBJECT_XRC_QP].head; link; link = link->next)
			qp_fail(((struct xrc_handle *)link->data)->qp, NULL, NULL);
	}
	engine_settle();
	host->device_index = (host->device_index + 1) & INT32_MAX;
	MODULES_CALL(device_failed, host);
	return count;
}
