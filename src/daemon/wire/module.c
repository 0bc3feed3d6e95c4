/* Gives the default host its address and MTU, and plugs the wire into the link as its gateway. */
#include "daemon/wire/module.h"

#include <errno.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "daemon/wire/address.h"
#include "daemon/wire/drops.h"
#include "daemon/wire/receive.h"
#include "daemon/wire/send.h"
#include "daemon/wire/socket.h"

#define AWAKE_TIME (100 * MICROSECOND)

enum {
	HEADER_ROOM = 96,     /* what Linux keeps of an interface's MTU for RoCE's headers */
	WINDOW_PACKETS = 128, /* what Soft-RoCE allows itself */
};

static bool reaches(struct link_gateway *gateway, const struct subnet_port *source,
		    const struct gid *destination)
{
	const struct wire *wire = wire_of(gateway);

	if (source != wire->port->subnet || !wire_has_family_of(wire, destination) ||
	    subnet_find_gid(wire->fabric->subnet, destination))
		return false;

	union wire_address peer = wire_peer(wire, destination);

	return wire_is_ipv4(wire) ? peer.in.sin_addr.s_addr != INADDR_ANY
				  : !IN6_IS_ADDR_UNSPECIFIED(&peer.in6.sin6_addr);
}

/* The peer's buffer is taken to be like ours. The kernel charges up to twice a packet's size. */
static uint32_t window(struct link_gateway *gateway, uint32_t mtu)
{
	return CLAMP(wire_of(gateway)->receive_buffer / 2 / mtu, 2, WINDOW_PACKETS);
}

static bool follow_interface_mtu(const struct wire *wire, GString *error)
{
	struct ifreq request = { 0 };
	enum ibv_mtu mtu = IBV_MTU_4096;

	g_strlcpy(request.ifr_name, wire->interface, sizeof(request.ifr_name));
	if (ioctl(wire->fd, SIOCGIFMTU, &request)) {
		g_string_printf(error, "cannot read the MTU of %s: %s", wire->interface,
				g_strerror(errno));
		return false;
	}
	while (mtu >= IBV_MTU_256 && (128 << mtu) + HEADER_ROOM > request.ifr_mtu)
		mtu--;
	if (mtu < IBV_MTU_256) {
		g_string_printf(error, "the MTU of %s is %d, and RoCE needs %d", wire->interface,
				request.ifr_mtu, 256 + HEADER_ROOM);
		return false;
	}
	subnet_port_set_mtu(wire->port->subnet, mtu);
	return true;
}

static void nothing(struct task *task)
{
}

static struct wire *wire_new(struct fabric *fabric)
{
	struct wire *wire = g_new(struct wire, 1);

	*wire = (struct wire){
		.gateway = { reaches, wire_send, wire_is_full, window, wire_join, wire_leave },
		.fabric = fabric,
		.port = device_port(host_default(fabric)->devices, 1),
		.fd = -1,
		.requests_fd = -1,
	};
	task_init(&wire->keep_awake, fabric->loop, nothing);
	return wire;
}

static void wire_free(struct wire *wire)
{
	task_cancel(&wire->keep_awake);
	if (wire->fd >= 0)
		close(wire->fd);
	if (wire->requests_fd >= 0)
		close(wire->requests_fd);
	g_free(wire);
}

static bool start(struct fabric *fabric, GString *error)
{
	char text[INET6_ADDRSTRLEN];

	if (!fabric->options.wire)
		return true;
	if (!fabric_is_roce(fabric)) {
		g_string_assign(error, "--wire speaks RoCE: leave out --link ib");
		return false;
	}

	struct wire *wire = wire_new(fabric);

	if (!wire_find_local(wire, fabric->options.wire, error) ||
	    !wire_open_sockets(wire, error) || !follow_interface_mtu(wire, error)) {
		g_autofree char *prefix = g_strdup_printf("--wire %s: ", fabric->options.wire);

		g_string_prepend(error, prefix);
		wire_free(wire);
		return false;
	}
	fabric->wire = wire;
	wire->gid = wire_gid(&wire->local);
	subnet_port_set_address(wire->port->subnet, &wire->gid);
	wire_send_start(wire);
	wire_receive_start(wire);
	link_set_gateway(fabric->link, &wire->gateway);
	event_log(fabric->log,
		  &(struct event){ .kind = "wire", .host = wire->port->device->host->name },
		  "listening on %s (%s), UDP port 4791, path MTU %d",
		  wire_format(&wire->local, text), wire->interface, 128 << wire->port->subnet->mtu);
	return true;
}

static void stop(struct fabric *fabric)
{
	if (!fabric->wire)
		return;
	/* The last processes' disconnection requests are still queued in the subnet. */
	subnet_run(fabric->subnet, clock_now(fabric->loop));
	link_unplug(fabric->link, &fabric->wire->gateway);
	wire_send_stop(fabric->wire);
	wire_receive_stop(fabric->wire);
	g_clear_pointer(&fabric->wire, wire_free);
}

/*
 * A message crosses two daemons, and waking one costs more than all its work. So for a moment
 * after a packet the loop keeps turning, and offers its CPU to others in each turn.
 */
static void stay_awake(struct fabric *fabric)
{
	if (fabric->wire && clock_now(fabric->loop) - fabric->wire->last_sent < AWAKE_TIME) {
		sched_yield();
		task_schedule(&fabric->wire->keep_awake);
	}
}

static void status(struct fabric *fabric, json_t *status)
{
	const struct wire *wire = fabric->wire;
	char text[INET6_ADDRSTRLEN];

	if (!wire)
		return;
	json_object_set_new(status, "wire",
			    json_pack("{ss ss si so}", "address", wire_format(&wire->local, text),
				      "interface", wire->interface, "mtu",
				      128 << wire->port->subnet->mtu, "dropped",
				      wire_drops_to_json(wire)));
}

const struct module wire_module = {
	.start = start,
	.stop = stop,
	.before_sleep = stay_awake,
	.status = status,
};
