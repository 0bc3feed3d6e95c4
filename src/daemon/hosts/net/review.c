/* Decides which ports have a carrier, and which are diverted. */
#include "daemon/hosts/net/state.h"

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

static void review_diversions(struct net *net)
{
	g_autofree bool *claimed = g_new0(bool, net->fabric->host_count);
	g_autofree bool *diverted = g_new(bool, net->port_count);

	link_claim_ip(net->fabric->link, claimed);
	for (unsigned int i = 0; i < net->port_count; i++) {
		const struct host *host = net->ports[i].port->device->host;

		diverted[i] = claimed[host->number - 1] || host->state != HOST_RUNNING;
	}
	gaps_cover(net, diverted);
	/* New ones first, so that a gap which passes to its other end is never left open. */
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
		if (!net_port_is_active(port)) {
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
