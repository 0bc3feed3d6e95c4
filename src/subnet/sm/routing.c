/* Chooses LIDs, and routes along shortest paths. */
#include "subnet/sm/sm.h"

enum {
	UNREACHED = UINT16_MAX,
};

static bool claim(struct sm_view *view, struct sm_port *port, unsigned int lid, unsigned int lmc)
{
	unsigned int end = lid + (1U << lmc);

	if (port->lid || !lid || lid % (1U << lmc) || end > LID_UNICAST_LAST + 1)
		return false;
	for (unsigned int i = lid; i < end; i++)
		if (sm_port_by_lid(view, i))
			return false;
	for (unsigned int i = lid; i < end; i++)
		g_hash_table_insert(view->ports_by_lid, GUINT_TO_POINTER(i), port);
	port->lid = lid;
	port->lmc = lmc;
	view->top_lid = MAX(view->top_lid, end - 1);
	return true;
}

/* Avoids the LIDs of absent ports too, so that they find theirs free when they come back. */
static void claim_unused(struct sm *sm, struct sm_view *view, struct sm_port *port)
{
	g_autofree bool *reserved = g_new0(bool, LID_UNICAST_LAST + 1);
	GHashTableIter lids;
	void *lid;

	g_hash_table_iter_init(&lids, sm->lids);
	while (g_hash_table_iter_next(&lids, NULL, &lid))
		reserved[GPOINTER_TO_UINT(lid)] = true;
	for (unsigned int i = 1; !port->lid && i <= LID_UNICAST_LAST; i++)
		if (!reserved[i])
			claim(view, port, i, 0);
}

/* A port keeps the LID that it has, whoever gave it; failing that, the one that it had. */
void routing_assign_lids(struct sm *sm, struct sm_view *view)
{
	struct sm_port **ports = (struct sm_port **)view->end_ports->pdata;
	unsigned int count = view->end_ports->len;

	for (unsigned int i = 0; i < count; i++)
		claim(view, ports[i], field_get(ports[i]->info, IB_PORT_LID_F),
		      field_get(ports[i]->info, IB_PORT_LMC_F));
	for (unsigned int i = 0; i < count; i++)
		claim(view, ports[i],
		      GPOINTER_TO_UINT(g_hash_table_lookup(sm->lids, &ports[i]->guid)), 0);
	for (unsigned int i = 0; i < count; i++) {
		if (!ports[i]->lid)
			claim_unused(sm, view, ports[i]);
		g_hash_table_insert(sm->lids, g_memdup2(&ports[i]->guid, sizeof(ports[i]->guid)),
				    GUINT_TO_POINTER(ports[i]->lid));
	}
}

static struct sm_node *switch_behind(const struct sm_port *port)
{
	return port->peer && port->peer->node->is_switch ? port->peer->node : NULL;
}

static void measure_distances(const struct sm_view *view, struct sm_node *target,
			      uint16_t *distances)
{
	g_autofree struct sm_node **queue = g_new(struct sm_node *, view->switches->len);
	unsigned int length = 0;

	for (unsigned int i = 0; i < view->switches->len; i++)
		distances[i] = UNREACHED;
	distances[target->index] = 0;
	queue[length++] = target;
	for (unsigned int i = 0; i < length; i++) {
		for (unsigned int p = 1; p <= queue[i]->port_count; p++) {
			struct sm_node *next = switch_behind(&queue[i]->ports[p]);

			if (next && distances[next->index] == UNREACHED) {
				distances[next->index] = distances[queue[i]->index] + 1;
				queue[length++] = next;
			}
		}
	}
}

/* Sends each LID on or behind `target` out of the least loaded port that leads nearer to it. */
static void route_towards(struct sm_node *node, const struct sm_node *target,
			  const uint16_t *distances, unsigned int *loads)
{
	uint8_t choices[TOPOLOGY_MAX_PORTS];
	unsigned int count = 0;

	for (unsigned int p = 1; p <= node->port_count; p++) {
		const struct sm_node *next = switch_behind(&node->ports[p]);

		if (next && distances[next->index] < distances[node->index])
			choices[count++] = p;
	}
	for (unsigned int p = 0; p <= target->port_count && (count || node == target); p++) {
		const struct sm_port *end = p ? target->ports[p].peer : target->ports;

		if (!end || !end->lid || (p && end->node->is_switch))
			continue;
		for (unsigned int lid = end->lid; lid < end->lid + (1U << end->lmc); lid++) {
			unsigned int best = count ? choices[0] : p;

			for (unsigned int i = 1; i < count; i++)
				if (loads[choices[i]] < loads[best])
					best = choices[i];
			node->lft[lid] = best;
			/* Only hosts take traffic worth spreading. */
			loads[best] += p != 0;
		}
	}
}

void routing_compute_tables(struct sm_view *view)
{
	struct sm_node **switches = (struct sm_node **)view->switches->pdata;
	size_t count = view->switches->len;
	size_t size = (size_t)(view->top_lid / LFT_BLOCK + 1) * LFT_BLOCK;
	size_t stride = TOPOLOGY_MAX_PORTS + 2;
	g_autofree uint16_t *distances = g_new(uint16_t, count);
	g_autofree unsigned int *loads = g_new0(unsigned int, count *stride);

	for (size_t i = 0; i < count; i++)
		switches[i]->lft = memset(g_malloc(size), LFT_NO_ROUTE, size);
	for (size_t target = 0; target < count; target++) {
		measure_distances(view, switches[target], distances);
		for (size_t i = 0; i < count; i++)
			route_towards(switches[i], switches[target], distances, loads + i * stride);
	}
}
