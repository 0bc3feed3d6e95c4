#include "daemon/ucma/id.h"

#include "daemon/ucma/bind.h"
#include "daemon/ucma/event.h"
#include "daemon/ucma/host.h"
#include "daemon/ucma/multicast.h"
#include "daemon/ucma/port.h"
#include "daemon/ucma/sa.h"

struct ucma_id *ucma_id_create(struct ucma_file *file, uint16_t port_space,
			       enum ibv_qp_type qp_type)
{
	struct host *host = file->device_file->host;

	if (g_hash_table_size(host->ucma->ids) >= UCMA_MAX_IDS)
		return NULL;

	struct ucma_id *id = g_new0(struct ucma_id, 1);

	id->fabric = host->fabric;
	id->host = host;
	id->file = file;
	id->file_link.data = id->binding_link.data = id;
	id->number = ucma_new_number(host->ucma, host->ucma->ids);
	id->port_space = port_space;
	id->qp_type = qp_type;
	id->ack_timeout = CM_NO_ACK_TIMEOUT;
	g_hash_table_insert(host->ucma->ids, GUINT_TO_POINTER(id->number), id);
	g_queue_push_tail_link(&file->ids, &id->file_link);
	return id;
}

void ucma_id_detach(struct ucma_id *id)
{
	ucma_withdraw_foresight(id->host);
	timer_stop(&id->address_timer);
	ucma_sa_cancel(&id->query);
	g_clear_pointer(&id->services, g_byte_array_unref);
	while (id->groups.head)
		ucma_group_destroy(id->groups.head->data);
	if (id->connection) {
		g_clear_pointer(&id->connection, cm_id_destroy);
		ucma_port_schedule(id->port);
	}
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
	g_hash_table_remove(id->host->ucma->ids, GUINT_TO_POINTER(id->number));
	g_free(id);
}

void ucma_id_migrate(struct ucma_id *id, struct ucma_file *file)
{
	struct ucma_file *old = id->file;

	g_queue_unlink(&old->ids, &id->file_link);
	g_queue_push_tail_link(&file->ids, &id->file_link);
	id->file = file;
	for (GList *link = id->events.head; link; link = link->next) {
		struct ucma_event *event = link->data;

		ucma_event_move(event, old);
		if (event->request)
			ucma_id_migrate(event->request, file);
	}
}
