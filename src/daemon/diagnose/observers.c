/*
 * An observer gets a stream of the entries that concern its processes. Each is for the innermost
 * observer to print; those around it get a finding too, marked "quiet", for their exit status.
 */
#include "daemon/diagnose/observers.h"

#include "daemon/adapter/objects/qp.h"
#include "daemon/diagnose/check.h"

struct observers {
	struct event_reader reader;
	const struct fabric *fabric;
	GList *list;
	uint32_t last_id;
};

struct observer {
	struct observers *all;
	uint32_t id;
	bool explain;
	bool check;
	bool requires_faults;
	bool saw_traffic;
	struct request *stream;
};

static struct observer *observer_by_id(const struct observers *all, uint32_t id)
{
	for (GList *link = all->list; link; link = link->next)
		if (((struct observer *)link->data)->id == id)
			return link->data;
	return NULL;
}

static bool is_observed(const struct client *client, bool to_check)
{
	for (int i = 0; i < MAX_OBSERVERS && client->observers[i]; i++) {
		const struct observer *observer =
			observer_by_id(client->host->fabric->observers, client->observers[i]);

		if (observer && (to_check ? observer->check : observer->explain))
			return true;
	}
	return false;
}

bool observers_explain(const struct client *client)
{
	return is_observed(client, false);
}

bool observers_check(const struct client *client)
{
	return is_observed(client, true);
}

bool observers_require_faults(const struct fabric *fabric, const uint32_t ids[MAX_OBSERVERS])
{
	for (int i = 0; i < MAX_OBSERVERS && ids[i]; i++) {
		const struct observer *observer = observer_by_id(fabric->observers, ids[i]);

		if (observer && observer->requires_faults)
			return true;
	}
	return false;
}

static void credit_traffic(const struct qp *qp)
{
	const struct client *client = qp && qp_owner(qp) ? qp_owner(qp)->client : NULL;

	for (int i = 0; client && i < MAX_OBSERVERS && client->observers[i]; i++) {
		struct observer *observer =
			observer_by_id(client->host->fabric->observers, client->observers[i]);

		if (observer)
			observer->saw_traffic = true;
	}
}

static void data_moved(struct qp *responder, struct qp *requester)
{
	credit_traffic(responder);
	credit_traffic(requester);
}

/*
 * A READ's data leaves the responder in a turn of its own, when the requester is not known. And of
 * a responder on another machine there is only the completion.
 */
static void request_succeeded(struct qp *qp, const struct send_wqe *wqe, uint32_t index)
{
	if (wqe->opcode == IBV_WR_RDMA_READ ||
	    (qp_adapters(qp)->fabric->options.wire && !(wr_info(wqe->opcode)->traits & WR_LOCAL)))
		credit_traffic(qp);
}

const struct trace_hooks observers_hooks = {
	.data_moved = data_moved,
	.request_succeeded = request_succeeded,
};

static const struct client *client_of_pid(const struct fabric *fabric, json_int_t pid)
{
	for (unsigned int i = 0; pid && i < fabric->host_count; i++)
		for (GList *link = fabric->hosts[i].clients.head; link; link = link->next)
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

/*
 * Sends the entry to the client's observers, other than `told`, which has it already. Returns the
 * one that is to print it.
 */
static const struct observer *tell_about(const struct client *client,
					 const struct event_entry *entry,
					 const struct observer *told)
{
	bool finding = g_str_equal(entry->event.kind, "check");
	const struct observer *printer = NULL;

	for (int i = 0; client && i < MAX_OBSERVERS; i++) {
		const struct observer *observer =
			observer_by_id(client->host->fabric->observers, client->observers[i]);

		if (!observer || !(finding ? observer->check : observer->explain))
			continue;
		if (observer != told && (finding || !printer))
			tell(observer, entry, printer);
		printer = printer ? printer : observer;
	}
	return printer;
}

static void event_logged(struct event_reader *reader, const struct event_entry *entry)
{
	const struct observers *all = container_of(reader, struct observers, reader);
	json_int_t peer = json_integer_value(json_object_get(entry->event.fields, "peer_pid"));

	if (!all->list || !(entry->event.error || (entry->event.hint && entry->count == 1)))
		return;
	if (entry->event.pid || peer) {
		tell_about(client_of_pid(all->fabric, peer), entry,
			   tell_about(client_of_pid(all->fabric, entry->event.pid), entry, NULL));
		return;
	}
	for (GList *link = all->list; link; link = link->next)
		if (((struct observer *)link->data)->explain)
			tell(link->data, entry, false);
}

static void forget(void *observer)
{
	struct observers *all = ((struct observer *)observer)->all;

	all->list = g_list_remove(all->list, observer);
	g_free(observer);
}

static void handle_observe(struct fabric *fabric, struct request *request, json_t *arguments)
{
	struct observers *all = fabric->observers;

	if (!request_may_last(request))
		return;

	struct observer *observer = g_new(struct observer, 1);

	*observer = (struct observer){
		.all = all,
		.id = ++all->last_id,
		.explain = json_is_true(json_object_get(arguments, "explain")),
		.check = json_is_true(json_object_get(arguments, "check")),
		.requires_faults = json_is_true(json_object_get(arguments, "faults")),
		.stream = request,
	};
	all->list = g_list_prepend(all->list, observer);
	request_on_cancel(request, forget, observer);
	request_stream(request, json_pack("{sI}", "id", (json_int_t)observer->id));
}

/* The run's program has ended, which the daemon may not have noticed yet. */
static void handle_observed(struct fabric *fabric, struct request *request, json_t *arguments)
{
	struct observer *observer = observer_by_id(
		fabric->observers, json_integer_value(json_object_get(arguments, "id")));

	if (observer) {
		check_ended_processes(fabric);
		MODULES_CALL(fabric, harvest_counters, fabric);
		request_reply(observer->stream,
			      json_pack("{sb sb}", "end", true, "traffic", observer->saw_traffic));
		forget(observer);
	}
	request_reply(request, NULL);
}

static bool start(struct fabric *fabric, GString *error)
{
	fabric->observers = g_new(struct observers, 1);
	*fabric->observers = (struct observers){ { event_logged }, fabric };
	event_log_add_reader(fabric->log, &fabric->observers->reader);
	return true;
}

/* Their requests have been cancelled, so none is left. */
static void stop(struct fabric *fabric)
{
	event_log_remove_reader(fabric->log, &fabric->observers->reader);
	g_clear_pointer(&fabric->observers, g_free);
}

const struct module observers_module = {
	.start = start,
	.stop = stop,
	.requests =
		(const struct request_type[]){
			{ "observe", handle_observe },
			{ "observed", handle_observed },
			{ NULL },
		},
};
