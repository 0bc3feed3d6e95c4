/* The engine's timers. They fire inside subnet_run(), once no packet is on its way. */
#pragma once

#include "base/timer_queue.h"

enum {
	NS_PER_MS = 1000000,
};

struct subnet_timer {
	void (*fire)(void *context);
	void *context;

	struct timer_entry entry;
	struct timer_queue *queue; /* that it was last put in */
	uint64_t delay_ms;
};

/* Zeroed, it has no timers. */
struct timers {
	uint64_t now;
	bool now_is_valid; /* only during a run */
	struct timer_queue running;
	struct timer_queue
		waiting; /* started between runs, when the time is not known; all due at 0 */
};

void timers_clear(struct timers *timers);
void timers_begin_run(struct timers *timers, uint64_t now);
void timers_end_run(struct timers *timers);
/* Fires the earliest timer if it is due. */
bool timers_fire_one(struct timers *timers);
uint64_t timers_deadline(const struct timers *timers);

/* Starts or restarts it. Between runs, the delay counts from the next run. */
void subnet_timer_start(struct timers *timers, struct subnet_timer *timer, uint64_t delay_ms);
void subnet_timer_stop(struct subnet_timer *timer);
