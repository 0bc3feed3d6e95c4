/* The IPv4 addresses of ports, all in host byte order. ipc/addresses.h has the plan. */
#pragma once

#include "daemon/model/fabric.h"
#include "ipc/addresses.h"

/* Gives each port of a new host its index, address and interface. */
void host_assign_addresses(struct host *host);

/* Whether the address lies in the range of the hosts, whether or not one has it. */
bool address_is_in_fabric(const struct fabric *fabric, uint32_t address);
/* NULL if no port has the address. */
struct port *port_at_address(const struct fabric *fabric, uint32_t address);
/* The host's port in the IP subnet of the address; NULL if it has none there. */
struct port *host_port_towards(const struct host *host, uint32_t address);

/* The address as RoCE has it in a GID. */
struct gid gid_of_ipv4(uint32_t address);
