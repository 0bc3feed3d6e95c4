/* Frames that a filter has made late. */
#include "daemon/link/private.h"

struct delayed {
	struct timer_entry entry;
	struct frame *frame;
};

static void delayed_free(struct timer_entry *entry)
{
	g_free(container_of(entry, struct delayed, entry)->frame);
	g_free(container_of(entry, struct delayed, entry));
}

static void release_due(struct timer *timer)
{
	struct link *link = container_of(timer, struct link, release);
	uint64_t now = clock_now(timer->loop);
	struct timer_entry *entry;

	/* A delivery may delay more frames, which must not keep the loop here. */
	for (unsigned int left = timer_queue_length(&link->delayed);
	     left && (entry = timer_queue_take_due(&link->delayed, now)); left--) {
		link_deliver(link, container_of(entry, struct delayed, entry)->frame);
		delayed_free(entry);
	}
	timer_start(timer, link_first_due(link));
}

bool link_can_delay(const struct link *link)
{
	return timer_queue_length(&link->delayed) < LINK_MOST_DELAYED;
}

/* Half of the room is kept for the usual windows, and for responses. */
bool link_is_long(struct link *link)
{
	unsigned int delayed = timer_queue_length(&link->delayed);

	if (!delayed || delayed >= LINK_MOST_DELAYED / 2)
		return false;
	for (GSList *each = link->filters; each; each = each->next)
		if (((struct link_filter *)each->data)->is_congested(each->data))
			return false;
	return true;
}

bool link_delay(struct link *link, const struct frame *frame, uint64_t due)
{
	struct delayed *delayed;

	if (!link_can_delay(link))
		return false;
	delayed = g_new0(struct delayed, 1);
	delayed->frame = frame_copy(frame);
	timer_queue_put(&link->delayed, &delayed->entry, due);
	timer_start(&link->release, link_first_due(link));
	return true;
}

void link_note_delay(struct link *link, const struct frame *frame, uint64_t delay,
		     const char *fault)
{
	LISTENERS_CALL(link, delayed, frame, delay, fault);
}

uint64_t link_first_due(const struct link *link)
{
	return timer_queue_deadline(&link->delayed);
}

void link_init_delay(struct link *link)
{
	timer_init(&link->release, link->fabric->loop, release_due);
}

void link_clear_delay(struct link *link)
{
	struct timer_entry *entry;

	timer_stop(&link->release);
	while ((entry = timer_queue_take_due(&link->delayed, NEVER)))
		delayed_free(entry);
	timer_queue_clear(&link->delayed);
}
