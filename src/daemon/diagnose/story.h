/* Building entries of the event log, in the words that explanations and findings share. */
#pragma once

#include "daemon/adapter/objects/names.h"
#include "daemon/diagnose/notes.h"

/* An entry of the log in the making. */
struct story {
	struct event event;
	GString *text;
	struct event_log *log;
};

/* False if the event is part of a storm, and has only been counted. */
bool story_begin(struct story *story, const struct adapters *adapters, struct event event);
void story_end(struct story *story);
/* For words that are not to be logged by themselves. */
void story_draft(struct story *story, struct event event);
void story_discard(struct story *story);
/* True only the first time that it is asked about this cause at this place in a process's code. */
bool story_is_news(const struct client *client, const char *cause, uint64_t site);

void story_add(struct story *story, const char *format, ...) G_GNUC_PRINTF(2, 3);
void story_set(struct story *story, const char *key, json_t *value);
/* A place in a process's code, or NULL. Once asked for, it is known after the process has ended. */
json_t *site_describe(const struct client *client, uint64_t site);
/*
 * Adds `lead` and a place in a process's code, as FILE+0xOFFSET, unless that is unknown. The entry
 * lists these under "sites", and the command line turns them into source lines.
 */
void story_add_site(struct story *story, const char *lead, const struct process *process,
		    uint64_t site);
void story_add_client_site(struct story *story, const char *lead, const struct client *client,
			   uint64_t site);
/* The same with what site_describe() gave. */
void story_add_place(struct story *story, const char *lead, json_t *place);

static inline json_t *story_sites(const struct story *story)
{
	return json_object_get(story->event.fields, "sites");
}

/* Adds the text of another story, with its sites, which may be NULL. */
void story_add_words(struct story *story, const char *text, json_t *sites);
/* " 3 ms ago", by adapter_clock(). */
void story_add_age(struct story *story, uint64_t time);
void story_add_gid(struct story *story, const void *gid);
/* "server (pid 12) on h1" */
void story_add_client(struct story *story, const struct client *client);
/* "67.1 ms" */
void story_add_time(struct story *story, uint64_t time);
/* "QP 0x101 of server (pid 12) on h1" */
void story_add_qp(struct story *story, const struct qp *qp);
/* "LID 3", or on RoCE the GID. */
void story_add_address(struct story *story, const struct qp *qp, uint16_t lid, const void *gid);
/* "RDMA_WRITE (wr_id 7, 64 bytes, posted at ...)" */
void story_add_request(struct story *story, const struct qp *qp, const struct send_wqe *wqe);
/* What the QP itself knows of an error: the cause, and for a key or a window the details. */
void story_add_cause(struct story *story, const struct qp *qp, enum transport_cause cause);

/* Its process has died, so its errors reach nobody and need no explaining. */
bool qp_is_dying(const struct qp *qp);
/* An event about a QP. */
struct event event_of_qp(const struct qp *qp, const char *kind, const char *cause, bool error);
/* The word for a cause; for a memory access, the more exact one. */
const char *cause_word(const struct qp *qp, enum transport_cause cause);
