#include <errno.h>
#include <infiniband/verbs.h>
#include <unistd.h>

#include "daemon/core.h"
#include "daemon/events.h"
#include "daemon/module.h"

struct host *host_find(const char *name)
{
	const struct topology_node *node = topology_find(subnet_topology(fabric.subnet), name);

	return node && node->type == NODE_HOST ? &fabric.hosts[node->index] : NULL;
}

struct host *host_default(void)
{
	return &fabric.hosts[topology_default_host(subnet_topology(fabric.subnet))->index];
}

struct host *host_at_address(uint32_t address)
{
	uint32_t index = address - fabric.hosts[0].address;

	return index < fabric.host_count ? &fabric.hosts[index] : NULL;
}

void host_identify(const struct host *host, struct host_identity *identity)
{
	*identity = (struct host_identity){
		.number = host->number,
		.address = host->address,
		.guid = host->node->info->guid,
		.on_wire = fabric.options.wire != NULL,
		.port_count = host->node->info->port_count,
		.link_layer = fabric.options.link == SUBNET_ROCE ? IBV_LINK_LAYER_ETHERNET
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

void host_set_device_removed(struct host *host, bool removed)
{
	if (host->device_removed == removed)
		return;
	host->device_removed = removed;
	devices_follow_host(host);
	MODULES_CALL(device_changed, host);
	subnet_set_power(host->node, !removed && host->state != HOST_OFF);
}

void host_set_state(struct host *host, enum host_state state)
{
	enum host_state before = host->state;

	if (state == before)
		return;
	host->state = state;
	event_log(&(struct event){ .kind = "host", .cause = host_state_name(state), .host = host },
		  "%s is %s", host->name, host_state_name(state));
	subnet_set_cpu_stopped(host->node, state != HOST_RUNNING);
	if (state == HOST_OFF) {
		/* Its programs must not live to see their link go down. */
		for (GList *link = host->clients.head; link; link = link->next)
			signal_target_kill(&((struct client *)link->data)->signals);
		subnet_set_power(host->node, false);
		host_set_device_removed(host, false);
		MODULES_CALL_BACKWARDS(host_reset, host);
	} else if (before == HOST_OFF) {
		g_clear_pointer(&host->hw_counters, g_free);
		subnet_set_power(host->node, true);
	}
	devices_follow_host(host);
	clients_follow_host(host);
	MODULES_CALL(host_changed, host, before);
}
