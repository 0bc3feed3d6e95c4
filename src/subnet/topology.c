/* Builds and prints topologies. */
#include <inttypes.h>
#include <string.h>

#include "subnet/topology_build.h"

/* A locally administered OUI. Switches sort last, so any host's SM outranks the embedded one. */
#define WEFT_OUI 0x027765
#define SWITCH_GUIDS 0x0277650001000000ULL

enum {
	DEFAULT_RADIX = 36,
};

static const struct {
	const char *name;
	unsigned int lane_mbps;
	uint8_t verbs;
} speeds[SPEED_COUNT] = {
	[SPEED_SDR] = { "SDR", 2500, 1 },     [SPEED_DDR] = { "DDR", 5000, 2 },
	[SPEED_QDR] = { "QDR", 10000, 4 },    [SPEED_FDR] = { "FDR", 14000, 16 },
	[SPEED_EDR] = { "EDR", 25000, 32 },   [SPEED_HDR] = { "HDR", 50000, 64 },
	[SPEED_NDR] = { "NDR", 100000, 128 },
};

const char *link_speed_name(enum link_speed speed)
{
	return speeds[speed].name;
}

unsigned int link_rate_mbps(struct link_rate rate)
{
	return rate.lanes * speeds[rate.speed].lane_mbps;
}

uint8_t link_rate_verbs_width(struct link_rate rate)
{
	static const uint8_t widths[] = { [1] = 1, [4] = 2, [8] = 4, [12] = 8, [2] = 16 };

	return widths[rate.lanes];
}

uint8_t link_rate_verbs_speed(struct link_rate rate)
{
	return speeds[rate.speed].verbs;
}

struct topology_node *topology_node_new(enum node_type type, unsigned int port_count)
{
	struct topology_node *node =
		g_malloc0(sizeof(*node) + (port_count + 1) * sizeof(node->ports[0]));

	node->type = type;
	node->port_count = port_count;
	node->vendor_id = WEFT_OUI;
	node->device_id = type;
	for (unsigned int i = 0; i <= port_count; i++)
		node->ports[i].rate = LINK_RATE_DEFAULT;
	return node;
}

void topology_connect(struct topology_node *a, unsigned int a_port, struct topology_node *b,
		      unsigned int b_port, struct link_rate rate)
{
	a->ports[a_port].peer = b;
	a->ports[a_port].peer_port = b_port;
	a->ports[a_port].rate = rate;
	b->ports[b_port].peer = a;
	b->ports[b_port].peer_port = a_port;
	b->ports[b_port].rate = rate;
}

/* Gives `*guid`, if it is 0, the first value from `wish` on that nothing has. */
static void fill_guid(GHashTable *taken, uint64_t *guid, uint64_t wish)
{
	if (*guid)
		return;
	while (g_hash_table_contains(taken, &wish))
		wish++;
	*guid = wish;
	g_hash_table_add(taken, guid);
}

static void fill_guids(struct topology *topology)
{
	g_autoptr(GHashTable) taken = g_hash_table_new(g_int64_hash, g_int64_equal);

	for (unsigned int i = 0; i < topology->node_count; i++) {
		struct topology_node *node = topology->nodes[i];

		if (node->guid)
			g_hash_table_add(taken, &node->guid);
		for (unsigned int p = 0; p <= node->port_count; p++)
			if (node->ports[p].guid)
				g_hash_table_add(taken, &node->ports[p].guid);
	}
	for (unsigned int i = 0; i < topology->node_count; i++) {
		struct topology_node *node = topology->nodes[i];
		bool host = node->type == NODE_HOST;

		fill_guid(taken, &node->guid,
			  host ? HOST_GUIDS + (node->host_number << 8) + (node->position << 4)
			       : SWITCH_GUIDS + ((i + 1 - topology->device_count) << 8));
		if (!node->system_guid)
			node->system_guid = node->guid;
		if (!host && !node->ports[0].guid)
			node->ports[0].guid = node->guid;
		for (unsigned int p = 1; p <= node->port_count; p++) {
			if (host)
				fill_guid(taken, &node->ports[p].guid, node->guid + p);
			else
				node->ports[p].guid = node->ports[0].guid;
		}
	}
}

static bool needs_lid(const struct topology_node *node, unsigned int port)
{
	return node->type == NODE_SWITCH ? port == 0 : node->ports[port].peer != NULL;
}

/* The first port to wish for a LID keeps it. The others get the lowest that are free. */
static void fill_lids(struct topology *topology)
{
	g_autofree bool *taken = g_new0(bool, LID_UNICAST_LAST + 1);
	unsigned int next = 1;

	for (unsigned int i = 0; i < topology->node_count; i++) {
		for (unsigned int p = 0; p <= topology->nodes[i]->port_count; p++) {
			uint16_t *lid = &topology->nodes[i]->ports[p].lid;

			if (*lid > LID_UNICAST_LAST || taken[*lid])
				*lid = 0;
			taken[*lid] = true;
		}
	}
	for (unsigned int i = 0; i < topology->node_count; i++) {
		struct topology_node *node = topology->nodes[i];

		for (unsigned int p = 0; p <= node->port_count; p++) {
			if (!needs_lid(node, p) || node->ports[p].lid)
				continue;
			while (taken[next])
				next++;
			node->ports[p].lid = next++;
		}
	}
}

struct topology *topology_assemble(GPtrArray *nodes)
{
	struct topology *topology = g_new0(struct topology, 1);

	topology->node_count = nodes->len;
	topology->nodes = (struct topology_node **)g_ptr_array_free(nodes, false);
	for (unsigned int i = 0; i < topology->node_count; i++) {
		struct topology_node *node = topology->nodes[i];

		node->index = i;
		if (node->type != NODE_HOST)
			continue;
		if (node->host_number == topology->host_count)
			node->position = topology->nodes[i - 1]->position + 1;
		g_strlcpy(node->host_name, topology->nodes[i - node->position]->name,
			  sizeof(node->host_name));
		topology->host_count = node->host_number;
		topology->device_count++;
	}
	fill_guids(topology);
	fill_lids(topology);
	return topology;
}

/* Returns the first of them, which is good until `nodes` grows again. */
static struct topology_node **add_switches(GPtrArray *nodes, unsigned int devices,
					   unsigned int count, unsigned int ports)
{
	for (unsigned int i = 0; i < count; i++) {
		struct topology_node *node = topology_node_new(NODE_SWITCH, ports);

		g_snprintf(node->name, sizeof(node->name), "s%u", nodes->len + 1 - devices);
		g_strlcpy(node->description, node->name, sizeof(node->description));
		g_ptr_array_add(nodes, node);
	}
	return (struct topology_node **)nodes->pdata + nodes->len - count;
}

static unsigned int divide_up(unsigned int a, unsigned int b)
{
	return (a + b - 1) / b;
}

/* Half of each leaf's ports go to the rail's devices, and the other half in turn to the spines. */
static void add_fat_tree(GPtrArray *nodes, unsigned int devices, const GPtrArray *rail)
{
	unsigned int half = DEFAULT_RADIX / 2;
	unsigned int spines = 2;

	while (2 * half * half < rail->len)
		half++;
	unsigned int leaves = divide_up(rail->len, half);

	while (leaves * divide_up(half, spines) > 2 * half)
		spines++;

	struct topology_node **leaf = add_switches(nodes, devices, leaves + spines, 2 * half);
	struct topology_node **spine = leaf + leaves;
	g_autofree unsigned int *used = g_new0(unsigned int, spines);

	for (unsigned int i = 0; i < rail->len; i++)
		topology_connect(rail->pdata[i], 1, leaf[i / half], i % half + 1,
				 LINK_RATE_DEFAULT);
	for (unsigned int i = 0; i < leaves; i++)
		for (unsigned int up = 0; up < half; up++)
			topology_connect(leaf[i], half + up + 1, spine[up % spines],
					 ++used[up % spines], LINK_RATE_DEFAULT);
}

static void add_network(GPtrArray *nodes, unsigned int devices, const GPtrArray *rail)
{
	if (rail->len > DEFAULT_RADIX) {
		add_fat_tree(nodes, devices, rail);
		return;
	}

	struct topology_node *only = *add_switches(nodes, devices, 1, DEFAULT_RADIX);

	for (unsigned int i = 0; i < rail->len; i++)
		topology_connect(rail->pdata[i], 1, only, i + 1, LINK_RATE_DEFAULT);
}

struct topology *topology_generate(unsigned int hosts, unsigned int rails, unsigned int adapters)
{
	unsigned int each = rails * adapters;
	unsigned int devices = hosts * each;
	GPtrArray *nodes = g_ptr_array_new();

	for (unsigned int i = 0; i < devices; i++) {
		struct topology_node *node = topology_node_new(NODE_HOST, 1);

		node->host_number = i / each + 1;
		g_snprintf(node->name, sizeof(node->name), "h%u", node->host_number);
		g_snprintf(node->description, sizeof(node->description), "%s weft%u", node->name,
			   i % each);
		g_ptr_array_add(nodes, node);
	}
	for (unsigned int number = 0; number < rails; number++) {
		g_autoptr(GPtrArray) rail = g_ptr_array_new();

		for (unsigned int i = number; i < devices; i += rails)
			g_ptr_array_add(rail, nodes->pdata[i]);
		add_network(nodes, devices, rail);
	}
	return topology_assemble(nodes);
}

void topology_free(struct topology *topology)
{
	if (!topology)
		return;
	for (unsigned int i = 0; i < topology->node_count; i++)
		g_free(topology->nodes[i]);
	g_free(topology->nodes);
	g_free(topology);
}

static bool has_device(struct topology_node *const *devices, unsigned int count, const char *name)
{
	for (unsigned int i = 0; i < count; i++)
		if (!g_ascii_strcasecmp(devices[i]->device_name, name))
			return true;
	return false;
}

static void name_devices_of_host(struct topology_node **devices, unsigned int count,
				 char *const *defaults)
{
	for (unsigned int i = 0; i < count; i++) {
		struct topology_node *node = devices[i];

		if (!*node->device_name || has_device(devices, i, node->device_name)) {
			while (defaults[1] && has_device(devices, count, *defaults))
				defaults++;
			g_strlcpy(node->device_name, *defaults, sizeof(node->device_name));
		}
		if (count > 1)
			g_snprintf(node->name, sizeof(node->name), "%s/%s", node->host_name,
				   node->device_name);
	}
}

void topology_name_devices(struct topology *topology, char *const *defaults)
{
	for (unsigned int end = topology->device_count, count; end; end -= count) {
		count = topology->nodes[end - 1]->position + 1;
		name_devices_of_host(topology->nodes + end - count, count, defaults);
	}
}

const struct topology_node *topology_find(const struct topology *topology, const char *name)
{
	const char *slash = strchr(name, '/');
	g_autofree char *first = g_strndup(name, strcspn(name, "/"));

	for (unsigned int i = 0; i < topology->node_count; i++) {
		const struct topology_node *node = topology->nodes[i];
		bool host = node->type == NODE_HOST;

		if (!g_ascii_strcasecmp(host ? node->host_name : node->name, first) &&
		    (!slash || (host && !g_ascii_strcasecmp(node->device_name, slash + 1))))
			return node;
	}
	return NULL;
}

const struct topology_node *topology_default_host(const struct topology *topology)
{
	for (unsigned int i = 0; i < topology->device_count; i++)
		if (!strcasestr(topology->nodes[i]->description, "Aggregation Node"))
			return topology->nodes[i];
	return topology->nodes[0];
}

static unsigned int lid_of(const struct topology_state *state, const struct topology_node *node,
			   unsigned int port)
{
	if (node->type == NODE_SWITCH)
		port = 0;
	return state ? state->lid(state->context, node, port) : node->ports[port].lid;
}

static void print_id(const struct topology_node *node, GString *out)
{
	g_string_append_printf(out, "\"%c-%016" PRIx64 "\"", node->type == NODE_HOST ? 'H' : 'S',
			       node->guid);
}

static void print_port_number(const struct topology_node *node, unsigned int port, GString *out)
{
	g_string_append_printf(out, "[%u]", port);
	if (node->type == NODE_HOST)
		g_string_append_printf(out, "(%" PRIx64 ") ", node->ports[port].guid);
}

static void print_link(const struct topology_node *node, unsigned int number,
		       const struct topology_state *state, GString *out)
{
	const struct topology_port *port = &node->ports[number];

	print_port_number(node, number, out);
	g_string_append_c(out, '\t');
	print_id(port->peer, out);
	print_port_number(port->peer, port->peer_port, out);
	g_string_append(out, "\t\t# ");
	if (node->type == NODE_HOST)
		g_string_append_printf(out, "lid %u lmc 0 ", lid_of(state, node, number));
	g_string_append_printf(out, "\"%s\" lid %u %ux%s%s\n", port->peer->description,
			       lid_of(state, port->peer, port->peer_port), port->rate.lanes,
			       link_speed_name(port->rate.speed),
			       state && state->is_down(state->context, node, number) ? " (down)"
										     : "");
}

static void print_node(const struct topology_node *node, const struct topology_state *state,
		       GString *out)
{
	g_string_append_printf(out, "\nvendid=0x%x\ndevid=0x%x\nsysimgguid=0x%" PRIx64 "\n",
			       node->vendor_id, node->device_id, node->system_guid);
	if (node->type == NODE_HOST)
		g_string_append_printf(out, "caguid=0x%" PRIx64 "\nCa", node->guid);
	else
		g_string_append_printf(out, "switchguid=0x%" PRIx64 "(%" PRIx64 ")\nSwitch",
				       node->guid, node->ports[0].guid);
	g_string_append_printf(out, "\t%u ", node->port_count);
	print_id(node, out);
	g_string_append_printf(out, "\t\t# \"%s\"", node->description);
	if (node->type == NODE_SWITCH)
		g_string_append_printf(out, " base port 0 lid %u lmc 0", lid_of(state, node, 0));
	g_string_append_c(out, '\n');
	for (unsigned int p = 1; p <= node->port_count; p++)
		if (node->ports[p].peer)
			print_link(node, p, state, out);
}

void topology_print_state(const struct topology *topology, const struct topology_state *state,
			  GString *out)
{
	g_string_append(out, "#\n# Topology file: generated by weft\n#\n");
	/* Switches first, as in ibnetdiscover's output. */
	for (unsigned int i = 0; i < topology->node_count; i++)
		print_node(topology->nodes[(topology->device_count + i) % topology->node_count],
			   state, out);
}

void topology_print(const struct topology *topology, GString *out)
{
	topology_print_state(topology, NULL, out);
}
