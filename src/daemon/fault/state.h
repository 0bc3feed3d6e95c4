/* The faults of a fabric. */
#pragma once

#include <sys/queue.h>

#include "daemon/fault/spec.h"
#include "daemon/link/link.h"

enum fault_state {
	FAULT_WAITING, /* for its after= */
	FAULT_ACTIVE,  /* on packets or calls; or a reboot under way */
	FAULT_OVER,
};

/* How far a waiting fault's trigger has come, unless it is a time. */
enum trigger_stage {
	STAGE_COUNTING,
	STAGE_AWAITING_ANSWER, /* to the last request that it counted */
	STAGE_DUE,	       /* the fault strikes at the end of this turn */
};

/* The last packet that a trigger has counted. */
struct last_counted {
	const struct subnet_port *source;
	const struct subnet_port *destination;
	uint32_t source_qp;
	uint32_t destination_qp;
	uint32_t psn;
};

struct fault {
	struct faults *faults;
	struct fault_spec spec;
	uint64_t id; /* from 1 */
	enum fault_state state;
	uint64_t fired; /* how many packets, calls or objects it has struck */
	uint64_t effects[CHANCES];
	uint64_t delayed;
	uint64_t overflowed; /* packets that were lost because too many were being delayed */
	uint64_t busy_until[HOST_MAX_PORTS]
			   [2]; /* rate=: by port index, for what it gets and sends */
	char *failure;		/* why it could not strike, or NULL */
	json_t *warnings;	/* its host's, if it has halted that; they come in later turns */
	uint64_t seen;		/* what counts towards after=, and then towards nth= */
	enum trigger_stage stage;
	struct last_counted last;
	TAILQ_ENTRY(fault) live_link;
	struct timer timer;		   /* for after=TIME, and for the end of a reboot */
	uint32_t observers[MAX_OBSERVERS]; /* of the command that gave it; the rest are 0 */
	struct owner *owner;		   /* the `weft run` that gave it and still runs, or NULL */
};

struct faults {
	struct fabric *fabric;

	/* registry.c's. Both lists have the oldest first. */
	GQueue all;
	TAILQ_HEAD(, fault) live; /* those that are not over */
	uint64_t last_id;
	struct timer strike; /* runs while some fault is due */

	/* packets.c's. */
	struct link_filter filter;
	GQueue held; /* of struct frame: they wait for a fault that is due */

	GHashTable *flows;		 /* flows.c's */
	struct message_watcher *watcher; /* messages.c's; may be NULL */

	struct fast_timeouts *fast_timeouts;

	/* requests.c's. */
	GList *owners;
	json_int_t last_owner_number;
};

/* The body may end the fault at hand. */
#define LIVE_FAULTS_FOREACH(faults, name)                                                          \
	for (struct fault * (name) = TAILQ_FIRST(&(faults)->live), *next_;                         \
	     (name) && (next_ = TAILQ_NEXT(name, live_link), true); (name) = next_)
