/*
 * An observer gets a stream of the entries that concern its processes. Each is for the innermost
 * observer to print; those around it get a finding too, marked "quiet", for their exit status.
 */
#include "daemon/observers.h"

#include "daemon/adapter/adapter.h"
#include "daemon/events.h"
#include "daemon/module.h"
#include "daemon/request.h"

struct observer {
	uint32_t id;
	bool explain;
	bool check;
	struct request *stream;
};

static GList *observers;

static struct observer *observer_by_id(uint32_t id)
{
	for (GList *link = observers; link; link = link->next)
		if (((struct observer *)link->data)->id == id)
			return link->data;
	return NULL;
}

bool observers_check(const struct client *client)
{
	for (int i = 0; i < MAX_OBSERVERS; i++) {
		const struct observer *observer = observer_by_id(client->observers[i]);

		if (observer && observer->check)
			return true;
	}
	return false;
}

static const struct client *client_of_pid(json_int_t pid)
{
	for (unsigned int i = 0; pid && i < fabric.host_count; i++)
		for (GList *link = fabric.hosts[i].clients.head; link; link = link->next)
			if (((struct client *)link->data)->pid == pid)
				return link->data;
	return NULL;
}

static void tell(const struct observer *observer, const struct event_entry *entry, bool quiet)
{
	json_t *object = event_to_json(entry);

	json_object_set_new(object, "quiet", json_boolean(quiet));
	request_stream(observer->stream, object);
}

/* Returns the observer that is to print the entry, which has not been told if it is `told`. */
static const struct observer *tell_about(const struct client *client,
					 const struct event_entry *entry,
					 const struct observer *told)
{
	bool finding = g_str_equal(entry->event.kind, "check");
	const struct observer *printer = NULL;

	for (int i = 0; client && i < MAX_OBSERVERS; i++) {
		const struct observer *observer = observer_by_id(client->observers[i]);

		if (!observer || !(finding ? observer->check : observer->explain))
			continue;
		if (observer != told && (finding || !printer))
			tell(observer, entry, printer);
		printer = printer ? printer : observer;
	}
	return printer;
}

static void event_logged(const struct event_entry *entry)
{
	json_int_t peer = json_integer_value(json_object_get(entry->event.fields, "peer_pid"));

	if (!observers || !entry->event.error)
		return;
	if (entry->event.pid || peer) {
		tell_about(client_of_pid(peer), entry,
			   tell_about(client_of_pid(entry->event.pid), entry, NULL));
		return;
	}
	for (GList *link = observers; link; link = link->next)
		if (((struct observer *)link->data)->explain)
			tell(link->data, entry, false);
}

static void forget(void *observer)
{
	observers = g_list_remove(observers, observer);
	g_free(observer);
}

static void handle_observe(struct request *request, json_t *arguments)
{
	static uint32_t last_id;

	if (!request_may_last(request))
		return;

	struct observer *observer = g_new(struct observer, 1);

	*observer = (struct observer){
		.id = ++last_id,
		.explain = json_is_true(json_object_get(arguments, "explain")),
		.check = json_is_true(json_object_get(arguments, "check")),
		.stream = request,
	};
	observers = g_list_prepend(observers, observer);
	request_on_cancel(request, forget, observer);
	request_stream(request, json_pack("{sI}", "id", (json_int_t)observer->id));
}

/* The run's program has ended, which the daemon may not have noticed yet. */
static void handle_observed(struct request *request, json_t *arguments)
{
	struct observer *observer =
		observer_by_id(json_integer_value(json_object_get(arguments, "id")));

	if (observer) {
		adapter_check_ended_processes();
		request_reply(observer->stream, json_pack("{sb}", "end", true));
		forget(observer);
	}
	request_reply(request, NULL);
}

REQUEST(observe, handle_observe);
REQUEST(observed, handle_observed);
MODULE(observers, .order = ORDER_CORE, .event_logged = event_logged);
