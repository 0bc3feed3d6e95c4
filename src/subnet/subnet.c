/* The life of the engine. */
#include "subnet/private.h"
#include "subnet/sm/manager.h"

void subnet_log(const struct subnet_node *node, const char *kind, const char *format, ...)
{
	const struct subnet *subnet = node->subnet;
	va_list arguments;

	if (!subnet->started || !subnet->config.callbacks.log)
		return;
	va_start(arguments, format);
	g_autofree char *text = g_strdup_vprintf(format, arguments);

	va_end(arguments);
	subnet->config.callbacks.log(subnet->config.context, node, kind, text);
}

void subnet_routes_changing(struct subnet *subnet)
{
	if (!subnet->routes_in_use || !subnet->started)
		return;
	if (subnet->config.callbacks.routes_changing)
		subnet->config.callbacks.routes_changing(subnet->config.context);
	subnet->routes_in_use = false;
}

static unsigned int gid_hash(const void *gid)
{
	uint64_t low = gid_guid(gid);

	return low ^ (low >> 32);
}

static gboolean gid_equal(const void *a, const void *b)
{
	return !memcmp(a, b, sizeof(struct gid));
}

static void node_init(struct subnet *subnet, const struct topology_node *info)
{
	struct subnet_node *node = &subnet->nodes[info->index];

	node->subnet = subnet;
	node->info = info;
	node->powered = true;
	node->ports = g_new0(struct subnet_port, info->port_count + 1);
	for (unsigned int p = 0; p <= info->port_count; p++)
		port_init(&node->ports[p], node, p);
	if (node_is_switch(node)) {
		node->switch_state = g_new0(struct switch_state, 1);
		node->switch_state->lft = g_byte_array_new();
		node->switch_state->mft = g_array_new(false, true, sizeof(struct mft_entry));
		return;
	}
	for (unsigned int p = 1; p <= info->port_count; p++)
		g_hash_table_insert(subnet->ports_by_guid, &node->ports[p].guid, &node->ports[p]);
}

static void node_clear(struct subnet_node *node)
{
	for (unsigned int p = 0; p <= node->info->port_count; p++)
		port_clear(&node->ports[p]);
	g_free(node->ports);
	if (node->switch_state) {
		g_byte_array_unref(node->switch_state->lft);
		g_array_unref(node->switch_state->mft);
		g_free(node->switch_state->distances);
		g_free(node->switch_state);
	}
}

static void plug_cables(struct subnet_node *node)
{
	for (unsigned int p = 1; p <= node->info->port_count; p++) {
		const struct topology_port *plan = &node->info->ports[p];
		struct subnet_port *port = &node->ports[p];

		if (!plan->peer || port->peer)
			continue;
		port->peer = &node->subnet->nodes[plan->peer->index].ports[plan->peer_port];
		port->peer->peer = port;
		link_update(port);
	}
}

struct subnet *subnet_create(struct topology *topology, const struct subnet_config *config)
{
	struct subnet *subnet = g_new0(struct subnet, 1);

	subnet->topology = topology;
	subnet->config = *config;
	subnet->nodes = g_new0(struct subnet_node, topology->node_count);
	subnet->ports_by_guid = g_hash_table_new(g_int64_hash, g_int64_equal);
	subnet->ports_by_address = g_hash_table_new(gid_hash, gid_equal);
	subnet->agents = g_hash_table_new(NULL, NULL);
	subnet->managers = g_ptr_array_new();
	for (unsigned int i = 0; i < topology->node_count; i++)
		node_init(subnet, topology->nodes[i]);
	for (unsigned int i = 0; i < topology->node_count; i++)
		plug_cables(&subnet->nodes[i]);
	if (config->link == SUBNET_INFINIBAND && config->embedded_sm)
		managers_start(subnet);
	return subnet;
}

void subnet_destroy(struct subnet *subnet)
{
	managers_stop(subnet);
	for (unsigned int i = 0; i < subnet->topology->node_count; i++)
		node_clear(&subnet->nodes[i]);
	g_queue_clear_full(&subnet->packets, g_free);
	timers_clear(&subnet->timers);
	g_ptr_array_unref(subnet->managers);
	g_hash_table_unref(subnet->agents);
	g_hash_table_unref(subnet->ports_by_address);
	g_hash_table_unref(subnet->ports_by_guid);
	g_free(subnet->nodes);
	topology_free(subnet->topology);
	g_free(subnet);
}

void subnet_run(struct subnet *subnet, uint64_t now)
{
	subnet->started = true;
	timers_begin_run(&subnet->timers, now);
	/* Packets go first, so that a late run does not time out a request that has its answer. */
	while (delivery_step(subnet) || timers_fire_one(&subnet->timers))
		;
	timers_end_run(&subnet->timers);
}

uint64_t subnet_deadline(const struct subnet *subnet)
{
	return subnet->packets.length || !subnet->started ? 0 : timers_deadline(&subnet->timers);
}

bool subnet_ready(const struct subnet *subnet)
{
	return managers_ready(subnet);
}

bool subnet_at_rest(const struct subnet *subnet)
{
	unsigned int managers = 0;

	for (unsigned int i = 0; i < subnet->topology->node_count; i++)
		for (unsigned int p = 0; p <= subnet->nodes[i].info->port_count; p++)
			managers += !!(subnet->nodes[i].ports[p].capabilities & IBV_PORT_SM);
	return managers <= subnet->managers->len && managers_at_rest(subnet);
}

const struct topology *subnet_topology(const struct subnet *subnet)
{
	return subnet->topology;
}

struct subnet_node *subnet_node(struct subnet *subnet, unsigned int index)
{
	return &subnet->nodes[index];
}

struct subnet_port *subnet_find_gid(struct subnet *subnet, const struct gid *gid)
{
	uint64_t guid = gid_guid(gid);
	struct subnet_port *port = g_hash_table_lookup(subnet->ports_by_guid, &guid);

	if (port && gid_equal(gid, &port->gids[0]))
		return port;
	return g_hash_table_lookup(subnet->ports_by_address, gid);
}
