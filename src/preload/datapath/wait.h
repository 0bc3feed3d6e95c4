/*
 * Every wait, spin and yield of the library. wait.c has the table, which docs/verbs.md repeats for
 * users.
 */
#pragma once

#include "preload/objects/qp.h"

enum wait_kind {
	WAIT_FOR_RECEIVE,
	WAIT_FOR_PEER_CQ,
	WAIT_FOR_BYTE_RING,
	WAIT_FOR_COPIER,
	WAIT_FOR_OWN_PROCESS,
	WAIT_FOR_ENGINE,
	WAIT_FOR_OTHER_POLLER,
	WAIT_FOR_EVENT_SPINNING,
	WAIT_FOR_EVENT_NAPPING,
	WAIT_FOR_REPLY,
	WAIT_FOR_RACER,
	WAIT_WHILE_UNSEEN,
};

/* Times are in nanoseconds. */
struct wait_rule {
	uint32_t tries; /* before it first yields the CPU */
	uint64_t limit;
	uint64_t per_byte; /* added to the limit */
	uint64_t backoff;  /* after a wait in vain, the QP does not yield for this long */
	uint32_t skips;	   /* the waits that wait_skip() leaves out */
	uint64_t lately;   /* how long another thread's spinning is remembered */
	uint64_t timeout;  /* the longest that a call may have, if it is to spin */
};

extern const struct wait_rule wait_rules[];

/* One wait of a post. Zeroed, it has not begun. */
struct wait {
	unsigned int tries;
	uint64_t start;
	uint64_t bytes; /* that the awaited request moves */
};

/*
 * Spins or yields for a moment, and returns whether to try again. Once the limit has passed it says
 * no, and may set `*backoff_until`: till then waits with the same variable spin, but do not yield.
 */
bool wait_more(struct wait *wait, enum wait_kind kind, uint64_t *backoff_until);

/* Makes wait_is_skipped() say yes for a while. */
static inline void wait_skip(enum wait_kind kind, struct backoff *backoff)
{
	backoff->waits_to_skip = wait_rules[kind].skips;
}

/* To be asked once before a wait. */
static inline bool wait_is_skipped(struct backoff *backoff)
{
	if (!backoff->waits_to_skip)
		return false;
	backoff->waits_to_skip--;
	return true;
}

/* Spins until the page's `news` is no longer `seen`, if a core is free. Returns whether it is. */
bool spin_for_news(const struct channel_page *page, uint32_t seen);
/*
 * The same without a CPU. Returns 0 if it may have changed, EINTR for a signal whose handler does
 * not restart calls, or another errno once the limit has passed or if the kernel cannot do this.
 */
int nap_for_news(struct channel_page *page, uint32_t seen);

/* This thread has taken an event from the page's channel, and had no need to wait for it. */
void expect_another_event(const struct channel_page *page);
/*
 * Before a call that sleeps for `timeout` milliseconds. If another event is expected, it spins
 * until `look` returns something other than 0, and returns that. Otherwise it returns 0.
 */
int spin_in_loop(int (*look)(const void *), const void *argument, int timeout);

/* This thread's empty polls since it posted a send, found a completion or looked for others. */
extern _Thread_local unsigned int empty_polls;

/* Returns whether it did. `process` is the daemon's id for this one. */
bool yield_to_other_poller(struct cpu_page *page, uint32_t process);

/* After an empty poll. If it returns true the caller looks again, since time has passed. */
static inline bool poll_was_empty(struct cpu_page *page, uint32_t process)
{
	return ++empty_polls >= wait_rules[WAIT_FOR_OTHER_POLLER].tries &&
	       yield_to_other_poller(page, process);
}
