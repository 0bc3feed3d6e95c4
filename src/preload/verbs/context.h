/* An open device. */
#pragma once

#include "preload/objects/event_socket.h"
#include "preload/objects/keys.h"

struct context {
	struct object object;
	struct keys keys;
	struct event_socket async;
	bool told_fatal;
	void *stock; /* a context of the stock library, whose table of missing verbs we borrow */
	struct verbs_context verbs;
};

static inline struct context *context_of(struct ibv_context *context)
{
	return container_of(context, struct context, verbs.context);
}

/*
 * With the process's lock held: makes the context in the daemon, and maps its device's keys.
 * Returns 0 and the socket for async events, or an errno and leaves the context as it was.
 */
int context_open(struct process *process, struct context *context, uintptr_t site, int *async_fd);
/*
 * Contexts, PDs and completion channels outlast a fork: a child makes each again in the daemon when
 * it first uses it. Returns the process in which the context is now good, or NULL with errno set.
 */
struct process *context_ready(struct context *context);
