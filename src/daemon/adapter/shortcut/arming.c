#include "daemon/adapter/shortcut/arming.h"

#include "daemon/adapter/shortcut/cq_lock.h"
#include "daemon/core/scheduling.h"

#define TICK MILLISECOND

enum {
	CHANCES = 2,	     /* ticks in which the process ran or slept */
	TICKS_TO_TRUST = 32, /* with no firing, after which the pause between ticks grows by one */
	LONGEST_PAUSE = 8,   /* in ticks */
	MOST_TICKS = 200     /* for a process that is starved of a CPU */
};

struct look {
	struct process *process;
	bool any;
	bool waiting; /* some CQ is armed and holds entries */
};

static uint32_t head_of(const struct cq *cq)
{
	return cq_position(cq->ring.shared->head);
}

static bool is_armed_over_entries(const struct cq *cq, uint32_t head)
{
	uint32_t arm = cq->ring.shared->notify & CQ_ARM_MASK;

	return arm && cq_holds_entry(&cq->ring, head, !(arm & CQ_ARM_ANY));
}

/*
 * Whether the program has had time to poll, and has not. The CPU time of a running thread lags, so
 * one rise in it may be for work from before the arming: only a second shows that it has gone on.
 */
static bool leaves_entries(struct cq *cq, pid_t pid)
{
	struct arming *arming = &cq->shortcut->arming;

	if (!scheduling_is_starved(pid, arming->cpu_time)) {
		arming->chances++;
		arming->cpu_time = scheduling_cpu_time(pid);
	}
	/* All that took time, in which it may have polled. */
	return (++arming->ticks == MOST_TICKS || arming->chances == CHANCES) &&
	       head_of(cq) == arming->head;
}

static void look_at_cq(void *context, uint32_t id)
{
	struct look *look = context;
	struct cq *cq = object_of_kind(look->process, id, OBJECT_CQ);
	pid_t pid = look->process->client->pid;
	struct arming *arming;
	uint32_t head;

	look->any = true;
	if (!cq)
		return;
	arming = &cq->shortcut->arming;
	head = head_of(cq);
	if (!is_armed_over_entries(cq, head)) {
		arming->ticks = 0;
	} else if (!arming->ticks || head != arming->head) {
		*arming = (struct arming){ 1, head, scheduling_cpu_time(pid) };
	} else if (leaves_entries(cq, pid)) {
		arming->ticks = look->process->shortcut->ticks_since_firing = 0;
		/* The entry's poster may have stalled before firing, and must not do so later. */
		cq_lock(cq);
		cq_fire_anyway(cq->ring.shared);
		cq_unlock(cq);
	}
	look->waiting |= arming->ticks;
	if (arming->ticks)
		object_set_add(&look->process->page->armed_cqs, id);
}

/*
 * An event-driven server arms over entries for every request, and always polls them. Watching it
 * less often saves the daemon's wake-ups, and the server's doorbell after each short lull.
 */
static uint64_t pause_for(const struct process *process)
{
	return MIN(1 + process->shortcut->ticks_since_firing / TICKS_TO_TRUST, LONGEST_PAUSE) *
	       TICK;
}

/*
 * We clear `watching_arms` and then empty the set. The library's ask_daemon_to_watch() adds to the
 * set and then sets `watching_arms`. All are sequentially consistent, so either we find its CQ, or
 * it rings the doorbell.
 */
static void on_tick(struct timer *timer)
{
	struct look look = { container_of(timer, struct process_shortcut, arming_tick)->process };
	struct process_page *page = look.process->page;

	page->watching_arms = false;
	object_set_visit(&page->armed_cqs, look.process->objects->len, true, look_at_cq, &look);
	if (!look.any)
		return;
	page->watching_arms = true;
	look.process->shortcut->ticks_since_firing++;
	timer_start_after(timer, look.waiting ? TICK : pause_for(look.process));
}

void arming_watch(struct process *process)
{
	struct timer *tick = &process->shortcut->arming_tick;

	if (timer_running(tick))
		return;
	timer_init(tick, process->adapters->loop, on_tick);
	timer_start_after(tick, pause_for(process) - TICK);
}
