#include "preload/verbs/wait.h"

#include <sched.h>

#define MICROSECOND UINT64_C(1000)
#define MILLISECOND (1000 * MICROSECOND)

enum {
	SPINS = 64 /* about a microsecond in all, before the first yield */
};

/* A wait only costs latency. Without it the request goes to the engine, which is far slower. */
static const struct {
	uint64_t limit;
	uint64_t backoff; /* after a wait in vain, so that a stopped peer slows few posts */
} waits[] = {
	/* Only where hardware would go on trying (rnr_retry 7), or would drop it (UC and UD). */
	[WAIT_FOR_RECEIVE] = { MILLISECOND, 10 * MILLISECOND },
	/* For room in it, or for another poster to let go of its lock or of an atomic's. */
	[WAIT_FOR_PEER_CQ] = { MILLISECOND, 10 * MILLISECOND },
	/* A consumer that keeps up makes room sooner than the payload could be placed. */
	[WAIT_FOR_BYTE_RING] = { 500 * MICROSECOND, 0 },
	/* Any of those, when the thread that could help may well be the one that waits. */
	[WAIT_FOR_OWN_PROCESS] = { 50 * MICROSECOND, 10 * MILLISECOND },
	/* For an earlier request. It needs nothing but a CPU, so the limit is for a stopped daemon.
	 */
	[WAIT_FOR_ENGINE] = { 200 * MILLISECOND, 10 * MILLISECOND },
};

/* Longer than a time slice, so that two threads that share a CPU see each other. */
#define LATELY (30 * MILLISECOND)

_Thread_local unsigned int empty_polls;

bool wait_more(struct wait *wait, enum wait_kind kind, uint64_t *backoff_until)
{
	uint64_t now;

	if (++wait->tries < SPINS) {
		for (int i = 0; i < 4; i++)
			cpu_relax();
		return true;
	}
	now = nanoseconds(CLOCK_MONOTONIC);
	if (now < *backoff_until)
		return false;
	if (!wait->start)
		wait->start = now;
	if (now - wait->start > waits[kind].limit + wait->extra) {
		*backoff_until = now + waits[kind].backoff;
		return false;
	}
	sched_yield();
	return true;
}

bool yield_to_other_poller(struct cpu_page *page, uint32_t process)
{
	struct cpu_slot *slot = &page->cpus[(unsigned int)sched_getcpu() % CPU_SLOTS];
	uint64_t now = nanoseconds(CLOCK_MONOTONIC);
	uint64_t thread = (uintptr_t)&empty_polls ^ (uint64_t)process << 48;
	bool shared = slot->thread != thread && now - slot->time < LATELY;

	atomic_store_explicit(&slot->thread, thread, memory_order_relaxed);
	atomic_store_explicit(&slot->time, now, memory_order_relaxed);
	if (shared)
		sched_yield();
	return shared;
}
