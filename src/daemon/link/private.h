/* What the files of link/ share. */
#pragma once

#include "daemon/link/link.h"

struct link {
	struct fabric *fabric;
	GSList *taps;
	GSList *filters;
	GSList *listeners;
	struct link_gateway *gateway; /* may be NULL */

	/* queue.c's, each of struct transit. */
	GQueue under_way;
	GQueue borrowers;
	GQueue spare;

	/* delay.c's. */
	struct timer_queue delayed;
	struct timer release;
};

#define LISTENERS_CALL(link, hook, ...)                                                            \
	for (GSList *each_ = (link)->listeners; each_; each_ = each_->next)                        \
		if (((struct link_listener *)each_->data)->hook)                                   \
	((struct link_listener *)each_->data)->hook(each_->data, ##__VA_ARGS__)

/* plugs.c */
bool link_leaves_fabric(struct link *link, const struct subnet_port *source,
			const struct gid *destination);

/*
 * route.c. Routes a frame that has left its port, and takes it as far as it gets. Ports count it as
 * `count` frames.
 */
void link_carry(struct link *link, struct frame *frame, uint32_t count);
/* Takes a frame whose route is known through the filters to its end. */
void link_pass_to(struct link *link, struct frame *frame, struct subnet_port *destination);

/* queue.c and delay.c */
void link_clear_queue(struct link *link);
void link_init_delay(struct link *link);
void link_clear_delay(struct link *link);
