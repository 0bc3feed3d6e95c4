#include "daemon/wire/drops.h"

#include "daemon/wire/address.h"

/* The other counters have no cause. */
static const struct {
	const char *cause;
	const char *text;
} drops[HW_COUNTERS] = {
	[HW_WIRE_TRUNCATED] = { "truncated", "it is too short for its headers" },
	[HW_WIRE_BAD_HEADER] = { "bad-header", "its transport version is not 0" },
	[HW_WIRE_BAD_LENGTH] = { "bad-length", "its length does not suit its opcode" },
	[HW_WIRE_BAD_ICRC] = { "bad-icrc",
			       "its ICRC is wrong: it was damaged, or its addresses were translated (NAT)" },
	[HW_WIRE_BAD_SOURCE] = { "bad-source", "it claims an address of this fabric" },
	[HW_WIRE_PORT_DOWN] = { "port-down", "the port is not active" },
	[HW_WIRE_RECEIVE_OVERFLOW] = { "receive-overflow",
				       "the socket's buffer was full; a larger net.core.rmem_max helps" },
	[HW_WIRE_SEND_OVERFLOW] = { "send-overflow", "the interface does not keep up" },
	[HW_WIRE_SEND_FAILED] = { "send-failed", "the kernel refused it" },
};

void wire_drop(const struct wire *wire, enum hw_counter counter, unsigned int packets,
	       const union wire_address *peer, const char *detail)
{
	struct event event = { "wire", drops[counter].cause, wire->port->device->host->name,
			       .error = true };
	bool outgoing = counter == HW_WIRE_SEND_OVERFLOW || counter == HW_WIRE_SEND_FAILED;
	char text[INET6_ADDRSTRLEN];

	wire->port->counters[counter] += packets;
	if (counter == HW_WIRE_BAD_ICRC)
		subnet_port_count(wire->port->subnet, COUNTER_RCV_ERRORS);
	if (!event_absorbed(wire->fabric->log, &event))
		event_log(wire->fabric->log, &event, "a packet %s %s was dropped: %s",
			  outgoing ? "to" : "from", peer ? wire_format(peer, text) : "the wire",
			  detail ?: drops[counter].text);
}

json_t *wire_drops_to_json(const struct wire *wire)
{
	json_t *counts = json_object();

	for (enum hw_counter i = 0; i < HW_COUNTERS; i++)
		if (drops[i].cause)
			json_object_set_new(counts, drops[i].cause,
					    json_integer(wire->port->counters[i]));
	return counts;
}
