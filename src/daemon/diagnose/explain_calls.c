/* Explains calls that fail. */
#include <errno.h>

#include "daemon/adapter/objects/verb.h"
#include "daemon/diagnose/explain.h"

static void log_refusal(const struct verb *verb, const char *cause, int error, const char *reason)
{
	const char *name = verb->name ? verb->name : "a call";
	struct story story;

	if (!story_begin(&story, verb->adapters, client_event(verb->client, "call", cause, true)))
		return;
	story_set(&story, "call", json_text(name));
	story_add(&story, "%s", name);
	story_add_site(&story, " at ", verb->owner, verb->request.site);
	story_add(&story, " in %s failed", verb->client->command);
	if (error)
		story_add(&story, " with %s", strerrorname_np(error));
	story_add(&story, ": %s", reason);
	story_end(&story);
}

void explain_verb_refused(struct verb *verb, int error, const char *reason)
{
	log_refusal(verb, verb->name ? verb->name : "refused", error, reason);
}

void explain_library_refused(struct verb *verb)
{
	if (verb->request.report.kind == REPORT_INHERITED)
		log_refusal(
			verb, "inherited", EIO,
			"the object was made before a fork; a child keeps only contexts, PDs and channels");
	else
		log_refusal(verb, "refused", 0, verb->request.report.reason);
}
