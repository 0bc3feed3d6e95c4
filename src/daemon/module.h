/*
 * The daemon's parts register themselves, so that the core knows none of them:
 *
 *	MODULE(umad, .order = ORDER_MANAGEMENT, .start = start, .port_changed = port_changed);
 *
 * Every hook may be NULL. Hooks are called by rising order; stop, client_gone and host_reset by
 * falling order.
 */
#pragma once

#include "daemon/client.h"

enum module_order {
	ORDER_CORE = 0, /* sysfs is up to date before an adapter raises the event for a change */
	ORDER_ADAPTER = 100,
	ORDER_MANAGEMENT = 200, /* umad, rdma_cm */
	ORDER_FAULTS = 300,
	ORDER_WIRE = 400,
};

struct event_entry;

struct module {
	const char *name;
	int order;

	/* The hosts and the subnet exist. False, with words for the user, ends the daemon. */
	bool (*start)(GString *error);
	/* Every client has gone and every device file is closed. */
	void (*stop)(void);

	void (*client_attached)(struct client *client);
	/* The process died, called exec or was ended. Delayed while its host is crashed. */
	void (*client_gone)(struct client *client);
	/*
	 * For the one module that serves MSG_VERBS. It answers with client_reply(), now or later,
	 * or calls client_fail(). Descriptors that it does not message_take_fd() are closed.
	 */
	void (*verbs)(struct client *client, struct message *request);

	/* After host->state has changed. */
	void (*host_changed)(struct host *host, enum host_state before);
	/* The adapter has failed or is about to be removed, and what was made on it is dead. */
	void (*device_failed)(struct host *host);
	/* After host->device_removed has changed. */
	void (*device_changed)(struct host *host);
	/* The host has lost power: forget all and say no goodbye. Its clients go next. */
	void (*host_reset)(struct host *host);

	/* As in struct subnet_callbacks. The first module to intercept a MAD has it. */
	void (*port_changed)(struct subnet_port *port, unsigned int changes);
	void (*routes_changing)(void);
	void (*harvest_counters)(void);
	bool (*intercept_mad)(struct subnet_port *source, const struct mad_packet *packet);
	void (*observe_smp)(struct subnet_port *source, const struct mad_packet *packet);
	void (*unrouted_mad)(struct subnet_port *source, const struct mad_packet *packet);

	/* Descriptors are short: close one that you can do without. False if there is none. */
	bool (*release_descriptor)(void);

	/* The loop has nothing left to do. Scheduling a task here keeps it awake. */
	void (*before_sleep)(void);
	/* Follows every before_sleep, whether or not the loop did sleep. */
	void (*after_sleep)(void);

	/* Add members to `weft status --json`: to the whole, a host's object, a process's. */
	void (*status)(json_t *status);
	void (*host_status)(struct host *host, json_t *status);
	void (*client_status)(struct client *client, json_t *status);

	/* A new entry is in the event log. */
	void (*event_logged)(const struct event_entry *entry);

	struct module *next;
	struct module *previous;
};

void module_register(struct module *module);

#define MODULE(identifier, ...)                                                                    \
	static struct module identifier##_module;                                                  \
	__attribute__((constructor)) static void register_##identifier##_module(void)              \
	{                                                                                          \
		module_register(&identifier##_module);                                             \
	}                                                                                          \
	static struct module identifier##_module = { .name = #identifier, __VA_ARGS__ }

extern struct module *first_module;
extern struct module *last_module;

#define MODULES_CALL(hook, ...)                                                                    \
	for (struct module *module_ = first_module; module_; module_ = module_->next)              \
		if (module_->hook)                                                                 \
	module_->hook(__VA_ARGS__)

#define MODULES_CALL_BACKWARDS(hook, ...)                                                          \
	for (struct module *module_ = last_module; module_; module_ = module_->previous)           \
		if (module_->hook)                                                                 \
	module_->hook(__VA_ARGS__)
