#include "preload/verbs/patience.h"

#include <sched.h>

#include "ipc/pages.h"

enum {
	SPINS = 64,
	EMPTY_POLLS = 512,
	PAUSE = 2000,
	SULK = 10 * 1000 * 1000,
};

_Thread_local struct poll_mood poll_mood;

bool patience_wait(struct patience *patience, uint64_t limit, uint64_t *sulk_until)
{
	uint64_t now;

	if (++patience->tries < SPINS) {
		for (int i = 0; i < 4; i++)
			cpu_relax();
		return true;
	}
	now = nanoseconds(CLOCK_MONOTONIC);
	if (now < *sulk_until)
		return false;
	if (!patience->deadline)
		patience->deadline = now + limit;
	if (now > patience->deadline) {
		*sulk_until = now + SULK;
		return false;
	}
	sched_yield();
	return true;
}

void poll_pause(void)
{
	uint64_t end = nanoseconds(CLOCK_MONOTONIC) + PAUSE;

	poll_mood.caught_up = false;
	while (nanoseconds(CLOCK_MONOTONIC) < end)
		cpu_relax();
}

bool poll_was_empty(void)
{
	if (poll_mood.eager)
		poll_mood.eager--;
	else if (++poll_mood.empty % EMPTY_POLLS)
		return false;
	sched_yield();
	return true;
}
