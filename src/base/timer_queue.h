/*
 * Things that are due at some time, earliest first; those due together come in the order in which
 * they were put in. It reads no clock and calls nothing, so the engines use it as the daemon does.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#define NEVER UINT64_MAX

/* Embedded in whatever is due. Zeroed, it is in no queue. Remove it before freeing it. */
struct timer_entry {
	uint64_t deadline;
	uint64_t order;
	unsigned int place; /* in the heap, from 1; 0 while it is in no queue */
};

/* Zeroed, it is empty. */
struct timer_queue {
	GPtrArray *heap;
	uint64_t next_order;
};

/* Adds the entry, or moves it if it is in the queue already. */
void timer_queue_put(struct timer_queue *queue, struct timer_entry *entry, uint64_t deadline);
/* Does nothing if the entry is in no queue. */
void timer_queue_remove(struct timer_queue *queue, struct timer_entry *entry);
/* Removes and returns the first entry if it is due at `now`; else NULL. */
struct timer_entry *timer_queue_take_due(struct timer_queue *queue, uint64_t now);
/* The first entry's, or NEVER. */
uint64_t timer_queue_deadline(const struct timer_queue *queue);
unsigned int timer_queue_length(const struct timer_queue *queue);
/* Frees the queue's own memory. The entries are not touched. */
void timer_queue_clear(struct timer_queue *queue);

/* The entries, in no order, for each index below the length. */
static inline struct timer_entry *timer_queue_at(const struct timer_queue *queue,
						 unsigned int index)
{
	return queue->heap->pdata[index];
}

/* For an entry that is in the queue. */
static inline void timer_queue_bring_forward(struct timer_queue *queue, struct timer_entry *entry,
					     uint64_t time)
{
	if (time)
		timer_queue_put(queue, entry, entry->deadline - time);
}

static inline bool timer_entry_is_queued(const struct timer_entry *entry)
{
	return entry->place;
}
