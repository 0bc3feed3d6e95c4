#include "daemon/sysfs/pci.h"

#include <inttypes.h>
#include <linux/pci_regs.h>
#include <unistd.h>

#define NUMA_NODES "/sys/devices/system/node"
#define BUS DEVICE_PCI_DOMAIN "%02x"
#define ROOT "/sys/devices/pci" BUS
#define ROOT_PORT BUS ":01.0"
#define ADAPTER BUS ":00.0"

enum {
	CLASS_ETHERNET = 0x020000,
	CLASS_INFINIBAND = 0x020700,
	CLASS_BRIDGE = 0x060400,
	/* Those of QEMU's generic root port, for which no program has a quirk. */
	ROOT_PORT_VENDOR = 0x1b36,
	ROOT_PORT_DEVICE = 0x000c,
};

struct function {
	uint16_t vendor, id;
	uint32_t class;
	const char *driver;
};

static unsigned int root_bus(const struct device *device)
{
	return 2 * device->position;
}

static unsigned int own_bus(const struct device *device)
{
	return root_bus(device) + 1;
}

struct place enter_pci_function(const struct device *device)
{
	return enter(device->host, ROOT "/" ROOT_PORT "/" ADAPTER, root_bus(device),
		     root_bus(device), own_bus(device));
}

/* The directory of a member of a class, which lies in that of its parent. */
static struct place enter_member(const struct host *host, const struct place *parent,
				 const char *class, const char *name)
{
	struct place list = enter(host, "/sys/class/%s", class);
	struct place place = enter_below(parent, "%s/%s", class, name);

	put_link_within(&place, "device", parent->path);
	put_link_within(&place, "subsystem", list.path);
	put_link_within(&list, name, place.path);
	return place;
}

struct place enter_class_device(const struct device *device, const char *class, const char *name)
{
	struct place function = enter_pci_function(device);

	return enter_member(device->host, &function, class, name);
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

/* The header of its configuration space, which is all that Linux shows to a plain user. */
static void put_config(const struct place *place, const struct device *device,
		       const struct function *function)
{
	uint32_t words[PCI_STD_HEADER_SIZEOF / 4] = {
		[PCI_VENDOR_ID / 4] = (uint32_t)function->id << 16 | function->vendor,
		[PCI_COMMAND / 4] = PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER,
		[PCI_CLASS_REVISION / 4] = function->class << 8,
	};

	if (function->class == CLASS_BRIDGE) {
		words[PCI_HEADER_TYPE / 4] = PCI_HEADER_TYPE_BRIDGE << 16;
		words[PCI_PRIMARY_BUS / 4] =
			own_bus(device) << 16 | own_bus(device) << 8 | root_bus(device);
	} else {
		words[PCI_SUBSYSTEM_VENDOR_ID / 4] = function->vendor;
	}
	for (size_t i = 0; i < G_N_ELEMENTS(words); i++)
		words[i] = GUINT32_TO_LE(words[i]);
	put_bytes(place, "config", words, sizeof(words));
}

/* Nothing is at these addresses. ibdev2netdev tells adapters apart by them. */
static void put_resources(const struct place *place, const struct device *device, bool has_memory)
{
	const uint64_t first = 0x3ff000000000, size = 32 << 20, prefetchable_64_bits = 0x14220c;
	uint64_t start = first + device->position * size;
	g_autoptr(GString) text = g_string_new(NULL);

	for (unsigned int i = 0; i <= PCI_STD_NUM_BARS; i++) {
		bool used = has_memory && !i;

		g_string_append_printf(text, "0x%016" PRIx64 " 0x%016" PRIx64 " 0x%016" PRIx64 "\n",
				       used ? start : 0, used ? start + size - 1 : 0,
				       used ? prefetchable_64_bits : 0);
	}
	put_bytes(place, "resource", text->str, text->len);
}

static void put_ids(const struct place *place, const char *address, const struct function *function)
{
	unsigned int vendor = function->vendor, id = function->id, class = function->class;
	g_autofree char *alias =
		g_strdup_printf("pci:v%08Xd%08Xsv%08Xsd00000000bc%02Xsc%02Xi00", vendor, id, vendor,
				class >> 16, class >> 8 & 0xff);

	put(place, "vendor", "0x%04x", vendor);
	put(place, "device", "0x%04x", id);
	put(place, "subsystem_vendor", "0x%04x", vendor);
	put(place, "subsystem_device", "0x0000");
	put(place, "class", "0x%06x", class);
	put(place, "revision", "0x00");
	put(place, "modalias", "%s", alias);
	put(place, "uevent",
	    "DRIVER=%s\nPCI_CLASS=%X\nPCI_ID=%04X:%04X\nPCI_SUBSYS_ID=%04X:0000\n"
	    "PCI_SLOT_NAME=%s\nMODALIAS=%s",
	    function->driver, class, vendor, id, vendor, address, alias);
}

/* The driver's directory is not in /sys/bus, where the machine may have a real one of that name. */
static void put_function(const struct place *place, const struct device *device,
			 const struct function *function)
{
	const char *address = strrchr(place->path, '/') + 1;
	struct place functions = enter(device->host, SYSFS_PCI_FUNCTIONS);
	struct place driver =
		enter(device->host, ROOT "/drivers/%s", root_bus(device), function->driver);

	put_ids(place, address, function);
	put_config(place, device, function);
	put_resources(place, device, function->class != CLASS_BRIDGE);
	put(place, "enable", "1");
	put(place, "irq", "0");
	put(place, "current_link_speed", "16.0 GT/s PCIe");
	put(place, "current_link_width", "16");
	put(place, "max_link_speed", "16.0 GT/s PCIe");
	put(place, "max_link_width", "16");
	if (!put_numa_node(place, device))
		put_cpus(place);
	put_link_within(place, "subsystem", "/sys/bus/pci");
	put_link_within(place, "driver", driver.path);
	put_link_within(&driver, address, place->path);
	put_link_within(&functions, address, place->path);
}

static void put_bus(const struct host *host, const struct place *bridge, unsigned int number)
{
	g_autofree char *name = g_strdup_printf(BUS, number);

	enter_member(host, bridge, "pci_bus", name);
}

void put_pci(const struct device *device)
{
	const struct fabric *fabric = device->host->fabric;
	const struct topology_node *node = device->node->info;
	struct place root = enter(device->host, ROOT, root_bus(device));
	struct place root_port = enter_below(&root, ROOT_PORT, root_bus(device));

	put_bus(device->host, &root, root_bus(device));
	put_bus(device->host, &root_port, own_bus(device));
	put_function(
		&root_port, device,
		&(struct function){ ROOT_PORT_VENDOR, ROOT_PORT_DEVICE, CLASS_BRIDGE, "pcieport" });
	if (device->removed)
		return;

	struct place place = enter_pci_function(device);

	put_function(&place, device,
		     &(struct function){ profile_pci_vendor(node->vendor_id), node->device_id,
					 fabric_is_roce(fabric) ? CLASS_ETHERNET : CLASS_INFINIBAND,
					 profile_pci_driver(&fabric->profile) });
}
