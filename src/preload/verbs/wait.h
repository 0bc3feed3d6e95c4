/* Every wait, spin and yield of the data path. docs/verbs.md has the same table for users. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "ipc/pages.h"

/* What a post may wait for. wait.c gives each its limit and its reason. */
enum wait_kind {
	WAIT_FOR_RECEIVE,
	WAIT_FOR_PEER_CQ,
	WAIT_FOR_BYTE_RING,
	WAIT_FOR_OWN_PROCESS,
	WAIT_FOR_ENGINE,
};

/* One wait. Zeroed, it has not begun. */
struct wait {
	unsigned int tries;
	uint64_t start;
	uint64_t extra; /* nanoseconds to add to the limit */
};

/*
 * Spins or yields for a moment, and returns whether to try again. Once the limit has passed it says
 * no, and may set `*backoff_until`: till then waits with the same variable spin, but do not yield.
 */
bool wait_more(struct wait *wait, enum wait_kind kind, uint64_t *backoff_until);

/* The calling thread's empty polls since it last posted a send or found a completion. */
extern _Thread_local unsigned int empty_polls;

enum {
	EMPTY_POLLS_PER_LOOK = 512
};

/* `process` is the daemon's id for this one. */
bool yield_to_other_poller(struct cpu_page *page, uint32_t process);

/*
 * After an empty poll. It yields only if another thread of the fabric has lately been spinning on
 * the same CPU: each may be waiting for the other, and would otherwise get one message through in
 * a time slice. If it returns true the caller looks again, since time has passed.
 */
static inline bool poll_was_empty(struct cpu_page *page, uint32_t process)
{
	return ++empty_polls % EMPTY_POLLS_PER_LOOK == 0 && yield_to_other_poller(page, process);
}
