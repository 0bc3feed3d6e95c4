#include "daemon/ucma/event.h"

#include "daemon/ucma/host.h"

struct ucma_event *ucma_event_next(const struct ucma_file *file)
{
	struct ucma_event *first = file->events.head ? file->events.head->data : NULL;

	return first && !first->held ? first : NULL;
}

static void update_readiness(struct ucma_file *file)
{
	device_file_set_ready(file->device_file, ucma_event_next(file));
}

static void wake(struct ucma_file *file)
{
	if (ucma_event_next(file))
		device_file_wake(file->device_file);
}

struct ucma_event *ucma_event_add_held(struct ucma_id *id, enum rdma_cm_event_type type, int status)
{
	struct ucma_event *event = g_new0(struct ucma_event, 1);

	ucma_withdraw_foresight(id->host);
	event->id = id;
	event->held = true;
	event->file_link.data = event->id_link.data = event;
	event->response.uid = id->uid;
	event->response.id = id->number;
	event->response.event = type;
	event->response.status = status;
	g_queue_push_tail_link(&id->events, &event->id_link);
	g_queue_push_tail_link(&id->file->events, &event->file_link);
	return event;
}

struct ucma_event *ucma_event_add(struct ucma_id *id, enum rdma_cm_event_type type, int status)
{
	struct ucma_event *event = ucma_event_add_held(id, type, status);

	event->held = false;
	wake(id->file);
	return event;
}

void ucma_events_release(struct ucma_file *file)
{
	for (GList *link = file->events.head; link; link = link->next)
		((struct ucma_event *)link->data)->held = false;
	wake(file);
}

void ucma_event_remove(struct ucma_event *event)
{
	struct ucma_id *id = event->id;

	g_queue_unlink(&id->events, &event->id_link);
	g_queue_unlink(&id->file->events, &event->file_link);
	update_readiness(id->file);
	g_free(event);
}

void ucma_event_move(struct ucma_event *event, struct ucma_file *old)
{
	struct ucma_file *file = event->id->file;

	g_queue_unlink(&old->events, &event->file_link);
	update_readiness(old);
	event->held = false;
	g_queue_push_tail_link(&file->events, &event->file_link);
	wake(file);
}
