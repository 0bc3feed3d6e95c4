/* The hosts' IP packets, which take the same routes and pass the same filters as RDMA's. */
#include "daemon/link/private.h"
#include "proto/frame.h"

enum {
	IPOIB_MTU = PACKET_PAYLOAD_MAX - 4,
	ETHERNET_MTU = 4200, /* what sites set so that RoCE's MTU can be 4096 */
};

G_STATIC_ASSERT((int)ETHERNET_MTU <= (int)FRAME_MAX);

uint32_t link_ip_mtu(const struct link *link)
{
	return fabric_is_roce(link->fabric) ? ETHERNET_MTU : IPOIB_MTU;
}

/* As with IPoIB, the destination must be in the partition of the source's first P_Key. */
static struct subnet_route look_up(const struct frame *frame)
{
	struct subnet_route route = frame_look_up_route(frame);

	if (!route.drop && subnet_port_match_pkey(route.port, frame->packet.pkey) < 0)
		route.drop = DROP_PARTITION;
	return route;
}

static void carry(struct link *link, struct frame *frame)
{
	struct subnet_route route = look_up(frame);

	if (!route.drop)
		link_pass_to(link, frame, route.port);
	else
		LISTENERS_CALL(link, unroutable, frame, route);
}

static void carry_to_all(struct link *link, const struct port *source, const struct packet *packet)
{
	for (unsigned int i = 0; i < link->fabric->host_count; i++) {
		const struct port *port = host_port(&link->fabric->hosts[i], source->index);

		if (!port || port == source || port->subnet->state != IBV_PORT_ACTIVE)
			continue;

		struct frame frame = frame_of_ip(source, port, packet->payload, packet->length);

		carry(link, &frame);
	}
}

void link_send_ip(struct link *link, const struct port *source, const struct port *destination,
		  const uint8_t *packet, uint32_t length)
{
	struct frame frame =
		frame_of_ip(source, destination ? destination : source, packet, length);

	if (!destination)
		frame.packet.address.dlid = LID_MULTICAST_FIRST;
	link_show(link, &frame);
	if (destination)
		carry(link, &frame);
	else
		carry_to_all(link, source, &frame.packet);
}

bool link_ip_has_route(const struct port *source, const struct port *destination)
{
	struct frame frame = frame_of_ip(source, destination, NULL, 0);

	return !look_up(&frame).drop;
}

void link_claim_ip(struct link *link, bool *hosts)
{
	if (link_is_tapped(link))
		memset(hosts, true, link->fabric->host_count);
	for (GSList *each = link->filters; each; each = each->next)
		((struct link_filter *)each->data)->claim_ip(each->data, hosts);
}
