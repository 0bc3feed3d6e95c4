/*
 * A port's GID table. On RoCE it is kept as Linux keeps it: the link-local entries come first and
 * stay, and those of the IP address take the lowest places that nothing holds.
 */
#include <errno.h>

#include "subnet/private.h"

enum {
	ADDRESS_ENTRIES = 2,
	/* Where an adapter with both versions has IPv4 on v2. Scripts name it, so all have it. */
	USUAL_INDEX = 3,
};

static bool has_v1(const struct subnet_port *port)
{
	return subnet_is_roce(port->node->subnet) && port->node->subnet->config.v1_gids;
}

static unsigned int link_local_entries(const struct subnet_port *port)
{
	return has_v1(port) ? 2 : 1;
}

void gids_reset(struct subnet_port *port)
{
	port->gid_count = subnet_is_roce(port->node->subnet) ? SUBNET_GIDS : 1;
	for (unsigned int i = 0; i < link_local_entries(port); i++)
		port->gids[i] = gid_make(GID_PREFIX_DEFAULT, port->guid);
	port->v1_gids |= has_v1(port);
}

bool subnet_port_gid_is_v1(const struct subnet_port *port, unsigned int index)
{
	return !subnet_is_roce(port->node->subnet) || (port->v1_gids >> index & 1);
}

int subnet_port_find_gid(const struct subnet_port *port, const struct gid *gid)
{
	for (unsigned int i = 0; i < port->gid_count; i++)
		if (!(port->v1_gids >> i & 1) && !memcmp(&port->gids[i], gid, sizeof(*gid)))
			return gid_is_zero(gid) ? -ENOENT : (int)i;
	return -ENOENT;
}

static bool find_places(const struct subnet_port *port, uint32_t held,
			unsigned int places[ADDRESS_ENTRIES])
{
	unsigned int next = link_local_entries(port);

	for (unsigned int i = 0; i < ADDRESS_ENTRIES; i++) {
		while (held >> next & 1)
			next++;
		if (next >= SUBNET_GIDS)
			return false;
		places[i] = next;
		next = MAX(next + 1, USUAL_INDEX);
	}
	return true;
}

bool subnet_port_renew_address(struct subnet_port *port, uint32_t held)
{
	unsigned int places[ADDRESS_ENTRIES];

	if (!find_places(port, held, places))
		return false;
	subnet_routes_changing(port->node->subnet);

	struct subnet_port before = *port;

	memset(port->gids, 0, sizeof(port->gids));
	port->v1_gids = has_v1(port) << places[0];
	gids_reset(port);
	for (unsigned int i = 0; i < ADDRESS_ENTRIES; i++)
		port->gids[places[i]] = port->address;
	port_report(port, &before, PORT_CHANGED_GID);
	return true;
}

void subnet_port_set_address(struct subnet_port *port, const struct gid *gid)
{
	GHashTable *ports = port->node->subnet->ports_by_address;

	subnet_routes_changing(port->node->subnet);
	if (g_hash_table_lookup(ports, &port->address) == port)
		g_hash_table_remove(ports, &port->address);
	port->address = *gid;
	g_hash_table_replace(ports, &port->address, port);
	subnet_port_renew_address(port, 0);
}
