/* When a thread that has nothing to do spins, yields or gives up. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* One wait. Zeroed, it has not begun. */
struct patience {
	unsigned int tries;
	uint64_t deadline;
};

/*
 * Waits a moment, and returns whether to try again. It says no once `limit` nanoseconds have
 * passed, and then sets `*sulk_until`, so that waits on the same thing fail at once for a while.
 */
bool patience_wait(struct patience *patience, uint64_t limit, uint64_t *sulk_until);

/* The calling thread's polls. */
struct poll_mood {
	unsigned int empty; /* in a row */
	unsigned int eager; /* empty polls left that yield, since the daemon has work for us */
};

extern _Thread_local struct poll_mood poll_mood;

static inline void expect_engine(void)
{
	poll_mood.eager = 256;
}

static inline void poll_was_useful(void)
{
	poll_mood.empty = 0;
}

/* Yields now and then: whoever this thread is waiting for may need its CPU. */
void poll_was_empty(void);
