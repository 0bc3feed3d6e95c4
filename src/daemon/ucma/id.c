/* The life of an id, and of the events that wait for its program. */
#include "daemon/ucma/private.h"

uint32_t ucma_new_handle(struct cm_host *host, GHashTable *table)
{
	do
		host->last_handle = (host->last_handle + 1) & INT32_MAX;
	while (g_hash_table_contains(table, GUINT_TO_POINTER(host->last_handle)));
	return host->last_handle;
}

struct ucma_id *ucma_id_create(struct ucma_file *file, uint16_t port_space,
			       enum ibv_qp_type qp_type)
{
	struct host *host = file->device->host;

	if (g_hash_table_size(host->cm->ids) >= UCMA_MAX_IDS)
		return NULL;

	struct ucma_id *id = g_new0(struct ucma_id, 1);

	id->host = host;
	id->file = file;
	id->file_link.data = id->binding_link.data = id;
	id->handle = ucma_new_handle(host->cm, host->cm->ids);
	id->port_space = port_space;
	id->qp_type = qp_type;
	id->ack_timeout = CM_NO_ACK_TIMEOUT;
	g_hash_table_insert(host->cm->ids, GUINT_TO_POINTER(id->handle), id);
	g_queue_push_tail_link(&file->ids, &id->file_link);
	return id;
}

void ucma_id_detach(struct ucma_id *id)
{
	timer_stop(&id->address_timer);
	ucma_sa_cancel(&id->query);
	g_clear_pointer(&id->services, g_byte_array_unref);
	while (id->groups.head)
		ucma_group_destroy(id->groups.head->data);
	g_clear_pointer(&id->connection, cm_id_destroy);
	ucma_unbind(id);
	id->port = NULL;
}

void ucma_id_destroy(struct ucma_id *id)
{
	ucma_id_detach(id);
	while (id->events.head) {
		struct ucma_event *event = id->events.head->data;

		if (event->request)
			ucma_id_destroy(event->request);
		ucma_event_remove(event);
	}
	g_queue_unlink(&id->file->ids, &id->file_link);
	g_hash_table_remove(id->host->cm->ids, GUINT_TO_POINTER(id->handle));
	g_free(id);
}

static void update_readiness(struct ucma_file *file)
{
	device_set_ready(file->device, !g_queue_is_empty(&file->events));
}

void ucma_id_migrate(struct ucma_id *id, struct ucma_file *file)
{
	struct ucma_file *old = id->file;

	g_queue_unlink(&old->ids, &id->file_link);
	g_queue_push_tail_link(&file->ids, &id->file_link);
	id->file = file;
	for (GList *link = id->events.head; link; link = link->next) {
		struct ucma_event *event = link->data;

		g_queue_unlink(&old->events, &event->file_link);
		g_queue_push_tail_link(&file->events, &event->file_link);
		if (event->request)
			ucma_id_migrate(event->request, file);
	}
	update_readiness(old);
	if (id->events.length)
		device_wake(file->device);
}

struct ucma_event *ucma_event_add(struct ucma_id *id, enum rdma_cm_event_type type, int status)
{
	struct ucma_event *event = g_new0(struct ucma_event, 1);

	event->id = id;
	event->file_link.data = event->id_link.data = event;
	event->response.uid = id->uid;
	event->response.id = id->handle;
	event->response.event = type;
	event->response.status = status;
	g_queue_push_tail_link(&id->events, &event->id_link);
	g_queue_push_tail_link(&id->file->events, &event->file_link);
	device_wake(id->file->device);
	return event;
}

void ucma_event_remove(struct ucma_event *event)
{
	struct ucma_id *id = event->id;

	g_queue_unlink(&id->events, &event->id_link);
	g_queue_unlink(&id->file->events, &event->file_link);
	update_readiness(id->file);
	g_free(event);
}
