#include "cli/explore/fair_clock.h"

#include "proc/resident.h"

enum {
	/* A thread that leaves its CPU this soon, and not to sleep, has yielded it. */
	SHORT_TURN_MICROSECONDS = 50
};

static bool has_yielded(const struct thread_times *now, const struct thread_times *before)
{
	gint64 turns = now->gave_way - before->gave_way;

	if (now->slept != before->slept)
		return false;
	return turns ? now->ran - before->ran < turns * SHORT_TURN_MICROSECONDS : before->yields;
}

/* On a kernel that does not count waits, fair time is the age. */
void fair_clock_read(struct fair_clock *clock, pid_t thread, struct thread_times *times)
{
	g_autofree char *counts = resident_read_file(thread, "schedstat", NULL);
	g_autofree char *status = resident_read_file(thread, "status", NULL);
	struct thread_times now;
	char *rest;

	if (!counts || !status)
		return;
	now.ran = g_ascii_strtoll(counts, &rest, 10) / 1000;
	now.waited = g_ascii_strtoll(rest, NULL, 10) / 1000;
	now.slept = resident_status_number(status, "voluntary_ctxt_switches", 10);
	now.gave_way = resident_status_number(status, "nonvoluntary_ctxt_switches", 10);
	now.yields = has_yielded(&now, times);
	clock->busiest = MAX(clock->busiest, now.ran - times->ran);
	/* One that yields has no use for a CPU, and on a busy machine waits nearly all the time. */
	if (!now.yields) {
		clock->waited += MAX(now.waited - times->waited, 0);
		/* The kernel counts a wait only once it is over. */
		clock->starved |= now.ran && now.ran == times->ran && strstr(status, "\nState:\tR");
	}
	*times = now;
}

/*
 * Waits are added up, since each thread may have been needed by the next. But threads that spin
 * wait side by side and would stop the clock, so it goes at least as fast as the busiest runs.
 */
void fair_clock_tick(struct fair_clock *clock, gint64 age)
{
	clock->ran += MIN(clock->busiest, age - clock->age);
	clock->now = MAX(clock->now, clock->ran);
	if (!clock->starved)
		clock->now = MAX(clock->now, age - clock->waited);
	clock->age = age;
	clock->busiest = 0;
	clock->starved = false;
}
