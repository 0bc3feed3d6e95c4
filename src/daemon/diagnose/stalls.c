#include "daemon/diagnose/stalls.h"

#include <inttypes.h>

#include "daemon/diagnose/observers.h"

#define PERIOD (500 * MILLISECOND)

enum {
	LOOKS = 3 /* in a row that must find a wait, which has then lasted a second */
};

struct stalls {
	struct fabric *fabric;
	struct timer timer; /* runs only while some client is under --explain */
};

struct sighting {
	uint64_t progress;
	unsigned int looks;
};

static bool has_lasted(const struct stall_search *search, struct stall stall)
{
	char *key = g_strdup_printf("%s %" PRIu64, stall.cause, stall.subject);
	const struct sighting *last =
		search->earlier ? g_hash_table_lookup(search->earlier, key) : NULL;
	struct sighting now = { stall.progress,
				last && last->progress == stall.progress ? last->looks + 1 : 1 };

	g_hash_table_insert(client_notes(search->client)->stalls, key,
			    g_memdup2(&now, sizeof(now)));
	return stall.urgent || now.looks == LOOKS;
}

bool stall_begin(struct story *story, const struct stall_search *search, struct stall stall)
{
	const struct client *client = search->client;
	struct event event = client_event(client, "stall", stall.cause, true);

	event.qpn = stall.qpn;
	if (search->found) {
		story_draft(story, event);
		return true;
	}
	return has_lasted(search, stall) && story_is_news(client, stall.cause, stall.site) &&
	       story_begin(story, client->host->fabric->adapters, event);
}

void stall_end(struct story *story, const struct stall_search *search)
{
	const struct client *client = search->client;
	json_t *entry;

	if (!search->found) {
		story_end(story);
		return;
	}
	entry = json_pack("{ss si so ss so}", "host", client->host->name, "pid", client->pid,
			  "program", json_text(client->command), "cause", story->event.cause,
			  "text", json_text(story->text->str));
	json_object_update_missing(entry, story->event.fields);
	json_array_append_new(search->found, entry);
	story_discard(story);
}

static void examine(struct stall_search *search)
{
	const struct process *process = search->client->process;

	if (search->client->gone || search->client->host->state != HOST_RUNNING)
		return;
	stall_examine_sleeps(search);
	for (uint32_t id = 1; process && id < process->objects->len; id++) {
		struct object *object = object_at(process, id);

		if (object && object->kind == OBJECT_QP)
			stall_examine_qp(search, (struct qp *)object);
		if (object && object->kind == OBJECT_CQ)
			stall_examine_cq(search, (struct cq *)object);
	}
}

static void look(struct timer *timer)
{
	const struct fabric *fabric = container_of(timer, struct stalls, timer)->fabric;

	for (unsigned int i = 0; i < fabric->host_count; i++)
		for (GList *link = fabric->hosts[i].clients.head; link; link = link->next) {
			const struct client *client = link->data;

			if (!observers_explain(client))
				continue;

			g_autoptr(GHashTable) earlier = client_notes(client)->stalls;

			client_notes(client)->stalls =
				g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
			examine(&(struct stall_search){ client, .earlier = earlier });
			timer_start_after(timer, PERIOD);
		}
}

static void watch(const struct client *client)
{
	struct timer *timer = &client->host->fabric->stalls->timer;

	if (observers_explain(client) && !timer_running(timer))
		timer_start_after(timer, PERIOD);
}

static void process_joined(struct process *process)
{
	process->explained |= observers_explain(process->client);
	watch(process->client);
}

static void cm_id_destroyed(struct client *client, uint64_t address, uint32_t number,
			    uint32_t events)
{
	if (stall_note_cm_id(client, address, number, events))
		watch(client);
}

static void handle_stalls(struct fabric *fabric, struct request *request, json_t *arguments)
{
	json_t *found = json_array();

	for (unsigned int i = 0; i < fabric->host_count; i++)
		for (GList *link = fabric->hosts[i].clients.head; link; link = link->next)
			examine(&(struct stall_search){ link->data, found });
	request_reply(request, json_pack("{so}", "stalls", found));
}

static bool start(struct fabric *fabric, GString *error)
{
	static const struct trace_hooks hooks = {
		.process_joined = process_joined,
		.cm_id_destroyed = cm_id_destroyed,
	};

	fabric->stalls = g_new(struct stalls, 1);
	fabric->stalls->fabric = fabric;
	timer_init(&fabric->stalls->timer, fabric->loop, look);
	fabric->stalls->timer.only_looks = true;
	adapters_subscribe(fabric->adapters, &hooks);
	return true;
}

static void stop(struct fabric *fabric)
{
	timer_stop(&fabric->stalls->timer);
	g_clear_pointer(&fabric->stalls, g_free);
}

const struct module stalls_module = {
	.start = start,
	.stop = stop,
	.requests = (const struct request_type[]){ { "stalls", handle_stalls }, { NULL } },
};
