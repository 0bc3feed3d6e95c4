/*
 * A module is a part of the daemon that the model knows only by these hooks. main.c lists them.
 *
 * Every hook may be NULL. Hooks are called in the order of the list; stop, client_gone and
 * host_reset in the opposite order. None is called before its module's start has returned, nor
 * once its stop has begun.
 */
#pragma once

#include "base/timeouts.h"
#include "daemon/core/request.h"
#include "daemon/model/fabric.h"

/* A request of the command line; see core/request.h. */
struct request_type {
	const char *name;
	void (*handle)(struct fabric *fabric, struct request *request, json_t *arguments);
};

struct module {
	/* The hosts and the subnet exist. False, with words for the user, ends the daemon. */
	bool (*start)(struct fabric *fabric, GString *error);
	/* Every client has gone and every device file is closed. */
	void (*stop)(struct fabric *fabric);

	const struct request_type *requests;	    /* ends with one that has no name */
	const struct device_driver *const *drivers; /* ends with NULL */

	/* The process died, called exec or was ended. Delayed while its host is crashed. */
	void (*client_gone)(struct client *client);
	/* Some client has died, so the fabric may be needed no longer. */
	void (*clients_changed)(struct fabric *fabric);
	/*
	 * For the one module that serves MSG_VERBS. It answers with client_reply(), now or later,
	 * or calls client_fail(). Descriptors that it does not message_take_fd() are closed.
	 */
	void (*verbs)(struct client *client, struct message *request);
	/*
	 * 0, or the negative errno that this call, such as "ibv_reg_mr" or "rdma_listen", must
	 * give. `device` is NULL if the call names none that exists.
	 */
	int (*fail_call)(const struct client *client, const struct device *device,
			 const char *verb);
	/* Whether refuses_pinning may say yes. The epoch must end when this changes. */
	bool (*limits_pinning)(const struct host *host);
	/* Whether the process may not have so many bytes pinned in all. If so, sets its limit. */
	bool (*refuses_pinning)(const struct client *client, uint64_t bytes, uint64_t *limit);
	/* Whether fail_call is also to be asked about verbs that need no daemon, like posts. */
	bool (*watches_fast_calls)(const struct host *host);

	/* Before host->state changes, and so before any process of the host is signalled. */
	void (*host_changing)(struct host *host, enum host_state next);
	/* After host->state has changed. */
	void (*host_changed)(struct host *host, enum host_state before);
	/* The host has lost power: forget all and say no goodbye. Its clients go next. */
	void (*host_reset)(struct host *host);
	/* The device has failed or is about to be removed, and what was made on it is dead. */
	void (*device_failed)(struct device *device);
	/* After device->removed has changed. */
	void (*device_changed)(struct device *device);

	/* The hardware address behind the port's IP address is another. */
	void (*address_changed)(struct port *port);

	/* As in struct subnet_callbacks. Only one module may have take_mad. */
	void (*port_changed)(struct port *port, unsigned int changes);
	void (*violations_changed)(struct fabric *fabric);
	void (*routes_changing)(struct fabric *fabric);
	void (*harvest_counters)(struct fabric *fabric);
	bool (*take_mad)(struct fabric *fabric, struct subnet_port *source,
			 const struct mad_packet *mad);
	void (*observe_smp)(struct fabric *fabric, struct subnet_port *source,
			    const struct mad_packet *mad);

	/* Descriptors are short: close one that you can do without. False if there is none. */
	bool (*release_descriptor)(struct fabric *fabric);
	/* The loop has nothing left to do. Scheduling a task here keeps it awake. */
	void (*before_sleep)(struct fabric *fabric);
	/* For --fast-timeouts, while the loop has nothing to do and no packet is under way. */
	void (*survey_timeouts)(struct fabric *fabric, struct timeouts *timeouts);

	/* Add members to `weft status --json`: to the whole, a host's object, a process's. */
	void (*status)(struct fabric *fabric, json_t *status);
	void (*host_status)(struct host *host, json_t *status);
	void (*client_status)(struct client *client, json_t *status);
};

/* Runs the statement that follows for each module that has `member`, with `name` set to it. */
#define MODULES_WITH(fabric, name, member)                                                         \
	for (const struct module *const *at_ = (fabric)->modules, *(name);                         \
	     at_ < (fabric)->modules + (fabric)->module_count && ((name) = *at_); at_++)           \
		if ((name)->member)

#define MODULES_CALL(fabric, hook, ...)                                                            \
	MODULES_WITH(fabric, module_, hook)                                                        \
	module_->hook(__VA_ARGS__)

#define MODULES_CALL_BACKWARDS(fabric, hook, ...)                                                  \
	for (unsigned int index_ = (fabric)->module_count; index_--;)                              \
		if ((fabric)->modules[index_]->hook)                                               \
	(fabric)->modules[index_]->hook(__VA_ARGS__)
