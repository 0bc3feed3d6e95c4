/* What the makers and printers of topologies share. */
#pragma once

#include <stdbool.h>

#include "subnet/topology.h"

/* Where the GUIDs of hosts that have none come from. */
#define HOST_GUIDS 0x0277650000000000ULL

enum {
	LID_UNICAST_LAST = 0xbfff,
};

#define LINK_RATE_DEFAULT ((struct link_rate){ 4, SPEED_EDR })

struct topology_node *topology_node_new(enum node_type type, unsigned int port_count);
void topology_connect(struct topology_node *a, unsigned int a_port, struct topology_node *b,
		      unsigned int b_port, struct link_rate rate);

/*
 * Takes over nodes that are in their final order. Devices have their host_number, and switches and
 * the first device of each host have their name. Makes up the GUIDs and LIDs that are 0.
 */
struct topology *topology_assemble(GPtrArray *nodes);

/* How a running fabric differs from its plan. */
struct topology_state {
	uint16_t (*lid)(const void *context, const struct topology_node *node, unsigned int port);
	bool (*is_down)(const void *context, const struct topology_node *node, unsigned int port);
	const void *context;
};

void topology_print_state(const struct topology *topology, const struct topology_state *state,
			  GString *out);
