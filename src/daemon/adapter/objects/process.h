/* A process that uses verbs: a client that has joined. */
#pragma once

#include "daemon/adapter/objects/adapter.h"
#include "ipc/pages.h"

struct process {
	struct adapters *adapters;
	struct client *client;
	struct arena *arena;
	struct block *page_block;
	struct process_page *page;
	ev_io doorbell;
	struct muting *muting; /* verbs/doorbell.c's */

	GPtrArray *objects; /* by id */
	GArray *spare_ids;
	GQueue contexts;
	uint64_t pinned;	      /* the sum over its objects */
	struct allowance *allowances; /* ALLOWANCES of them, or NULL until it has one */
	bool channel_pages_used[CHANNEL_PAGES];
	uint32_t last_pipe; /* the id of its newest event pipe */

	bool explained;	      /* its sites are to be in the user's own code */
	bool checked;	      /* it has no shortcut, and tells the daemon of each post */
	bool dying;	      /* its memory has gone, and the news is on its way */
	uint64_t marked_time; /* when its `alive` mutex was first seen marked, or 0 */

	/* Each layer's own. */
	struct process_memory *memory;
	struct process_shortcut *shortcut;
	struct put_off *put_off;     /* verbs/'s: the reply that it waits for, or NULL */
	struct process_notes *notes; /* diagnose/'s */
};

/* False once the process is known to have died, though its objects may not yet have gone. */
bool process_lives(struct process *process);

/* By its client's id; NULL if there is none. */
static inline struct process *process_by_id(const struct adapters *adapters, uint32_t id)
{
	return g_hash_table_lookup(adapters->processes, GUINT_TO_POINTER(id));
}

static inline bool process_has_spare_id(const struct process *process)
{
	return process->spare_ids->len || process->objects->len < LIMIT_OBJECTS;
}

/* NULL if the process has no object with that id. */
static inline struct object *object_at(const struct process *owner, uint32_t id)
{
	return id < owner->objects->len ? owner->objects->pdata[id] : NULL;
}
