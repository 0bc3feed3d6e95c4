/* Places the embedded SMs, and is their end of QP0. */
#include "subnet/sm/manager.h"
#include "subnet/sm/sm.h"

void sm_send(struct sm *sm, const struct sm_request *request, void *token)
{
	struct umad_smp smp = {
		.base_version = UMAD_BASE_VERSION,
		.mgmt_class =
			request->path ? UMAD_CLASS_SUBN_DIRECTED_ROUTE : UMAD_CLASS_SUBN_LID_ROUTED,
		.class_version = 1,
		.method = request->data ? UMAD_METHOD_SET : UMAD_METHOD_GET,
		.tid = htobe64(++sm->last_tid),
		.attr_id = htobe16(request->attribute),
		.attr_mod = htobe32(request->modifier),
	};
	struct mad_message message = {
		.peer.lid = request->path ? LID_PERMISSIVE : request->lid,
		.data = &smp,
		.length = sizeof(smp),
		.timeout_ms = request->timeout_ms,
		.retries = request->retries,
		.request = token,
	};

	if (request->path) {
		smp.hop_cnt = request->path->hops;
		smp.dr_slid = smp.dr_dlid = htobe16(LID_PERMISSIVE);
		memcpy(smp.initial_path, request->path->ports, sizeof(smp.initial_path));
	}
	if (request->data)
		memcpy(smp.data, request->data, sizeof(smp.data));
	mad_agent_send(request->path ? sm->directed : sm->lid_routed, &message);
}

static void reply(struct sm *sm, const struct mad_peer *peer, struct umad_smp *smp, uint8_t method,
		  uint16_t status)
{
	bool directed = smp->mgmt_class == UMAD_CLASS_SUBN_DIRECTED_ROUTE;

	smp->method = method;
	smp->status = htobe16(status | (directed ? UMAD_SMP_DIRECTION : 0));
	mad_agent_send(directed ? sm->directed : sm->lid_routed,
		       &(struct mad_message){ *peer, smp, sizeof(*smp) });
}

static void receive(void *context, const struct mad_message *message)
{
	struct sm *sm = context;
	struct umad_smp smp = *(const struct umad_smp *)message->data;

	if (message->request == sm) {
		election_answered(sm, &smp, false);
	} else if (message->request) {
		sweep_answered(sm, message->request, &smp);
	} else if (smp.method == UMAD_METHOD_GET || smp.method == UMAD_METHOD_SET) {
		uint16_t status = election_serve(sm, &smp);

		reply(sm, &message->peer, &smp, UMAD_METHOD_GET_RESP, status);
	} else if (smp.method == UMAD_METHOD_TRAP && sm->state == SM_MASTER) {
		sa_forward_trap(sm->sa, &smp, message->peer.lid);
		reply(sm, &message->peer, &smp, UMAD_METHOD_TRAP_REPRESS, 0);
		sweep_request(sm);
	}
}

static void timed_out(void *context, const struct mad_message *message)
{
	if (message->request == context)
		election_answered(context, message->data, true);
	else
		sweep_answered(context, message->request, NULL);
}

/* The LIDs of the topology file are this SM's record of those that it gave out before. */
static void remember_wishes(struct sm *sm, const struct topology *topology)
{
	for (unsigned int i = 0; i < topology->node_count; i++) {
		for (unsigned int p = 0; p <= topology->nodes[i]->port_count; p++) {
			const struct topology_port *port = &topology->nodes[i]->ports[p];

			if (port->lid)
				g_hash_table_insert(sm->lids,
						    g_memdup2(&port->guid, sizeof(port->guid)),
						    GUINT_TO_POINTER(port->lid));
		}
	}
}

static void start(struct subnet_port *port)
{
	struct sm *sm = g_new0(struct sm, 1);
	struct mad_agent_config config = {
		.mgmt_class = UMAD_CLASS_SUBN_DIRECTED_ROUTE,
		.class_version = 1,
		.methods = { 1 << UMAD_METHOD_GET | 1 << UMAD_METHOD_SET | 1 << UMAD_METHOD_TRAP },
		.receive = receive,
		.timed_out = timed_out,
		.context = sm,
	};

	sm->port = port;
	sm->state = SM_DISCOVERING;
	sm->key = SM_KEY_DEFAULT;
	sm->lids = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
	remember_wishes(sm, port->node->subnet->topology);
	mad_agent_register(port, &config, &sm->directed);
	config.mgmt_class = UMAD_CLASS_SUBN_LID_ROUTED;
	mad_agent_register(port, &config, &sm->lid_routed);
	sm->sa = sa_create(sm);
	sweep_init(sm);
	election_init(sm);
	subnet_port_set_is_sm(port, true);
	g_ptr_array_add(port->node->subnet->managers, sm);
	sweep_request(sm);
}

static void mark_switches(const struct topology_node *node, bool *managed)
{
	if (node->type != NODE_SWITCH || managed[node->index])
		return;
	managed[node->index] = true;
	for (unsigned int p = 1; p <= node->port_count; p++)
		if (node->ports[p].peer)
			mark_switches(node->ports[p].peer, managed);
}

/* Starts an SM on the first switch with power in each part of the cabling that has none. */
static void start_on_switches(struct subnet *subnet)
{
	const struct topology *topology = subnet->topology;
	g_autofree bool *managed = g_new0(bool, topology->node_count);

	for (unsigned int i = 0; i < subnet->managers->len; i++)
		mark_switches(((struct sm *)subnet->managers->pdata[i])->port->node->info, managed);
	for (unsigned int i = topology->device_count; i < topology->node_count; i++) {
		if (managed[i] || !subnet->nodes[i].powered)
			continue;
		start(subnet->nodes[i].ports);
		mark_switches(topology->nodes[i], managed);
	}
}

void managers_start(struct subnet *subnet)
{
	const struct topology *topology = subnet->topology;

	start_on_switches(subnet);
	/* A cable between two hosts is a subnet too. Its SM runs on the first of them. */
	for (unsigned int i = 0; i < topology->device_count; i++) {
		for (unsigned int p = 1; p <= topology->nodes[i]->port_count; p++) {
			struct subnet_port *port = &subnet->nodes[i].ports[p];
			const struct subnet_port *peer = port->peer;

			if (peer && !node_is_switch(peer->node) &&
			    (peer->node == port->node ? p < peer->number : port->node < peer->node))
				start(port);
		}
	}
}

static void stop(struct sm *sm)
{
	sweep_abandon(sm);
	election_cancel(sm);
	sa_destroy(sm->sa);
	mad_agent_unregister(sm->directed);
	mad_agent_unregister(sm->lid_routed);
	sm_view_free(sm->view);
	g_hash_table_unref(sm->lids);
	g_free(sm);
}

void managers_stop(struct subnet *subnet)
{
	for (unsigned int i = 0; i < subnet->managers->len; i++)
		stop(subnet->managers->pdata[i]);
}

void managers_follow_power(struct subnet_node *node)
{
	struct subnet *subnet = node->subnet;

	for (unsigned int i = subnet->managers->len; i--;) {
		struct sm *sm = subnet->managers->pdata[i];
		struct sm_node *known =
			sm->view ? g_hash_table_lookup(sm->view->nodes, &node->info->guid) : NULL;

		/* The switch may be back, with empty tables, before a sweep has missed it. */
		if (known && known->blocks)
			g_hash_table_remove_all(known->blocks);
		if (sm->port->node == node) {
			stop(g_ptr_array_remove_index(subnet->managers, i));
			subnet_port_set_is_sm(node->ports, false);
		}
	}
	if (!subnet_is_roce(subnet) && subnet->config.embedded_sm)
		start_on_switches(subnet);
}

void managers_sweep(struct subnet *subnet)
{
	for (unsigned int i = 0; i < subnet->managers->len; i++)
		sweep_request(subnet->managers->pdata[i]);
}

uint16_t managers_new_lid(const struct subnet_port *port)
{
	const GPtrArray *managers = port->node->subnet->managers;

	for (unsigned int i = 0; i < managers->len; i++) {
		struct sm *sm = managers->pdata[i];

		if (sm->state != SM_MASTER || !sm->view || !sm_port_by_guid(sm->view, port->guid))
			continue;

		g_autoptr(GList) given = g_hash_table_get_values(sm->lids);
		unsigned int top = sm->view->top_lid;

		for (const GList *link = given; link; link = link->next)
			top = MAX(top, GPOINTER_TO_UINT(link->data));
		if (++top >= LID_MULTICAST_FIRST)
			return 0;
		g_hash_table_insert(sm->lids, g_memdup2(&port->guid, sizeof(port->guid)),
				    GUINT_TO_POINTER(top));
		return top;
	}
	return 0;
}

bool managers_at_rest(const struct subnet *subnet)
{
	for (unsigned int i = 0; i < subnet->managers->len; i++) {
		const struct sm *sm = subnet->managers->pdata[i];

		if (sm->state != SM_MASTER || sm->next_step ||
		    timer_entry_is_queued(&sm->sweep_timer.entry))
			return false;
	}
	return true;
}

bool managers_ready(const struct subnet *subnet)
{
	for (unsigned int i = 0; i < subnet->managers->len; i++)
		if (!((struct sm *)subnet->managers->pdata[i])->ready)
			return false;
	return true;
}

void managers_link_changed(struct subnet_port *port)
{
	const GPtrArray *managers = port->node->subnet->managers;

	for (unsigned int i = 0; i < managers->len; i++)
		if (((struct sm *)managers->pdata[i])->port == port)
			sweep_request(managers->pdata[i]);
}
