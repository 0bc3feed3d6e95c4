/* The engine's timers. They fire inside subnet_run(), once no packet is on its way. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

struct subnet_timer {
	void (*fire)(void *context);
	void *context;

	uint64_t when;
	uint64_t order;
	GSequenceIter *place; /* NULL unless it runs */
};

struct timers {
	uint64_t now;
	bool now_is_valid; /* only during a run */
	uint64_t next_order;
	GSequence *running;
	GSequence *waiting; /* started between runs: `when` is still a delay */
};

void timers_init(struct timers *timers);
void timers_clear(struct timers *timers);
void timers_begin_run(struct timers *timers, uint64_t now);
void timers_end_run(struct timers *timers);
/* Fires the earliest timer if it is due. */
bool timers_fire_one(struct timers *timers);
uint64_t timers_deadline(const struct timers *timers);

/* Starts or restarts it. Between runs, the delay counts from the next run. */
void subnet_timer_start(struct timers *timers, struct subnet_timer *timer, uint64_t delay_ms);
void subnet_timer_stop(struct subnet_timer *timer);
