/*
 * The event log that `weft events` shows: the newest entries, in memory.
 *
 *	event_log(log, &(struct event){ .kind = "drop", .cause = "bad-pkey" }, "...", ...);
 *
 * Events alike in kind, cause, host, pid, qpn and hint are a storm if they come quickly. After the
 *first few the rest are only counted, and one entry a second says how many there were. Events with
 *no cause are alike only if their text is too.
 */
#pragma once

#include <jansson.h>
#include <sys/types.h>

#include "daemon/core/loop.h"

struct event {
	const char *kind;  /* one word, such as "client", "completion" or "link" */
	const char *cause; /* one word, such as "bad-rkey"; may be NULL */
	const char *host;  /* its name; may be NULL */
	pid_t pid;	   /* 0 for none */
	uint32_t qpn;	   /* 0 for none */
	bool error;	   /* something went wrong that --explain should tell */
	json_t *fields;	   /* more members for the entry; taken over; may be NULL */
	bool hint;	   /* no error, but --explain tells it if the program then fails */
};

struct event_entry {
	struct event event;
	uint64_t sequence; /* from 1 */
	int64_t time;	   /* microseconds since 1970 */
	uint64_t count;	   /* of the events that it stands for */
	char *text;
};

struct event_log *event_log_new(struct loop *loop);
void event_log_free(struct event_log *log);

void event_log(struct event_log *log, const struct event *event, const char *format, ...)
	G_GNUC_PRINTF(3, 4);

/*
 * For text or fields that are costly to make. True if the event is part of a storm: it has then
 * been counted, and the caller does not log it.
 */
bool event_absorbed(struct event_log *log, const struct event *event);
/* Gives each storm its entry now, for a reader who should miss nothing. */
void event_log_sum_up_storms(struct event_log *log);

/* Of struct event_entry, oldest first. */
const GQueue *event_log_entries(const struct event_log *log);

/* Embedded in whatever wants to hear of each new entry. */
struct event_reader {
	void (*read)(struct event_reader *reader, const struct event_entry *entry);
};

void event_log_add_reader(struct event_log *log, struct event_reader *reader);
void event_log_remove_reader(struct event_log *log, struct event_reader *reader);

/* The entry as `weft events --json` prints it. */
json_t *event_to_json(const struct event_entry *entry);
