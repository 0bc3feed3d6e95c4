/* Follows packets through links and switches, and counts them on the way. */
#include "subnet/private.h"

enum {
	FAR_AWAY = UINT16_MAX,
};

/* A packet on its way. */
struct walk {
	struct subnet_traffic traffic;
	uint16_t pkey;
	enum lane lane;
	bool multicast;
	const struct address *address; /* on RoCE */
};

const char *drop_cause_text(enum drop_cause cause)
{
	static const char *const texts[] = {
		[DROP_NONE] = "the packet arrived",
		[DROP_PORT_NOT_ACTIVE] = "no subnet manager has made the port Active",
		[DROP_LINK_DOWN] = "the link is down",
		[DROP_NO_ROUTE] = "the switch has no route to the destination",
		[DROP_WRONG_ADDRESS] = "the port does not have the destination address",
		[DROP_PARTITION] = "the switch port is not in the packet's partition",
		[DROP_LOOP] = "the forwarding tables make a loop",
		[DROP_UNKNOWN_GID] = "no host has the destination GID",
		[DROP_NO_SOURCE_GID] =
			"the sender's sgid_index names an entry that has left the GID table",
		[DROP_TOO_LONG] = "the packet is longer than the link's MTU",
		[DROP_NOT_ROUTABLE] = "routers pass no link-local or v1 GID; use IPv4 on RoCE v2",
		[DROP_HOP_LIMIT] = "the packet's hop_limit has run out",
	};

	return texts[cause];
}

static struct subnet_route drop(const struct walk *walk, struct subnet_port *port,
				enum drop_cause cause, enum port_counter counter)
{
	port->counters[counter] += walk->traffic.packets;
	return (struct subnet_route){ cause, port };
}

static void count_sent(const struct walk *walk, struct subnet_port *port)
{
	port->counters[COUNTER_XMIT_BYTES] += walk->traffic.bytes;
	port->counters[COUNTER_XMIT_PACKETS] += walk->traffic.packets;
	port->counters[walk->multicast ? COUNTER_MULTICAST_XMIT_PACKETS
				       : COUNTER_UNICAST_XMIT_PACKETS] += walk->traffic.packets;
}

static void count_received(const struct walk *walk, struct subnet_port *port)
{
	port->counters[COUNTER_RCV_BYTES] += walk->traffic.bytes;
	port->counters[COUNTER_RCV_PACKETS] += walk->traffic.packets;
	port->counters[walk->multicast ? COUNTER_MULTICAST_RCV_PACKETS
				       : COUNTER_UNICAST_RCV_PACKETS] += walk->traffic.packets;
}

void subnet_port_count_outside(struct subnet_port *port, bool sent, uint64_t bytes)
{
	(sent ? count_sent : count_received)(&(struct walk){ .traffic = { 1, bytes } }, port);
}

static enum drop_cause state_fault(const struct walk *walk, const struct subnet_port *port)
{
	if (port->state == IBV_PORT_DOWN)
		return DROP_LINK_DOWN;
	if (walk->lane == LANE_DATA && port->state != IBV_PORT_ACTIVE)
		return DROP_PORT_NOT_ACTIVE;
	return DROP_NONE;
}

/* A switch port has the table of the host behind it, and lets in what that host may send. */
static bool admits_inbound(const struct subnet_port *port, uint16_t pkey)
{
	for (unsigned int i = 0; i < SUBNET_PKEYS; i++)
		if ((pkey & ~PKEY_FULL_MEMBER) &&
		    (port->pkeys[i] == pkey || port->pkeys[i] == (pkey | PKEY_FULL_MEMBER)))
			return true;
	return false;
}

/* Takes the packet out of a port and into the other end of its link. */
static struct subnet_route cross(const struct walk *walk, struct subnet_port *out)
{
	enum drop_cause cause = state_fault(walk, out);
	struct subnet_port *in = out->peer;
	bool data = walk->lane == LANE_DATA;

	if (cause)
		return drop(walk, out, cause, COUNTER_XMIT_DISCARDS);
	if (data && out->private->settings.enforce_outbound &&
	    subnet_port_match_pkey(out, walk->pkey) < 0)
		return drop(walk, out, DROP_PARTITION, COUNTER_XMIT_CONSTRAINT_ERRORS);
	if (walk->traffic.payload > subnet_link_mtu(out))
		return drop(walk, out, DROP_TOO_LONG, COUNTER_XMIT_DISCARDS);
	count_sent(walk, out);
	cause = state_fault(walk, in);
	if (cause)
		return (struct subnet_route){ cause, in };
	count_received(walk, in);
	if (data && in->private->settings.enforce_inbound && !admits_inbound(in, walk->pkey))
		return drop(walk, in, DROP_PARTITION, COUNTER_RCV_CONSTRAINT_ERRORS);
	return (struct subnet_route){ DROP_NONE, in };
}

struct subnet_port *route_smp_hop(struct subnet_port *port, struct subnet_traffic traffic)
{
	struct subnet_route step = cross(&(struct walk){ traffic, .lane = LANE_MANAGEMENT }, port);

	return step.drop ? NULL : step.port;
}

static unsigned int lft_lookup(const struct subnet_node *node, uint16_t lid)
{
	const struct switch_state *state = node->switch_state;

	/* A switch knows its own LID before it has a table, or no SM could address it. */
	if (port_has_lid(node->ports, lid))
		return 0;
	if (!lid || lid > state->lft_top || lid >= state->lft->len || !state->lft->data[lid])
		return LFT_NO_ROUTE;
	return state->lft->data[lid];
}

static struct subnet_node *switch_behind(const struct subnet_port *port)
{
	return port->state != IBV_PORT_DOWN && node_is_switch(port->peer->node) ? port->peer->node
										: NULL;
}

/* Ethernet switches find their own routes: the hops from each of them to `target`. */
static const uint16_t *distances_to(struct subnet_node *target)
{
	unsigned int count = target->subnet->topology->node_count;
	uint16_t *distances = target->switch_state->distances;
	GQueue queue = G_QUEUE_INIT;

	if (distances)
		return distances;
	distances = target->switch_state->distances = g_new(uint16_t, count);
	for (unsigned int i = 0; i < count; i++)
		distances[i] = FAR_AWAY;
	distances[target->info->index] = 0;
	for (struct subnet_node *node = target; node; node = g_queue_pop_head(&queue)) {
		for (unsigned int p = 1; p <= node->info->port_count; p++) {
			struct subnet_node *next = switch_behind(&node->ports[p]);

			if (next && distances[next->info->index] == FAR_AWAY) {
				distances[next->info->index] = distances[node->info->index] + 1;
				g_queue_push_tail(&queue, next);
			}
		}
	}
	return distances;
}

void route_forget_distances(struct subnet *subnet)
{
	const struct topology *topology = subnet->topology;

	for (unsigned int i = topology->device_count; i < topology->node_count; i++)
		g_clear_pointer(&subnet->nodes[i].switch_state->distances, g_free);
}

/* One of the shortest ways, chosen by the destination so that a flow keeps its order. */
static unsigned int ethernet_lookup(const struct subnet_node *node,
				    const struct subnet_port *destination)
{
	const struct subnet_port *edge = destination->peer;
	uint8_t choices[TOPOLOGY_MAX_PORTS];
	unsigned int count = 0;

	if (!edge || !node_is_switch(edge->node))
		return LFT_NO_ROUTE;
	if (edge->node == node)
		return edge->number;

	const uint16_t *distances = distances_to(edge->node);

	for (unsigned int p = 1; p <= node->info->port_count; p++) {
		const struct subnet_node *next = switch_behind(&node->ports[p]);

		if (next && distances[next->info->index] < distances[node->info->index])
			choices[count++] = p;
	}
	return count ? choices[destination->node->info->index % count] : LFT_NO_ROUTE;
}

/* Why a switch, which the packet comes to after `hops` others, does not route it. */
static enum drop_cause router_fault(const struct address *address, unsigned int hops)
{
	if (address->v1 || gid_is_link_local(&address->sgid) || gid_is_link_local(&address->dgid))
		return DROP_NOT_ROUTABLE;
	return address->hop_limit <= hops + 1 ? DROP_HOP_LIMIT : DROP_NONE;
}

static bool crosses_routers(const struct subnet_port *source, const struct subnet_port *wanted)
{
	return wanted && source->node->subnet->config.routed && source->peer && wanted->peer &&
	       source->peer->node != wanted->peer->node;
}

/* Goes by `lid`, or on RoCE towards the port `wanted`. */
static struct subnet_route follow(const struct walk *walk, struct subnet_port *source, uint16_t lid,
				  const struct subnet_port *wanted)
{
	const struct topology *topology = source->node->subnet->topology;
	struct subnet_route at = { DROP_NONE, source };
	bool routed = crosses_routers(source, wanted);

	if (wanted ? source == wanted : port_has_lid(source, lid))
		return (struct subnet_route){ state_fault(walk, source), source };
	if (!node_is_switch(source->node))
		at = cross(walk, source);
	for (unsigned int hops = 0; !at.drop && node_is_switch(at.port->node); hops++) {
		struct subnet_node *node = at.port->node;
		unsigned int out = wanted ? ethernet_lookup(node, wanted) : lft_lookup(node, lid);
		bool looping = hops > topology->node_count - topology->device_count;
		enum drop_cause refusal = routed ? router_fault(walk->address, hops) : DROP_NONE;

		if (out == 0)
			return at;
		if (refusal)
			return drop(walk, at.port, refusal, COUNTER_RCV_SWITCH_RELAY_ERRORS);
		if (out > node->info->port_count || out == at.port->number || looping) {
			at.port->counters[COUNTER_RCV_SWITCH_RELAY_ERRORS] += walk->traffic.packets;
			return (struct subnet_route){ out > node->info->port_count ? DROP_NO_ROUTE
										   : DROP_LOOP,
						      node->ports };
		}
		at = cross(walk, &node->ports[out]);
	}
	if (!at.drop && !(wanted ? at.port == wanted : port_has_lid(at.port, lid)))
		return drop(walk, at.port, DROP_WRONG_ADDRESS, COUNTER_RCV_ERRORS);
	return at;
}

struct subnet_route route_unicast(struct subnet_port *source, const struct address *address,
				  uint16_t pkey, struct subnet_traffic traffic, enum lane lane)
{
	struct subnet *subnet = source->node->subnet;
	const struct walk walk = { traffic, pkey, lane, .address = address };

	if (subnet->config.link == SUBNET_INFINIBAND)
		return follow(&walk, source, address->dlid, NULL);

	const struct subnet_port *wanted = subnet_find_gid(subnet, &address->dgid);

	if (address->global && gid_is_zero(&address->sgid))
		return (struct subnet_route){ DROP_NO_SOURCE_GID, source };
	if (!wanted)
		return (struct subnet_route){ state_fault(&walk, source) ?: DROP_UNKNOWN_GID,
					      source };
	return follow(&walk, source, 0, wanted);
}

struct subnet_route subnet_route(struct subnet_port *source, const struct address *address,
				 uint16_t pkey, struct subnet_traffic traffic)
{
	struct subnet_route route = route_unicast(source, address, pkey, traffic, LANE_DATA);

	source->node->subnet->routes_in_use = true;
	/* A switch has no QPs but 0 and 1. */
	if (!route.drop && node_is_switch(route.port->node))
		return (struct subnet_route){ DROP_WRONG_ADDRESS, end_port(route.port) };
	return route;
}

/* Adds the host ports that the tables lead to. A switch forwards a packet once, loops or not. */
static void flood(const struct walk *walk, struct subnet_port *out, unsigned int group,
		  GPtrArray *reached)
{
	struct subnet_route at = cross(walk, out);
	struct subnet_node *node = at.port->node;
	struct switch_state *state = node->switch_state;

	if (at.drop)
		return;
	if (!state) {
		g_ptr_array_add(reached, at.port);
		return;
	}
	if (state->last_walk == node->subnet->walks || group >= state->mft->len)
		return;
	state->last_walk = node->subnet->walks;

	const uint16_t *masks = g_array_index(state->mft, struct mft_entry, group).ports;

	for (unsigned int p = 1; p <= node->info->port_count; p++)
		if ((masks[p / 16] >> p % 16 & 1) && p != at.port->number)
			flood(walk, &node->ports[p], group, reached);
}

static bool listens(const struct subnet_port *port, const struct gid *group)
{
	const GArray *joins = port->private->joins;

	for (unsigned int i = 0; joins && i < joins->len; i++)
		if (!memcmp(&g_array_index(joins, struct gid, i), group, sizeof(*group)))
			return true;
	return false;
}

/* Ethernet switches snoop on joins. The packet is counted on the hosts' links. */
static void snoop(const struct walk *walk, struct subnet_port *source, const struct gid *group,
		  GPtrArray *reached)
{
	struct subnet *subnet = source->node->subnet;
	const struct walk look = { .traffic.payload = walk->traffic.payload,
				   .pkey = walk->pkey,
				   .address = walk->address };

	if (cross(walk, source).drop)
		return;
	for (unsigned int i = 0; i < subnet->topology->device_count; i++) {
		for (unsigned int p = 1; p <= subnet->nodes[i].info->port_count; p++) {
			struct subnet_port *port = &subnet->nodes[i].ports[p];

			if (port == source || !listens(port, group) ||
			    follow(&look, source, 0, port).drop)
				continue;
			if (port->peer != source)
				cross(walk, port->peer);
			g_ptr_array_add(reached, port);
		}
	}
}

void subnet_route_multicast(struct subnet_port *source, const struct address *address,
			    uint16_t pkey, struct subnet_traffic traffic,
			    void (*deliver)(void *context, struct subnet_port *port), void *context)
{
	struct subnet *subnet = source->node->subnet;
	const struct walk walk = { traffic, pkey, LANE_DATA, .multicast = true,
				   .address = address };
	g_autoptr(GPtrArray) reached = g_ptr_array_new();

	subnet->walks++;
	if (subnet->config.link == SUBNET_ROCE)
		snoop(&walk, source, &address->dgid, reached);
	else if (address->dlid >= LID_MULTICAST_FIRST)
		flood(&walk, source, address->dlid - LID_MULTICAST_FIRST, reached);
	for (unsigned int i = 0; i < reached->len; i++)
		deliver(context, reached->pdata[i]);
}
