#include "daemon/ucma/host.h"

struct ucma_host *ucma_host_new(void)
{
	struct ucma_host *host = g_new0(struct ucma_host, 1);

	host->ids = g_hash_table_new(NULL, NULL);
	host->groups = g_hash_table_new(NULL, NULL);
	host->bindings = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	host->neighbours = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	return host;
}

void ucma_host_free(struct ucma_host *host)
{
	g_hash_table_destroy(host->neighbours);
	g_hash_table_destroy(host->bindings);
	g_hash_table_destroy(host->groups);
	g_hash_table_destroy(host->ids);
	g_free(host);
}

uint32_t ucma_new_number(struct ucma_host *host, GHashTable *table)
{
	do
		host->last_number = (host->last_number + 1) & INT32_MAX;
	while (g_hash_table_contains(table, GUINT_TO_POINTER(host->last_number)));
	return host->last_number;
}

const GQueue *ucma_bound_to(const struct host *host, uint64_t service_id)
{
	if (service_id > UINT32_MAX)
		return NULL;
	return g_hash_table_lookup(host->ucma->bindings, GUINT_TO_POINTER(service_id));
}

void ucma_withdraw_foresight(struct host *host)
{
	struct client *client = g_steal_pointer(&host->ucma->foreseen_for);

	if (client && client_foresight(client))
		client_foresight(client)->nonce = 0;
}
