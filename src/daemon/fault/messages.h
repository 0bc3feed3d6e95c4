/* The triggers that count requests, CM messages or bytes, as their frames pass the link's filter.
 */
#pragma once

#include "daemon/fault/state.h"

/*
 * Sees the first packet of each request and CM message, but no retransmission, in the order in
 * which triggers count them. `name` is as in after=NAME:N.
 */
struct message_watcher {
	void (*see)(struct message_watcher *watcher, const struct frame *frame, const char *name);
};

/* A fabric has one watcher at most, and no shortcut meanwhile. Takes NULL. */
void faults_watch_messages(struct fabric *fabric, struct message_watcher *watcher);

/* Whether the data between two ports must come as frames. NULL is another machine's port. */
bool messages_are_counted(const struct faults *faults, const struct subnet_port *a,
			  const struct subnet_port *b);
/* Whether the frame would get ahead of a fault that is due. */
bool messages_must_wait(const struct faults *faults, const struct frame *frame);
/* For a frame that need not wait. Returns the fault whose trigger loses it, or NULL. */
const struct fault *messages_count(struct faults *faults, const struct frame *frame);
/* For a fault that is due: whether READs that came before it have yet to be answered. */
bool messages_are_under_way(const struct fault *fault);
