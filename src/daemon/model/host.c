#include <assert.h>

#include "daemon/model/fabric.h"

static_assert((int)HOST_MAX_PORTS == TOPOLOGY_MAX_HOST_PORTS, "a topology's hosts must fit");

struct host *host_find(const struct fabric *fabric, const char *name)
{
	for (unsigned int i = 0; i < fabric->host_count; i++)
		if (!g_ascii_strcasecmp(fabric->hosts[i].name, name))
			return &fabric->hosts[i];
	return NULL;
}

struct host *host_default(const struct fabric *fabric)
{
	return fabric->devices[topology_default_host(subnet_topology(fabric->subnet))->index].host;
}

struct device *host_find_device(const struct host *host, const char *name)
{
	HOST_DEVICES_FOREACH(host, device)
		if (!g_ascii_strcasecmp(device->name, name))
			return device;
	return NULL;
}

unsigned int host_port_count(const struct host *host)
{
	unsigned int count = 0;

	HOST_DEVICES_FOREACH(host, device)
		count += device->port_count;
	return count;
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
		.on_wire = host->fabric->options.wire != NULL,
		.own_network = host->fabric->options.own_network,
		.fabric_id = host->fabric->id,
		.recorded = host->fabric->recorder != NULL,
		.state = host->state,
		.unsettled = host->unsettled != 0,
		.port_count = host_port_count(host),
		.link_layer = fabric_is_roce(host->fabric) ? IBV_LINK_LAYER_ETHERNET
							   : IBV_LINK_LAYER_INFINIBAND,
	};
	g_strlcpy(identity->name, host->name, sizeof(identity->name));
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
