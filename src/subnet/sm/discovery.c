/* Finds the nodes and links by directed routes, nearest first. */
#include "subnet/sm/sm.h"

static void node_free(void *data)
{
	struct sm_node *node = data;

	for (unsigned int p = 0; p <= node->port_count; p++)
		g_free(node->ports[p].path);
	g_clear_pointer(&node->blocks, g_hash_table_unref);
	g_free(node->lft);
	g_free(node);
}

static struct sm_view *view_new(void)
{
	struct sm_view *view = g_new0(struct sm_view, 1);

	view->nodes = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, node_free);
	view->switches = g_ptr_array_new();
	view->end_ports = g_ptr_array_new();
	view->ports_by_guid = g_hash_table_new(g_int64_hash, g_int64_equal);
	view->ports_by_lid = g_hash_table_new(NULL, NULL);
	return view;
}

void sm_view_free(struct sm_view *view)
{
	if (!view)
		return;
	g_hash_table_unref(view->ports_by_lid);
	g_hash_table_unref(view->ports_by_guid);
	g_ptr_array_unref(view->end_ports);
	g_ptr_array_unref(view->switches);
	g_hash_table_unref(view->nodes);
	g_free(view);
}

static struct sm_path path_through(struct sm_port *port)
{
	struct sm_path path = *sm_end_port(port)->path;

	path.ports[++path.hops] = port->number;
	return path;
}

static void got_description(struct sm *sm, struct sm_port *port, const uint8_t *data)
{
	memcpy(port->node->description, data, UMAD_LEN_SMP_DATA);
}

static void got_switch_info(struct sm *sm, struct sm_port *port, const uint8_t *data)
{
	memcpy(port->node->switch_info, data, UMAD_LEN_SMP_DATA);
}

static void got_pkeys(struct sm *sm, struct sm_port *port, const uint8_t *data)
{
	for (size_t i = 0; i < SUBNET_PKEYS; i++)
		port->pkeys[i] = data[2 * i] << 8 | data[2 * i + 1];
}

static sm_answer_handler got_node_info;

static void got_port_info(struct sm *sm, struct sm_port *port, const uint8_t *data)
{
	unsigned int hops = sm_end_port(port)->path->hops;

	memcpy(port->info, data, UMAD_LEN_SMP_DATA);
	port->known = true;
	if (!port->number || port->peer || field_get(data, IB_PORT_STATE_F) == IBV_PORT_DOWN)
		return;
	if (hops + 1 == UMAD_SMP_MAX_HOPS) {
		subnet_log(sm->port->node, "sm", "nodes more than %u hops away cannot be managed",
			   hops);
		return;
	}

	struct sm_path path = path_through(port);

	sweep_query(sm, port, (struct sm_request){ &path, .attribute = UMAD_SM_ATTR_NODE_INFO },
		    got_node_info);
}

static void ask(struct sm *sm, struct sm_port *port, uint16_t attribute, uint32_t modifier,
		sm_answer_handler *handler)
{
	sweep_query(sm, port, (struct sm_request){ .attribute = attribute, .modifier = modifier },
		    handler);
}

static struct sm_node *add_node(struct sm_view *view, const uint8_t *info)
{
	unsigned int port_count = field_get(info, IB_NODE_NPORTS_F);
	struct sm_node *node = g_malloc0(sizeof(*node) + (port_count + 1) * sizeof(node->ports[0]));

	node->guid = field_get64(info, IB_NODE_GUID_F);
	node->is_switch = field_get(info, IB_NODE_TYPE_F) == NODE_SWITCH;
	node->port_count = port_count;
	memcpy(node->info, info, sizeof(node->info));
	for (unsigned int p = 0; p <= port_count; p++) {
		node->ports[p].node = node;
		node->ports[p].number = p;
	}
	g_hash_table_insert(view->nodes, &node->guid, node);
	if (node->is_switch) {
		node->index = view->switches->len;
		g_ptr_array_add(view->switches, node);
	}
	return node;
}

static void explore(struct sm *sm, struct sm_port *port, const uint8_t *info,
		    const struct sm_path *path)
{
	struct sm_node *node = port->node;

	port->guid = field_get64(info, IB_NODE_PORT_GUID_F);
	port->path = g_memdup2(path, sizeof(*path));
	g_ptr_array_add(sm->next_view->end_ports, port);
	g_hash_table_insert(sm->next_view->ports_by_guid, &port->guid, port);
	ask(sm, port, UMAD_SM_ATTR_NODE_DESC, 0, got_description);
	ask(sm, port, UMAD_SM_ATTR_PKEY_TABLE, 0, got_pkeys);
	ask(sm, port, UMAD_SM_ATTR_PORT_INFO, port->number, got_port_info);
	if (!node->is_switch)
		return;
	ask(sm, port, UMAD_SM_ATTR_SWITCH_INFO, 0, got_switch_info);
	for (unsigned int p = 1; p <= node->port_count; p++)
		ask(sm, &node->ports[p], UMAD_SM_ATTR_PORT_INFO, p, got_port_info);
}

/* `from` is the port through which the node was reached, or NULL for the SM's own. */
static void got_node_info(struct sm *sm, struct sm_port *from, const uint8_t *data)
{
	uint64_t guid = field_get64(data, IB_NODE_GUID_F);
	unsigned int number = field_get(data, IB_NODE_LOCAL_PORT_F);
	struct sm_node *node =
		g_hash_table_lookup(sm->next_view->nodes, &guid) ?: add_node(sm->next_view, data);
	struct sm_path path = from ? path_through(from) : (struct sm_path){ 0 };

	if (number > node->port_count)
		return;

	struct sm_port *port = &node->ports[number];

	if (from) {
		from->peer = port;
		port->peer = from;
	}
	if (sm_end_port(port)->path)
		return;
	if (from && node->is_switch)
		node->uplink = port;
	explore(sm, sm_end_port(port), data, &path);
}

void discovery_start(struct sm *sm)
{
	sm->next_view = view_new();
	sweep_query(
		sm, NULL,
		(struct sm_request){ &(struct sm_path){ 0 }, .attribute = UMAD_SM_ATTR_NODE_INFO },
		got_node_info);
}
