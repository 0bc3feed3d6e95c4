/*
 * The addresses of rdma_cm, and whose they are.
 *
 * model/addresses.h gives the IPv4 addresses, and each GID of a port is also an IPv6 address of
 * that port. Loopback addresses outside the range of the hosts mean "this host".
 */
#pragma once

#include <infiniband/ib.h>
#include <netinet/in.h>

#include "daemon/model/fabric.h"

union ucma_address {
	struct sockaddr any;
	struct sockaddr_in in;
	struct sockaddr_in6 in6;
	struct sockaddr_ib ib;
};

struct ucma_address_text {
	char text[INET6_ADDRSTRLEN + sizeof("[]:65535")];
};

/* 0 for a family that rdma_cm does not know. */
size_t ucma_address_size(sa_family_t family);
/* Copies a program's address, if its family is known and has this size. */
int ucma_address_read(union ucma_address *address, const void *from, size_t size);
/* The same for the commands that have room for IPv4 and IPv6 only. */
int ucma_address_read_ip(union ucma_address *address, const struct sockaddr_in6 *from);

/* The address without its port. IPv4 is mapped, as in a RoCE GID. */
struct gid ucma_address_gid(const union ucma_address *address);
/* Keeps the family and the port. */
void ucma_address_set_gid(union ucma_address *address, const struct gid *gid);
uint16_t ucma_address_port(const union ucma_address *address);
void ucma_address_set_port(union ucma_address *address, uint16_t port);

bool ucma_address_is_zero(const union ucma_address *address);
bool ucma_address_is_loopback(const struct fabric *fabric, const union ucma_address *address);
bool ucma_address_is_multicast(const union ucma_address *address);
/* Zero or loopback: as in Linux, a listener on either takes requests for any address. */
bool ucma_address_is_any(const struct fabric *fabric, const union ucma_address *address);
/* Whether the address lies in the range of the hosts, whether or not one has it. */
bool ucma_address_is_in_fabric(const struct fabric *fabric, const union ucma_address *address);
/* Ports do not count. */
bool ucma_address_equal(const union ucma_address *a, const union ucma_address *b);

/* The port that has the address, or NULL. */
struct port *ucma_address_owner(const struct fabric *fabric, const union ucma_address *address);
/* The port that has the host's IPv4 address. */
struct port *ucma_default_port(const struct host *host);
/* The port from which the host reaches an address, for an id that is bound to none. */
struct port *ucma_port_towards(const struct host *host, const union ucma_address *address);
/* The port's IPv4 address, or the one that --wire gave it; GID 0 on RoCE if it has neither. */
struct gid ucma_port_address(const struct port *port);

struct ucma_address_text ucma_address_format(const union ucma_address *address);

static inline bool ucma_gid_equal(const struct gid *a, const struct gid *b)
{
	return !memcmp(a, b, sizeof(*a));
}

bool ucma_gid_is_ipv4(const struct gid *gid);
