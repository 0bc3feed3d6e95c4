/* Builds the fabric, and passes the callbacks of the subnet and the loop on to the modules. */
#include "daemon/model/addresses.h"
#include "daemon/model/clients.h"
#include "daemon/model/module.h"
#include "ipc/mark.h"

static void port_changed(void *context, struct subnet_port *port, unsigned int changes)
{
	if (port_of(port))
		MODULES_CALL((struct fabric *)context, port_changed, port_of(port), changes);
}

static void violations_changed(void *context)
{
	MODULES_CALL((struct fabric *)context, violations_changed, context);
}

static void routes_changing(void *context)
{
	MODULES_CALL((struct fabric *)context, routes_changing, context);
}

static void harvest_counters(void *context)
{
	MODULES_CALL((struct fabric *)context, harvest_counters, context);
}

static bool intercept_mad(void *context, struct subnet_port *source, const struct mad_packet *mad)
{
	struct fabric *fabric = context;

	MODULES_WITH(fabric, module, take_mad)
		return module->take_mad(fabric, source, mad);
	return false;
}

static void observe_smp(void *context, struct subnet_port *source, const struct mad_packet *mad)
{
	MODULES_CALL((struct fabric *)context, observe_smp, context, source, mad);
}

static void log_line(void *context, const struct subnet_node *node, const char *kind,
		     const char *text)
{
	const struct device *device = node ? device_of_node(node) : NULL;
	struct event event = { .kind = kind, .host = device ? device->host->name : NULL };

	event_log(((struct fabric *)context)->log, &event, "%s", text);
}

static uint64_t deadline_of_subnet(void *fabric)
{
	return subnet_deadline(((struct fabric *)fabric)->subnet);
}

static void run_subnet(void *fabric, uint64_t now)
{
	subnet_run(((struct fabric *)fabric)->subnet, now);
}

static void before_sleep(void *fabric)
{
	MODULES_CALL((struct fabric *)fabric, before_sleep, fabric);
}

static void device_init(struct device *device, struct host *host, struct subnet_node *node)
{
	*device = (struct device){
		.host = host,
		.position = node->info->position,
		.node = node,
		.port_count = node->info->port_count,
		.ports = g_new(struct port, node->info->port_count),
	};
	for (unsigned int number = 1; number <= device->port_count; number++)
		*device_port(device, number) =
			(struct port){ device, number, &node->ports[number] };
	node->owner = device;
	g_strlcpy(device->name, node->info->device_name, sizeof(device->name));
}

static void create_hosts(struct fabric *fabric)
{
	fabric->host_count = subnet_topology(fabric->subnet)->host_count;
	fabric->device_count = subnet_topology(fabric->subnet)->device_count;
	fabric->hosts = g_new(struct host, fabric->host_count);
	fabric->devices = g_new(struct device, fabric->device_count);
	for (unsigned int i = 0; i < fabric->device_count; i++) {
		struct subnet_node *node = subnet_node(fabric->subnet, i);
		struct host *host = &fabric->hosts[node->info->host_number - 1];

		if (!node->info->position)
			*host = (struct host){
				.fabric = fabric,
				.name = node->info->host_name,
				.number = node->info->host_number,
				.devices = &fabric->devices[i],
			};
		device_init(&host->devices[host->device_count++], host, node);
	}
	for (unsigned int i = 0; i < fabric->host_count; i++)
		host_assign_addresses(&fabric->hosts[i]);
}

static void name_devices(const struct profile *profile, struct topology *topology)
{
	g_auto(GStrv) names = g_new0(char *, TOPOLOGY_MAX_HOST_PORTS + 1);

	for (unsigned int i = 0; i < TOPOLOGY_MAX_HOST_PORTS; i++)
		names[i] = profile_device_name(profile, i);
	topology_name_devices(topology, names);
}

static void create_subnet(struct fabric *fabric, struct topology *topology)
{
	static const struct loop_hooks hooks = { deadline_of_subnet, run_subnet, before_sleep };
	struct subnet_config config = {
		.link = fabric->options.link,
		.embedded_sm = fabric->options.embedded_sm,
		.v1_gids = fabric->profile.behaviour.has_v1_gids,
		.routed = fabric->options.routed,
		.callbacks = {
			.port_changed = port_changed,
			.violations_changed = violations_changed,
			.routes_changing = routes_changing,
			.harvest_counters = harvest_counters,
			.intercept_mad = intercept_mad,
			.observe_smp = observe_smp,
			.log = log_line,
		},
		.context = fabric,
	};

	fabric->subnet = subnet_create(topology, &config);
	loop_set_owner(fabric->loop, &hooks, fabric);
}

struct fabric *fabric_new(const struct fabric_config *config, struct topology *topology,
			  GString *error)
{
	struct fabric *fabric = g_new(struct fabric, 1);

	*fabric = (struct fabric){
		.id = g_random_int_range(1, 1 << MARK_FABRIC_BITS),
		.name = config->name,
		.directory = config->directory,
		.options = config->options,
		.profile = *(config->profile ?: profile_default()),
		.loop = config->loop,
		.log = config->log,
		.modules = config->modules,
		.daemon = config->daemon,
	};
	device_files_init(&fabric->device_files, fabric->loop);
	name_devices(&fabric->profile, topology);
	create_subnet(fabric, topology);
	create_hosts(fabric);
	for (const struct module *module; (module = fabric->modules[fabric->module_count]);
	     fabric->module_count++) {
		if (module->start && !module->start(fabric, error)) {
			fabric_free(fabric);
			return NULL;
		}
	}
	return fabric;
}

void fabric_free(struct fabric *fabric)
{
	device_files_clear(&fabric->device_files);
	clients_end(fabric);
	while (fabric->module_count) {
		const struct module *module = fabric->modules[--fabric->module_count];

		if (module->stop)
			module->stop(fabric);
	}
	for (struct host *host = fabric->hosts; host < fabric->hosts + fabric->host_count; host++) {
		clients_kill_stopped(host);
		g_free(host->spared);
		json_decref(host->warnings);
	}
	loop_set_owner(fabric->loop, NULL, NULL);
	subnet_destroy(fabric->subnet);
	for (unsigned int i = 0; i < fabric->device_count; i++)
		g_free(fabric->devices[i].ports);
	g_free(fabric->devices);
	g_free(fabric->hosts);
	g_free(fabric);
}
