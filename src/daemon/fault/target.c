#include "daemon/fault/target.h"

#include <string.h>

#include "daemon/fault/words.h"

/* A word that is being read, as NAME/DEVICE:PORT. */
struct reader {
	const struct fabric *fabric;
	struct target *target;
	unsigned int aims;
	const char *word;
	const char *slash; /* where "/DEVICE" is or would be */
	const char *colon; /* the same for ":PORT" */
	GString *error;
	char **mended;
};

static bool read_name(const struct reader *reader)
{
	const struct fabric *fabric = reader->fabric;
	g_autofree char *name = g_strndup(reader->word, reader->slash - reader->word);
	const struct topology_node *node = topology_find(subnet_topology(fabric->subnet), name);
	bool switches = reader->aims & (AIM_SWITCH | AIM_SWITCH_PORT);

	reader->target->host = host_find(fabric, name);
	if (reader->target->host)
		return true;
	if (node && switches) {
		reader->target->node = subnet_node(fabric->subnet, node->index);
		return true;
	}
	/* No other name is suggested, since whoever took it would strike a host by mistake. */
	g_string_printf(reader->error, "there is no host %s'%s' (the hosts are %s to %s)",
			switches ? "or switch " : "", name, fabric->hosts[0].name,
			fabric->hosts[fabric->host_count - 1].name);
	return false;
}

static bool read_device(const struct reader *reader)
{
	const struct host *host = reader->target->host;
	g_autofree char *name = g_strndup(reader->slash + 1, reader->colon - reader->slash - 1);
	const char *names[HOST_MAX_PORTS + 1] = { NULL };

	if (!host || !(reader->aims & AIM_DEVICE)) {
		g_string_assign(reader->error,
				host ? "this fault takes a whole host" : "a switch has no devices");
		*reader->mended = target_name(reader->target);
		return false;
	}

	const struct device *device = host_find_device(host, name);

	if (device) {
		reader->target->node = device->node;
		return true;
	}
	for (unsigned int i = 0; i < host->device_count; i++)
		names[host->device_count - 1 - i] = host->devices[i].name;
	g_string_printf(reader->error, "%s has no device '%s'", host->name, name);
	*reader->mended =
		g_strdup_printf("%s/%s%s", host->name, nearest_name(names, name), reader->colon);
	return false;
}

/* The number of the port with a cable that is nearest to `wanted`; 0 if there is none. */
static unsigned int nearest_cable(const GPtrArray *ports, unsigned int wanted)
{
	unsigned int best = 0;

	for (unsigned int p = 1; p <= ports->len; p++)
		if (((struct subnet_port *)ports->pdata[p - 1])->peer &&
		    (!best || abs((int)(p - wanted)) < abs((int)(best - wanted))))
			best = p;
	return best;
}

/* With no device named, a host's ports are numbered on through its devices. */
static bool read_port(const struct reader *reader)
{
	struct target *target = reader->target;
	g_autoptr(GPtrArray) ports = target_ports(target);
	g_autofree char *name = target_name(target);
	guint64 number = 0;

	if (!(reader->aims & (target->host ? AIM_PORT : AIM_SWITCH_PORT))) {
		g_string_assign(reader->error, "this fault cannot be given to one port");
		*reader->mended = g_steal_pointer(&name);
		return false;
	}
	if (!*reader->colon) {
		g_string_printf(reader->error, "%s is a switch, so name one of its ports", name);
	} else if (!g_ascii_string_to_unsigned(reader->colon + 1, 10, 1, UINT64_MAX, &number,
					       NULL) ||
		   number > ports->len) {
		g_string_printf(reader->error, "%s has no port '%s'", name, reader->colon + 1);
	} else if ((reader->aims & AIM_CABLED) &&
		   !((struct subnet_port *)ports->pdata[number - 1])->peer) {
		g_string_printf(reader->error, "%s has no cable", reader->word);
	} else {
		target->port = ports->pdata[number - 1];
		target->node = target->port->node;
		return true;
	}

	unsigned int nearest = nearest_cable(ports, MIN(number, ports->len));

	if (nearest)
		*reader->mended = g_strdup_printf("%s:%u", name, nearest);
	return false;
}

/* Gives each set of a host's ports one form, the widest, so that equal targets compare equal. */
static void widen(struct target *target)
{
	if (target->host && target->port && target->node->info->port_count == 1)
		target->port = NULL;
	if (target->host && !target->port && target->host->device_count == 1)
		target->node = NULL;
}

bool target_parse(const struct fabric *fabric, struct target *target, const char *word,
		  unsigned int aims, GString *error, char **mended)
{
	const char *slash = word + strcspn(word, "/:");
	const char *colon = word + strcspn(word, ":");
	const struct reader reader = { fabric, target, aims, word, slash, colon, error, mended };

	*target = (struct target){ 0 };
	*mended = NULL;
	if (!read_name(&reader) || (slash != colon && !read_device(&reader)))
		return false;
	if ((*colon || !(target->host || (aims & AIM_SWITCH))) && !read_port(&reader))
		return false;
	widen(target);
	return true;
}

char *target_name(const struct target *target)
{
	const char *name = target->node ? target->node->info->name : target->host->name;

	return target->port ? g_strdup_printf("%s:%u", name, target->port->number) : g_strdup(name);
}

bool target_has_port(const struct target *target, const struct subnet_port *port)
{
	if (target->port)
		return port == target->port;
	if (target->node)
		return port && port->node == target->node;
	return target->host && host_behind(port) == target->host;
}

bool target_has_device(const struct target *target, const struct device *device)
{
	return device &&
	       (target->node ? device->node == target->node : device->host == target->host);
}

GPtrArray *target_ports(const struct target *target)
{
	GPtrArray *ports = g_ptr_array_new();

	if (target->port) {
		g_ptr_array_add(ports, target->port);
	} else if (target->node) {
		for (unsigned int p = 1; p <= target->node->info->port_count; p++)
			g_ptr_array_add(ports, &target->node->ports[p]);
	} else {
		HOST_PORTS_FOREACH(target->host, port)
			g_ptr_array_add(ports, port->subnet);
	}
	return ports;
}
