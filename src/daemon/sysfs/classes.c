#include "daemon/sysfs/classes.h"

#include "daemon/model/device_files.h"
#include "daemon/sysfs/pci.h"
#include "daemon/sysfs/ports.h"
#include "ipc/own_network.h"

static void put_device(const struct device *device)
{
	const struct host *host = device->host;
	const struct topology_node *node = device->node->info;
	const struct profile_identity *identity = &host->fabric->profile.identity;
	struct place place = enter_class_device(device, "infiniband", device->name);

	put(&place, "node_type", "1: CA");
	put(&place, "node_desc", "%s", node->description);
	put_groups(&place, "node_guid", &(uint64_t){ GUINT64_TO_BE(node->guid) }, 8);
	put_groups(&place, "sys_image_guid", &(uint64_t){ GUINT64_TO_BE(node->system_guid) }, 8);
	put(&place, "fw_ver", "%s", identity->firmware);
	put(&place, "hw_rev", "0x%x", identity->hardware_version);
	put(&place, "hca_type", "%s", identity->model);
	put(&place, "board_id", "%s", identity->board_id);
	put(&place, "uevent", "NAME=%s", device->name);
	for (unsigned int i = 0; i < device->port_count; i++)
		put_port(&device->ports[i]);
}

/*
 * An interface of the host's own, as one of its adapter's. The kernel knows it as a virtual one,
 * with no `device`, so this directory stands in front of the kernel's and leads there.
 */
static void put_interface(const struct port *port)
{
	static const char *const kernels[] = {
		"addr_assign_type", "addr_len",	  "address",	  "broadcast", "carrier",
		"carrier_changes",  "dev_id",	  "dormant",	  "duplex",    "flags",
		"ifalias",	    "ifindex",	  "link_mode",	  "mtu",       "operstate",
		"queues",	    "statistics", "tx_queue_len", "type",      "uevent",
	};
	struct place place = enter_class_device(port->device, "net", port->interface);

	for (size_t i = 0; i < G_N_ELEMENTS(kernels); i++) {
		g_autofree char *target = g_build_filename(SYSFS_VIRTUAL_INTERFACES,
							   port->interface, kernels[i], NULL);

		put_link(&place, kernels[i], target);
	}
	put_link(&place, "iflink", "ifindex");
	put(&place, "dev_port", "%u", port->number - 1);
	put(&place, "speed", "%u", link_rate_mbps(port->subnet->rate));
}

static void put_kernels_interface(const struct host *host, const char *name)
{
	struct place class = enter(host, "/sys/class/net");
	g_autofree char *target = g_build_filename(SYSFS_VIRTUAL_INTERFACES, name, NULL);

	put_link(&class, name, target);
}

static void put_interfaces(const struct host *host)
{
	bool own = host->fabric->options.own_network;

	if (own)
		put_kernels_interface(host, "lo");
	HOST_PORTS_FOREACH(host, port) {
		if (own && port->device->removed) {
			put_kernels_interface(host, port->interface);
		} else if (own) {
			put_interface(port);
		} else if (!port->device->removed) {
			struct place function = enter_pci_function(port->device);
			struct place network = enter_below(&function, "net");

			put_link(&network, port->interface, "/sys/class/net/lo");
		}
	}
}

/* Links to /dev/null are character devices for stat(); open() never follows them. */
static void put_node(const struct host *host, const struct place *place, const char *name,
		     unsigned int major, unsigned int minor)
{
	struct place nodes = enter(host, "/dev/infiniband");

	put(place, "dev", "%u:%u", major, minor);
	put(place, "uevent", "MAJOR=%u\nMINOR=%u\nDEVNAME=infiniband/%s", major, minor, name);
	put_link(&nodes, name, "/dev/null");
}

static void put_verbs_device(const struct device *device)
{
	g_autofree char *name = g_strdup_printf(UVERBS_NAME, device->position);
	struct place class = enter(device->host, "/sys/class/infiniband_verbs");
	struct place place = enter_class_device(device, "infiniband_verbs", name);

	put(&class, "abi_version", "6");
	put(&place, "abi_version", "%u", UVERBS_DRIVER_ABI);
	put(&place, "ibdev", "%s", device->name);
	put_node(device->host, &place, name, UVERBS_MAJOR, UVERBS_FIRST_MINOR + device->position);
}

static void put_driver_files(const struct host *host, const struct device_driver *driver)
{
	struct place class = driver->per_port ? enter(host, "/sys/class/infiniband_mad")
					      : enter(host, "/sys/class/misc/%s", driver->name);

	put(&class, "abi_version", "%u", driver->abi_version);
	HOST_PORTS_FOREACH(host, port) {
		g_autofree char *name = device_file_name(driver, port);
		struct place place = class;

		if (!name)
			continue;
		if (driver->per_port) {
			place = enter_class_device(port->device, "infiniband_mad", name);
			put(&place, "ibdev", "%s", port->device->name);
			put(&place, "port", "%u", port->number);
		}
		put_node(host, &place, name, driver->major, driver->minor + port_file_number(port));
	}
}

void put_classes(const struct host *host)
{
	MODULES_WITH(host->fabric, module, drivers)
		for (const struct device_driver *const *driver = module->drivers; *driver; driver++)
			put_driver_files(host, *driver);
	put_interfaces(host);
	HOST_DEVICES_FOREACH(host, device) {
		if (device->removed)
			continue;
		put_device(device);
		put_verbs_device(device);
	}
}
