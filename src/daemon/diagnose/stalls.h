/*
 * What processes wait for. The request "stalls" lists all that they wait for now. Under --explain a
 * timer looks too, and logs a wait that has lasted, once for each place in the code.
 */
#pragma once

#include "daemon/diagnose/story.h"

extern const struct module stalls_module;

/* One look at one client. */
struct stall_search {
	const struct client *client;
	json_t *found;	     /* the answer to a request; NULL for the timer */
	GHashTable *earlier; /* the timer's: what its last look found */
	bool knows_sleep;    /* the next member has been read from /proc */
	bool sleeps_in_poll;
};

struct stall {
	const char *cause;
	uint64_t subject;  /* tells it from the client's other stalls of this cause */
	uint64_t progress; /* when this changes, the wait has begun anew */
	uint64_t site;
	uint32_t qpn;
	bool urgent; /* worth telling at first sight */
};

/* Whether the search wants the stall's story now. If so, stall_end() must follow. */
bool stall_begin(struct story *story, const struct stall_search *search, struct stall stall);
void stall_end(struct story *story, const struct stall_search *search);

/* stall_sends.c: requests that do not finish, and send queues that stay full. */
void stall_examine_qp(const struct stall_search *search, struct qp *qp);

/* stall_sleeps.c: threads that sleep for a completion, or in a destroy. */
void stall_examine_sleeps(const struct stall_search *search);
void stall_examine_cq(struct stall_search *search, const struct cq *cq);
/* As the hook cm_id_destroyed. Returns whether the call will wait. */
bool stall_note_cm_id(struct client *client, uint64_t address, uint32_t number, uint32_t events);
