/* Gives the default host its address and MTU, and accounts for lost packets. */
#include <errno.h>
#include <sched.h>
#include <sys/ioctl.h>

#include "daemon/counters.h"
#include "daemon/events.h"
#include "daemon/loop.h"
#include "daemon/mad_frame.h"
#include "daemon/module.h"
#include "daemon/wire/private.h"
#include "proto/frame.h"
#include "proto/grh.h"

#define LINGER (100 * MICROSECOND)

enum {
	HEADER_ROOM = 96,     /* what Linux keeps of an interface's MTU for RoCE's headers */
	WINDOW_PACKETS = 128, /* what Soft-RoCE allows itself */
};

struct wire wire;

static struct {
	const char *cause;
	const char *text;
	struct hw_counter counter;
} drops[WIRE_DROPS] = {
	[WIRE_TRUNCATED] = { "truncated", "it is too short for its headers", { "wire_truncated" } },
	[WIRE_BAD_HEADER] = { "bad-header",
			      "its transport version is not 0",
			      { "wire_bad_header" } },
	[WIRE_BAD_LENGTH] = { "bad-length",
			      "its length does not suit its opcode",
			      { "wire_bad_length" } },
	[WIRE_BAD_ICRC] = { "bad-icrc",
			    "its ICRC is wrong: it was damaged, or its addresses were translated (NAT)",
			    { "wire_bad_icrc" } },
	[WIRE_BAD_SOURCE] = { "bad-source",
			      "it claims an address of this fabric",
			      { "wire_bad_source" } },
	[WIRE_PORT_DOWN] = { "port-down", "the port is not active", { "wire_port_down" } },
	[WIRE_RECEIVE_OVERFLOW] = { "receive-overflow",
				    "the socket's buffer was full; a larger net.core.rmem_max helps",
				    { "wire_receive_overflow" } },
	[WIRE_SEND_OVERFLOW] = { "send-overflow",
				 "the interface does not keep up",
				 { "wire_send_overflow" } },
	[WIRE_SEND_FAILED] = { "send-failed", "the kernel refused it", { "wire_send_failed" } },
};

__attribute__((constructor)) static void register_counters(void)
{
	for (int i = 0; i < WIRE_DROPS; i++)
		hw_counter_register(&drops[i].counter);
}

void wire_drop(enum wire_drop cause, unsigned int packets, const union wire_address *peer,
	       const char *detail)
{
	struct event event = { .kind = "wire",
			       .cause = drops[cause].cause,
			       .host = host_of_port(wire.port),
			       .error = true };
	char text[INET6_ADDRSTRLEN];

	hw_counter_add(&drops[cause].counter, wire.port, packets);
	if (cause == WIRE_BAD_ICRC)
		subnet_port_count(wire.port, COUNTER_RCV_ERRORS);
	if (!event_absorbed(&event))
		event_log(&event, "a packet %s %s was dropped: %s",
			  cause >= WIRE_SEND_OVERFLOW ? "to" : "from",
			  peer ? wire_format(peer, text) : "the wire", detail ?: drops[cause].text);
}

bool wire_reaches(const struct subnet_port *source, const struct gid *destination)
{
	if (source != wire.port || !wire_has_family_of(destination) ||
	    wire_is_multicast(destination) || subnet_find_gid(fabric.subnet, destination))
		return false;

	union wire_address peer = wire_peer(destination);

	return wire_is_ipv4() ? peer.in.sin_addr.s_addr != INADDR_ANY
			      : !IN6_IS_ADDR_UNSPECIFIED(&peer.in6.sin6_addr);
}

/* The peer's buffer is taken to be like ours. The kernel charges up to twice a packet's size. */
uint32_t wire_window(uint32_t mtu)
{
	return CLAMP(wire.receive_buffer / 2 / mtu, 2, WINDOW_PACKETS);
}

static bool follow_interface_mtu(struct subnet_port *port, GString *error)
{
	struct ifreq request = { 0 };
	enum ibv_mtu mtu = IBV_MTU_4096;

	g_strlcpy(request.ifr_name, wire.interface, sizeof(request.ifr_name));
	if (ioctl(wire.fd, SIOCGIFMTU, &request)) {
		g_string_printf(error, "cannot read the MTU of %s: %s", wire.interface,
				g_strerror(errno));
		return false;
	}
	while (mtu >= IBV_MTU_256 && (128 << mtu) + HEADER_ROOM > request.ifr_mtu)
		mtu--;
	if (mtu < IBV_MTU_256) {
		g_string_printf(error, "the MTU of %s is %d, and RoCE needs %d", wire.interface,
				request.ifr_mtu, 256 + HEADER_ROOM);
		return false;
	}
	subnet_port_set_mtu(port, mtu);
	return true;
}

static bool start(GString *error)
{
	struct subnet_port *port = host_port(host_default(), 1);
	char text[INET6_ADDRSTRLEN];

	if (!fabric.options.wire)
		return true;
	if (fabric.options.link != SUBNET_ROCE) {
		g_string_assign(error, "--wire speaks RoCE: leave out --link ib");
		return false;
	}
	if (!wire_find_local(fabric.options.wire, error) || !wire_open_sockets(error) ||
	    !follow_interface_mtu(port, error)) {
		g_autofree char *prefix = g_strdup_printf("--wire %s: ", fabric.options.wire);

		g_string_prepend(error, prefix);
		return false;
	}
	wire.port = port;
	wire.gid = wire_gid(&wire.local);
	subnet_port_set_address(port, &wire.gid);
	wire_send_start();
	wire_receive_start();
	event_log(&(struct event){ .kind = "wire", .host = host_of_port(port) },
		  "listening on %s (%s), UDP port 4791, path MTU %d",
		  wire_format(&wire.local, text), wire.interface, 128 << port->mtu);
	return true;
}

static void stop(void)
{
	if (!wire.port)
		return;
	/* The last processes' disconnection requests are still queued in the subnet. */
	subnet_run(fabric.subnet, clock_now());
	wire_send_stop();
	wire_receive_stop();
	wire.port = NULL;
}

static void nothing(struct task *task)
{
}

/*
 * A message crosses two daemons, and waking one costs more than all its work. So for a moment
 * after a packet the loop keeps turning, and offers its CPU to others in each turn.
 */
static void linger(void)
{
	static struct task turn = { .run = nothing };

	if (wire.port && clock_now() - wire.last_traffic < LINGER) {
		sched_yield();
		task_schedule(&turn);
	}
}

static void unrouted_mad(struct subnet_port *source, const struct mad_packet *mad)
{
	struct packet packet = packet_of_mad(mad);

	if (wire_reaches(source, &mad->address.dgid))
		wire_send(&packet);
}

static void status(json_t *status)
{
	char text[INET6_ADDRSTRLEN];

	if (!wire.port)
		return;

	json_t *dropped = json_object();

	for (int i = 0; i < WIRE_DROPS; i++)
		json_object_set_new(dropped, drops[i].cause,
				    json_integer(hw_counter_value(&drops[i].counter, wire.port)));
	json_object_set_new(status, "wire",
			    json_pack("{ss ss si so}", "address", wire_format(&wire.local, text),
				      "interface", wire.interface, "mtu", 128 << wire.port->mtu,
				      "dropped", dropped));
}

MODULE(wire, .order = ORDER_WIRE, .start = start, .stop = stop, .before_sleep = linger,
       .unrouted_mad = unrouted_mad, .status = status);
