/* Which QPs of an adapter are attached to which multicast groups. */
#pragma once

#include "daemon/adapter/objects/adapter.h"

struct group {
	struct gid gid; /* first, as the key in the adapter's table */
	GPtrArray *qps;
};

/* NULL if no QP is attached to it. Takes NULL for `adapter`. */
static inline struct group *group_find(const struct adapter *adapter, const struct gid *gid)
{
	return adapter && adapter->groups ? g_hash_table_lookup(adapter->groups, gid) : NULL;
}
