/* Memory regions and windows, and the history of their keys. */
#pragma once

#include "daemon/adapter/objects/context.h"

/* One slot of an adapter's key table. It outlasts its region, to explain a stale key. */
struct key_record {
	uint32_t key;
	struct region *region; /* NULL once that has gone */
	uint32_t client;       /* the id of its owner's */
	uint64_t made_site;
	const char *ended; /* how the key last ended, such as "deregistered"; or NULL */
	uint32_t ended_key;
	uint64_t ended_made_site;
	uint64_t ended_site;
	uint64_t ended_time;
};

struct region {
	struct object object;
	struct pd *pd;
	struct key_record *record;
	struct key_grant grant;
	bool leased;	       /* it was adopted from a lease */
	enum ibv_mw_type type; /* of a window */
	struct region *bound;  /* a window's region */
};

/* The slot that a key would have, or NULL if that has never been used. */
static inline struct key_record *key_record_of(const struct adapter *adapter, uint32_t key)
{
	return g_hash_table_lookup(adapter->key_records, GUINT_TO_POINTER(key_index(key)));
}

static inline struct key_record *key_record_new(struct adapter *adapter, uint32_t key)
{
	struct key_record *record = g_new0(struct key_record, 1);

	record->key = key;
	g_hash_table_insert(adapter->key_records, GUINT_TO_POINTER(key_index(key)), record);
	return record;
}

/*
 * With index 0. Hosts differ in the bits above the index, and a host's devices in the tag below it,
 * so that one's key is seldom good on another.
 */
static inline uint32_t adapter_first_key(const struct adapter *adapter)
{
	return adapter_host(adapter)->number << 26 | adapter->device->position << 4 | 1;
}

/* Shows posters and the engine the region's `grant`. */
static inline void region_publish(const struct region *region)
{
	key_store(&adapter_keys(region->object.adapter)->slots[key_index(region->grant.key)],
		  &region->grant);
}
