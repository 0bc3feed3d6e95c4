/* An adapter is the inside of one device. `struct adapters` is what those of a fabric share. */
#pragma once

#include <stdlib.h>

#include "daemon/adapter/objects/shm.h"
#include "daemon/adapter/trace.h"
#include "daemon/link/link.h"
#include "ipc/keys.h"

/* In the order in which a closing context destroys them. */
enum object_kind {
	OBJECT_QP,
	OBJECT_XRC_QP, /* one process's reference to an XRC receive QP */
	OBJECT_SRQ,
	OBJECT_MW,
	OBJECT_MR,
	OBJECT_AH,
	OBJECT_DM,
	OBJECT_CQ,
	OBJECT_CHANNEL,
	OBJECT_XRCD,
	OBJECT_PD,
	OBJECT_CONTEXT,
	OBJECT_KINDS,
};

struct adapters {
	struct fabric *fabric;
	struct loop *loop;
	struct link *link;
	GSList *subscribers; /* of const struct trace_hooks */

	struct segments segments;
	struct segment *fabric_page; /* NULL until a process joins, as is the next */
	struct segment *cpu_page;
	struct segment *guests_cpu_page; /* made for the first guest */
	GHashTable *processes;		 /* by their clients' ids */
	uint32_t last_pd;
	GQueue at_barrier; /* the ids of clients that wait there, which may have gone since */
	struct task barrier;
	GQueue event_pipes; /* the oldest first */

	/* Each layer's own. */
	struct memory *memory;
	struct posters *posters;
	struct engines *engines;
};

struct adapter {
	struct adapters *all;
	struct device *device;
	struct segment *keys;
	struct segment *locks;
	unsigned int counts[OBJECT_KINDS];
	uint32_t next_serials[OBJECT_KINDS];
	uint64_t device_memory;

	GHashTable *qps; /* by number */
	uint32_t last_qpn;
	GHashTable *xrc_srqs; /* by number */
	uint32_t last_srqn;
	uint32_t last_cqn;
	GList *xrc_domains;
	GHashTable *groups; /* multicast groups by GID; NULL until there is one */

	GHashTable *key_records; /* by index */
	GQueue spare_keys;	 /* the longest unused comes first */
	struct lease **leases;	 /* by page, and NULL if that is free; NULL until there is one */
	uint32_t next_lease;
};

/* The hooks are called from now until the fabric's end. */
static inline void adapters_subscribe(struct adapters *adapters, const struct trace_hooks *hooks)
{
	adapters->subscribers = g_slist_append(adapters->subscribers, (void *)hooks);
}

/* Ends the epoch (ipc/pages.h), so that the library forgets what it has been told. */
void adapters_new_epoch(struct fabric *fabric);

/* The device's adapter, which is made on first need. NULL if memory or descriptors have run out. */
struct adapter *adapter_get(struct adapters *all, struct device *device);
void adapter_free(struct adapter *adapter);

/* The adapter that a port of the subnet belongs to. NULL if there is none; takes NULL. */
static inline struct adapter *adapter_behind(const struct subnet_port *port)
{
	return port_of(port) ? port_of(port)->device->adapter : NULL;
}

static inline struct host *adapter_host(const struct adapter *adapter)
{
	return adapter->device->host;
}

/* For messages: "h1", or "h1/weft1" on a host with several devices. */
static inline const char *adapter_name(const struct adapter *adapter)
{
	return adapter->device->node->info->name;
}

/* What concerns no port in particular is counted on this one. */
static inline struct port *adapter_first_port(const struct adapter *adapter)
{
	return device_port(adapter->device, 1);
}

static inline bool adapter_is_roce(const struct adapter *adapter)
{
	return fabric_is_roce(adapter->all->fabric);
}

/* The profile's enum ibv_device_cap_flags, less what it lacks on this link layer. */
uint32_t adapter_capabilities(const struct fabric *fabric);

static inline struct key_table *adapter_keys(const struct adapter *adapter)
{
	return (struct key_table *)adapter->keys->base;
}

/* A number to start a search for a free one: unpredictable on the wire, else `next`. */
static inline uint32_t number_to_try(const struct adapter *adapter, uint32_t next)
{
	return adapter->all->fabric->options.wire ? arc4random() : next;
}
