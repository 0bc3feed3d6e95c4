#include "daemon/diagnose/history.h"

enum {
	ENDED_QPS = 256
};

struct history {
	GHashTable *ports; /* struct port_history by struct port */
	struct ended_qp qps[ENDED_QPS];
	unsigned int next;
};

static struct port_history *record_of(const struct port *port)
{
	return g_hash_table_lookup(port->device->host->fabric->history->ports, port);
}

const struct port_history *history_of_port(const struct port *port)
{
	return record_of(port);
}

void history_port_changed(struct port *port, unsigned int changes)
{
	struct port_tables *seen = &record_of(port)->seen;
	struct port_tables *former = &record_of(port)->former;
	const struct subnet_port *now = port->subnet;

	if (seen->lid && seen->lid != now->lid)
		former->lid = seen->lid;
	for (unsigned int i = 0; i < SUBNET_GIDS; i++)
		if (!gid_is_zero(&seen->gids[i]) && !gid_is_same(&seen->gids[i], &now->gids[i]))
			former->gids[i] = seen->gids[i];
	seen->lid = now->lid;
	seen->sm_lid = now->sm_lid;
	memcpy(seen->gids, now->gids, sizeof(seen->gids));
	memcpy(seen->pkeys, now->pkeys, sizeof(seen->pkeys));
}

static void forget(struct ended_qp *ended)
{
	g_free(ended->owner);
	json_decref(ended->place);
}

/* Finding a place takes a look at the process's mappings, which only --explain is worth. */
void history_qp_freed(struct qp *qp)
{
	struct history *history = qp_adapters(qp)->fabric->history;
	const struct process *owner = qp->object.owner;
	struct ended_qp *ended = &history->qps[history->next];

	if (!owner || qp_state(qp) == IBV_QPS_RESET)
		return;
	history->next = (history->next + 1) % ENDED_QPS;
	forget(ended);
	*ended = (struct ended_qp){
		.device = qp->adapter->device,
		.qpn = qp_number(qp),
		.owner = g_strdup_printf("%s (pid %d)", owner->client->command, owner->client->pid),
		.by_call = !owner->client->gone,
		.place = owner->explained
				 ? json_incref(site_describe(owner->client, qp->object.site))
				 : NULL,
		.time = adapter_clock(),
	};
}

const struct ended_qp *history_of_qp(const struct device *device, uint32_t qpn)
{
	const struct history *history = device->host->fabric->history;

	for (unsigned int age = 1; age <= ENDED_QPS; age++) {
		const struct ended_qp *ended = &history->qps[(history->next - age) % ENDED_QPS];

		if (ended->device == device && ended->qpn == qpn)
			return ended;
	}
	return NULL;
}

void history_start(struct fabric *fabric)
{
	fabric->history = g_new0(struct history, 1);
	fabric->history->ports = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	for (unsigned int i = 0; i < fabric->host_count; i++)
		HOST_PORTS_FOREACH(&fabric->hosts[i], port) {
			g_hash_table_insert(fabric->history->ports, port,
					    g_new0(struct port_history, 1));
			history_port_changed(port, 0);
		}
}

void history_stop(struct fabric *fabric)
{
	for (unsigned int i = 0; i < ENDED_QPS; i++)
		forget(&fabric->history->qps[i]);
	g_hash_table_unref(fabric->history->ports);
	g_clear_pointer(&fabric->history, g_free);
}
