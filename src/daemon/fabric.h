/* The fabric that this daemon serves, and its hosts. */
#pragma once

#include <jansson.h>

#include "ipc/message.h"
#include "subnet/subnet.h"

/* The command line's FABRIC OPTIONS. They do not change while the fabric runs. */
struct fabric_options {
	enum subnet_link link;
	bool embedded_sm;
	bool weak_ordering;
	bool no_shortcut;
	uint64_t seed;	     /* chosen at random unless given */
	const char *capture; /* an absolute path, or NULL */
	const char *wire;    /* the address as typed, or NULL */
};

enum host_state {
	HOST_RUNNING,
	HOST_CRASHED, /* the CPU side is stopped, the adapter side lives */
	HOST_OFF,
};

struct host {
	const char *name;
	unsigned int number; /* from 1 */
	uint32_t address;    /* IPv4, in host byte order */
	struct subnet_node *node;
	enum host_state state;
	bool device_removed;
	uint32_t device_index; /* grows each time that the adapter fails or is removed */
	GQueue clients;	       /* of struct client */

	/* Each module's own. */
	struct adapter *adapter;
	struct cm_host *cm;
	struct umad_host *umad;
	struct host_faults *faults;
	struct host_tree *tree;
	uint64_t *hw_counters;
};

struct fabric {
	const char *name;
	const char *directory; /* also the daemon's working directory */
	struct fabric_options options;
	struct subnet *subnet;
	unsigned int host_count;
	struct host *hosts; /* host N is hosts[N - 1] */
};

extern struct fabric fabric;

/* By name, in any letter case; NULL if there is none. */
struct host *host_find(const char *name);
/* Where programs run unless told, and the one host that --wire connects. */
struct host *host_default(void);
/* By IPv4 address, in host byte order; NULL if there is none. */
struct host *host_at_address(uint32_t address);

/* NULL for a switch. */
static inline struct host *host_of_node(const struct subnet_node *node)
{
	return node->info->type == NODE_HOST ? &fabric.hosts[node->info->index] : NULL;
}

static inline struct host *host_of_port(const struct subnet_port *port)
{
	return host_of_node(port->node);
}

/* NULL if the host has no port of that number. */
static inline struct subnet_port *host_port(const struct host *host, unsigned int number)
{
	return number >= 1 && number <= host->node->info->port_count ? &host->node->ports[number]
								     : NULL;
}

void host_identify(const struct host *host, struct host_identity *identity);
const char *host_state_name(enum host_state state);

/*
 * Moves a host to a state and does all that follows from it. Not for use inside a subnet callback.
 *
 * HOST_CRASHED stops its clients with SIGSTOP and its MAD agents, and holds back requests, new
 * clients and the clean-up after dead ones. HOST_RUNNING undoes that, or powers the host on.
 * HOST_OFF drops its links, calls host_reset, then kills and ends its clients and closes its
 * device files. A reboot is HOST_OFF and then HOST_RUNNING.
 */
void host_set_state(struct host *host, enum host_state state);

/*
 * Pulls the adapter out of a host that has power, or puts it back. Its links drop, and its files
 * leave /sys and /dev. A loss of power puts it back.
 */
void host_set_device_removed(struct host *host, bool removed);
