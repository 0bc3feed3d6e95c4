/*
 * The daemon's one thread, and its time. A turn of the loop is: descriptors (libev watchers on
 * EV_DEFAULT), then tasks, then the subnet, then timers. It sleeps only if nothing is left to do.
 */
#pragma once

#include <ev.h>
#include <glib.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifndef container_of
#define container_of(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))
#endif

#define MICROSECOND UINT64_C(1000)
#define MILLISECOND (1000 * MICROSECOND)
#define SECOND (1000 * MILLISECOND)
#define NEVER UINT64_MAX

/*
 * The engines' clock, in nanoseconds; never 0 and never going back. It follows real time while
 * the daemon sleeps, but gains at most 10 ms in a turn: a starved daemon loses time, not retries.
 */
uint64_t clock_now(void);
/* What that last returned, for a path where being a little behind does no harm. */
uint64_t clock_recent(void);

/* Zeroed, with `fire` set, a timer is ready for use. Stop it before freeing it. */
struct timer {
	void (*fire)(struct timer *timer);
	uint64_t deadline;
	unsigned int slot; /* 0 while not running */
};

/* Fires once, when clock_now() reaches `deadline`. Moves a running timer; NEVER stops it. */
void timer_start(struct timer *timer, uint64_t deadline);
void timer_stop(struct timer *timer);

static inline bool timer_running(const struct timer *timer)
{
	return timer->slot;
}

/* Work for the next turn. Zeroed, with `run` set, a task is ready for use. */
struct task {
	void (*run)(struct task *task);
	GList link;
};

/*
 * Runs the task once, and keeps the loop awake until then. A task scheduled by a task or a timer
 * runs in the following turn. Scheduling twice is scheduling once.
 */
void task_schedule(struct task *task);
/* For a task that is running: whether any other is waiting to. */
bool tasks_are_scheduled(void);
void task_cancel(struct task *task);

/* For main(). */
int loop_init(void);
void loop_run(void);
/* Makes loop_run() return after this turn. */
void loop_quit(void);
