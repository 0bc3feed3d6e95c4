#include "cli/explore/fair_clock.h"

#include "proc/resident.h"

/* On a kernel that does not count waits, fair time is the age. */
void fair_clock_read(struct fair_clock *clock, pid_t thread, struct thread_times *times)
{
	g_autofree char *text = resident_read_file(thread, "schedstat", NULL);
	struct thread_times now;
	struct resident resident;
	char *rest;

	if (!text)
		return;
	now.ran = g_ascii_strtoll(text, &rest, 10) / 1000;
	now.waited = g_ascii_strtoll(rest, NULL, 10) / 1000;
	clock->waited += MAX(now.waited - times->waited, 0);
	clock->busiest = MAX(clock->busiest, now.ran - times->ran);
	/* The kernel counts a wait only once it is over. */
	if (now.ran && now.ran == times->ran && resident_read(&resident, thread))
		clock->starved |= resident.state == 'R';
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
