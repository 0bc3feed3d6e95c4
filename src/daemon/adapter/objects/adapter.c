#include "daemon/adapter/objects/adapter.h"

#include "ipc/pages.h"

void adapters_new_epoch(struct fabric *fabric)
{
	const struct segment *page = fabric->adapters->fabric_page;

	if (page)
		((struct fabric_page *)page->base)->epoch++;
}

void adapter_free(struct adapter *adapter)
{
	segment_free(adapter->keys);
	segment_free(adapter->locks);
	g_hash_table_unref(adapter->qps);
	g_hash_table_unref(adapter->xrc_srqs);
	g_hash_table_unref(adapter->key_records);
	g_clear_pointer(&adapter->groups, g_hash_table_unref);
	g_queue_clear(&adapter->spare_keys);
	g_free(adapter->leases);
	g_free(adapter);
}

/* Devices start their QP numbers apart, so that a number used on the wrong one is noticed. */
struct adapter *adapter_get(struct adapters *all, struct device *device)
{
	struct adapter *adapter;

	if (device->adapter)
		return device->adapter;
	adapter = g_new(struct adapter, 1);
	*adapter = (struct adapter){
		.all = all,
		.device = device,
		.keys = segment_new(&all->segments, sizeof(struct key_table), false),
		.locks = segment_new(&all->segments, sizeof(struct atomic_locks), true),
		.qps = g_hash_table_new(NULL, NULL),
		.last_qpn = device->position << 20 | device->host->number << 8,
		.xrc_srqs = g_hash_table_new(NULL, NULL),
		.key_records = g_hash_table_new_full(NULL, NULL, NULL, g_free),
	};
	if (adapter->keys && adapter->locks)
		device->adapter = adapter;
	else
		adapter_free(adapter);
	return device->adapter;
}

uint32_t adapter_capabilities(const struct fabric *fabric)
{
	const struct profile *profile = &fabric->profile;

	if (fabric_is_roce(fabric) && profile->behaviour.refuses_roce_migration)
		return profile->features.flags & ~IBV_DEVICE_AUTO_PATH_MIG;
	return profile->features.flags;
}
