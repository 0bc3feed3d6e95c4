/* The processes that run trials side by side, and the signals that cut exploring short. */
#pragma once

#include "cli/explore/trial.h"

struct pool {
	struct trial_rules *rules;
	unsigned int busy; /* trials that have yet to give their result */
	int interruption;  /* the signal that has asked this process to end, or 0 */
	/* The next trial must wait until the last one's fabric has let go of the machine's ports.
	 */
	bool waits_for_fabric;

	GPtrArray *workers;
	int signals;
	sigset_t original_mask;
};

/* From here on, SIGINT, SIGTERM and SIGHUP only set `interruption`. */
void pool_init(struct pool *pool, struct trial_rules *rules);
/* The trial sees the rules and the fabric's options as they are now. `tag` is the caller's. */
void pool_start(struct pool *pool, const struct trial *trial, void *tag);
/* The result of a trial and its tag. NULL if none comes in time, or something else happens first.
 */
json_t *pool_wait(struct pool *pool, int milliseconds, void **tag);
/* Ends the trials that are under way, and returns once nothing is left of any. */
void pool_drain(struct pool *pool);
