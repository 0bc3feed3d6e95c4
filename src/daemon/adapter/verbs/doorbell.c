/*
 * A daemon that shares a CPU with a process may take it at each ring. A stream of requests then
 * costs two context switches for each. So after many rings in a row for one request each, the
 * daemon *mutes* the doorbell for a moment, and takes all that has come meanwhile. If that gains
 * nothing, the program waits for each request, and the next try comes after twice as many rings.
 *
 * A daemon with a CPU of its own has the opposite trouble: it falls asleep while the process takes
 * its completions, and is slow to wake. So after a burst of requests it spins for the next.
 */
#include "daemon/adapter/verbs/doorbell.h"

#include <sys/eventfd.h>
#include <unistd.h>

#include "daemon/adapter/engine/engine.h"
#include "daemon/adapter/shortcut/arming.h"
#include "daemon/adapter/shortcut/gate.h"
#include "daemon/adapter/verbs/handlers.h"
#include "daemon/adapter/verbs/verbs.h"
#include "ipc/cores.h"

#define MUTE_TIME (30 * MICROSECOND)
#define SPIN_TIME (50 * MICROSECOND)
#define LATELY (30 * MILLISECOND)
#define STREAM_GAP (100 * MICROSECOND) /* rings that are further apart are no stream */

enum {
	LEAST_PATIENCE = 4,
	MOST_PATIENCE = 4096,
	GAINFUL_REQUESTS = 4,
	BURST_REQUESTS = 16,
	MOST_SKIPPED_SPINS = 1024,
};

struct muting {
	struct process *process;
	struct timer end;
	bool follows_mute; /* the last ring began one */
	uint32_t lone_rings;
	uint32_t patience; /* how many of those it takes */
	uint64_t last_ring;
	uint64_t fetched; /* the engines' count then */
};

static void answer(void *process, uint32_t id)
{
	struct object *object = object_at(process, id);

	if (object && object->kind == OBJECT_CQ)
		cq_deliver((struct cq *)object);
	if (object && object->kind == OBJECT_QP) {
		gates_deliver((struct qp *)object);
		engine_wake((struct qp *)object);
	}
}

void process_answer_doorbell(struct process *process)
{
	object_set_visit(&process->page->bells, process->objects->len, true, answer, process);
	if (process->page->watching_arms)
		arming_watch(process);
}

/*
 * We clear `rung` and then take the bells. doorbell_ring() sets a bell and then `rung`. All are
 * sequentially consistent, so either we find the bell, or the library wakes us again.
 */
static void listen_again(struct process *process)
{
	process->page->rung = 0;
	process_answer_doorbell(process);
}

static void end_mute(struct timer *timer)
{
	listen_again(container_of(timer, struct muting, end)->process);
}

/* Counts the requests of all processes, so two that take turns are never muted. */
static bool should_mute(struct muting *muting, const struct adapters *adapters)
{
	uint64_t requests = adapters->engines->fetched - muting->fetched;
	uint64_t now = clock_now(adapters->loop);
	bool lone = requests == 1 && now - muting->last_ring < STREAM_GAP;

	if (muting->follows_mute)
		muting->patience = requests >= GAINFUL_REQUESTS
					   ? LEAST_PATIENCE
					   : MIN(2 * muting->patience, MOST_PATIENCE);
	muting->lone_rings = lone && !muting->follows_mute ? muting->lone_rings + 1 : 0;
	muting->last_ring = now;
	muting->fetched = adapters->engines->fetched;
	muting->follows_mute = muting->lone_rings >= muting->patience;
	return muting->follows_mute;
}

/* While `rung` stays set, the library only sets bells. */
static void on_doorbell(struct ev_loop *loop, ev_io *watcher, int events)
{
	struct process *process = container_of(watcher, struct process, doorbell);
	eventfd_t count;

	eventfd_read(watcher->fd, &count);
	process->adapters->engines->burst.poster = process;
	if (should_mute(process->muting, process->adapters))
		timer_start_after(&process->muting->end, MUTE_TIME);
	else
		listen_again(process);
}

/* Whether a program has lately spun on an empty CQ on our CPU, and so will want that back. */
static bool shares_cpu_with_poller(const struct adapters *adapters)
{
	const struct cpu_page *page = adapters->cpu_page ? (void *)adapters->cpu_page->base : NULL;

	return page &&
	       adapter_clock() - page->cpus[(unsigned int)sched_getcpu() % CPU_SLOTS].time < LATELY;
}

static bool spin_for_ring(struct burst *burst)
{
	struct spin spin = spin_begin();

	while (!burst->poster->page->rung)
		if (!spin_more(&spin, &burst->watch, SPIN_TIME, false))
			return false;
	return true;
}

/* A spin is in vain if the process needs this very CPU, so each of those makes the next rarer. */
void doorbells_before_sleep(struct fabric *fabric)
{
	struct engines *engines = fabric->adapters->engines;
	struct burst *burst = &engines->burst;
	uint64_t requests = engines->fetched - burst->fetched;

	burst->fetched = engines->fetched;
	if (requests < BURST_REQUESTS || !burst->poster ||
	    timer_running(&burst->poster->muting->end) || shares_cpu_with_poller(fabric->adapters))
		return;
	if (burst->skipped < burst->skips) {
		burst->skipped++;
	} else if (spin_for_ring(burst)) {
		burst->skips = burst->skipped = 0;
		listen_again(burst->poster);
	} else {
		burst->skips = MIN(2 * burst->skips + 1, MOST_SKIPPED_SPINS);
		burst->skipped = 0;
	}
}

void doorbell_start(struct process *process, int fd)
{
	process->muting = g_new(struct muting, 1);
	*process->muting = (struct muting){ process, .patience = LEAST_PATIENCE };
	timer_init(&process->muting->end, process->adapters->loop, end_mute);
	ev_io_init(&process->doorbell, on_doorbell, fd, EV_READ);
	ev_io_start(process->adapters->loop->ev, &process->doorbell);
}

void doorbell_stop(struct process *process)
{
	if (process->adapters->engines->burst.poster == process)
		process->adapters->engines->burst.poster = NULL;
	timer_stop(&process->muting->end);
	g_clear_pointer(&process->muting, g_free);
	ev_io_stop(process->adapters->loop->ev, &process->doorbell);
	close(process->doorbell.fd);
}
