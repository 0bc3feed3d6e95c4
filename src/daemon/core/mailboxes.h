/* The daemon's end of the mailboxes (ipc/mailbox.h), which the loop watches before it sleeps. */
#pragma once

#include <glib.h>

#include "ipc/mailbox.h"

/* Zeroed, it is empty. Times are by CLOCK_MONOTONIC. */
struct mailboxes {
	GQueue open;	  /* the one that was last answered comes last */
	struct spin spin; /* which began with the latest reply */
	struct core_watch watch;
};

/* One client's. Zeroed, it has no mailbox, and all its messages take the socket. */
struct inbox {
	struct mailboxes *all;
	struct mailbox *shared;
	/* A request has come; `err` is as from message_receive(). */
	void (*deliver)(struct inbox *inbox, int err, struct message *request);
	uint64_t last_reply;
	bool noticed; /* mailboxes_watch() has seen its request */
	bool paused;
	GList link; /* has data while it is among the open ones */
};

/* Makes the mailbox. Returns its descriptor, which the caller closes, or a negative errno. */
int inbox_init(struct inbox *inbox, struct mailboxes *all,
	       void (*deliver)(struct inbox *inbox, int err, struct message *request));
void inbox_clear(struct inbox *inbox);
/* While it is paused, a request waits unread. */
void inbox_set_paused(struct inbox *inbox, bool paused);
/* To be called for every reply. False if it must still be sent by the socket. */
bool inbox_reply(struct inbox *inbox, const struct message *reply);

/*
 * A turn of the loop calls these two before and after it serves descriptors. So whatever a client
 * did before it left a request, such as closing a file or ringing its doorbell, is seen first.
 *
 * The first spins for a few microseconds if the loop is `idle`, and returns whether it may sleep.
 */
bool mailboxes_watch(struct mailboxes *all, bool idle);
void mailboxes_deliver(struct mailboxes *all);
