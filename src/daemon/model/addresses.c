#include "daemon/model/addresses.h"

#include "proto/field.h"

/* A range of addresses, divided into equal IP subnets. */
struct plan {
	uint32_t base;
	uint32_t subnet_size;
	uint32_t subnets;
};

/*
 * 198.18.0.0/15 is set aside for tests of networks, and unlike 127/8 is no loopback. Of 127/8 a
 * fabric takes only what it needs, and the rest goes on meaning the local host.
 */
static struct plan plan_of(const struct fabric *fabric)
{
	if (fabric->options.own_network)
		return (struct plan){ 0xc6120000, OWN_SUBNET_SIZE, HOST_MAX_PORTS };
	return (struct plan){ 0x7f010000, SHARED_SUBNET_SIZE, fabric->most_ports };
}

struct gid gid_of_ipv4(uint32_t address)
{
	struct gid gid = { .raw = { [10] = 0xff, [11] = 0xff } };

	field_store(gid.raw + 12, 4, address);
	return gid;
}

/* A host's name must lead to a port that can work, so index 0 passes over those with no cable. */
static void assign_indexes(struct host *host)
{
	struct port *first = device_port(host->devices, 1);
	unsigned int next = 1;

	HOST_PORTS_FOREACH(host, port)
		if (port->subnet->peer && !first->subnet->peer)
			first = port;
	HOST_PORTS_FOREACH(host, port)
		port->index = port == first ? 0 : next++;
}

static void name_interface(const struct fabric *fabric, struct port *port)
{
	if (fabric->options.own_network)
		g_snprintf(port->interface, sizeof(port->interface), "%s%u",
			   fabric_is_roce(fabric) ? "eth" : "ib", port->index);
	else if (port->index)
		g_snprintf(port->interface, sizeof(port->interface), SHARED_ALIAS_FORMAT,
			   port->index);
	else
		g_strlcpy(port->interface, "lo", sizeof(port->interface));
}

void host_assign_addresses(struct host *host)
{
	struct fabric *fabric = host->fabric;
	struct plan plan = plan_of(fabric);

	fabric->most_ports = MAX(fabric->most_ports, host_port_count(host));
	assign_indexes(host);
	HOST_PORTS_FOREACH(host, port) {
		port->address = plan.base + plan.subnet_size * port->index + host->number;
		name_interface(fabric, port);

		struct gid gid = gid_of_ipv4(port->address);

		if (fabric_is_roce(fabric))
			subnet_port_set_address(port->subnet, &gid);
	}
}

bool address_is_in_fabric(const struct fabric *fabric, uint32_t address)
{
	struct plan plan = plan_of(fabric);

	return address - plan.base < plan.subnet_size * plan.subnets;
}

struct port *host_port_towards(const struct host *host, uint32_t address)
{
	struct plan plan = plan_of(host->fabric);

	return address_is_in_fabric(host->fabric, address)
		       ? host_port(host, (address - plan.base) / plan.subnet_size)
		       : NULL;
}

struct port *port_at_address(const struct fabric *fabric, uint32_t address)
{
	uint32_t number = address % plan_of(fabric).subnet_size;

	return number >= 1 && number <= fabric->host_count
		       ? host_port_towards(&fabric->hosts[number - 1], address)
		       : NULL;
}
