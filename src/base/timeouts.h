/*
 * A survey of the timeouts that are running, for --fast-timeouts. Whoever has one notes it here,
 * and then brings it forward by as much as it is told. Times are those of the engines' clock.
 */
#pragma once

#include "base/timer_queue.h"

enum timeout_outlook {
	TIMEOUT_CERTAIN,   /* no answer can come, so it will run out */
	TIMEOUT_UNCERTAIN, /* a program may yet answer, so it must have all its time */
	TIMEOUT_DELAY,	   /* it awaits no answer, and only keeps its place among the certain */
};

struct timeout {
	enum timeout_outlook outlook;
	const void *owner;
	uint64_t deadline;
	uint64_t failure; /* when the last retry runs out, and a program is told */
};

struct timeouts {
	uint64_t skip; /* 0 to look only. It moves no deadline into the past. */

	uint64_t first_deadline; /* of those that can be brought forward */
	uint64_t first_certain_failure;
	uint64_t first_uncertain_failure;
	uintptr_t fingerprint; /* of the owners of those that can be brought forward */
};

static inline struct timeouts timeouts_begin(uint64_t skip)
{
	return (struct timeouts){ skip, NEVER, NEVER, NEVER };
}

/* Returns how far the timeout is to be brought forward. */
static inline uint64_t timeouts_note(struct timeouts *all, struct timeout timeout)
{
	if (timeout.outlook == TIMEOUT_UNCERTAIN) {
		all->first_uncertain_failure = MIN(all->first_uncertain_failure, timeout.failure);
		return 0;
	}
	if (timeout.outlook == TIMEOUT_CERTAIN)
		all->first_certain_failure = MIN(all->first_certain_failure, timeout.failure);
	all->first_deadline = MIN(all->first_deadline, timeout.deadline);
	all->fingerprint += (uintptr_t)timeout.owner;
	return all->skip;
}
