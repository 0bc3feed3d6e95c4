/*
 * Spinning in place of a sleep, for as long as a core is free.
 *
 * Linux does not say whether another thread wants this CPU, so a spin finds out: it yields every
 * few microseconds, and watches the clock. If it has lost the CPU for long, somebody had work to
 * do. The thread then does not spin for many times as long, which bounds what it loses by trying.
 */
#pragma once

#include <sched.h>

#include "ipc/pages.h"

/* In nanoseconds. */
enum {
	SPIN_BETWEEN_YIELDS = 4 * 1000,
	SPIN_LONG_LOSS = 500 * 1000, /* above a turn of the awaited process, below a time slice */
	SPIN_REST_FACTOR = 64,
	SPIN_LONGEST_REST = 1000 * 1000 * 1000,
};

/*
 * A yield reaches only threads of the same scheduling group, and Linux may make one of each
 * session. So a few yields that have not brought the awaited thread's answer end the spin.
 */
enum {
	SPIN_HANDOVERS = 3
};

/* One for each thread that spins. Zeroed, it takes the core to be free. */
struct core_watch {
	uint64_t busy_until;
};

/* Times are by CLOCK_MONOTONIC. */
static inline bool core_is_free(const struct core_watch *watch, uint64_t now)
{
	return now >= watch->busy_until;
}

struct spin {
	uint64_t start;
	uint64_t now;
	uint64_t yielded;
	unsigned int handovers;
};

static inline struct spin spin_begin(void)
{
	uint64_t now = nanoseconds(CLOCK_MONOTONIC);

	return (struct spin){ now, now, now };
}

/*
 * Spins for a moment and returns true; or returns false, once `limit` has passed or the core is not
 * free. With `shares_cpu` the awaited thread last ran on this CPU, so only a yield can help.
 */
static inline bool spin_more(struct spin *spin, struct core_watch *watch, uint64_t limit,
			     bool shares_cpu)
{
	uint64_t before = spin->now, rest;
	bool yields = shares_cpu || before - spin->yielded >= SPIN_BETWEEN_YIELDS;

	if (before - spin->start >= limit || !core_is_free(watch, before) ||
	    (shares_cpu && spin->handovers++ >= SPIN_HANDOVERS))
		return false;
	if (yields)
		sched_yield();
	else
		cpu_relax();
	spin->now = nanoseconds(CLOCK_MONOTONIC);
	if (yields)
		spin->yielded = spin->now;
	rest = (spin->now - before) * SPIN_REST_FACTOR;
	if (spin->now - before >= SPIN_LONG_LOSS)
		watch->busy_until =
			spin->now + (rest < SPIN_LONGEST_REST ? rest : SPIN_LONGEST_REST);
	return true;
}
