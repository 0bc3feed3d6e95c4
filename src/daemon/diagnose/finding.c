#include "daemon/diagnose/check.h"

enum {
	MAX_REPORTED = 1000
};

bool finding_begin(struct story *story, struct process *process, const char *cause, uint64_t site,
		   uint32_t qpn)
{
	struct event event = client_event(process->client, "check", cause, true);
	GHashTable *reported = checks_of_process(process)->reported;

	if (g_hash_table_size(reported) == MAX_REPORTED ||
	    !g_hash_table_add(reported, g_strdup_printf("%s %" G_GUINT64_FORMAT, cause, site)))
		return false;
	event.qpn = qpn;
	return story_begin(story, process->adapters, event);
}
