/* A host has devices, a device has ports, and a port has addresses. */
#pragma once

#include <jansson.h>
#include <net/if.h>

#include "daemon/core/counters.h"
#include "ipc/warden.h"

struct port {
	struct device *device;
	unsigned int number;	    /* from 1, within its device */
	struct subnet_port *subnet; /* its state, and its addresses there: LIDs and GIDs */
	unsigned int index;	  /* within its host: 0 for the first with a cable, then the rest */
	uint32_t address;	  /* IPv4, in host byte order */
	char interface[IFNAMSIZ]; /* the network interface that has the address */
	uint64_t counters[HW_COUNTERS];

	/* Each module's own. */
	struct net_port *net;
	struct ucma_port *ucma;
	GQueue issm_waiters;
};

/* One RDMA adapter of a host, which is one node of the subnet. */
struct device {
	struct host *host;
	unsigned int position; /* in its host, from 0 */
	char name[DEVICE_NAME_SIZE];
	struct subnet_node *node;
	bool removed;
	uint32_t generation; /* grows each time that it fails or is removed */
	unsigned int port_count;
	struct port *ports; /* port N is ports[N - 1] */

	/* Each module's own. */
	struct adapter *adapter;
};

struct host {
	struct fabric *fabric;
	const char *name;
	unsigned int number; /* from 1 */
	enum host_state state;
	GQueue clients; /* of struct client */

	/* About its latest crash or loss of power. */
	struct spared *spared; /* may be NULL */
	json_t *warnings;      /* an array of what could not be stopped or silenced; NULL before the
				  first */
	GQueue stopped; /* of struct signal_target: clients that have been ended, and wait to be
			   killed */
	unsigned int unsettled; /* changes of state that its processes have yet to follow */

	unsigned int device_count;
	struct device *devices;

	/* Each module's own. */
	struct host_tree *tree;
	struct ucma_host *ucma;
	GQueue stand_ins; /* descriptors */
};

#define HOST_DEVICES_FOREACH(host, name)                                                           \
	for (struct device * (name) = (host)->devices;                                             \
	     (name) < (host)->devices + (host)->device_count; (name)++)

/* By name, in any letter case; NULL if there is none. */
struct device *host_find_device(const struct host *host, const char *name);

/* The kernel's number for a device. It is unique in the host, and new after each failure. */
static inline int device_index(const struct device *device)
{
	return (int)((device->generation * HOST_MAX_PORTS + device->position) & INT32_MAX);
}

/* NULL if the device has no port of that number. */
static inline struct port *device_port(const struct device *device, unsigned int number)
{
	return number >= 1 && number <= device->port_count ? &device->ports[number - 1] : NULL;
}

/* The port after `port`, over all the devices of its host; NULL after the last. */
static inline struct port *host_next_port(const struct port *port)
{
	struct device *device = port->device;

	if (port->number < device->port_count)
		return device_port(device, port->number + 1);
	return device + 1 < device->host->devices + device->host->device_count
		       ? device_port(device + 1, 1)
		       : NULL;
}

#define HOST_PORTS_FOREACH(host, name)                                                             \
	for (struct port * (name) = device_port((host)->devices, 1); (name);                       \
	     (name) = host_next_port(name))

unsigned int host_port_count(const struct host *host);
/* NULL if the host has no port of that index. Every host has port 0. */
struct port *host_port(const struct host *host, unsigned int index);

/* The address that the host's name stands for. */
static inline uint32_t host_address(const struct host *host)
{
	return host_port(host, 0)->address;
}

/* These give NULL for a switch and its ports. The last two also take NULL. */

static inline struct device *device_of_node(const struct subnet_node *node)
{
	return node->owner;
}

static inline struct port *port_of(const struct subnet_port *port)
{
	return port && device_of_node(port->node)
		       ? device_port(device_of_node(port->node), port->number)
		       : NULL;
}

static inline struct host *host_behind(const struct subnet_port *port)
{
	return port_of(port) ? port_of(port)->device->host : NULL;
}

void host_identify(const struct host *host, struct host_identity *identity);
const char *host_state_name(enum host_state state);
