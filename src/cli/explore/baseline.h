/* The runs with no fault, which settle how the others are run. */
#pragma once

#include "cli/explore/pool.h"

struct baseline {
	gint64 deadline;   /* set by the caller */
	unsigned int jobs; /* as the user has asked, or 0; afterwards, as they are to be */
	unsigned int runs;
	json_t *result; /* of the recorded run */
};

/*
 * Chooses the network unless the user has, records a run, and notes in the rules which crashes need
 * no fault. Fails unless the run survives. False if the pool is interrupted.
 */
bool baseline_take(struct baseline *baseline, struct pool *pool);
