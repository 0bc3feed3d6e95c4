#include "preload/datapath/wait.h"

#include <sched.h>
#include <sys/param.h>
#include <valgrind/valgrind.h>

#include "ipc/cores.h"
#include "ipc/landing.h"

#define MICROSECOND UINT64_C(1000)
#define MILLISECOND (1000 * MICROSECOND)
#define SECOND (1000 * MILLISECOND)

enum {
	SPINS = 64 /* about a microsecond in all */
};

/*
 * A post's wait only costs latency. Without it the request goes to the engine, which is far slower.
 *
 * The library spins and yields nowhere else. It sleeps, with no limit, only on its own mutexes and
 * where libibverbs or the kernel would:
 *
 * - for the daemon's reply to a call, which stands for a system call: session_call();
 * - for an event, in a read of a blocking descriptor: event_socket_read(), and wait_until_ready()
 *   in hooks/device_calls.c;
 * - for the program to acknowledge an object's events, when it destroys that: events_await().
 *
 * The engine may wait MUTE_TIME or SPIN_TIME for more requests: see adapter/verbs/doorbell.c.
 *
 * copy.c reads the clock too, but only to choose between two kinds of store; it never waits.
 */
const struct wait_rule wait_rules[] = {
	/* Only where hardware would go on trying (rnr_retry 7), or would drop it (UC and UD). */
	[WAIT_FOR_RECEIVE] = { SPINS, .limit = MILLISECOND, .backoff = 10 * MILLISECOND },
	/* For room in it, or for another poster to let go of its lock or of an atomic's. */
	[WAIT_FOR_PEER_CQ] = { SPINS, .limit = MILLISECOND, .backoff = 10 * MILLISECOND },
	/* A consumer that keeps up makes room sooner than the payload could be placed. */
	[WAIT_FOR_BYTE_RING] = { SPINS, .limit = 500 * MICROSECOND },
	/*
	 * The same, while that consumer is in the middle of a copy. The spin outlasts the longest,
	 * since a yield to a busy neighbour would leave the consumer idle for the rest of a time
	 * slice.
	 */
	[WAIT_FOR_COPIER] = { 32 * SPINS, .limit = COPIER_PATIENCE },
	/* Any of those, when the thread that could help may well be the one that waits. */
	[WAIT_FOR_OWN_PROCESS] = { SPINS, .limit = 50 * MICROSECOND, .backoff = 10 * MILLISECOND },
	/*
	 * For an earlier request. That needs nothing but a CPU, so the limit is for a stopped
	 * daemon, and the time for a byte is the engine's at its slowest. The wait is skipped after
	 * a request that the shortcut could not carry, since the next may well be of the same kind.
	 */
	[WAIT_FOR_ENGINE] = { SPINS, .limit = 200 * MILLISECOND, .per_byte = 2,
			      .backoff = 10 * MILLISECOND, .skips = 32 },
	/*
	 * An empty poll yields once, and only if another thread of the fabric has lately spun on
	 * the same CPU. Each may be waiting for the other, and would otherwise get one message
	 * through in a time slice. "Lately" is longer than a time slice, so that the two see each
	 * other. A post that must wait for its receiver counts as such a poll.
	 */
	[WAIT_FOR_OTHER_POLLER] = { 512, .lately = 30 * MILLISECOND },
	/*
	 * In ibv_get_cq_event(), for longer than it takes the peer to wake up, and only while a
	 * core is free. After each spin in vain the thread leaves out twice as many, up to `skips`.
	 * An event loop spins likewise, once for each event: see readiness.c.
	 */
	[WAIT_FOR_EVENT_SPINNING] = { .limit = 50 * MICROSECOND, .skips = 255, .timeout = SECOND },
	/* Then in a nap, which a poster can end, but not a cancellation or the daemon's death. */
	[WAIT_FOR_EVENT_NAPPING] = { .limit = 10 * MILLISECOND },
	/*
	 * In exchange.c, before it sleeps: only while the daemon is awake and a core is free. The
	 * daemon spins for the next call likewise, for SPIN_FOR_REQUEST.
	 */
	[WAIT_FOR_REPLY] = { .limit = SPIN_FOR_REPLY },
	/* Under --check, asleep: for a completion that may come between a drain and an arming. */
	[WAIT_FOR_RACER] = { .limit = MILLISECOND },
	/* There too: for a later completion, which would wake a thread that has missed one. */
	[WAIT_WHILE_UNSEEN] = { .limit = SECOND },
};

_Thread_local unsigned int empty_polls;

bool wait_more(struct wait *wait, enum wait_kind kind, uint64_t *backoff_until)
{
	const struct wait_rule *rule = &wait_rules[kind];
	uint64_t now;

	if (++wait->tries < rule->tries) {
		for (int i = 0; i < 4; i++)
			cpu_relax();
		return true;
	}
	now = nanoseconds(CLOCK_MONOTONIC);
	if (now < *backoff_until)
		return false;
	if (!wait->start)
		wait->start = now;
	if (now - wait->start > rule->limit + wait->bytes * rule->per_byte) {
		*backoff_until = now + rule->backoff;
		return false;
	}
	sched_yield();
	return true;
}

static _Thread_local struct {
	struct core_watch core;
	uint32_t skips;	 /* after the next spin in vain */
	uint32_t left;	 /* of those after the last */
	bool took_event; /* since its event loop last waited */
	int poster_cpu;	 /* of that event */
} spinner;

/* Returns the first answer of `look` that is not 0, or 0 if there was no spin or it was in vain. */
static int spin_on(int (*look)(const void *), const void *argument, int poster_cpu)
{
	const struct wait_rule *rule = &wait_rules[WAIT_FOR_EVENT_SPINNING];
	bool shares_cpu = poster_cpu == sched_getcpu();
	struct spin spin;
	int found;

	if (spinner.left) {
		spinner.left--;
		return 0;
	}
	spin = spin_begin();
	if (!core_is_free(&spinner.core, spin.now))
		return 0;
	while (!(found = look(argument)))
		if (!spin_more(&spin, &spinner.core, rule->limit, shares_cpu)) {
			spinner.left = spinner.skips;
			spinner.skips = MIN(2 * spinner.skips + 1, rule->skips);
			return 0;
		}
	spinner.skips /= 2;
	return found;
}

struct old_news {
	const struct channel_page *page;
	uint32_t seen;
};

static int look_at_news(const void *argument)
{
	const struct old_news *old = argument;

	return old->page->news != old->seen;
}

bool spin_for_news(const struct channel_page *page, uint32_t seen)
{
	return spin_on(look_at_news, &(struct old_news){ page, seen }, page->poster_cpu);
}

void expect_another_event(const struct channel_page *page)
{
	spinner.took_event = true;
	spinner.poster_cpu = page->poster_cpu;
}

int spin_in_loop(int (*look)(const void *), const void *argument, int timeout)
{
	if (!spinner.took_event || timeout <= 0 ||
	    timeout * MILLISECOND > wait_rules[WAIT_FOR_EVENT_SPINNING].timeout)
		return 0;
	spinner.took_event = false;
	return spin_on(look, argument, spinner.poster_cpu);
}

/* Linux's struct futex_waitv and its numbers, which are newer than the headers of some systems. */
struct awaited_word {
	uint64_t value;
	uint64_t address;
	uint32_t flags;
	uint32_t reserved;
};

enum {
	CALL_FUTEX_WAITV = 449,
	WORD_OF_32_BITS = 2,
};

/*
 * Of the futex calls that take a time, only this one is restarted as a read is. Linux has it from
 * 5.16; valgrind does not, and would say so on the program's standard error.
 */
int nap_for_news(struct channel_page *page, uint32_t seen)
{
	uint64_t end = nanoseconds(CLOCK_MONOTONIC) + wait_rules[WAIT_FOR_EVENT_NAPPING].limit;
	struct timespec until = { end / SECOND, end % SECOND };
	struct awaited_word word = { seen, (uintptr_t)&page->news, WORD_OF_32_BITS };
	long result;

	if (RUNNING_ON_VALGRIND)
		return ENOSYS;
	page->nappers++;
	result = syscall(CALL_FUTEX_WAITV, &word, 1, 0, &until, CLOCK_MONOTONIC);
	page->nappers--;
	return result >= 0 || errno == EAGAIN ? 0 : errno;
}

bool yield_to_other_poller(struct cpu_page *page, uint32_t process)
{
	struct cpu_slot *slot = &page->cpus[(unsigned int)sched_getcpu() % CPU_SLOTS];
	uint64_t now = nanoseconds(CLOCK_MONOTONIC);
	uint64_t thread = (uintptr_t)&empty_polls ^ (uint64_t)process << 48;
	bool shared = slot->thread != thread &&
		      now - slot->time < wait_rules[WAIT_FOR_OTHER_POLLER].lately;

	empty_polls = 0;
	/* Only a hint, so in no order. */
	atomic_store_explicit(&slot->thread, thread, memory_order_relaxed);
	atomic_store_explicit(&slot->time, now, memory_order_relaxed);
	if (shared)
		sched_yield();
	return shared;
}
