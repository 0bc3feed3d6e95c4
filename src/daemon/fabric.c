/* Builds the fabric, and passes the subnet's callbacks on to the modules. */
#include "daemon/core.h"
#include "daemon/events.h"
#include "daemon/module.h"

struct fabric fabric;

static struct module *last_started;

static void port_changed(void *context, struct subnet_port *port, unsigned int changes)
{
	MODULES_CALL(port_changed, port, changes);
}

static void routes_changing(void *context)
{
	MODULES_CALL(routes_changing);
}

static void harvest_counters(void *context)
{
	MODULES_CALL(harvest_counters);
}

static bool intercept_mad(void *context, struct subnet_port *source,
			  const struct mad_packet *packet)
{
	for (struct module *module = first_module; module; module = module->next)
		if (module->intercept_mad && module->intercept_mad(source, packet))
			return true;
	return false;
}

static void observe_smp(void *context, struct subnet_port *source, const struct mad_packet *packet)
{
	MODULES_CALL(observe_smp, source, packet);
}

static void unrouted_mad(void *context, struct subnet_port *source, const struct mad_packet *packet)
{
	MODULES_CALL(unrouted_mad, source, packet);
}

static void log_line(void *context, const struct subnet_node *node, const char *kind,
		     const char *text)
{
	event_log(&(struct event){ .kind = kind, .host = node ? host_of_node(node) : NULL }, "%s",
		  text);
}

static void create_subnet(struct topology *topology)
{
	struct subnet_config config = {
		.link = fabric.options.link,
		.embedded_sm = fabric.options.embedded_sm,
		.callbacks = {
			.port_changed = port_changed,
			.routes_changing = routes_changing,
			.harvest_counters = harvest_counters,
			.intercept_mad = intercept_mad,
			.observe_smp = observe_smp,
			.unrouted_mad = unrouted_mad,
			.log = log_line,
		},
	};

	fabric.host_count = topology->host_count;
	fabric.hosts = g_new0(struct host, fabric.host_count);
	fabric.subnet = subnet_create(topology, &config);
	for (unsigned int i = 0; i < fabric.host_count; i++) {
		struct subnet_node *node = subnet_node(fabric.subnet, i);

		fabric.hosts[i] = (struct host){
			.name = node->info->name,
			.number = i + 1,
			.address = topology_host_address(node->info),
			.node = node,
		};
	}
}

static bool write_host_table(GString *error)
{
	g_autofree struct host_identity *table = g_new(struct host_identity, fabric.host_count);
	g_autoptr(GError) failure = NULL;

	for (unsigned int i = 0; i < fabric.host_count; i++)
		host_identify(&fabric.hosts[i], &table[i]);
	if (g_file_set_contents_full(FABRIC_HOST_TABLE, (const char *)table,
				     fabric.host_count * sizeof(*table), G_FILE_SET_CONTENTS_NONE,
				     0600, &failure))
		return true;
	g_string_printf(error, "cannot write in %s: %s", fabric.directory, failure->message);
	return false;
}

static void stop_modules_and_subnet(void)
{
	for (; last_started; last_started = last_started->previous)
		if (last_started->stop)
			last_started->stop();
	g_clear_pointer(&fabric.subnet, subnet_destroy);
}

bool fabric_create(const char *name, const char *directory, json_t *given, GString *error)
{
	fabric.name = g_intern_string(name);
	fabric.directory = g_intern_string(directory);

	struct topology *topology = settings_adopt(given, error);

	if (!topology)
		return false;
	create_subnet(topology);
	for (struct module *module = first_module; module; module = module->next) {
		/* The loop turns once more, and must not call a module that has not started. */
		if (module->start && !module->start(error)) {
			stop_modules_and_subnet();
			return false;
		}
		last_started = module;
	}
	return write_host_table(error);
}

void fabric_power_off_crashed_hosts(void)
{
	for (unsigned int i = 0; i < fabric.host_count; i++)
		if (fabric.hosts[i].state == HOST_CRASHED)
			host_set_state(&fabric.hosts[i], HOST_OFF);
}

void fabric_destroy(void)
{
	fabric_power_off_crashed_hosts();
	requests_cancel();
	devices_close();
	clients_end();
	stop_modules_and_subnet();
}
