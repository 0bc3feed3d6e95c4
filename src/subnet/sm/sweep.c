/* A sweep: discovery, then LIDs and tables, then Armed, then Active. */
#include "subnet/sm/sm.h"

enum {
	SMP_TIMEOUT_MS = 100,
	SMP_RETRIES = 1,
	RETRY_SWEEP_MS = 500,
};

struct query {
	GList link;
	struct sm_port *port;
	sm_answer_handler *handler;
};

void sweep_query(struct sm *sm, struct sm_port *port, struct sm_request request,
		 sm_answer_handler *handler)
{
	struct query *query = g_new(struct query, 1);

	*query = (struct query){ { .data = query }, port, handler };
	g_queue_push_tail_link(&sm->queries, &query->link);
	if (!request.path)
		request.path = sm_end_port(port)->path;
	request.timeout_ms = SMP_TIMEOUT_MS;
	request.retries = SMP_RETRIES;
	sm_send(sm, &request, query);
}

static void advance(struct sm *sm)
{
	while (!sm->queries.length && sm->next_step)
		sm->next_step(sm);
	if (sm->queries.length || sm->next_view)
		return;
	if (sm->sweep_wanted || sm->sweep_failed)
		subnet_timer_start(sm_timers(sm), &sm->sweep_timer,
				   sm->sweep_wanted ? 0 : RETRY_SWEEP_MS);
}

void sweep_answered(struct sm *sm, void *token, const struct umad_smp *smp)
{
	g_autofree struct query *query = token;

	g_queue_unlink(&sm->queries, &query->link);
	if (!smp || (be16toh(smp->status) & ~UMAD_SMP_DIRECTION)) {
		sm->sweep_failed = true;
		if (query->port && query->port->node->blocks)
			g_hash_table_remove_all(query->port->node->blocks);
	} else if (query->handler) {
		query->handler(sm, query->port, smp->data);
	}
	advance(sm);
}

static void *block_key(uint16_t attribute, uint32_t modifier)
{
	/* Neither table uses bits 16 to 23 of its modifier. */
	return GUINT_TO_POINTER(modifier | (uint32_t)attribute << 16);
}

const uint8_t *sweep_known_block(const struct sm_node *node, uint16_t attribute, uint32_t modifier)
{
	return node->blocks ? g_hash_table_lookup(node->blocks, block_key(attribute, modifier))
			    : NULL;
}

void sweep_write_block(struct sm *sm, struct sm_node *node, uint16_t attribute, uint32_t modifier,
		       const uint8_t *data)
{
	const uint8_t *known = sweep_known_block(node, attribute, modifier);

	if (known && !memcmp(known, data, UMAD_LEN_SMP_DATA))
		return;
	if (!node->blocks)
		node->blocks = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	g_hash_table_insert(node->blocks, block_key(attribute, modifier),
			    g_memdup2(data, UMAD_LEN_SMP_DATA));
	sweep_query(
		sm, node->ports,
		(struct sm_request){ .attribute = attribute, .modifier = modifier, .data = data },
		NULL);
}

static void port_info_stored(struct sm *sm, struct sm_port *port, const uint8_t *data)
{
	memcpy(port->info, data, sizeof(port->info));
}

static void set_port_info(struct sm *sm, struct sm_port *port, uint8_t *info,
			  enum ibv_port_state state)
{
	field_set(info, IB_PORT_STATE_F, state);
	field_set(info, IB_PORT_PHYS_STATE_F, 0);
	sweep_query(sm, port,
		    (struct sm_request){ .attribute = UMAD_SM_ATTR_PORT_INFO,
					 .modifier = port->number,
					 .data = info },
		    port_info_stored);
}

static void configure_end_port(struct sm *sm, struct sm_port *port, uint16_t sm_lid)
{
	uint8_t info[UMAD_LEN_SMP_DATA];

	memcpy(info, port->info, sizeof(info));
	field_set64(info, IB_PORT_GID_PREFIX_F, sm->prefix);
	field_set(info, IB_PORT_LID_F, port->lid);
	field_set(info, IB_PORT_LMC_F, port->lmc);
	field_set(info, IB_PORT_SMLID_F, sm_lid);
	field_set(info, IB_PORT_SUBN_TIMEOUT_F, PACKET_LIFETIME);
	field_set(info, IB_PORT_CLIENT_REREG_F,
		  port->is_new && (field_get(info, IB_PORT_CAPMASK_F) & IBV_PORT_CLIENT_REG_SUP));
	if (port->known && memcmp(info, port->info, sizeof(info)))
		set_port_info(sm, port, info, IBV_PORT_NOP);
}

static void switch_info_stored(struct sm *sm, struct sm_port *port, const uint8_t *data)
{
	memcpy(port->node->switch_info, data, sizeof(port->node->switch_info));
}

static void configure_switch(struct sm *sm, struct sm_node *node, uint16_t top_lid)
{
	uint8_t *info = node->switch_info;

	for (size_t block = 0; block <= top_lid / LFT_BLOCK; block++)
		sweep_write_block(sm, node, UMAD_SM_ATTR_LINEAR_FT, block,
				  node->lft + block * LFT_BLOCK);
	/* Writing PortStateChange back clears it. */
	if (field_get(info, IB_SW_LINEAR_FDB_TOP_F) == top_lid &&
	    !field_get(info, IB_SW_STATE_CHANGE_F))
		return;
	field_set(info, IB_SW_LINEAR_FDB_TOP_F, top_lid);
	sweep_query(sm, node->ports,
		    (struct sm_request){ .attribute = UMAD_SM_ATTR_SWITCH_INFO, .data = info },
		    switch_info_stored);
}

/* Partitions stay as another SM left them, but every host must be able to reach this SA. */
static void join_default_partition(struct sm *sm, struct sm_port *own)
{
	__be16 table[SUBNET_PKEYS];
	size_t slot = 0;

	while (slot < SUBNET_PKEYS - 1 && own->pkeys[slot] &&
	       (own->pkeys[slot] | PKEY_FULL_MEMBER) != PKEY_DEFAULT)
		slot++;
	if (own->pkeys[slot] == PKEY_DEFAULT)
		return;
	own->pkeys[slot] = PKEY_DEFAULT;
	for (size_t i = 0; i < SUBNET_PKEYS; i++)
		table[i] = htobe16(own->pkeys[i]);
	sweep_query(sm, own,
		    (struct sm_request){ .attribute = UMAD_SM_ATTR_PKEY_TABLE,
					 .data = (const uint8_t *)table },
		    NULL);
}

static void raise_port(struct sm *sm, struct sm_port *port, enum ibv_port_state state)
{
	uint8_t info[UMAD_LEN_SMP_DATA];

	if (!port->peer || field_get(port->info, IB_PORT_STATE_F) != state - 1)
		return;
	memcpy(info, port->info, sizeof(info));
	set_port_info(sm, port, info, state);
}

/* Switches go first, so that a host whose port is Active can send at once. */
static void raise_ports(struct sm *sm, enum ibv_port_state state)
{
	const struct sm_view *view = sm->next_view;

	for (unsigned int i = 0; i < view->switches->len; i++) {
		struct sm_node *node = view->switches->pdata[i];

		for (unsigned int p = 1; p <= node->port_count; p++)
			raise_port(sm, &node->ports[p], state);
	}
	for (unsigned int i = 0; i < view->end_ports->len; i++)
		raise_port(sm, view->end_ports->pdata[i], state);
}

static void finish(struct sm *sm)
{
	struct sm_view *old = sm->view;

	sm->view = g_steal_pointer(&sm->next_view);
	sm->next_step = NULL;
	sm->ready = true;
	sa_view_changed(sm->sa, sm->taking_over ? NULL : old);
	sm->taking_over = false;
	sm_view_free(old);
	election_start(sm);
}

static void activate(struct sm *sm)
{
	raise_ports(sm, IBV_PORT_ACTIVE);
	sm->next_step = finish;
}

static void arm(struct sm *sm)
{
	raise_ports(sm, IBV_PORT_ARMED);
	sm->next_step = activate;
}

/* What the last sweep knew still holds, unless another SM has been master since. */
static void inherit(struct sm *sm, struct sm_port *port)
{
	struct sm_port *was = sm->taking_over ? NULL : sm_port_by_guid(sm->view, port->guid);

	port->is_new = !was || field_get(port->info, IB_PORT_STATE_F) == IBV_PORT_INIT;
	if (was)
		port->node->blocks = g_steal_pointer(&was->node->blocks);
}

static void configure(struct sm *sm)
{
	struct sm_view *view = sm->next_view;
	struct sm_port *own = view->end_ports->pdata[0];

	sm->prefix = field_get64(own->info, IB_PORT_GID_PREFIX_F);
	routing_assign_lids(sm, view);
	routing_compute_tables(view);
	join_default_partition(sm, own);
	for (unsigned int i = 0; i < view->end_ports->len; i++)
		inherit(sm, view->end_ports->pdata[i]);
	for (unsigned int i = 0; i < view->switches->len; i++)
		configure_switch(sm, view->switches->pdata[i], view->top_lid);
	for (unsigned int i = 0; i < view->end_ports->len; i++)
		configure_end_port(sm, view->end_ports->pdata[i], own->lid);
	sm->next_step = arm;
}

static void drop_next_view(struct sm *sm)
{
	g_clear_pointer(&sm->next_view, sm_view_free);
	sm->next_step = NULL;
}

static void discovered(struct sm *sm)
{
	sm->next_step = NULL;
	if (!sm->next_view->end_ports->len)
		drop_next_view(sm);
	else if (sm->state == SM_MASTER)
		sm->next_step = configure;
	else
		election_start(sm);
}

void sweep_elected(struct sm *sm)
{
	if (sm->state == SM_MASTER) {
		sm->next_step = configure;
		advance(sm);
	} else {
		sm->ready = true;
		sweep_abandon(sm);
	}
}

static void start(void *context)
{
	struct sm *sm = context;

	/* Multicast tables are written between sweeps too. The last answer comes back here. */
	sm->sweep_wanted = sm->queries.length;
	if (sm->sweep_wanted)
		return;
	sm->sweep_failed = false;
	election_cancel(sm);
	discovery_start(sm);
	sm->next_step = discovered;
}

void sweep_init(struct sm *sm)
{
	sm->sweep_timer = (struct subnet_timer){ start, sm };
}

void sweep_request(struct sm *sm)
{
	sm->sweep_wanted = true;
	if (!sm->next_view)
		subnet_timer_start(sm_timers(sm), &sm->sweep_timer, 0);
}

void sweep_abandon(struct sm *sm)
{
	GList *link;

	while ((link = g_queue_pop_head_link(&sm->queries))) {
		mad_agent_cancel(sm->directed, link->data);
		g_free(link->data);
	}
	drop_next_view(sm);
	sm->sweep_wanted = sm->sweep_failed = false;
	subnet_timer_stop(&sm->sweep_timer);
}
