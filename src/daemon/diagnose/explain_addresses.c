/* Addresses and partitions: which ones disagree, whose they are, and what they used to be. */
#include "daemon/adapter/objects/peer.h"
#include "daemon/diagnose/explain.h"
#include "daemon/diagnose/history.h"
#include "daemon/model/power.h"

enum {
	MOST_CHANGES = 8 /* that are listed for one table */
};

static bool has_gid(const struct gid table[SUBNET_GIDS], const struct gid *gid)
{
	for (unsigned int i = 0; i < SUBNET_GIDS && !gid_is_zero(gid); i++)
		if (gid_is_same(&table[i], gid))
			return true;
	return false;
}

/* The port that has the address on this fabric's link layer, or with `former` had it; or NULL. */
static const struct port *owner_of(const struct fabric *fabric, uint16_t lid, const struct gid *gid,
				   bool former)
{
	for (unsigned int i = 0; i < fabric->host_count; i++)
		HOST_PORTS_FOREACH(&fabric->hosts[i], port) {
			const struct port_tables *old =
				former ? &history_of_port(port)->former : NULL;

			if (fabric_is_roce(fabric)
				    ? has_gid(old ? old->gids : port->subnet->gids, gid)
				    : lid && lid == (old ? old->lid : port->subnet->lid))
				return port;
		}
	return NULL;
}

static void add_why_down(struct story *story, const struct subnet_port *port)
{
	g_autofree char *why = port_why_unpowered(port);

	if (why)
		story_add(story, ", because %s", why);
}

/* Returns whether some port had the address, and none has it now. */
static bool add_former_owner(struct story *story, const struct fabric *fabric, uint16_t lid,
			     const struct gid *gid)
{
	const struct port *port =
		owner_of(fabric, lid, gid, false) ? NULL : owner_of(fabric, lid, gid, true);

	if (!port)
		return false;
	story_add(story, "; that address was %s's", port->device->node->info->name);
	if (!fabric_is_roce(fabric)) {
		story_add(story, ", whose LID has changed from %u to %u", lid, port->subnet->lid);
	} else {
		struct gid now = subnet_port_main_gid(port->subnet);

		story_add(story, ", whose GID is now ");
		story_add_gid(story, &now);
	}
	return true;
}

static void add_pkey(struct story *story, uint16_t pkey, const struct qp *qp)
{
	story_add(story, "0x%04x", pkey);
	if (qp)
		story_add(story, " from pkey_index %u", qp->transport.attr.pkey_index);
}

static void add_pkeys(struct story *story, const struct subnet_port *port, struct evidence seen)
{
	const struct ibv_qp_attr *attr = &seen.responder->transport.attr;
	unsigned int index = transport_asked_to_migrate(&seen.responder->transport, seen.packet)
				     ? attr->alt_pkey_index
				     : attr->pkey_index;
	uint16_t theirs = seen.packet->pkey, ours = port->pkeys[index];

	story_add(story, " (the packet has ");
	add_pkey(story, theirs, seen.requester);
	story_add(story, ", and the QP 0x%04x from pkey_index %u%s)", ours, index,
		  theirs == ours && ours & ~PKEY_FULL_MEMBER ? ": two limited members cannot talk"
							     : "");
}

static void add_ended_qp(struct story *story, const struct device *device, uint32_t qpn)
{
	const struct ended_qp *ended = history_of_qp(device, qpn);
	const struct qp *dying = qp_find(device->adapter, qpn);

	if (dying && dying->object.owner) {
		story_add(story, "; it is %s's, which has just ended",
			  dying->object.owner->client->command);
	} else if (ended) {
		story_add(story,
			  ended->by_call ? "; %s destroyed it" : "; it went with %s, which ended",
			  ended->owner);
		story_add_age(story, ended->time);
		story_add_place(story, " at ", ended->place);
	}
}

void explain_add_mismatch(struct story *story, const char *cause, const struct subnet_port *port,
			  struct evidence seen)
{
	const struct address *address = &seen.packet->address;
	const struct qp *qp = seen.responder;

	if (g_str_equal(cause, "no_such_qp")) {
		add_ended_qp(story, port_of(port)->device, seen.packet->destination_qp);
	} else if (g_str_equal(cause, "wrong_gid")) {
		story_add(story, " (the packet is for ");
		story_add_gid(story, &address->dgid);
		story_add(story, ", and entry 0 of the port's table is ");
		story_add_gid(story, &port->gids[0]);
		story_add(story, ")");
	} else if (qp && g_str_equal(cause, "wrong_pkey")) {
		add_pkeys(story, port, seen);
	} else if (qp && g_str_equal(cause, "wrong_port")) {
		story_add(story, " (it is on port %u, and the packet came to port %u)",
			  qp->transport.attr.port_num, port->number);
	} else if (qp && g_str_equal(cause, "wrong_source")) {
		struct address expected = address_of_peer(qp);

		story_add(story, " (to ");
		story_add_address(story, qp, expected.dlid, &expected.dgid);
		story_add(story, ", and the packet is from ");
		story_add_address(story, qp, address->slid, &address->sgid);
		story_add(story, ")");
		add_former_owner(story, qp_adapters(qp)->fabric, expected.dlid, &expected.dgid);
	}
}

/* The SM withdraws the routes to a port that it cannot reach, so the real cause lies elsewhere. */
static bool add_lost_destination(struct story *story, const struct fabric *fabric,
				 const struct address *address)
{
	const struct port *owner = owner_of(fabric, address->dlid, &address->dgid, false);
	const struct port *port = owner ?: owner_of(fabric, address->dlid, &address->dgid, true);

	if (port && port->subnet->state == IBV_PORT_DOWN) {
		story_add(story, ", %s port %u, where the link is down",
			  port->device->node->info->name, port->number);
		add_why_down(story, port->subnet);
		return true;
	}
	if (add_former_owner(story, fabric, address->dlid, &address->dgid))
		return false;
	for (unsigned int i = 0; owner && i < subnet_topology(fabric->subnet)->node_count; i++) {
		const struct subnet_node *node = subnet_node(fabric->subnet, i);

		if (!node->powered && !device_of_node(node)) {
			story_add(story, "; the switch %s is powered off", node->info->name);
			break;
		}
	}
	return false;
}

static void add_moved_gid(struct story *story, const struct port *port, unsigned int index)
{
	const struct gid *gid = &history_of_port(port)->former.gids[index % SUBNET_GIDS];
	int now = subnet_port_find_gid(port->subnet, gid);

	story_add(story, " (entry %u", index);
	if (!gid_is_zero(gid)) {
		story_add(story, " was ");
		story_add_gid(story, gid);
		if (now >= 0)
			story_add(story, ", which is now entry %d", now);
	}
	story_add(story, ")");
}

bool explain_add_no_way(struct story *story, const struct frame *frame, struct subnet_route route)
{
	const struct fabric *fabric = host_behind(frame->source)->fabric;
	const struct address *address = &frame->packet.address;
	const struct qp *sender = frame->ip ? NULL : frame_sender(frame);

	if (route.drop == DROP_LINK_DOWN)
		add_why_down(story, route.port);
	if (route.drop == DROP_WRONG_ADDRESS && !port_of(route.port))
		story_add(story, "; the address is a switch's");
	if (route.drop == DROP_TOO_LONG)
		story_add(story, " (%u bytes, and the link takes %u)", frame->packet.length,
			  subnet_link_mtu(route.port));
	if (route.drop == DROP_HOP_LIMIT)
		story_add(story, " (it was sent with %u)", address->hop_limit);
	if (route.drop == DROP_PARTITION) {
		story_add(story, " (its P_Key is ");
		add_pkey(story, frame->packet.pkey, sender);
		story_add(story, ")");
	}
	if (route.drop == DROP_NO_SOURCE_GID && sender && sender->transport.type != IBV_QPT_UD)
		add_moved_gid(story, port_of(frame->source),
			      sender->transport.attr.ah_attr.grh.sgid_index);
	if (route.drop == DROP_UNKNOWN_GID || route.drop == DROP_NOT_ROUTABLE) {
		story_add(story, " (from ");
		story_add_gid(story, &address->sgid);
		story_add(story, "%s to ", address->v1 ? ", of RoCE v1," : "");
		story_add_gid(story, &address->dgid);
		story_add(story, ")");
	}
	return (route.drop == DROP_NO_ROUTE || route.drop == DROP_UNKNOWN_GID ||
		route.drop == DROP_WRONG_ADDRESS) &&
	       add_lost_destination(story, fabric, address);
}

static void add_gid_or_none(struct story *story, const struct gid *gid)
{
	if (gid_is_zero(gid))
		story_add(story, "empty");
	else
		story_add_gid(story, gid);
}

static void add_gid_changes(struct story *story, const struct gid *old, const struct gid *now)
{
	for (unsigned int i = 0, told = 0; i < SUBNET_GIDS && told < MOST_CHANGES; i++) {
		if (gid_is_same(&old[i], &now[i]))
			continue;
		story_add(story, "%s entry %u was ", told++ ? ";" : ":", i);
		add_gid_or_none(story, &old[i]);
		story_add(story, " and is ");
		add_gid_or_none(story, &now[i]);
	}
}

void explain_add_port_change(struct story *story, const struct port *port,
			     enum ibv_event_type event)
{
	const struct port_tables *old = &history_of_port(port)->seen;
	const struct subnet_port *now = port->subnet;
	g_autofree char *unpowered = event == IBV_EVENT_PORT_ERR ? port_why_unpowered(now) : NULL;

	if (unpowered)
		story_add(story, "; %s", unpowered);
	if (event == IBV_EVENT_LID_CHANGE)
		story_add(story, ": it was %u and is %u", old->lid, now->lid);
	if (event == IBV_EVENT_SM_CHANGE)
		story_add(story, ": its LID was %u and is %u", old->sm_lid, now->sm_lid);
	if (event == IBV_EVENT_GID_CHANGE)
		add_gid_changes(story, old->gids, now->gids);
	for (unsigned int i = 0, told = 0;
	     event == IBV_EVENT_PKEY_CHANGE && i < SUBNET_PKEYS && told < MOST_CHANGES; i++)
		if (old->pkeys[i] != now->pkeys[i])
			story_add(story, "%s index %u was 0x%04x and is 0x%04x", told++ ? ";" : ":",
				  i, old->pkeys[i], now->pkeys[i]);
}
