/* When a thread that has nothing to do spins, yields or gives up. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "ipc/pages.h"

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
	unsigned int empty;  /* in a row */
	unsigned int streak; /* polls that found something, since the last send */
	bool caught_up;	     /* with a stream, at the last poll */
	unsigned int eager;  /* empty polls left that yield, since the daemon has work for us */
};

extern _Thread_local struct poll_mood poll_mood;

static inline void expect_engine(void)
{
	poll_mood.eager = 256;
}

static inline void poll_was_useful(bool drained)
{
	enum {
		STREAM = 32
	};

	poll_mood.empty = 0;
	poll_mood.caught_up = ++poll_mood.streak > STREAM && drained;
}

void poll_pause(void);

/*
 * A thread that only receives, and keeps up, takes each slot's cache line from the sender just
 * before that writes it. Letting some messages gather spares the sender that wait.
 */
static inline void poll_keep_distance(void)
{
	if (poll_mood.caught_up)
		poll_pause();
}

/*
 * Yields now and then: whoever this thread is waiting for may need its CPU. Returns whether it did,
 * and then the caller looks again, since programs act on "empty" as if it were still true.
 */
bool poll_was_empty(void);
