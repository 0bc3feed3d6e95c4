#include "daemon/ucma/address.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>

#include "daemon/model/addresses.h"
#include "proto/field.h"

enum {
	IPV4_OFFSET = 12,
};

static const struct gid mapped_zero = { .raw = { [10] = 0xff, [11] = 0xff } };

bool ucma_gid_is_ipv4(const struct gid *gid)
{
	return !memcmp(gid, &mapped_zero, IPV4_OFFSET);
}

/* In host byte order; 0 if it is not IPv4, plain or mapped. */
static uint32_t ipv4_of(const union ucma_address *address)
{
	struct gid gid = ucma_address_gid(address);

	return ucma_gid_is_ipv4(&gid) ? field_load(gid.raw + IPV4_OFFSET, 4) : 0;
}

size_t ucma_address_size(sa_family_t family)
{
	switch (family) {
	case AF_INET:
		return sizeof(struct sockaddr_in);
	case AF_INET6:
		return sizeof(struct sockaddr_in6);
	case AF_IB:
		return sizeof(struct sockaddr_ib);
	default:
		return 0;
	}
}

int ucma_address_read(union ucma_address *address, const void *from, size_t size)
{
	if (!size || size != ucma_address_size(((const struct sockaddr *)from)->sa_family))
		return -EINVAL;
	memset(address, 0, sizeof(*address));
	memcpy(address, from, size);
	return 0;
}

int ucma_address_read_ip(union ucma_address *address, const struct sockaddr_in6 *from)
{
	return ucma_address_read(address, from,
				 MIN(ucma_address_size(from->sin6_family), sizeof(*from)));
}

struct gid ucma_address_gid(const union ucma_address *address)
{
	struct gid gid = { 0 };

	if (address->any.sa_family == AF_INET)
		gid = gid_of_ipv4(ntohl(address->in.sin_addr.s_addr));
	else if (address->any.sa_family == AF_INET6)
		memcpy(&gid, &address->in6.sin6_addr, sizeof(gid));
	else if (address->any.sa_family == AF_IB)
		memcpy(&gid, &address->ib.sib_addr, sizeof(gid));
	return gid;
}

void ucma_address_set_gid(union ucma_address *address, const struct gid *gid)
{
	if (address->any.sa_family == AF_INET)
		memcpy(&address->in.sin_addr, gid->raw + IPV4_OFFSET, sizeof(struct in_addr));
	else if (address->any.sa_family == AF_INET6)
		memcpy(&address->in6.sin6_addr, gid, sizeof(*gid));
	else
		memcpy(&address->ib.sib_addr, gid, sizeof(*gid));
}

uint16_t ucma_address_port(const union ucma_address *address)
{
	if (address->any.sa_family == AF_IB)
		return be64toh(address->ib.sib_sid & address->ib.sib_sid_mask);
	return ntohs(address->in.sin_port); /* sin6_port lies there too */
}

void ucma_address_set_port(union ucma_address *address, uint16_t port)
{
	if (address->any.sa_family == AF_IB) {
		address->ib.sib_sid =
			(address->ib.sib_sid & address->ib.sib_sid_mask) | htobe64(port);
		address->ib.sib_sid_mask = UINT64_MAX;
	} else {
		address->in.sin_port = htons(port);
	}
}

bool ucma_address_is_zero(const union ucma_address *address)
{
	struct gid gid = ucma_address_gid(address);

	return ucma_gid_equal(&gid, &mapped_zero) || ucma_gid_equal(&gid, &(struct gid){ 0 });
}

bool ucma_address_is_in_fabric(const struct fabric *fabric, const union ucma_address *address)
{
	return address_is_in_fabric(fabric, ipv4_of(address));
}

bool ucma_address_is_loopback(const struct fabric *fabric, const union ucma_address *address)
{
	struct gid gid = ucma_address_gid(address);

	if (ipv4_of(address) >> 24 == IN_LOOPBACKNET)
		return !ucma_address_is_in_fabric(fabric, address) &&
		       (!fabric->options.wire || ipv4_of(address) == INADDR_LOOPBACK);
	return !memcmp(&gid, &in6addr_loopback, sizeof(gid));
}

bool ucma_address_is_multicast(const union ucma_address *address)
{
	return IN_MULTICAST(ipv4_of(address)) || ucma_address_gid(address).raw[0] == 0xff;
}

bool ucma_address_is_any(const struct fabric *fabric, const union ucma_address *address)
{
	return ucma_address_is_zero(address) || ucma_address_is_loopback(fabric, address);
}

bool ucma_address_equal(const union ucma_address *a, const union ucma_address *b)
{
	struct gid gid_a = ucma_address_gid(a), gid_b = ucma_address_gid(b);

	return a->any.sa_family == b->any.sa_family && ucma_gid_equal(&gid_a, &gid_b);
}

struct port *ucma_default_port(const struct host *host)
{
	return host_port(host, 0);
}

struct port *ucma_port_towards(const struct host *host, const union ucma_address *address)
{
	return host_port_towards(host, ipv4_of(address)) ?: ucma_default_port(host);
}

struct gid ucma_port_address(const struct port *port)
{
	if (fabric_is_roce(port->device->host->fabric))
		return port->subnet->address;
	return gid_of_ipv4(port->address);
}

struct port *ucma_address_owner(const struct fabric *fabric, const union ucma_address *address)
{
	struct gid gid = ucma_address_gid(address);
	struct port *port = port_at_address(fabric, ipv4_of(address));

	if (port && address->any.sa_family != AF_IB)
		return port;
	return port_of(subnet_find_gid(fabric->subnet, &gid));
}

struct ucma_address_text ucma_address_format(const union ucma_address *address)
{
	struct ucma_address_text out;
	struct gid gid = ucma_address_gid(address);
	char host[INET6_ADDRSTRLEN];
	bool ipv4 = address->any.sa_family == AF_INET;

	inet_ntop(ipv4 ? AF_INET : AF_INET6, gid.raw + (ipv4 ? IPV4_OFFSET : 0), host,
		  sizeof(host));
	snprintf(out.text, sizeof(out.text), ipv4 ? "%s:%u" : "[%s]:%u", host,
		 ucma_address_port(address));
	return out;
}
