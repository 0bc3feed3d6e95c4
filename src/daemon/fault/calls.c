#include "daemon/fault/calls.h"

#include "daemon/diagnose/story.h"
#include "daemon/fault/registry.h"
#include "daemon/fault/words.h"

static bool waits_for_call(const struct fault *fault, const struct host *host)
{
	return fault->spec.kind == FAULT_FAIL && fault->state == FAULT_ACTIVE &&
	       fault->spec.target.host == host;
}

/* Whether the fault's trigger counts some call of the host's. */
static bool counts_calls(const struct fault *fault, const struct host *host)
{
	const struct trigger *trigger = &fault->spec.trigger;
	const struct host *counted = trigger->by.host ?: fault->spec.target.host;

	return fault->state == FAULT_WAITING && trigger->kind == TRIGGER_CALLS &&
	       (!counted || counted == host);
}

static void count_call(const struct client *client, const struct device *device, const char *call)
{
	struct host *host = client->host;

	LIVE_FAULTS_FOREACH(host->fabric->faults, fault) {
		const struct trigger *trigger = &fault->spec.trigger;

		if (!counts_calls(fault, host) || !g_str_equal(trigger->name, call) ||
		    (trigger->by.node && !target_has_device(&trigger->by, device)) ||
		    ++fault->seen < trigger->count)
			continue;
		fault_becomes_due(fault);
		client_set_holding(g_queue_find(&host->clients, client)->data, true);
	}
}

void calls_let_return(struct faults *faults)
{
	for (unsigned int i = 0; i < faults->fabric->host_count; i++)
		for (GList *link = faults->fabric->hosts[i].clients.head; link; link = link->next)
			client_set_holding(link->data, false);
}

static void log_failure(const struct client *client, const char *verb,
			const struct fault_spec *spec)
{
	struct story story;

	if (!story_begin(&story, client->host->fabric->adapters,
			 client_event(client, "fault", "failed-call", true)))
		return;
	story_add(&story, "%s fails with %s, by the fault `%s`", verb, strerrorname_np(spec->error),
		  spec->text);
	story_add_client_site(&story, "; it was called at ", client, client->site);
	story_end(&story);
}

int faults_fail_call(const struct client *client, const struct device *device, const char *verb)
{
	int result = 0;
	/* As with the other verbs, the extended form counts as the plain one. */
	const char *plain = g_str_equal(verb, "ibv_wr_complete") ? "ibv_post_send" : verb;

	count_call(client, device, plain);
	LIVE_FAULTS_FOREACH(client->host->fabric->faults, fault) {
		if (!waits_for_call(fault, client->host) || !g_str_equal(fault->spec.call, plain) ||
		    (fault->spec.target.node && !target_has_device(&fault->spec.target, device)) ||
		    ++fault->seen < fault->spec.nth)
			continue;
		fault->fired++;
		result = -fault->spec.error;
		log_failure(client, verb, &fault->spec);
		if (fault->spec.nth)
			fault_end(fault);
	}
	return result;
}

bool faults_watch_fast_calls(const struct host *host)
{
	LIVE_FAULTS_FOREACH(host->fabric->faults, fault)
		if ((waits_for_call(fault, host) && verb_is_fast(fault->spec.call)) ||
		    (counts_calls(fault, host) && verb_is_fast(fault->spec.trigger.name)))
			return true;
	return false;
}
