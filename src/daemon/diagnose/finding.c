#include "daemon/diagnose/check.h"

bool finding_begin(struct story *story, const struct client *client, const char *cause,
		   uint64_t site, uint32_t qpn)
{
	struct event event = client_event(client, "check", cause, true);

	event.qpn = qpn;
	if (!story_is_news(client, cause, site) ||
	    !story_begin(story, client->host->fabric->adapters, event))
		return false;
	story_set(story, "program", json_text(client->command));
	return true;
}
