/* --check: findings, and fatal events that nobody read. */
#include "daemon/adapter/check.h"

#include "daemon/adapter/handlers.h"
#include "daemon/observers.h"

enum {
	MAX_REPORTED = 1000
};

static void on_release(struct timer *timer)
{
	check_release(container_of(timer, struct process_checks, release)->client);
}

void check_begin(struct adapter_client *client)
{
	if (client->checks || !observers_check(client->client))
		return;
	client->checks = g_new(struct process_checks, 1);
	*client->checks = (struct process_checks){
		.client = client,
		.reported = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
		.held = g_ptr_array_new(),
		.release.fire = on_release,
	};
}

void check_end(struct adapter_client *client)
{
	if (!client->checks)
		return;
	timer_stop(&client->checks->release);
	g_hash_table_unref(client->checks->reported);
	g_ptr_array_unref(client->checks->held);
	g_clear_pointer(&client->checks, g_free);
}

bool finding_begin(struct story *story, struct adapter_client *client, const char *cause,
		   uint64_t site, uint32_t qpn)
{
	GHashTable *reported = client->checks->reported;

	if (g_hash_table_size(reported) == MAX_REPORTED ||
	    !g_hash_table_add(reported, g_strdup_printf("%s %" G_GUINT64_FORMAT, cause, site)))
		return false;
	return story_begin(story, (struct event){ "check", cause, client->client->host,
						  client->client->pid, qpn, true });
}

void check_verb(struct verb *verb)
{
	enum verbs_op op = verb->request.op;

	if (!verb->owner || !verb->owner->checks || op == VERBS_POSTED)
		return;
	site_describe(verb->owner, verb->request.site);
	if ((op == VERBS_DESTROY || op == VERBS_REREG_MR) && verb->object->kind == OBJECT_MR)
		check_region_is_unused((struct region *)verb->object, verb->request.site);
	check_release(verb->owner);
}

/* An exit in the middle of a WRITE fails the QP, but leaves nobody to read the event. */
void check_note_event(struct object *object, enum ibv_event_type event)
{
	if (object->owner->checks &&
	    (event <= IBV_EVENT_QP_ACCESS_ERR || event == IBV_EVENT_DEVICE_FATAL) &&
	    !memory_is_gone(object->owner->client->memory))
		object->fatal_events |= 1U << event;
}

void check_events_were_read(struct object *object)
{
	const struct client *client = object->owner->client;
	uint32_t qpn = object->kind == OBJECT_QP ? qp_number((struct qp *)object) : 0;
	struct story story;

	for (; object->fatal_events; object->fatal_events &= object->fatal_events - 1) {
		struct event_record record = { object->cookie,
					       __builtin_ctz(object->fatal_events) };

		if (client->host->state == HOST_OFF ||
		    !event_socket_holds(object->context->events, record) ||
		    !finding_begin(&story, object->owner, "unread_event", record.type, qpn))
			continue;
		story_set(&story, "event", json_string(async_event_name(record.type)));
		story_add(&story, "%s (pid %d) on %s never read %s for its %s", client->command,
			  client->pid, client->host->name, async_event_name(record.type),
			  object_kind_name(object->kind));
		if (qpn)
			story_add(&story, " 0x%x", qpn);
		story_add_site(&story, ", created at ", object->owner, object->site);
		story_add(&story, ": some failures are told in no other way, so read async_fd");
		story_end(&story);
	}
}

void adapter_check_ended_processes(void)
{
	for (unsigned int i = 0; i < fabric.host_count; i++)
		for (GList *link = fabric.hosts[i].clients.head; link; link = link->next) {
			const struct client *client = link->data;
			const struct adapter_client *owner = client->adapter;

			if (!owner || !owner->checks || !memory_is_gone(client->memory))
				continue;
			for (uint32_t handle = 1; handle < owner->objects->len; handle++)
				if (object_at(owner, handle))
					check_events_were_read(object_at(owner, handle));
		}
}
