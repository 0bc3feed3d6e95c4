#include "daemon/events.h"

#include <inttypes.h>

#include "daemon/loop.h"
#include "daemon/module.h"
#include "daemon/request.h"

enum {
	LOG_ENTRIES = 10000,
	STORM_THRESHOLD = 10, /* like events in a period that each get an entry */
};

#define STORM_PERIOD SECOND

/* Like events of this period. */
struct series {
	struct event event; /* without fields */
	char *text;	    /* of the last entry */
	unsigned int logged;
	uint64_t absorbed;
};

static GQueue entries;
static GHashTable *recent; /* a set of struct series */
static GList *followers;   /* of struct request */

static guint series_hash(const void *key)
{
	const struct series *series = key;
	const struct event *event = &series->event;

	return g_str_hash(event->cause ? event->cause : series->text) + event->qpn * 31 +
	       event->pid * 1021 + (event->host ? event->host->number * 65599 : 0);
}

static gboolean series_equal(const void *key_a, const void *key_b)
{
	const struct series *a = key_a;
	const struct series *b = key_b;

	return a->event.qpn == b->event.qpn && a->event.pid == b->event.pid &&
	       a->event.host == b->event.host && g_str_equal(a->event.kind, b->event.kind) &&
	       !g_strcmp0(a->event.cause, b->event.cause) &&
	       (a->event.cause || g_str_equal(a->text, b->text));
}

static void series_free(void *key)
{
	struct series *series = key;

	g_free(series->text);
	g_free(series);
}

static struct series *series_find(const struct event *event, char *text)
{
	struct series key = { .event = *event, .text = text };

	return recent ? g_hash_table_lookup(recent, &key) : NULL;
}

json_t *event_to_json(const struct event_entry *entry)
{
	const struct event *event = &entry->event;
	json_t *object = json_pack("{sI sf ss ss* ss*}", "sequence", (json_int_t)entry->sequence,
				   "time", entry->time / 1e6, "kind", event->kind, "cause",
				   event->cause, "host", event->host ? event->host->name : NULL);

	if (event->pid)
		json_object_set_new(object, "pid", json_integer(event->pid));
	if (event->qpn)
		json_object_set_new(object, "qpn", json_integer(event->qpn));
	json_object_set_new(object, "error", json_boolean(event->error));
	json_object_set_new(object, "count", json_integer(entry->count));
	json_object_set_new(object, "text", json_text(entry->text));
	json_object_update_missing(object, event->fields);
	return object;
}

/* A copy whose words last. */
static struct event lasting(const struct event *event, json_t *fields)
{
	struct event copy = *event;

	copy.kind = g_intern_string(event->kind);
	copy.cause = g_intern_string(event->cause);
	copy.fields = fields;
	return copy;
}

/* Takes over the text and the fields. */
static void append(const struct event *event, uint64_t count, char *text)
{
	static uint64_t sequence;
	struct event_entry *entry;

	if (entries.length == LOG_ENTRIES) {
		entry = g_queue_pop_head(&entries);
		json_decref(entry->event.fields);
		g_free(entry->text);
	} else {
		entry = g_new(struct event_entry, 1);
	}
	*entry = (struct event_entry){
		.event = lasting(event, event->fields),
		.sequence = ++sequence,
		.time = g_get_real_time(),
		.count = count,
		.text = text,
	};
	g_queue_push_tail(&entries, entry);
	for (GList *link = followers; link; link = link->next)
		request_stream(link->data, event_to_json(entry));
	MODULES_CALL(event_logged, entry);
}

static void sum_up_storms(void)
{
	/* A copy, since whoever hears of an entry may log another. */
	GList *all = recent ? g_hash_table_get_keys(recent) : NULL;

	for (GList *link = all; link; link = link->next) {
		struct series *series = link->data;
		uint64_t count = series->absorbed;

		series->absorbed = 0;
		if (count)
			append(&series->event, count,
			       g_strdup_printf("%" PRIu64 " more like this: %s", count,
					       series->text));
	}
	g_list_free(all);
}

static gboolean is_calm(void *key, void *value, void *context)
{
	return !((struct series *)key)->absorbed;
}

static void end_period(struct timer *timer)
{
	g_hash_table_foreach_remove(recent, is_calm, NULL);
	sum_up_storms();
	if (g_hash_table_size(recent))
		timer_start(timer, clock_now() + STORM_PERIOD);
}

static struct series *series_begin(const struct event *event, const char *text)
{
	static struct timer period = { .fire = end_period };
	struct series *series = g_new0(struct series, 1);

	if (!recent)
		recent = g_hash_table_new_full(series_hash, series_equal, series_free, NULL);
	series->event = lasting(event, NULL);
	series->text = g_strdup(text);
	g_hash_table_add(recent, series);
	if (!timer_running(&period))
		timer_start(&period, clock_now() + STORM_PERIOD);
	return series;
}

static bool absorb(struct series *series)
{
	if (!series || series->logged < STORM_THRESHOLD)
		return false;
	series->absorbed++;
	return true;
}

bool event_absorbed(const struct event *event)
{
	return event->cause && absorb(series_find(event, NULL));
}

void event_log(const struct event *event, const char *format, ...)
{
	va_list arguments;

	if (event_absorbed(event)) {
		json_decref(event->fields);
		return;
	}
	va_start(arguments, format);
	char *text = g_strdup_vprintf(format, arguments);
	va_end(arguments);

	struct series *series = series_find(event, text);

	if (absorb(series)) {
		json_decref(event->fields);
		g_free(text);
		return;
	}
	if (!series)
		series = series_begin(event, text);
	series->logged++;
	append(event, 1, text);
}

static void unfollow(void *request)
{
	followers = g_list_remove(followers, request);
}

/* Streams the log or its "last" entries; then {"end": true} or, with "follow", each new entry. */
static void handle_events(struct request *request, json_t *arguments)
{
	json_int_t last = json_integer_value(json_object_get(arguments, "last"));
	bool follow = json_is_true(json_object_get(arguments, "follow"));

	if (follow && !request_may_last(request))
		return;
	sum_up_storms();

	unsigned int first = last > 0 && last < entries.length ? entries.length - last : 0;

	for (GList *link = g_queue_peek_nth_link(&entries, first); link; link = link->next)
		request_stream(request, event_to_json(link->data));
	if (follow) {
		followers = g_list_prepend(followers, request);
		request_on_cancel(request, unfollow, request);
	} else {
		request_reply(request, json_pack("{sb}", "end", true));
	}
}

REQUEST(events, handle_events);
MODULE(events, .order = ORDER_CORE, .stop = sum_up_storms);
