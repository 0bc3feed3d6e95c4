/*
 * Each host's /sys and /dev, as plain files. The preload library leads programs to them, and with
 * --net own `weft run` also mounts those of /sys. A host's tree is made when it is first needed,
 * and from then on follows its ports.
 */
#include "daemon/sysfs/tree.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "daemon/model/device_files.h"
#include "ipc/directory.h"
#include "ipc/own_network.h"

#define CLASS "sys/class/infiniband/%s"				 /* of a device, by its name */
#define PCI "sys/devices/" DEVICE_PCI_BUS "/" DEVICE_PCI_ADDRESS /* of a device, by its slot */
#define NUMA_NODES "/sys/devices/system/node"

struct host_tree {
	GHashTable *written; /* each file's text, by its path */
	bool complete;	     /* every directory and file has been made */
	int error;	     /* the first since it was cleared */
};

/* A directory of a host's tree. */
struct place {
	struct host_tree *tree;
	char path[256];
};

static void note_failure(struct host_tree *tree)
{
	if (!tree->error)
		tree->error = -errno;
	tree->complete = false;
}

static G_GNUC_PRINTF(2, 3) struct place enter(const struct host *host, const char *format, ...)
{
	struct place place = { .tree = host->tree };
	int length = snprintf(place.path, sizeof(place.path), FABRIC_TREES "/%s/", host->name);
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(place.path + length, sizeof(place.path) - length, format, arguments);
	va_end(arguments);
	if (!host->tree->complete && g_mkdir_with_parents(place.path, 0755))
		note_failure(host->tree);
	return place;
}

/* A reader sees the old text or the new, never a part. */
static bool replace_file(const char *path, const char *text)
{
	static const char scratch[] = "next-attribute";
	int fd = open(scratch, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0444);

	if (fd < 0)
		return false;

	bool done = dprintf(fd, "%s\n", text) > 0 && !rename(scratch, path);
	int cause = errno;

	close(fd);
	if (!done)
		unlink(scratch);
	errno = cause;
	return done;
}

static G_GNUC_PRINTF(3, 4) void put(const struct place *place, const char *name, const char *format,
				    ...)
{
	g_autofree char *path = g_strconcat(place->path, "/", name, NULL);
	va_list arguments;

	va_start(arguments, format);
	g_autofree char *text = g_strdup_vprintf(format, arguments);
	va_end(arguments);
	if (!g_strcmp0(g_hash_table_lookup(place->tree->written, path), text))
		return;
	if (replace_file(path, text))
		g_hash_table_replace(place->tree->written, g_steal_pointer(&path),
				     g_steal_pointer(&text));
	else
		note_failure(place->tree);
}

static void put_link(const struct place *place, const char *name, const char *target)
{
	g_autofree char *path = g_strconcat(place->path, "/", name, NULL);

	if (symlink(target, path) && errno != EEXIST)
		note_failure(place->tree);
}

static unsigned int slot_of(const struct device *device)
{
	return device->position + 1;
}

/* The `device` link, from a directory that is `up` below /sys. */
static void put_pci_link(const struct place *place, const char *up, const struct device *device)
{
	g_autofree char *target = g_strdup_printf(
		"%s/devices/" DEVICE_PCI_BUS "/" DEVICE_PCI_ADDRESS, up, slot_of(device));

	put_link(place, "device", target);
}

/* As the kernel prints GUIDs and GIDs: groups of two bytes between colons. */
static void put_groups(const struct place *place, const char *name, const void *bytes, size_t size)
{
	g_autoptr(GString) text = g_string_new(NULL);

	for (size_t i = 0; i < size; i++)
		g_string_append_printf(text, "%s%02x", i && i % 2 == 0 ? ":" : "",
				       ((const uint8_t *)bytes)[i]);
	put(place, name, "%s", text->str);
}

static void put_tables(const struct host *host, const struct subnet_port *port)
{
	bool roce = fabric_is_roce(host->fabric);
	struct place gids =
		enter(host, CLASS "/ports/%u/gids", port_of(port)->device->name, port->number);
	struct place types = enter(host, CLASS "/ports/%u/gid_attrs/types",
				   port_of(port)->device->name, port->number);
	struct place devices = enter(host, CLASS "/ports/%u/gid_attrs/ndevs",
				     port_of(port)->device->name, port->number);
	struct place pkeys =
		enter(host, CLASS "/ports/%u/pkeys", port_of(port)->device->name, port->number);
	char index[16];

	for (unsigned int i = 0; i < port->gid_count; i++) {
		snprintf(index, sizeof(index), "%u", i);
		put_groups(&gids, index, port->gids[i].raw, sizeof(struct gid));
		put(&types, index, "%s", roce ? "RoCE v2" : "IB/RoCE v1");
		put(&devices, index, "%s", port_of(port)->interface);
	}
	for (unsigned int i = 0; i < (roce ? 1 : SUBNET_PKEYS); i++) {
		snprintf(index, sizeof(index), "%u", i);
		put(&pkeys, index, "0x%04x", port->pkeys[i]);
	}
}

static void put_port(const struct host *host, const struct subnet_port *port)
{
	static const char *const states[] = {
		[IBV_PORT_DOWN] = "DOWN",
		[IBV_PORT_INIT] = "INIT",
		[IBV_PORT_ARMED] = "ARMED",
		[IBV_PORT_ACTIVE] = "ACTIVE",
	};
	static const char *const physical_states[] = {
		[PHYSICAL_POLLING] = "Polling",
		[PHYSICAL_DISABLED] = "Disabled",
		[PHYSICAL_LINK_UP] = "LinkUp",
	};
	struct place place =
		enter(host, CLASS "/ports/%u", port_of(port)->device->name, port->number);

	put_tables(host, port);
	put(&place, "lid", "0x%x", port->lid);
	put(&place, "lid_mask_count", "%u", port->lmc);
	put(&place, "sm_lid", "0x%x", port->sm_lid);
	put(&place, "sm_sl", "%u", port->sm_sl);
	put(&place, "cap_mask", "0x%08x", port->capabilities);
	put(&place, "rate", "%g Gb/sec (%uX %s)", link_rate_mbps(port->rate) / 1000.0,
	    port->rate.lanes, link_speed_name(port->rate.speed));
	put(&place, "link_layer", "%s", fabric_is_roce(host->fabric) ? "Ethernet" : "InfiniBand");
	put(&place, "phys_state", "%u: %s", port->physical_state,
	    physical_states[port->physical_state]);
	put(&place, "state", "%u: %s", port->state, states[port->state]);
}

static void put_counters(const struct host *host, const struct port *port)
{
	/* The kernel has these too, for faults that weft's links do not have. */
	static const char *const always_zero[] = {
		"VL15_dropped",	       "excessive_buffer_overrun_errors",
		"link_error_recovery", "local_link_integrity_errors",
		"port_xmit_wait",      "port_rcv_remote_physical_errors",
		"symbol_error",
	};
	struct place place =
		enter(host, CLASS "/ports/%u/counters", port->device->name, port->number);
	struct place hardware =
		enter(host, CLASS "/ports/%u/hw_counters", port->device->name, port->number);

	for (size_t i = 0; i < G_N_ELEMENTS(always_zero); i++)
		put(&place, always_zero[i], "0");
	for (enum port_counter i = 0; i < COUNTER_COUNT; i++)
		if (port_counter_name(i))
			put(&place, port_counter_name(i), "%" PRIu64,
			    port_counter_value(i, port->subnet));
	for (enum hw_counter i = 0; i < HW_COUNTERS; i++)
		put(&hardware, hw_counter_name(i), "%" PRIu64, port->counters[i]);
}

/* The adapter is equally near to every CPU. */
static void put_cpus(const struct place *place)
{
	unsigned int count = sysconf(_SC_NPROCESSORS_CONF);
	g_autoptr(GString) mask = g_string_new(NULL);

	g_string_printf(mask, "%x", UINT32_MAX >> (31 - (count - 1) % 32));
	for (unsigned int i = 32; i < count; i += 32)
		g_string_append(mask, ",ffffffff");
	put(place, "local_cpus", "%s", mask->str);
	put(place, "local_cpulist", "0-%u", count - 1);
	put(place, "numa_node", "-1");
}

/* The text of a file about one of the machine's NUMA nodes, to be freed; NULL if it has none. */
static char *read_numa_node(unsigned int node, const char *name)
{
	g_autofree char *path = g_strdup_printf(NUMA_NODES "/node%u/%s", node, name);
	char *text;

	return g_file_get_contents(path, &text, NULL, NULL) ? g_strchomp(text) : NULL;
}

/*
 * Several adapters are shared out among the machine's NUMA nodes that have CPUs, which are the ones
 * that a program can bind to. False for a lone adapter, and if the machine names no nodes.
 */
static bool put_numa_node(const struct place *place, const struct device *device)
{
	unsigned int count = 0;

	for (char *cpus; (cpus = read_numa_node(count, "cpulist")); count++) {
		bool empty = !*cpus;

		g_free(cpus);
		if (empty)
			break;
	}

	unsigned int node = device->position * count / device->host->device_count;
	g_autofree char *list = read_numa_node(node, "cpulist");
	g_autofree char *mask = read_numa_node(node, "cpumap");

	if (device->host->device_count == 1 || !count || !list || !mask)
		return false;
	put(place, "local_cpus", "%s", mask);
	put(place, "local_cpulist", "%s", list);
	put(place, "numa_node", "%u", node);
	return true;
}

static void put_pci_device(const struct device *device)
{
	const struct host *host = device->host;
	struct place place = enter(host, PCI, slot_of(device));
	struct place adapters = enter(host, PCI "/infiniband", slot_of(device));
	g_autofree char *class = g_strconcat("../../../../class/infiniband/", device->name, NULL);

	put(&place, "vendor", "0x%04x", device->node->info->vendor_id & 0xffff);
	put(&place, "device", "0x%04x", device->node->info->device_id);
	put(&place, "class", "0x020700");
	put(&place, "current_link_speed", "16.0 GT/s PCIe");
	put(&place, "current_link_width", "16");
	put(&place, "max_link_speed", "16.0 GT/s PCIe");
	put(&place, "max_link_width", "16");
	if (!put_numa_node(&place, device))
		put_cpus(&place);
	put_link(&adapters, device->name, class);
}

static void put_device(const struct device *device)
{
	const struct host *host = device->host;
	const struct topology_node *node = device->node->info;
	const struct profile_identity *identity = &host->fabric->profile.identity;
	struct place place = enter(host, CLASS, device->name);

	put(&place, "node_type", "1: CA");
	put(&place, "node_desc", "%s", node->description);
	put_groups(&place, "node_guid", &(uint64_t){ GUINT64_TO_BE(node->guid) }, 8);
	put_groups(&place, "sys_image_guid", &(uint64_t){ GUINT64_TO_BE(node->system_guid) }, 8);
	put(&place, "fw_ver", "%s", identity->firmware);
	put(&place, "hw_rev", "0x%x", identity->hardware_version);
	put(&place, "hca_type", "%s", identity->model);
	put(&place, "board_id", "%s", identity->board_id);
	put_pci_link(&place, "../../..", device);
	put_pci_device(device);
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
	const struct host *host = port->device->host;
	struct place place = enter(host, PCI "/net/%s", slot_of(port->device), port->interface);

	for (size_t i = 0; i < G_N_ELEMENTS(kernels); i++) {
		g_autofree char *target = g_build_filename(SYSFS_VIRTUAL_INTERFACES,
							   port->interface, kernels[i], NULL);

		put_link(&place, kernels[i], target);
	}
	put_link(&place, "iflink", "ifindex");
	put_pci_link(&place, "../../../../..", port->device);
	put_link(&place, "subsystem", "/sys/class/net");
	put(&place, "dev_port", "%u", port->number - 1);
	put(&place, "speed", "%u", link_rate_mbps(port->subnet->rate));
}

static void put_own_interfaces(const struct host *host)
{
	struct place class = enter(host, "sys/class/net");

	put_link(&class, "lo", SYSFS_VIRTUAL_INTERFACES "/lo");
	HOST_PORTS_FOREACH(host, port) {
		g_autofree char *target =
			port->device->removed
				? g_build_filename(SYSFS_VIRTUAL_INTERFACES, port->interface, NULL)
				: g_strdup_printf("/" PCI "/net/%s", slot_of(port->device),
						  port->interface);

		if (!port->device->removed)
			put_interface(port);
		put_link(&class, port->interface, target);
	}
}

static void put_interfaces(const struct host *host)
{
	if (host->fabric->options.own_network) {
		put_own_interfaces(host);
		return;
	}
	HOST_PORTS_FOREACH(host, port) {
		if (port->device->removed)
			continue;

		struct place network = enter(host, PCI "/net", slot_of(port->device));

		put_link(&network, port->interface, "/sys/class/net/lo");
	}
}

static void put_verbs_device(const struct device *device)
{
	const struct host *host = device->host;
	g_autofree char *name = g_strdup_printf("uverbs%u", device->position);
	struct place class = enter(host, "sys/class/infiniband_verbs");
	struct place place = enter(host, "sys/class/infiniband_verbs/%s", name);
	struct place nodes = enter(host, "dev/infiniband");

	put(&class, "abi_version", "6");
	put(&place, "abi_version", "1");
	put(&place, "ibdev", "%s", device->name);
	put(&place, "dev", "231:%u", 192 + device->position);
	put_pci_link(&place, "../../..", device);
	put_link(&nodes, name, "/dev/null");
}

/* Links to /dev/null are character devices for stat(); open() never follows them. */
static void put_driver_files(const struct host *host, const struct device_driver *driver)
{
	struct place nodes = enter(host, "dev/infiniband");

	HOST_PORTS_FOREACH(host, port) {
		g_autofree char *name = device_file_name(driver, port);

		if (!name)
			continue;

		struct place place = enter(host, "sys/class/%s/%s",
					   driver->per_port ? "infiniband_mad" : "misc", name);

		put_link(&nodes, name, "/dev/null");
		put(&place, "dev", "%u:%u", driver->major, driver->minor + port_file_number(port));
		if (driver->per_port) {
			put(&place, "ibdev", "%s", port->device->name);
			put(&place, "port", "%u", port->number);
		}
	}
}

/*
 * UCX and NCCL take processes with one boot id for neighbours, and would join them by shared
 * memory, past the fabric. Host 1 keeps the machine's.
 */
static void put_boot_id(const struct host *host)
{
	enum {
		KEPT = 28
	}; /* all but the last 32 bits */
	struct place place = enter(host, "proc/sys/kernel/random");
	g_autofree char *id = NULL;
	gsize length;

	if (g_file_get_contents("/proc/sys/kernel/random/boot_id", &id, &length, NULL) &&
	    length > KEPT)
		put(&place, "boot_id", "%.*s%08lx", KEPT, id,
		    strtoul(id + KEPT, NULL, 16) ^ (host->number - 1));
}

static void put_host(const struct host *host)
{
	struct place mad = enter(host, "sys/class/infiniband_mad");
	struct place cm = enter(host, "sys/class/misc/rdma_cm");

	put(&mad, "abi_version", "5");
	put(&cm, "abi_version", "4");
	for (const char *const *root = sysfs_roots; *root; root++)
		enter(host, "%s", *root);
	if (!host->tree->complete)
		put_boot_id(host);
	MODULES_WITH(host->fabric, module, drivers)
		for (const struct device_driver *const *driver = module->drivers; *driver; driver++)
			put_driver_files(host, *driver);
	put_interfaces(host);
	HOST_DEVICES_FOREACH(host, device) {
		if (device->removed)
			continue;
		put_device(device);
		put_verbs_device(device);
		for (unsigned int i = 0; i < device->port_count; i++)
			put_port(host, device->ports[i].subnet);
	}
}

/* Writes what the tree lacks, and fresh counters if they are asked for. 0 or a negative errno. */
static int update(const struct host *host, bool counters)
{
	struct host_tree *tree = host->tree;

	tree->error = 0;
	if (!tree->complete)
		put_host(host);
	if (!tree->complete || counters) {
		MODULES_CALL(host->fabric, harvest_counters, host->fabric);
		HOST_PORTS_FOREACH(host, port)
			if (!port->device->removed)
				put_counters(host, port);
	}
	tree->complete = !tree->error;
	return tree->error;
}

int tree_prepare(struct host *host, bool counters)
{
	if (!host->tree) {
		host->tree = g_new0(struct host_tree, 1);
		host->tree->written =
			g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
	}
	return update(host, counters);
}

int tree_serve(struct fabric *fabric, const struct tree_request *request)
{
	g_autofree char *name = g_strndup(request->host, sizeof(request->host));
	struct host *host = host_find(fabric, name);

	return host ? tree_prepare(host, request->counters) : -ENODEV;
}

static void port_changed(struct port *port, unsigned int changes)
{
	const struct host *host = port->device->host;

	if (host->tree && !port->device->removed)
		put_port(host, port->subnet);
}

static void device_changed(struct device *device)
{
	const struct host *host = device->host;

	if (!host->tree)
		return;
	/* The roots themselves stay, since programs may have them mounted. */
	for (const char *const *root = sysfs_roots; *root; root++)
		directory_empty(enter(host, "%s", *root).path);
	directory_empty(enter(host, "dev").path);
	g_hash_table_remove_all(host->tree->written);
	host->tree->complete = false;
	update(host, false);
}

/* The files go with the fabric's directory. */
static void stop(struct fabric *fabric)
{
	for (struct host *host = fabric->hosts; host < fabric->hosts + fabric->host_count; host++) {
		if (host->tree)
			g_hash_table_unref(host->tree->written);
		g_clear_pointer(&host->tree, g_free);
	}
}

const struct module sysfs_module = {
	.stop = stop,
	.device_changed = device_changed,
	.port_changed = port_changed,
};
