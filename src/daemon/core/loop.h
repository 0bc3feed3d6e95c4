/*
 * The daemon's one thread, and its time. A turn of the loop is: descriptors (libev watchers on
 * `ev`), then mailboxes, then tasks, then the owner's engine, then timers. It sleeps only if
 * nothing is left to do.
 */
#pragma once

#include <ev.h>

#include "base/container_of.h"
#include "base/timer_queue.h"
#include "daemon/core/mailboxes.h"

#define MICROSECOND UINT64_C(1000)
#define MILLISECOND (1000 * MICROSECOND)
#define SECOND (1000 * MILLISECOND)

/* Where real time comes from, in nanoseconds. A test gives the loop one that it turns by hand. */
struct clock {
	uint64_t (*read)(const struct clock *clock);
};

extern const struct clock monotonic_clock;

/* What the loop's owner adds to each turn. */
struct loop_hooks {
	/* When `run` is next needed, by clock_now(); or NEVER. */
	uint64_t (*deadline)(void *owner);
	void (*run)(void *owner, uint64_t now);
	/* Nothing is left to do. Scheduling a task here keeps the loop awake. */
	void (*before_sleep)(void *owner);
};

/* Code outside loop.c uses only `ev` and `mailboxes`. */
struct loop {
	struct ev_loop *ev;
	const struct clock *clock;
	const struct loop_hooks *hooks; /* NULL if there is no owner */
	void *owner;
	struct mailboxes mailboxes;

	uint64_t turn_real;   /* the clock's time at the start of this turn */
	uint64_t turn_engine; /* clock_now() then */
	uint64_t recent;
	struct timer_queue timers;
	GQueue tasks;
	ev_check first;
	ev_io alarm;	   /* a timerfd, since libev's own timers count in milliseconds */
	uint64_t alarm_at; /* in real time */
	bool idle;
	bool quitting;
};

/* NULL with errno set on failure. Only with monotonic_clock can it sleep until a timer is due. */
struct loop *loop_new(const struct clock *clock);
void loop_free(struct loop *loop);
/* Takes NULL for `hooks`. */
void loop_set_owner(struct loop *loop, const struct loop_hooks *hooks, void *owner);
/* Turns until loop_quit(), after which it finishes that turn. */
void loop_run(struct loop *loop);
void loop_quit(struct loop *loop);
/* Turns until it would sleep. Time that passes before the next call counts as slept. */
void loop_run_until_idle(struct loop *loop);

/*
 * The engines' clock, in nanoseconds; never 0 and never going back. It follows real time while
 * the daemon sleeps, but gains at most 10 ms in a turn: a starved daemon loses time, not retries.
 */
uint64_t clock_now(struct loop *loop);

/* What clock_now() last returned, for a path where being a little behind does no harm. */
static inline uint64_t clock_recent(const struct loop *loop)
{
	return loop->recent;
}

/* Stop a timer before freeing it. A zeroed one may be stopped too. */
struct timer {
	struct loop *loop;
	void (*fire)(struct timer *timer);
	struct timer_entry entry;
	bool only_looks; /* by itself it changes nothing that a program could see */
};

static inline void timer_init(struct timer *timer, struct loop *loop,
			      void (*fire)(struct timer *timer))
{
	*timer = (struct timer){ loop, fire };
}

/* Fires once, when clock_now() reaches `deadline`. Moves a running timer; NEVER stops it. */
void timer_start(struct timer *timer, uint64_t deadline);
void timer_start_after(struct timer *timer, uint64_t delay);
void timer_stop(struct timer *timer);

static inline bool timer_running(const struct timer *timer)
{
	return timer_entry_is_queued(&timer->entry);
}

/* Work for the next turn. Cancel a task before freeing it. A zeroed one may be cancelled too. */
struct task {
	struct loop *loop;
	void (*run)(struct task *task);
	GList link;
};

static inline void task_init(struct task *task, struct loop *loop, void (*run)(struct task *task))
{
	*task = (struct task){ loop, run };
}

/*
 * Runs the task once, and keeps the loop awake until then. A task scheduled by a task or a timer
 * runs in the following turn. Scheduling twice is scheduling once.
 */
void task_schedule(struct task *task);
void task_cancel(struct task *task);

/* For before_sleep to ask: whether an earlier hook has found work. */
static inline bool loop_has_tasks(const struct loop *loop)
{
	return loop->tasks.length;
}

/* For a task to ask: whether another is scheduled. */
bool loop_has_other_tasks(const struct loop *loop);
/* Whether it will change nothing until a descriptor gives it work. */
bool loop_is_at_rest(const struct loop *loop);
