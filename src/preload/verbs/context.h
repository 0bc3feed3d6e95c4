/* A device, and one that is open. */
#pragma once

#include "ipc/device.h"
#include "preload/objects/event_socket.h"
#include "preload/objects/keys.h"
#include "preload/objects/leases.h"

/*
 * An adapter that has failed or been removed returns as another ibv_device, since librdmacm knows
 * a device by its address and keeps one context for each. None is freed, so no address comes twice.
 */
struct device {
	struct ibv_device ibv;
	uint8_t zeros[256]; /* providers and the stock library read their own fields here */
	struct device_listing listing;
	struct device *older;
};

static inline const struct device_listing *listing_of(struct ibv_device *device)
{
	return &container_of(device, struct device, ibv)->listing;
}

/* What the daemon last said to a query. */
struct answer {
	uint64_t epoch; /* in which it holds; 0 if in none */
	struct verbs_reply reply;
};

struct context {
	struct object object;
	struct keys keys;
	struct leases leases;
	struct event_socket async;
	bool told_fatal;
	struct answer answers[1 + HOST_MAX_PORTS];   /* about the device, and then each port */
	_Atomic uint32_t interfaces[HOST_MAX_PORTS]; /* each port's interface index, once known */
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
