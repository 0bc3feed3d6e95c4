#include "daemon/core/mailboxes.h"

#include <sys/mman.h>
#include <unistd.h>

#include "daemon/core/shared_file.h"

/* In nanoseconds. */
enum {
	BURST_GAP = 2 * SPIN_FOR_REQUEST,   /* replies that are this close make the daemon spin */
	STAYS_OPEN = 10 * SPIN_FOR_REQUEST, /* for a client that waits while others call */
	BETWEEN_POLLS = 3 * 1000,	    /* of the descriptors */
};

int inbox_init(struct inbox *inbox, struct mailboxes *all,
	       void (*deliver)(struct inbox *inbox, int err, struct message *request))
{
	void *shared;
	int fd = shared_file_new("weft-mailbox", sizeof(*inbox->shared), &shared);

	if (fd >= 0)
		*inbox = (struct inbox){ all, shared, deliver };
	return fd;
}

static void unlist(struct inbox *inbox)
{
	if (inbox->link.data)
		g_queue_unlink(&inbox->all->open, &inbox->link);
	inbox->link.data = NULL;
}

static void list_last(struct inbox *inbox)
{
	unlist(inbox);
	inbox->link.data = inbox;
	g_queue_push_tail_link(&inbox->all->open, &inbox->link);
}

void inbox_clear(struct inbox *inbox)
{
	if (!inbox->shared)
		return;
	unlist(inbox);
	inbox->shared->door = DOOR_CLOSED;
	inbox->shared->foresight.nonce = 0;
	munmap(inbox->shared, sizeof(*inbox->shared));
	inbox->shared = NULL;
}

/* False if a request has come first. Whatever else a client has written counts as one. */
static bool close_door(struct inbox *inbox)
{
	return mailbox_change(&inbox->shared->door, DOOR_OPEN, DOOR_CLOSED);
}

void inbox_set_paused(struct inbox *inbox, bool paused)
{
	inbox->paused = paused;
	if (!inbox->shared)
		return;
	if (paused) {
		unlist(inbox);
		close_door(inbox);
		inbox->noticed = false;
	} else if (inbox->shared->door != DOOR_CLOSED) {
		list_last(inbox);
	}
}

/* A call that comes alone is not spun after, so a program that calls now and then costs no more. */
static void expect_more(struct inbox *inbox)
{
	struct mailboxes *all = inbox->all;
	uint64_t before = all->spin.start;

	all->spin = spin_begin();
	inbox->last_reply = all->spin.start;
	if (!inbox->link.data) {
		if (inbox->paused || all->spin.start - before > BURST_GAP ||
		    !core_is_free(&all->watch, all->spin.start))
			return;
		inbox->shared->door = DOOR_OPEN;
	}
	atomic_store_explicit(&inbox->shared->daemon_cpu, sched_getcpu(), memory_order_relaxed);
	list_last(inbox);
}

bool inbox_reply(struct inbox *inbox, const struct message *reply)
{
	struct mailbox *shared = inbox->shared;

	if (!shared)
		return false;
	expect_more(inbox);
	if (shared->reply != REPLY_AWAITED)
		return false;
	if (reply->fd_count) {
		shared->reply = REPLY_BY_SOCKET;
		return false;
	}
	mailbox_write(shared, reply);
	return mailbox_change(&shared->reply, REPLY_AWAITED, REPLY_IS_HERE);
}

/* Returns whether a request has come, or is on its way by the socket. */
static bool notice_requests(struct mailboxes *all)
{
	bool any = false;

	for (GList *link = all->open.head; link; link = link->next) {
		struct inbox *inbox = link->data;

		inbox->noticed = inbox->shared->door != DOOR_OPEN;
		any |= inbox->noticed || inbox->shared->reply == REPLY_AWAITED;
	}
	return any;
}

/* Closes those that were last answered before `time`, unless they hold a request. */
static void close_older(struct mailboxes *all, uint64_t time)
{
	for (GList *link = all->open.head, *next; link; link = next) {
		struct inbox *inbox = link->data;

		next = link->next;
		if (inbox->last_reply >= time)
			break;
		if (close_door(inbox))
			unlist(inbox);
	}
}

/* Returns false once the spin is over. The time that the loop has spent working is no loss. */
static bool spin_a_little(struct mailboxes *all)
{
	const struct inbox *latest = g_queue_peek_tail(&all->open);
	uint64_t start = all->spin.now = nanoseconds(CLOCK_MONOTONIC);

	do {
		if (!spin_more(&all->spin, &all->watch, SPIN_FOR_REQUEST,
			       latest->shared->client_cpu == sched_getcpu()))
			return false;
	} while (!notice_requests(all) && all->spin.now - start < BETWEEN_POLLS);
	return true;
}

bool mailboxes_watch(struct mailboxes *all, bool idle)
{
	if (!all->open.length)
		return true;
	if (idle && !spin_a_little(all))
		close_older(all, UINT64_MAX);
	else
		close_older(all, nanoseconds(CLOCK_MONOTONIC) - STAYS_OPEN);
	notice_requests(all);
	return !all->open.length;
}

static struct inbox *first_noticed(const struct mailboxes *all)
{
	for (GList *link = all->open.head; link; link = link->next)
		if (((struct inbox *)link->data)->noticed)
			return link->data;
	return NULL;
}

/* Serving one request may move, pause or clear any inbox, so each search starts afresh. */
void mailboxes_deliver(struct mailboxes *all)
{
	struct inbox *inbox;

	while ((inbox = first_noticed(all))) {
		struct message request;
		int err = mailbox_read(inbox->shared, &request);

		inbox->noticed = false;
		inbox->shared->door = DOOR_OPEN;
		inbox->deliver(inbox, err, &request);
	}
}
