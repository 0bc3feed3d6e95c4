/*
 * A *gap* is two Active ports of one IP subnet where the switches do not lead from one to the
 * other. The hub would, so one of the two must be diverted.
 *
 * To try every pair would hold up a large fabric for seconds. But once packets with the same P_Key
 * are inside the same switch they go the same way, so one port can try for a whole *group*.
 */
#include "daemon/hosts/net/state.h"

/* Ports are known here by their places in net->ports. */
struct gap {
	unsigned int from;
	unsigned int to;
};

/* Its route to the leader shows that the port's packets get into the switch. */
static bool may_follow(const struct port *port, const struct port *leader)
{
	return port->subnet->peer->node == leader->subnet->peer->node &&
	       port->index == leader->index && port->subnet->pkeys[0] == leader->subnet->pkeys[0] &&
	       link_ip_has_route(port, leader);
}

static const struct port *leader_of(const struct net *net, const GArray *group)
{
	return net->ports[g_array_index(group, unsigned int, 0)].port;
}

static void join_a_group(const struct net *net, GPtrArray *groups, unsigned int place)
{
	unsigned int i = groups->len;

	/* From the newest, since neighbours in the list are mostly on one switch. */
	while (i && !may_follow(net->ports[place].port, leader_of(net, groups->pdata[i - 1])))
		i--;
	if (!i) {
		g_ptr_array_add(groups, g_array_new(false, false, sizeof(place)));
		i = groups->len;
	}
	g_array_append_val(groups->pdata[i - 1], place);
}

static void find_gaps_of(const struct net *net, const GArray *group, const bool *diverted,
			 GArray *gaps)
{
	const struct port *leader = leader_of(net, group);

	for (unsigned int to = 0; to < net->port_count; to++) {
		const struct port *port = net->ports[to].port;

		if (diverted[to] || !net_port_is_active(&net->ports[to]) || port == leader ||
		    port->index != leader->index || link_ip_has_route(leader, port))
			continue;
		for (unsigned int i = 0; i < group->len; i++)
			g_array_append_vals(
				gaps, &(struct gap){ g_array_index(group, unsigned int, i), to },
				1);
	}
}

static GArray *find_gaps(const struct net *net, const bool *diverted)
{
	g_autoptr(GPtrArray) groups = g_ptr_array_new_with_free_func((GDestroyNotify)g_array_unref);
	GArray *gaps = g_array_new(false, false, sizeof(struct gap));

	for (unsigned int i = 0; i < net->port_count; i++)
		if (!diverted[i] && net_port_is_active(&net->ports[i]))
			join_a_group(net, groups, i);
	for (unsigned int i = 0; i < groups->len; i++)
		find_gaps_of(net, groups->pdata[i], diverted, gaps);
	return gaps;
}

/* Taking the end that has more gaps picks the few hosts that are cut off, and not all the rest. */
void gaps_cover(const struct net *net, bool *diverted)
{
	g_autoptr(GArray) gaps = find_gaps(net, diverted);
	g_autofree unsigned int *counts = g_new0(unsigned int, net->port_count);

	for (unsigned int i = 0; i < gaps->len; i++) {
		counts[g_array_index(gaps, struct gap, i).from]++;
		counts[g_array_index(gaps, struct gap, i).to]++;
	}
	for (unsigned int i = 0; i < gaps->len; i++) {
		struct gap gap = g_array_index(gaps, struct gap, i);

		if (!diverted[gap.from] && !diverted[gap.to])
			diverted[counts[gap.from] > counts[gap.to] ? gap.from : gap.to] = true;
	}
}
