/* The answer to `weft events`. */
#include "daemon/control/private.h"

struct follower {
	struct event_reader reader;
	struct event_log *log;
	struct request *request;
};

static void pass_on(struct event_reader *reader, const struct event_entry *entry)
{
	request_stream(container_of(reader, struct follower, reader)->request,
		       event_to_json(entry));
}

static void unfollow(void *context)
{
	struct follower *follower = context;

	event_log_remove_reader(follower->log, &follower->reader);
	g_free(follower);
}

static void follow(struct event_log *log, struct request *request)
{
	struct follower *follower = g_new(struct follower, 1);

	*follower = (struct follower){ { pass_on }, log, request };
	event_log_add_reader(log, &follower->reader);
	request_on_cancel(request, unfollow, follower);
}

/* Streams the log or its "last" entries; then {"end": true} or, with "follow", each new entry. */
void handle_events(struct fabric *fabric, struct request *request, json_t *arguments)
{
	json_int_t last = json_integer_value(json_object_get(arguments, "last"));
	bool follows = json_is_true(json_object_get(arguments, "follow"));
	const GQueue *entries = event_log_entries(fabric->log);

	if (follows && !request_may_last(request))
		return;
	event_log_sum_up_storms(fabric->log);

	unsigned int first = last > 0 && last < entries->length ? entries->length - last : 0;

	for (GList *link = g_list_nth(entries->head, first); link; link = link->next)
		request_stream(request, event_to_json(link->data));
	if (follows)
		follow(fabric->log, request);
	else
		request_reply(request, json_pack("{sb}", "end", true));
}
