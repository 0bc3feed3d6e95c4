#include "daemon/diagnose/module.h"

#include "daemon/diagnose/check.h"
#include "daemon/diagnose/explain.h"
#include "daemon/diagnose/history.h"
#include "daemon/diagnose/observers.h"
#include "daemon/diagnose/status.h"

struct diagnosis {
	struct link_listener listener;
	const struct fabric *fabric;
};

static const struct trace_hooks explain_hooks = {
	.verb_refused = explain_verb_refused,
	.library_refused = explain_library_refused,
	.file_refused = explain_file_refused,
	.request_failed = explain_request_failed,
	.receive_failed = explain_receive_failed,
	.engine_noted = explain_engine_noted,
	.packet_dropped = explain_packet_dropped,
	.qp_event = explain_qp_event,
	.qp_fatal = explain_qp_fatal,
	.cq_overrun = explain_cq_overrun,
	.completion_lost = explain_completion_lost,
	.srq_limit = explain_srq_limit,
	.qp_freed = history_qp_freed,
	.port_event = explain_port_event,
};

static const struct trace_hooks *const subscribers[] = {
	&explain_hooks,	       &check_hooks,	 &check_queues_hooks,
	&check_mappings_hooks, &observers_hooks, &notes_hooks,
};

static void on_lost(struct link_listener *listener, const struct frame *frame, const char *cause,
		    const char *text)
{
	explain_lost(container_of(listener, struct diagnosis, listener)->fabric, frame, cause,
		     text);
}

static void on_unroutable(struct link_listener *listener, const struct frame *frame,
			  struct subnet_route route)
{
	explain_unroutable(container_of(listener, struct diagnosis, listener)->fabric, frame,
			   route);
}

static void on_delayed(struct link_listener *listener, const struct frame *frame, uint64_t delay,
		       const char *fault)
{
	explain_delayed(frame, delay, fault);
}

/* The notes of one that uses verbs are needed until its objects have gone. */
static void client_gone(struct client *client)
{
	if (!client->process)
		notes_forget_client(client);
}

static bool start(struct fabric *fabric, GString *error)
{
	for (size_t i = 0; i < G_N_ELEMENTS(subscribers); i++)
		adapters_subscribe(fabric->adapters, subscribers[i]);
	history_start(fabric);
	fabric->diagnosis = g_new(struct diagnosis, 1);
	*fabric->diagnosis = (struct diagnosis){
		{ .lost = on_lost, .unroutable = on_unroutable, .delayed = on_delayed }, fabric
	};
	link_add_listener(fabric->link, &fabric->diagnosis->listener);
	return true;
}

static void stop(struct fabric *fabric)
{
	link_unplug(fabric->link, &fabric->diagnosis->listener);
	history_stop(fabric);
	g_clear_pointer(&fabric->diagnosis, g_free);
}

const struct module diagnose_module = {
	.start = start,
	.stop = stop,
	.port_changed = history_port_changed,
	.client_gone = client_gone,
	.client_status = status_add_queues,
};
