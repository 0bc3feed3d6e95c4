#include "daemon/hosts/net/module.h"

#include <arpa/inet.h>
#include <sys/stat.h>

#include "daemon/hosts/net/state.h"
#include "ipc/addresses.h"
#include "proto/field.h"

static struct namespace *namespace_of(const struct host *host)
{
	return &host->fabric->net->hosts[host->number - 1];
}

int net_interface_index(const struct port *port)
{
	return port->net ? port->net->host_ifindex : IFINDEX_LOOPBACK;
}

int net_open_namespace(const struct host *host)
{
	return namespace_open(namespace_of(host));
}

static void review(struct timer *timer)
{
	review_ports(container_of(timer, struct net, review));
}

/* By the earliest of timers: it comes after the subnet has run, and before a fault's answer. */
static void review_soon(struct net *net)
{
	timer_start(&net->review, 0);
}

static void on_routes_changed(struct link_listener *listener)
{
	review_soon(container_of(listener, struct net, listener));
}

static void on_frame(struct link_listener *listener, const struct frame *frame)
{
	relay_deliver(container_of(listener, struct net, listener), frame);
}

static void port_changed(struct port *port, unsigned int changes)
{
	struct net *net = port->device->host->fabric->net;

	if (!net)
		return;
	if (changes & PORT_LEFT_ACTIVE)
		review_drop_carrier(net, port->net);
	if (changes & ~PORT_CHANGED_OTHER)
		review_soon(net);
}

static void forget_connections(const struct host *host)
{
	int err = connections_forget(namespace_of(host));

	if (err)
		event_log(
			host->fabric->log,
			&(struct event){ "network", "old-connections", host->name, .error = true },
			"%s cannot forget its old TCP connections, so their peers may get a FIN: "
			"%s; the kernel needs CONFIG_INET_DIAG_DESTROY",
			host->name, g_strerror(-err));
}

/*
 * The relay drops all that a host sends or is sent while it is not running. So a host is diverted
 * before its processes die, and what it has sent is dropped before it runs again.
 */
static void host_changing(struct host *host, enum host_state next)
{
	struct net *net = host->fabric->net;

	if (!net)
		return;
	HOST_PORTS_FOREACH(host, port)
		review_divert(net, port->net);
	if (host->state == HOST_OFF)
		forget_connections(host);
	relay_drain(net);
	review_soon(net);
}

static void list_names(const struct host *host, GString *text)
{
	HOST_PORTS_FOREACH(host, port) {
		char address[INET_ADDRSTRLEN];

		inet_ntop(AF_INET, &(uint32_t){ htonl(port->address) }, address, sizeof(address));
		g_string_append_printf(text, "%s\t", address);
		if (!port->index)
			g_string_append_printf(text, "%s ", host->name);
		g_string_append_printf(text, PORT_NAME_FORMAT "\n", host->name, port->index);
	}
}

/* It has none of the machine's lines: they lead nowhere, and one may have a host's name. */
static bool write_etc_hosts(const struct fabric *fabric, GString *error)
{
	g_autoptr(GString) text = g_string_new("127.0.0.1\tlocalhost\n"
					       "::1\tlocalhost ip6-localhost ip6-loopback\n");
	g_autoptr(GError) failure = NULL;

	for (unsigned int i = 0; i < fabric->host_count; i++)
		list_names(&fabric->hosts[i], text);
	if (!g_file_set_contents_full(FABRIC_ETC_HOSTS, text->str, text->len,
				      G_FILE_SET_CONTENTS_NONE, 0644, &failure)) {
		g_string_printf(error, "cannot write in %s: %s", fabric->directory,
				failure->message);
		return false;
	}
	chmod(FABRIC_ETC_HOSTS, 0644); /* whatever the umask */
	return true;
}

static void add_port(struct net *net, struct port *port)
{
	unsigned int place = net->port_count++;
	struct net_port *own = port->net = &net->ports[place];

	*own = (struct net_port){
		.port = port,
		.host = namespace_of(port->device->host),
		.host_ifindex = IFINDEX_HOST_FIRST + port->index,
		.hub_ifindex = IFINDEX_HUB_FIRST + place,
		.mac = { 0x02 }, /* locally administered */
	};
	field_store(own->mac + 2, 4, port->address);
	g_snprintf(own->hub_name, sizeof(own->hub_name), "port%u", place);
}

static void create_state(struct fabric *fabric)
{
	struct net *net = fabric->net = g_new0(struct net, 1);
	unsigned int ports = 0;

	for (unsigned int i = 0; i < fabric->device_count; i++)
		ports += fabric->devices[i].port_count;
	net->fabric = fabric;
	net->hosts = g_new0(struct namespace, fabric->host_count);
	net->ports = g_new(struct net_port, ports);
	net->listener = (struct link_listener){ .routes_changed = on_routes_changed,
						.receive_ip = on_frame };
	ev_io_init(&net->relay, NULL, -1, 0);
	timer_init(&net->review, fabric->loop, review);
	for (unsigned int i = 0; i < fabric->host_count; i++)
		HOST_PORTS_FOREACH(&fabric->hosts[i], port)
			add_port(net, port);
}

static void stop(struct fabric *fabric)
{
	struct net *net = fabric->net;

	if (!net)
		return;
	link_unplug(fabric->link, &net->listener);
	timer_stop(&net->review);
	ev_io_stop(fabric->loop->ev, &net->relay);
	namespaces_close(net);
	g_free(net->ports);
	g_free(net->hosts);
	g_clear_pointer(&fabric->net, g_free);
}

static bool start_relay(struct net *net, GString *error)
{
	int err = relay_start(net);

	if (err)
		g_string_printf(error,
				"--net own cannot use a packet socket (%s); use --net shared",
				g_strerror(-err));
	return !err;
}

static bool start(struct fabric *fabric, GString *error)
{
	if (!fabric->options.own_network)
		return true;
	create_state(fabric);
	if (!write_etc_hosts(fabric, error) || !namespaces_create(fabric->net, error) ||
	    !interfaces_create(fabric->net, error) || !start_relay(fabric->net, error)) {
		stop(fabric);
		return false;
	}
	link_add_listener(fabric->link, &fabric->net->listener);
	review_soon(fabric->net);
	return true;
}

static void host_status(struct host *host, json_t *status)
{
	json_t *ports = json_object_get(status, "ports");
	size_t place = 0;

	if (!host->fabric->net)
		return;
	HOST_PORTS_FOREACH(host, port)
		json_object_set_new(json_array_get(ports, place++), "diverted",
				    json_boolean(port->net->diverted));
}

const struct module net_module = {
	.start = start,
	.stop = stop,
	.host_changing = host_changing,
	.port_changed = port_changed,
	.host_status = host_status,
};
