#include "subnet/timer.h"

#include "base/container_of.h"

static struct subnet_timer *take_due(struct timer_queue *queue, uint64_t now)
{
	struct timer_entry *entry = timer_queue_take_due(queue, now);

	return entry ? container_of(entry, struct subnet_timer, entry) : NULL;
}

void timers_clear(struct timers *timers)
{
	timer_queue_clear(&timers->running);
	timer_queue_clear(&timers->waiting);
}

void timers_begin_run(struct timers *timers, uint64_t now)
{
	struct subnet_timer *timer;

	timers->now = now;
	timers->now_is_valid = true;
	while ((timer = take_due(&timers->waiting, 0)))
		subnet_timer_start(timers, timer, timer->delay_ms);
}

void timers_end_run(struct timers *timers)
{
	timers->now_is_valid = false;
}

bool timers_fire_one(struct timers *timers)
{
	struct subnet_timer *timer = take_due(&timers->running, timers->now);

	if (!timer)
		return false;
	timer->fire(timer->context);
	return true;
}

uint64_t timers_deadline(const struct timers *timers)
{
	return timer_queue_length(&timers->waiting) ? 0 : timer_queue_deadline(&timers->running);
}

void subnet_timer_start(struct timers *timers, struct subnet_timer *timer, uint64_t delay_ms)
{
	subnet_timer_stop(timer);
	timer->delay_ms = delay_ms;
	timer->queue = timers->now_is_valid ? &timers->running : &timers->waiting;
	timer_queue_put(timer->queue, &timer->entry,
			timers->now_is_valid ? timers->now + delay_ms * NS_PER_MS : 0);
}

void subnet_timer_stop(struct subnet_timer *timer)
{
	timer_queue_remove(timer->queue, &timer->entry);
}
