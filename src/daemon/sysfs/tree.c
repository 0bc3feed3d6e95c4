/*
 * Each host's /sys and /dev, as plain files. The preload library leads programs to them, and with
 * --net own `weft run` also mounts those of /sys. A host's tree is made when it is first needed,
 * and from then on follows its ports.
 */
#include "daemon/sysfs/tree.h"

#include <errno.h>
#include <unistd.h>

#include "daemon/sysfs/classes.h"
#include "daemon/sysfs/pci.h"
#include "daemon/sysfs/ports.h"
#include "ipc/own_network.h"

/*
 * UCX and NCCL take processes with one boot id for neighbours, and would join them by shared
 * memory, past the fabric. Host 1 keeps the machine's.
 */
static void put_boot_id(const struct host *host)
{
	enum {
		KEPT = 28
	}; /* all but the last 32 bits */
	struct place place = enter(host, "/proc/sys/kernel/random");
	g_autofree char *id = NULL;
	gsize length;

	if (g_file_get_contents("/proc/sys/kernel/random/boot_id", &id, &length, NULL) &&
	    length > KEPT)
		put(&place, "boot_id", "%.*s%08lx", KEPT, id,
		    strtoul(id + KEPT, NULL, 16) ^ (host->number - 1));
}

/* Real adapters stay hidden, and so do those of a fabric that this one runs in. */
static bool is_hidden(const char *name, const char *path, bool is_link)
{
	g_autofree char *adapters = g_build_filename(path, "infiniband", NULL);

	return g_str_has_prefix(name, "infiniband") || strstr(name, DEVICE_PCI_DOMAIN) ||
	       (is_link && !access(adapters, F_OK));
}

/* Adds a link for each entry that the machine has in the same directory, unless the host has one.
 */
static void put_machines(const struct host *host, const char *directory)
{
	struct place place = enter(host, "%s", directory);
	g_autoptr(GDir) entries = g_dir_open(directory, 0, NULL);

	for (const char *name; entries && (name = g_dir_read_name(entries));) {
		g_autofree char *path = g_build_filename(directory, name, NULL);
		g_autofree char *target = g_file_read_link(path, NULL);

		if (!place_has(&place, name) && !is_hidden(name, path, target))
			put_link(&place, name, target ?: path);
	}
}

static void put_host(const struct host *host)
{
	/* Programs list these, or the links in those lead through them. Each is before its parent.
	 */
	static const char *const shared[] = {
		"/sys/class/misc",   "/sys/class/pci_bus", "/sys/class",
		SYSFS_PCI_FUNCTIONS, "/sys/bus/pci",	   "/sys/devices",
	};

	/* These stay even when they are empty, since programs may have them mounted. */
	for (const char *const *root = sysfs_roots; *root; root++)
		if (host->fabric->options.own_network || !g_str_equal(*root, "/sys/class/net"))
			enter(host, "%s", *root);
	put_boot_id(host);
	HOST_DEVICES_FOREACH(host, device)
		put_pci(device);
	put_classes(host);
	for (size_t i = 0; i < G_N_ELEMENTS(shared); i++)
		put_machines(host, shared[i]);
}

/* Writes what the tree lacks, and fresh counters if they are asked for. 0 or a negative errno. */
static int update(const struct host *host, bool counters)
{
	struct host_tree *tree = host->tree;
	bool whole = !tree->complete;

	tree->error = 0;
	if (whole) {
		files_begin_pass(tree);
		put_host(host);
	}
	if (whole || counters) {
		MODULES_CALL(host->fabric, harvest_counters, host->fabric);
		HOST_PORTS_FOREACH(host, port)
			if (!port->device->removed)
				put_counters(port);
	}
	if (whole && !tree->error)
		files_sweep(tree, "/");
	tree->complete = !tree->error;
	return tree->error;
}

int tree_prepare(struct host *host, bool counters)
{
	if (!host->tree)
		host->tree = files_new(host);
	return update(host, counters);
}

int tree_serve(struct fabric *fabric, const struct tree_request *request)
{
	g_autofree char *name = g_strndup(request->host, sizeof(request->host));
	struct host *host = host_find(fabric, name);

	return host ? tree_prepare(host, request->counters) : -ENODEV;
}

/* Only the table of GIDs can lose files. */
static void port_changed(struct port *port, unsigned int changes)
{
	struct host_tree *tree = port->device->host->tree;

	if (!tree || port->device->removed)
		return;
	files_begin_pass(tree);

	struct place place = put_port(port);
	g_autofree char *gids = g_strconcat(place.path, "/gid", NULL);

	files_sweep(tree, gids);
}

static void device_changed(struct device *device)
{
	const struct host *host = device->host;

	if (!host->tree)
		return;
	host->tree->complete = false;
	update(host, false);
}

/* The files go with the fabric's directory. */
static void stop(struct fabric *fabric)
{
	for (struct host *host = fabric->hosts; host < fabric->hosts + fabric->host_count; host++)
		g_clear_pointer(&host->tree, files_free);
}

const struct module sysfs_module = {
	.stop = stop,
	.device_changed = device_changed,
	.port_changed = port_changed,
};
