/*
 * A run's *fair time* is its age without the time for which it has waited for a CPU. It tells a run
 * that is starved on a busy machine from one that is stuck. Times are in microseconds.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <sys/types.h>

/* What the scheduler had counted for a thread when it was last read. Zeroed for a new one. */
struct thread_times {
	gint64 ran, waited;
	gint64 slept, gave_way; /* how often it has left a CPU: to sleep, and otherwise */
	bool yields;		/* its latest turns were those of a loop round sched_yield() */
};

/* Zeroed at the start of the run. */
struct fair_clock {
	gint64 now;

	gint64 age;	/* at the last tick */
	gint64 waited;	/* by all threads together */
	gint64 ran;	/* by the busiest thread of each tick */
	gint64 busiest; /* since the last tick */
	bool starved;	/* since then, some thread has wanted a CPU and had none */
};

/* Call it for each thread before a tick, and for one that has ended before it is reaped. */
void fair_clock_read(struct fair_clock *clock, pid_t thread, struct thread_times *times);
/* Brings `now` up to date. It never goes back. */
void fair_clock_tick(struct fair_clock *clock, gint64 age);
