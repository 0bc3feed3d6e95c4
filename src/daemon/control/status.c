/* The answer to `weft status`, which modules add to. */
#include <arpa/inet.h>
#include <inttypes.h>
#include <unistd.h>

#include "daemon/control/private.h"
#include "daemon/model/addresses.h"

static json_t *address_json(int family, const void *address)
{
	char text[INET6_ADDRSTRLEN];

	return json_string(inet_ntop(family, address, text, sizeof(text)));
}

static json_t *counters_json(const struct port *port)
{
	json_t *counters = json_object();

	for (enum port_counter i = 0; i < COUNTER_COUNT; i++)
		if (port_counter_name(i))
			json_object_set_new(counters, port_counter_name(i),
					    json_integer(port_counter_value(i, port->subnet)));
	for (enum hw_counter i = 0; i < HW_COUNTERS; i++)
		json_object_set_new(counters, hw_counter_name(i), json_integer(port->counters[i]));
	return counters;
}

static json_t *port_json(const struct port *own)
{
	static const char *const states[] = {
		[IBV_PORT_DOWN] = "down",
		[IBV_PORT_INIT] = "init",
		[IBV_PORT_ARMED] = "armed",
		[IBV_PORT_ACTIVE] = "active",
	};
	const struct subnet_port *port = own->subnet;
	json_t *gids = json_array();
	json_t *peer = NULL;
	uint32_t address = htonl(own->address);
	unsigned int used = port->gid_count;

	while (used && !subnet_port_has_gid(port, used - 1))
		used--;
	for (unsigned int i = 0; i < used; i++)
		json_array_append_new(gids, address_json(AF_INET6, port->gids[i].raw));
	if (port->peer)
		peer = json_sprintf("%s:%u", port->peer->node->info->name, port->peer->number);
	return json_pack("{ss si ss so ss si so so? si so}", "device", own->device->name, "number",
			 port->number, "interface", own->interface, "address",
			 address_json(AF_INET, &address), "state", states[port->state], "lid",
			 port->lid, "gids", gids, "peer", peer, "mbps", link_rate_mbps(port->rate),
			 "counters", counters_json(own));
}

static json_t *client_json(struct client *client)
{
	json_t *status =
		json_pack("{si so}", "pid", client->pid, "command", json_text(client->command));

	MODULES_CALL(client->host->fabric, client_status, client, status);
	return status;
}

static json_t *guid_json(const struct device *device)
{
	return json_sprintf("0x%016" PRIx64, device->node->info->guid);
}

static json_t *host_json(struct host *host)
{
	uint32_t address = htonl(host_address(host));
	json_t *devices = json_array();
	json_t *ports = json_array();
	json_t *processes = json_array();

	HOST_DEVICES_FOREACH(host, device)
		json_array_append_new(devices,
				      json_pack("{ss so sb}", "name", device->name, "guid",
						guid_json(device), "removed", device->removed));
	HOST_PORTS_FOREACH(host, port)
		json_array_append_new(ports, port_json(port));
	for (GList *link = host->clients.head; link; link = link->next)
		json_array_append_new(processes, client_json(link->data));

	json_t *status = json_pack("{ss so ss so so so so}", "name", host->name, "address",
				   address_json(AF_INET, &address), "state",
				   host_state_name(host->state), "guid", guid_json(host->devices),
				   "devices", devices, "ports", ports, "processes", processes);

	MODULES_CALL(host->fabric, host_status, host, status);
	return status;
}

static struct host *host_with_port_named(const struct fabric *fabric, const char *text)
{
	unsigned int index = 0;
	g_autofree char *name = g_strndup(text, port_name_split(text, &index));
	struct host *host = host_find(fabric, name);

	return host && host_port(host, index) ? host : NULL;
}

struct host *host_find_as_typed(const struct fabric *fabric, const char *text)
{
	struct in_addr address;

	if (inet_pton(AF_INET, text, &address) != 1)
		return host_find(fabric, text) ?: host_with_port_named(fabric, text);

	const struct port *port = port_at_address(fabric, ntohl(address.s_addr));

	return port ? port->device->host : NULL;
}

json_t *unknown_host_error(const struct fabric *fabric, const char *text)
{
	const struct host *first = &fabric->hosts[0];
	const struct host *last = &fabric->hosts[fabric->host_count - 1];
	char addresses[2][INET_ADDRSTRLEN];
	g_autofree char *hosts = NULL;

	inet_ntop(AF_INET, &(uint32_t){ htonl(host_address(first)) }, addresses[0],
		  INET_ADDRSTRLEN);
	inet_ntop(AF_INET, &(uint32_t){ htonl(host_address(last)) }, addresses[1], INET_ADDRSTRLEN);
	hosts = first == last ? g_strdup_printf("one host is %s, at %s", first->name, addresses[0])
			      : g_strdup_printf("hosts are %s to %s, at %s to %s", first->name,
						last->name, addresses[0], addresses[1]);

	g_autofree char *error =
		g_strdup_printf("fabric %s has no host '%s'; its %s", fabric->name, text, hosts);

	return json_pack("{so sb}", "error", json_text(error), "unknown", true);
}

/* The status of "host" alone, for commands that ask again and again. Its counters may lag. */
void handle_host(struct fabric *fabric, struct request *request, json_t *arguments)
{
	const char *text = json_string_value(json_object_get(arguments, "host")) ?: "";
	struct host *host = host_find_as_typed(fabric, text);
	json_t *answer = host ? host_json(host) : unknown_host_error(fabric, text);

	json_object_set_new(answer, "own_network", json_boolean(fabric->options.own_network));
	request_reply(request, answer);
}

void handle_status(struct fabric *fabric, struct request *request, json_t *arguments)
{
	json_t *hosts = json_array();

	MODULES_CALL(fabric, harvest_counters, fabric);
	for (unsigned int i = 0; i < fabric->host_count; i++)
		json_array_append_new(hosts, host_json(&fabric->hosts[i]));

	json_t *status = json_pack("{ss ss si ss ss so so}", "fabric", fabric->name, "directory",
				   fabric->directory, "pid", getpid(), "version", weft_build_id,
				   "lifetime", lifetime_name(fabric->daemon->lifetime), "options",
				   settings_to_json(fabric), "hosts", hosts);

	MODULES_CALL(fabric, status, fabric, status);
	request_reply(request, status);
}
