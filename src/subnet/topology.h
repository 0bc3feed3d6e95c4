/* The cabling of a fabric: its hosts, switches and links. It does not change once built. */
#pragma once

#include <glib.h>
#include <stddef.h>
#include <stdint.h>

enum {
	TOPOLOGY_MAX_HOSTS = 4096,
	TOPOLOGY_MAX_DEVICES = 8192,	/* of all hosts together */
	TOPOLOGY_MAX_END_PORTS = 32768, /* of those, so that there are LIDs for all */
	TOPOLOGY_MAX_SWITCHES = 1024,
	TOPOLOGY_MAX_PORTS = 254, /* of a switch */
	TOPOLOGY_MAX_DEVICE_PORTS = 8,
	TOPOLOGY_MAX_HOST_PORTS = 16,	/* over all its devices, and so the most devices too */
	TOPOLOGY_MAX_TEXT = 16 << 20,	/* bytes in a topology file */
	TOPOLOGY_NAME_SIZE = 64,	/* with the NUL */
	TOPOLOGY_DESCRIPTION_SIZE = 65, /* NodeDescription and a NUL */
};

/* The values are NodeInfo's. A NODE_HOST is one device of a host. */
enum node_type {
	NODE_HOST = 1,
	NODE_SWITCH = 2,
};

enum link_speed {
	SPEED_SDR,
	SPEED_DDR,
	SPEED_QDR,
	SPEED_FDR,
	SPEED_EDR,
	SPEED_HDR,
	SPEED_NDR,
	SPEED_COUNT,
};

struct link_rate {
	uint8_t lanes; /* 1, 2, 4, 8 or 12 */
	enum link_speed speed;
};

struct topology_port {
	uint64_t guid;		    /* all ports of a switch have the GUID of its port 0 */
	struct topology_node *peer; /* NULL without a cable */
	uint8_t peer_port;
	struct link_rate rate;
	uint16_t lid; /* what the embedded SM gives the port if it is free; 0 for no wish */
};

/* GUIDs are in host byte order throughout subnet/. */
struct topology_node {
	enum node_type type;
	unsigned int index; /* in topology.nodes */
	/*
	 * That of a switch, or of a host with one device; else "HOST/DEVICE". Each part has only
	 * letters, digits, '-', '_' and '.'. Unique whatever the letter case.
	 */
	char name[2 * TOPOLOGY_NAME_SIZE];
	/* A switch has none of the next four. */
	char host_name[TOPOLOGY_NAME_SIZE];
	char device_name[TOPOLOGY_NAME_SIZE]; /* see topology_name_devices() */
	unsigned int host_number;	      /* from 1 */
	unsigned int position;		      /* among the devices of its host, from 0 */
	char description[TOPOLOGY_DESCRIPTION_SIZE];
	uint64_t guid;
	uint64_t system_guid;
	uint32_t vendor_id;
	uint16_t device_id;
	uint8_t port_count;
	struct topology_port ports[]; /* 0 to port_count; a host has no port 0 */
};

struct topology {
	unsigned int host_count; /* at least 1 */
	unsigned int device_count;
	unsigned int node_count;
	struct topology_node **nodes; /* the devices, host by host, and then the switches */
};

struct topology_error {
	unsigned int line; /* 0 if no one line is to blame */
	char cause[256];
};

/*
 * Hosts h1 to hN, each with `rails` times `adapters` devices of one port. A rail is a network with
 * no cable to the others, and has `adapters` devices of each host. Up to 36 devices are on the
 * ports of one switch, in order; more make a two-level fat tree. The limits above must hold.
 */
struct topology *topology_generate(unsigned int hosts, unsigned int rails, unsigned int adapters);

static inline struct topology *topology_default(unsigned int hosts)
{
	return topology_generate(hosts, 1, 1);
}

/*
 * Reads what ibnetdiscover prints and ibsim reads. Hosts are numbered in the order of their
 * names. Returns NULL and fills `error` if the text is wrong.
 */
struct topology *topology_parse(const char *text, size_t length, struct topology_error *error);

void topology_free(struct topology *topology);

/*
 * Completes the names, once. Each device whose description gave it no name gets the first of the
 * `defaults` that no device of its host has. Those are TOPOLOGY_MAX_HOST_PORTS names and a NULL.
 */
void topology_name_devices(struct topology *topology, char *const *defaults);

/* A switch, "HOST/DEVICE", or a host's first device, in any letter case; or NULL. */
const struct topology_node *topology_find(const struct topology *topology, const char *name);

/*
 * Where programs run unless told: the first host, passing over SHARP's aggregation nodes. Those
 * are parts of switches, which a dump lists as adapters.
 */
const struct topology_node *topology_default_host(const struct topology *topology);

/* Appends the text that topology_parse() reads back. Equal fabrics give equal text. */
void topology_print(const struct topology *topology, GString *out);

/* "EDR" */
const char *link_speed_name(enum link_speed speed);
/* The nominal rate in Mb/s, as sysfs gives it: 100000 for 4xEDR. */
unsigned int link_rate_mbps(struct link_rate rate);
/* active_width and active_speed of struct ibv_port_attr. */
uint8_t link_rate_verbs_width(struct link_rate rate);
uint8_t link_rate_verbs_speed(struct link_rate rate);
