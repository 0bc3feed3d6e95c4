/* Decides which ports have a carrier, and which are diverted. */
#include "daemon/hosts/net/state.h"

/* Two ports, by their places in net->ports, between which the kernel must not forward. */
struct conflict {
	unsigned int ends[2];
};

static void log_failure(const struct net *net, const struct net_port *own, int err)
{
	const char *host = own->port->device->host->name;

	if (err)
		event_log(net->fabric->log,
			  &(struct event){ "network", "netlink", host, .error = true },
			  "%s of %s may not follow the fabric: the kernel refused a change: %s",
			  own->port->interface, host, g_strerror(-err));
}

static void set_diverted(struct net *net, struct net_port *port, bool diverted)
{
	if (port->diverted != diverted)
		log_failure(net, port, interface_set_diverted(net, port, diverted));
}

void review_divert(struct net *net, struct net_port *port)
{
	set_diverted(net, port, true);
}

void review_drop_carrier(struct net *net, struct net_port *port)
{
	if (port->has_carrier)
		log_failure(net, port, interface_set_carrier(net, port, false));
}

static bool is_active(const struct net_port *own)
{
	return own->port->subnet->state == IBV_PORT_ACTIVE;
}

static bool in_conflict(struct link *link, const struct net_port *a, const struct net_port *b)
{
	return a->port->index == b->port->index && is_active(a) && is_active(b) &&
	       !(link_ip_is_clean(link, a->port, b->port) &&
		 link_ip_is_clean(link, b->port, a->port));
}

/*
 * One end of each conflict must be diverted, with all of its traffic. Taking the end that has more
 * conflicts picks the host of a `lossy`, and the smaller side of a `partition`.
 */
static void resolve_conflicts(const struct net *net, bool *diverted)
{
	g_autoptr(GArray) conflicts = g_array_new(false, false, sizeof(struct conflict));
	g_autofree unsigned int *counts = g_new0(unsigned int, net->port_count);

	for (unsigned int a = 0; a < net->port_count; a++) {
		for (unsigned int b = 0; b < a && !diverted[a]; b++) {
			if (diverted[b] ||
			    !in_conflict(net->fabric->link, &net->ports[a], &net->ports[b]))
				continue;
			g_array_append_vals(conflicts, &(struct conflict){ { a, b } }, 1);
			counts[a]++;
			counts[b]++;
		}
	}
	for (unsigned int i = 0; i < conflicts->len; i++) {
		const unsigned int *ends = g_array_index(conflicts, struct conflict, i).ends;

		if (!diverted[ends[0]] && !diverted[ends[1]])
			diverted[ends[counts[ends[1]] > counts[ends[0]]]] = true;
	}
}

static void review_diversions(struct net *net)
{
	g_autofree bool *diverted = g_new(bool, net->port_count);

	for (unsigned int i = 0; i < net->port_count; i++)
		diverted[i] = net->ports[i].port->device->host->state != HOST_RUNNING ||
			      link_is_tapped(net->fabric->link);
	resolve_conflicts(net, diverted);
	/* New ones first, so that a conflict which passes to its other end is never left open. */
	for (unsigned int i = 0; i < net->port_count; i++)
		if (diverted[i])
			set_diverted(net, &net->ports[i], true);
	for (unsigned int i = 0; i < net->port_count; i++)
		set_diverted(net, &net->ports[i], diverted[i]);
}

/* As with IPoIB, a link that no subnet manager has made Active gives no carrier. */
static void review_carriers(struct net *net)
{
	g_autoptr(GPtrArray) raised = g_ptr_array_new();

	for (struct net_port *port = net->ports; port < net->ports + net->port_count; port++) {
		if (!is_active(port)) {
			review_drop_carrier(net, port);
		} else if (!port->has_carrier) {
			log_failure(net, port, interface_set_carrier(net, port, true));
			g_ptr_array_add(raised, port);
		}
	}
	for (unsigned int i = 0; i < raised->len; i++)
		log_failure(net, raised->pdata[i], interface_wait_until_running(raised->pdata[i]));
}

void review_ports(struct net *net)
{
	review_diversions(net);
	review_carriers(net);
}
