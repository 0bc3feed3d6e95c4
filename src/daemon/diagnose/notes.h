/* What diagnose/ remembers about a client, a process, an object and a QP. Each is made on first
 * need. */
#pragma once

#include "daemon/adapter/objects/qp.h"

/* Keeps them up to date, and frees them. It subscribes last, since the others use them. */
extern const struct trace_hooks notes_hooks;

struct client_notes {
	GHashTable *sites;    /* see site_describe() */
	GHashTable *told;     /* see story_is_news() */
	GHashTable *stalls;   /* stalls.c's, or NULL */
	GArray *ended_cm_ids; /* stall_sleeps.c's, or NULL */
};

struct process_notes {
	struct process_checks *checks; /* NULL without --check */
};

/* Only --check has any. */
struct object_notes {
	uint32_t fatal_events; /* a bit for each type that it has had */
	uint32_t receives;     /* an SRQ's: posted, as far as seen */

	/* A region's pages have the mark, until this part is found to have lost it. */
	bool marked;
	uint64_t hole_start;
	uint64_t hole_end;
	GArray *discarded; /* a region's struct discarded_pages, or NULL */
};

/* Part of a story, kept for a later one. */
struct loss {
	char *text;
	json_t *sites; /* may be NULL */
};

struct qp_notes {
	enum transport_cause error_cause; /* of the move to ERR or SQE */
	bool told_of_error;
	bool migrated;		 /* since it was last in RESET */
	uint32_t first_send_psn; /* as the program set them */
	uint32_t first_receive_psn;
	uint64_t modified_site; /* of the last ibv_modify_qp() */
	uint64_t refused_room;	/* of the receive that a message last did not fit */
	struct loss *loss;	/* where its packets, or their answers, last died; or NULL */
	char *slowed_by;	/* the fault that last delayed one of its packets, or NULL */
	uint64_t delay;		/* that packet's */
	bool awaits_receive;	/* the last answer was an RNR NAK */
	uint8_t rnr_timer;	/* that it carried */
	struct qp_checks *checks;

	uint64_t engine_messages;
	uint64_t shortcut_messages;
	uint64_t bytes;
	uint64_t retries;
};

/* These take const objects, since making the notes changes nothing that the adapter sees. */
struct client_notes *client_notes(const struct client *client);
struct process_notes *process_notes(const struct process *process);
struct object_notes *object_notes(const struct object *object);
struct qp_notes *qp_notes(const struct qp *qp);
void notes_forget_client(struct client *client);
void notes_forget_loss(struct qp_notes *notes);
