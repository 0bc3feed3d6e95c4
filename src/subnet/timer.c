#include "subnet/timer.h"

enum {
	NS_PER_MS = 1000000,
};

static int compare(const void *left, const void *right, void *unused)
{
	const struct subnet_timer *a = left;
	const struct subnet_timer *b = right;

	if (a->when != b->when)
		return a->when < b->when ? -1 : 1;
	return (a->order > b->order) - (a->order < b->order);
}

static struct subnet_timer *first(GSequence *sequence)
{
	if (g_sequence_is_empty(sequence))
		return NULL;
	return g_sequence_get(g_sequence_get_begin_iter(sequence));
}

void timers_init(struct timers *timers)
{
	*timers =
		(struct timers){ .running = g_sequence_new(NULL), .waiting = g_sequence_new(NULL) };
}

void timers_clear(struct timers *timers)
{
	g_sequence_free(timers->running);
	g_sequence_free(timers->waiting);
}

void timers_begin_run(struct timers *timers, uint64_t now)
{
	struct subnet_timer *timer;

	timers->now = now;
	timers->now_is_valid = true;
	while ((timer = first(timers->waiting)))
		subnet_timer_start(timers, timer, timer->when);
}

void timers_end_run(struct timers *timers)
{
	timers->now_is_valid = false;
}

bool timers_fire_one(struct timers *timers)
{
	struct subnet_timer *timer = first(timers->running);

	if (!timer || timer->when > timers->now)
		return false;
	subnet_timer_stop(timer);
	timer->fire(timer->context);
	return true;
}

uint64_t timers_deadline(const struct timers *timers)
{
	if (!g_sequence_is_empty(timers->waiting))
		return 0;
	const struct subnet_timer *timer = first(timers->running);

	return timer ? timer->when : UINT64_MAX;
}

void subnet_timer_start(struct timers *timers, struct subnet_timer *timer, uint64_t delay_ms)
{
	subnet_timer_stop(timer);
	timer->order = timers->next_order++;
	if (timers->now_is_valid) {
		timer->when = timers->now + delay_ms * NS_PER_MS;
		timer->place = g_sequence_insert_sorted(timers->running, timer, compare, NULL);
	} else {
		timer->when = delay_ms;
		timer->place = g_sequence_append(timers->waiting, timer);
	}
}

void subnet_timer_stop(struct subnet_timer *timer)
{
	g_clear_pointer(&timer->place, g_sequence_remove);
}
