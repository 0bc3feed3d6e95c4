/* Explains calls that fail. */
#include <errno.h>

#include "daemon/adapter/objects/verb.h"
#include "daemon/diagnose/explain.h"

struct refusal {
	const char *call;
	const char *cause;
	int error;
	const char *reason;
	bool probe;		   /* right programs meet it too */
	const struct object *user; /* of the object that cannot be destroyed; may be NULL */
};

static const struct object *first_user(const struct object *used)
{
	for (uint32_t id = 1; id < used->owner->objects->len; id++) {
		const struct object *object = object_at(used->owner, id);

		for (unsigned int i = 0; object && i < MAX_HOLDS; i++)
			if (object->holds[i] == used)
				return object;
	}
	return NULL;
}

static void log_refusal(const struct client *client, struct refusal refusal)
{
	struct event event = client_event(client, "call", refusal.cause, !refusal.probe);
	struct story story;

	event.hint = refusal.probe;
	if (!story_begin(&story, client->host->fabric->adapters, event))
		return;
	story_set(&story, "call", json_text(refusal.call));
	story_add(&story, "%s", refusal.call);
	story_add_client_site(&story, " at ", client, client->site);
	story_add(&story, " in %s failed", client->command);
	if (strerrorname_np(refusal.error))
		story_add(&story, " with %s", strerrorname_np(refusal.error));
	story_add(&story, ": %s", refusal.reason);
	if (refusal.user) {
		story_add(&story, "; first destroy the %s", object_kinds[refusal.user->kind].name);
		story_add_client_site(&story, " made at ", client, refusal.user->site);
	}
	story_end(&story);
}

void explain_verb_refused(struct verb *verb, int error, const char *reason)
{
	bool in_use = verb->request.op == VERBS_DESTROY && error == EBUSY;

	log_refusal(verb->client,
		    (struct refusal){ verb->name ?: "a call", verb->name ?: "refused", error,
				      reason, verb->past_limit || error == EOPNOTSUPP,
				      in_use ? first_user(verb->object) : NULL });
}

void explain_library_refused(struct verb *verb)
{
	const struct verbs_request *request = &verb->request;
	struct refusal refusal = { verb->name, "refused", request->report.error,
				   request->report.reason, request->report.kind == REPORT_LIMIT };

	if (request->report.kind == REPORT_INHERITED) {
		refusal.cause = "inherited";
		refusal.reason =
			"the object was made before a fork; a child keeps only contexts, PDs and channels";
	}
	log_refusal(verb->client, refusal);
}

void explain_file_refused(struct client *client, const char *call, int error, const char *reason,
			  bool probe)
{
	log_refusal(client, (struct refusal){ call, call, error, reason, probe });
}
