#include "daemon/model/fabric.h"

struct host *host_find(const struct fabric *fabric, const char *name)
{
	const struct topology_node *node = topology_find(subnet_topology(fabric->subnet), name);

	return node && node->type == NODE_HOST ? &fabric->hosts[node->index] : NULL;
}

struct host *host_default(const struct fabric *fabric)
{
	return &fabric->hosts[topology_default_host(subnet_topology(fabric->subnet))->index];
}

struct port *host_port(const struct host *host, unsigned int index)
{
	HOST_PORTS_FOREACH(host, port)
		if (port->index == index)
			return port;
	return NULL;
}

void host_identify(const struct host *host, struct host_identity *identity)
{
	*identity = (struct host_identity){
		.number = host->number,
		.address = host_address(host),
		.guid = host_device(host)->node->info->guid,
		.on_wire = host->fabric->options.wire != NULL,
		.own_network = host->fabric->options.own_network,
		.fabric_id = host->fabric->id,
		.state = host->state,
		.unsettled = host->unsettled != 0,
		.port_count = host_device(host)->port_count,
		.link_layer = fabric_is_roce(host->fabric) ? IBV_LINK_LAYER_ETHERNET
							   : IBV_LINK_LAYER_INFINIBAND,
	};
	g_strlcpy(identity->name, host->name, sizeof(identity->name));
	g_strlcpy(identity->device_name, host_device(host)->name, sizeof(identity->device_name));
}

const char *host_state_name(enum host_state state)
{
	static const char *const names[] = {
		[HOST_RUNNING] = "running",
		[HOST_CRASHED] = "crashed",
		[HOST_OFF] = "off",
	};

	return names[state];
}
