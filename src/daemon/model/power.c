#include "daemon/model/power.h"

#include "daemon/model/clients.h"
#include "daemon/model/device_files.h"
#include "daemon/model/module.h"

void device_set_removed(struct device *device, bool removed)
{
	struct host *host = device->host;

	if (device->removed == removed)
		return;
	device->removed = removed;
	device_files_follow_host(host);
	MODULES_CALL(host->fabric, device_changed, device);
	subnet_set_power(device->node, !removed && host->state != HOST_OFF);
}

static void power_off(struct host *host)
{
	for (unsigned int i = 0; i < host->device_count; i++) {
		subnet_set_power(host->devices[i].node, false);
		device_set_removed(&host->devices[i], false);
	}
	MODULES_CALL_BACKWARDS(host->fabric, host_reset, host);
}

static void power_on(struct device *device)
{
	for (unsigned int i = 0; i < device->port_count; i++)
		memset(device->ports[i].counters, 0, sizeof(device->ports[i].counters));
	subnet_set_power(device->node, true);
}

void host_spare(struct host *host, const struct spared *spared)
{
	g_free(host->spared);
	host->spared = g_memdup2(spared, spared ? sizeof(*spared) : 0);
}

/* Its programs must not live to see their link go down, so this comes first. */
static void halt(struct host *host)
{
	json_decref(host->warnings);
	host->warnings = json_array();
	clients_stop(host);
}

void host_set_state(struct host *host, enum host_state state)
{
	struct event event = { "host", host_state_name(state), host->name };
	enum host_state before = host->state;

	if (state == before)
		return;
	MODULES_CALL(host->fabric, host_changing, host, state);
	host->state = state;
	if (state != HOST_RUNNING)
		halt(host);
	event_log(host->fabric->log, &event, "%s is %s", host->name, host_state_name(state));
	for (unsigned int i = 0; i < host->device_count; i++) {
		subnet_set_cpu_stopped(host->devices[i].node, state != HOST_RUNNING);
		if (before == HOST_OFF)
			power_on(&host->devices[i]);
	}
	if (state == HOST_OFF)
		power_off(host);
	device_files_follow_host(host);
	clients_follow_host(host);
	MODULES_CALL(host->fabric, host_changed, host, before);
}

void fabric_power_off_crashed_hosts(struct fabric *fabric)
{
	for (unsigned int i = 0; i < fabric->host_count; i++)
		if (fabric->hosts[i].state == HOST_CRASHED)
			host_set_state(&fabric->hosts[i], HOST_OFF);
}

char *port_why_unpowered(const struct subnet_port *port)
{
	const struct subnet_node *node =
		port->node->powered && port->peer ? port->peer->node : port->node;
	const struct device *device = device_of_node(node);

	if (node->powered)
		return NULL;
	if (device && device->removed)
		return g_strdup_printf("the adapter of %s has been removed", node->info->name);
	return g_strdup_printf("%s is powered off", device ? device->host->name : node->info->name);
}
