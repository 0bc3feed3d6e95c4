/* --check: beginning and ending, channels across a fork, and fatal events that nobody read. */
#include "daemon/diagnose/check.h"

#include "daemon/adapter/objects/verb.h"
#include "daemon/diagnose/observers.h"

static void on_release(struct timer *timer)
{
	check_release(container_of(timer, struct process_checks, release)->process);
}

static void process_joined(struct process *process)
{
	struct process_checks *checks;

	if (process->checked || !observers_check(process->client))
		return;
	checks = g_new(struct process_checks, 1);
	*checks = (struct process_checks){
		.process = process,
		.held = g_ptr_array_new(),
	};
	timer_init(&checks->release, process->adapters->loop, on_release);
	process_notes(process)->checks = checks;
	process->checked = process->explained = true;
}

static void process_freed(struct process *process)
{
	struct process_checks *checks = checks_of_process(process);

	if (!checks)
		return;
	timer_stop(&checks->release);
	g_ptr_array_unref(checks->held);
	g_free(checks);
}

static void verb_begins(struct verb *verb)
{
	enum verbs_op op = verb->request.op;

	if (!checks_of_process(verb->owner) || op == VERBS_POSTED)
		return;
	site_describe(verb->client, verb->request.site);
	if ((op == VERBS_DESTROY || op == VERBS_REREG_MR) && verb->object->kind == OBJECT_MR)
		check_region_is_unused((struct region *)verb->object, verb->request.site);
	if (op == VERBS_UNPOLLED)
		check_unpolled((struct cq *)verb->object, verb->request.site);
	check_release(verb->owner);
}

/* The child need never have used a verb. */
static void cm_channel_inherited(struct client *client, const char *call, pid_t opener)
{
	struct story story;

	if (!observers_check(client) ||
	    !finding_begin(&story, client, "inherited_channel", client->site, 0))
		return;
	story_add(&story, "%s", call);
	story_add_client_site(&story, " at ", client, client->site);
	story_add(&story, " in ");
	story_add_client(&story, client);
	story_add(
		&story,
		" uses an rdma_cm channel that pid %d opened before a fork or an exec: Linux refuses that with EACCES, so open a new one",
		opener);
	story_end(&story);
}

/* An exit in the middle of a WRITE fails the QP, but leaves nobody to read the event. */
static void object_event(struct object *object, enum ibv_event_type event)
{
	if (checks_of_process(object->owner) &&
	    (event <= IBV_EVENT_QP_ACCESS_ERR || event == IBV_EVENT_DEVICE_FATAL) &&
	    !memory_is_gone(object->owner->client->memory))
		object_notes(object)->fatal_events |= 1U << event;
}

static void check_events_were_read(struct object *object)
{
	const struct client *client = object->owner->client;
	struct object_notes *notes = object->notes;
	uint32_t qpn = object->kind == OBJECT_QP ? qp_number((struct qp *)object) : 0;
	struct story story;

	for (; notes && notes->fatal_events; notes->fatal_events &= notes->fatal_events - 1) {
		struct event_record record = { object->cookie, __builtin_ctz(notes->fatal_events) };

		if (client->host->state == HOST_OFF ||
		    !event_socket_holds(object->context->events, record) ||
		    !finding_begin(&story, object->owner->client, "unread_event", record.type, qpn))
			continue;
		story_set(&story, "event", json_string(async_event_name(record.type)));
		story_add_client(&story, client);
		story_add(&story, " never read %s for its %s", async_event_name(record.type),
			  object_kinds[object->kind].name);
		if (qpn)
			story_add(&story, " 0x%x", qpn);
		story_add_site(&story, ", created at ", object->owner, object->site);
		story_add(&story, ": some failures are told in no other way, so read async_fd");
		story_end(&story);
	}
}

void check_ended_processes(const struct fabric *fabric)
{
	for (unsigned int i = 0; i < fabric->host_count; i++)
		for (GList *link = fabric->hosts[i].clients.head; link; link = link->next) {
			const struct client *client = link->data;
			const struct process *owner = client->process;

			if (!checks_of_process(owner) || !memory_is_gone(client->memory))
				continue;
			for (uint32_t id = 1; id < owner->objects->len; id++)
				if (object_at(owner, id))
					check_events_were_read(object_at(owner, id));
		}
}

const struct trace_hooks check_hooks = {
	.process_joined = process_joined,
	.process_freed = process_freed,
	.verb_begins = verb_begins,
	.cm_channel_inherited = cm_channel_inherited,
	.object_event = object_event,
	.object_ending = check_events_were_read,
};
