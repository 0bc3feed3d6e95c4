/*
 * --net own. Each host has a network namespace, and in it an interface for each port. Those are
 * veths, whose other ends are all in one more namespace, the *hub*:
 *
 *	h1: ib0 ---- hub ---- ib0 :h2
 *	              |
 *	            relay <-> link/
 *
 * The kernel routes packets across the hub by itself. Where that would be wrong, because a fault
 * or the subnet's tables have a say, a port is *diverted*: its packets go to the *relay*, which
 * sends them along the link as frames. docs/internals/network.md has the reasons.
 */
#pragma once

#include "daemon/model/module.h"

extern const struct module net_module;

/* A new descriptor for the host's network namespace, or a negative errno. */
int net_open_namespace(const struct host *host);
/* The index of the port's interface, as its host's programs see it on either network. */
int net_interface_index(const struct port *port);
