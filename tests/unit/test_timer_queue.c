/* The timer queue, against a plain search for the earliest entry. */
/* cmocka.h needs these first. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/timer_queue.h"

enum {
	TIMERS = 200,
	SEEDS = 20,
	STEPS = 5000,
	DEADLINES = 50, /* few, so that many entries are due together */
};

struct timer {
	struct timer_entry entry;
	/* What the queue should know. */
	bool queued;
	uint64_t deadline;
	unsigned int put_at_step;
};

static struct timer *earliest(struct timer *timers)
{
	struct timer *best = NULL;

	for (struct timer *timer = timers; timer < timers + TIMERS; timer++)
		if (timer->queued &&
		    (!best || timer->deadline < best->deadline ||
		     (timer->deadline == best->deadline && timer->put_at_step < best->put_at_step)))
			best = timer;
	return best;
}

static void take_due(struct timer_queue *queue, struct timer *timers, uint64_t now)
{
	struct timer *first = earliest(timers);
	bool due = first && first->deadline <= now;

	assert_ptr_equal(timer_queue_take_due(queue, now), due ? &first->entry : NULL);
	if (due)
		first->queued = false;
}

static void expect_same(const struct timer_queue *queue, struct timer *timers)
{
	const struct timer *first = earliest(timers);
	unsigned int length = 0;

	for (const struct timer *timer = timers; timer < timers + TIMERS; timer++) {
		assert_int_equal(timer_entry_is_queued(&timer->entry), timer->queued);
		length += timer->queued;
	}
	assert_int_equal(timer_queue_length(queue), length);
	assert_int_equal(timer_queue_deadline(queue), first ? first->deadline : NEVER);
}

static void run_seed(uint32_t seed)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(seed);
	struct timer timers[TIMERS] = { 0 };
	struct timer_queue queue = { 0 };

	for (unsigned int step = 0; step < STEPS; step++) {
		struct timer *timer = &timers[g_rand_int_range(random, 0, TIMERS)];
		uint64_t time = g_rand_int_range(random, 0, DEADLINES);

		switch (g_rand_int_range(random, 0, 4)) {
		case 0:
			timer_queue_remove(&queue, &timer->entry);
			timer->queued = false;
			break;
		case 1:
			take_due(&queue, timers, time);
			break;
		default:
			timer_queue_put(&queue, &timer->entry, time);
			*timer = (struct timer){ timer->entry, true, time, step };
		}
		expect_same(&queue, timers);
	}
	while (earliest(timers))
		take_due(&queue, timers, DEADLINES);
	expect_same(&queue, timers);
	timer_queue_clear(&queue);
}

static void entries_come_by_deadline_and_then_as_they_were_put(void **state)
{
	for (uint32_t seed = 0; seed < SEEDS; seed++)
		run_seed(seed);
}

static void a_zeroed_queue_is_empty(void **state)
{
	struct timer_queue queue = { 0 };
	struct timer_entry entry = { 0 };

	timer_queue_remove(&queue, &entry);
	assert_null(timer_queue_take_due(&queue, NEVER));
	assert_int_equal(timer_queue_deadline(&queue), NEVER);
	timer_queue_clear(&queue);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(entries_come_by_deadline_and_then_as_they_were_put),
		cmocka_unit_test(a_zeroed_queue_is_empty),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
