/* A binary heap: the children of place N are at 2N and 2N + 1. */
#include "base/timer_queue.h"

static struct timer_entry *entry_at(const struct timer_queue *queue, unsigned int place)
{
	return queue->heap->pdata[place - 1];
}

static void set_place(struct timer_queue *queue, struct timer_entry *entry, unsigned int place)
{
	queue->heap->pdata[place - 1] = entry;
	entry->place = place;
}

static bool is_before(const struct timer_entry *a, const struct timer_entry *b)
{
	return a->deadline != b->deadline ? a->deadline < b->deadline : a->order < b->order;
}

/* Moves the entry up or down to where it belongs, starting from a place that is free. */
static void sift(struct timer_queue *queue, struct timer_entry *entry, unsigned int place)
{
	for (; place > 1 && is_before(entry, entry_at(queue, place / 2)); place /= 2)
		set_place(queue, entry_at(queue, place / 2), place);
	for (unsigned int child; (child = 2 * place) <= queue->heap->len; place = child) {
		if (child < queue->heap->len &&
		    is_before(entry_at(queue, child + 1), entry_at(queue, child)))
			child++;
		if (!is_before(entry_at(queue, child), entry))
			break;
		set_place(queue, entry_at(queue, child), place);
	}
	set_place(queue, entry, place);
}

void timer_queue_put(struct timer_queue *queue, struct timer_entry *entry, uint64_t deadline)
{
	if (!queue->heap)
		queue->heap = g_ptr_array_new();
	entry->deadline = deadline;
	entry->order = queue->next_order++;
	if (!entry->place) {
		g_ptr_array_add(queue->heap, entry);
		entry->place = queue->heap->len;
	}
	sift(queue, entry, entry->place);
}

void timer_queue_remove(struct timer_queue *queue, struct timer_entry *entry)
{
	struct timer_entry *last;

	if (!entry->place)
		return;
	last = g_ptr_array_steal_index(queue->heap, queue->heap->len - 1);
	if (last != entry)
		sift(queue, last, entry->place);
	entry->place = 0;
}

struct timer_entry *timer_queue_take_due(struct timer_queue *queue, uint64_t now)
{
	struct timer_entry *first = timer_queue_length(queue) ? entry_at(queue, 1) : NULL;

	if (!first || first->deadline > now)
		return NULL;
	timer_queue_remove(queue, first);
	return first;
}

uint64_t timer_queue_deadline(const struct timer_queue *queue)
{
	return timer_queue_length(queue) ? entry_at(queue, 1)->deadline : NEVER;
}

unsigned int timer_queue_length(const struct timer_queue *queue)
{
	return queue->heap ? queue->heap->len : 0;
}

void timer_queue_clear(struct timer_queue *queue)
{
	g_clear_pointer(&queue->heap, g_ptr_array_unref);
}
