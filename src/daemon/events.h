/*
 * The event log that `weft events` shows: the newest entries, in memory.
 *
 *	event_log(&(struct event){ .kind = "drop", .cause = "bad-pkey", .host = host }, "...", ...);
 *
 * Events alike in kind, cause, host, pid and qpn are a storm if they come quickly. After the first
 * few the rest are only counted, and one entry a second says how many there were. Events with no
 * cause are alike only if their text is too.
 */
#pragma once

#include <sys/types.h>

#include "daemon/fabric.h"

struct event {
	const char *kind;	 /* one word, such as "client", "completion" or "link" */
	const char *cause;	 /* one word, such as "bad-rkey"; may be NULL */
	const struct host *host; /* may be NULL */
	pid_t pid;		 /* 0 for none */
	uint32_t qpn;		 /* 0 for none */
	bool error;		 /* something went wrong that --explain should tell */
	json_t *fields;		 /* more members for the entry; taken over; may be NULL */
};

struct event_entry {
	struct event event;
	uint64_t sequence; /* from 1 */
	int64_t time;	   /* microseconds since 1970 */
	uint64_t count;	   /* of the events that it stands for */
	char *text;
};

void event_log(const struct event *event, const char *format, ...) G_GNUC_PRINTF(2, 3);

/*
 * For text or fields that are dear to make. True if the event is part of a storm: it has then been
 * counted, and the caller does not log it.
 */
bool event_absorbed(const struct event *event);

/* The entry as `weft events --json` prints it. */
json_t *event_to_json(const struct event_entry *entry);
