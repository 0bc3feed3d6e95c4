#include "daemon/core/events.h"

#include <inttypes.h>

#include "daemon/core/json_text.h"

enum {
	LOG_ENTRIES = 10000,
	STORM_THRESHOLD = 10, /* like events in a period that each get an entry */
};

#define STORM_PERIOD SECOND

/* The events of this period that are alike; see events.h. */
struct series {
	struct event event; /* without fields */
	char *text;	    /* of the last entry */
	unsigned int logged;
	uint64_t absorbed;
};

struct event_log {
	GQueue entries;
	uint64_t last_sequence;
	GHashTable *recent; /* a set of struct series */
	struct timer period;
	GList *readers;
};

static guint series_hash(const void *key)
{
	const struct series *series = key;
	const struct event *event = &series->event;

	return g_str_hash(event->cause ? event->cause : series->text) + event->qpn * 31 +
	       event->pid * 1021 + (event->host ? g_str_hash(event->host) : 0);
}

static gboolean series_equal(const void *key_a, const void *key_b)
{
	const struct series *a = key_a;
	const struct series *b = key_b;

	return a->event.qpn == b->event.qpn && a->event.pid == b->event.pid &&
	       a->event.hint == b->event.hint && !g_strcmp0(a->event.host, b->event.host) &&
	       g_str_equal(a->event.kind, b->event.kind) &&
	       !g_strcmp0(a->event.cause, b->event.cause) &&
	       (a->event.cause || g_str_equal(a->text, b->text));
}

static void series_free(void *key)
{
	struct series *series = key;

	g_free(series->text);
	g_free(series);
}

static struct series *series_find(struct event_log *log, const struct event *event, char *text)
{
	struct series key = { .event = *event, .text = text };

	return g_hash_table_lookup(log->recent, &key);
}

json_t *event_to_json(const struct event_entry *entry)
{
	const struct event *event = &entry->event;
	json_t *object = json_pack("{sI sf ss ss* ss*}", "sequence", (json_int_t)entry->sequence,
				   "time", entry->time / 1e6, "kind", event->kind, "cause",
				   event->cause, "host", event->host);

	if (event->pid)
		json_object_set_new(object, "pid", json_integer(event->pid));
	if (event->qpn)
		json_object_set_new(object, "qpn", json_integer(event->qpn));
	json_object_set_new(object, "error", json_boolean(event->error));
	if (event->hint)
		json_object_set_new(object, "hint", json_true());
	json_object_set_new(object, "count", json_integer(entry->count));
	json_object_set_new(object, "text", json_text(entry->text));
	json_object_update_missing(object, event->fields);
	return object;
}

/* A copy whose strings outlast the caller's. */
static struct event lasting(const struct event *event, json_t *fields)
{
	struct event copy = *event;

	copy.kind = g_intern_string(event->kind);
	copy.cause = g_intern_string(event->cause);
	copy.host = g_intern_string(event->host);
	copy.fields = fields;
	return copy;
}

static void entry_free(void *data)
{
	struct event_entry *entry = data;

	json_decref(entry->event.fields);
	g_free(entry->text);
	g_free(entry);
}

/* Takes over the text and the fields. */
static void append(struct event_log *log, const struct event *event, uint64_t count, char *text)
{
	struct event_entry *entry = g_new(struct event_entry, 1);

	if (log->entries.length == LOG_ENTRIES)
		entry_free(g_queue_pop_head(&log->entries));
	*entry = (struct event_entry){
		.event = lasting(event, event->fields),
		.sequence = ++log->last_sequence,
		.time = g_get_real_time(),
		.count = count,
		.text = text,
	};
	g_queue_push_tail(&log->entries, entry);
	for (GList *link = log->readers; link; link = link->next)
		((struct event_reader *)link->data)->read(link->data, entry);
}

void event_log_sum_up_storms(struct event_log *log)
{
	/* A copy, since whoever hears of an entry may log another. */
	GList *all = g_hash_table_get_keys(log->recent);

	for (GList *link = all; link; link = link->next) {
		struct series *series = link->data;
		uint64_t count = series->absorbed;

		series->absorbed = 0;
		if (count)
			append(log, &series->event, count,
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
	struct event_log *log = container_of(timer, struct event_log, period);

	g_hash_table_foreach_remove(log->recent, is_calm, NULL);
	event_log_sum_up_storms(log);
	if (g_hash_table_size(log->recent))
		timer_start_after(timer, STORM_PERIOD);
}

static struct series *series_begin(struct event_log *log, const struct event *event,
				   const char *text)
{
	struct series *series = g_new0(struct series, 1);

	series->event = lasting(event, NULL);
	series->text = g_strdup(text);
	g_hash_table_add(log->recent, series);
	if (!timer_running(&log->period))
		timer_start_after(&log->period, STORM_PERIOD);
	return series;
}

static bool absorb(struct series *series)
{
	if (!series || series->logged < STORM_THRESHOLD)
		return false;
	series->absorbed++;
	return true;
}

bool event_absorbed(struct event_log *log, const struct event *event)
{
	return event->cause && absorb(series_find(log, event, NULL));
}

void event_log(struct event_log *log, const struct event *event, const char *format, ...)
{
	va_list arguments;

	if (event_absorbed(log, event)) {
		json_decref(event->fields);
		return;
	}
	va_start(arguments, format);
	char *text = g_strdup_vprintf(format, arguments);
	va_end(arguments);

	struct series *series = series_find(log, event, text);

	if (absorb(series)) {
		json_decref(event->fields);
		g_free(text);
		return;
	}
	if (!series)
		series = series_begin(log, event, text);
	series->logged++;
	append(log, event, 1, text);
}

const GQueue *event_log_entries(const struct event_log *log)
{
	return &log->entries;
}

void event_log_add_reader(struct event_log *log, struct event_reader *reader)
{
	log->readers = g_list_prepend(log->readers, reader);
}

void event_log_remove_reader(struct event_log *log, struct event_reader *reader)
{
	log->readers = g_list_remove(log->readers, reader);
}

struct event_log *event_log_new(struct loop *loop)
{
	struct event_log *log = g_new0(struct event_log, 1);

	log->recent = g_hash_table_new_full(series_hash, series_equal, series_free, NULL);
	timer_init(&log->period, loop, end_period);
	log->period.only_looks = true;
	return log;
}

void event_log_free(struct event_log *log)
{
	timer_stop(&log->period);
	g_queue_clear_full(&log->entries, entry_free);
	g_hash_table_unref(log->recent);
	g_list_free(log->readers);
	g_free(log);
}
