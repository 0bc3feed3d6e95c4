/* Where a frame goes, and the filters that it passes on the way. */
#include "daemon/link/private.h"
#include "proto/frame.h"

bool gid_is_multicast(const struct gid *gid)
{
	static const uint8_t mapped[12] = { [10] = 0xff, [11] = 0xff };

	return gid->raw[0] == 0xff ||
	       (!memcmp(gid->raw, mapped, sizeof(mapped)) && gid->raw[12] >> 4 == 0xe);
}

bool link_resolves(struct link *link, const struct port *source, const struct gid *destination)
{
	struct address address = { .global = true,
				   .hop_limit = UINT8_MAX,
				   .sgid = source->subnet->address,
				   .dgid = *destination };

	return gid_is_link_local(destination) || gid_is_multicast(destination) ||
	       link_leaves_fabric(link, source->subnet, destination) ||
	       !subnet_route(source->subnet, &address, PKEY_DEFAULT, (struct subnet_traffic){ 0 })
			.drop;
}

static void deliver(struct link *link, const struct frame *frame)
{
	if (!frame->destination) {
		link->gateway->send(link->gateway, frame);
	} else if (frame->mad) {
		mad_packet_forward(frame->source, frame->mad);
	} else if (frame->ip) {
		LISTENERS_CALL(link, receive_ip, frame);
	} else {
		LISTENERS_CALL(link, receive, frame);
	}
}

static bool is_taken(struct link *link, const struct frame *frame)
{
	for (GSList *each = link->filters; each; each = each->next)
		if (((struct link_filter *)each->data)->take(each->data, frame))
			return true;
	return false;
}

void link_pass_to(struct link *link, struct frame *frame, struct subnet_port *destination)
{
	frame->destination = destination;
	if (!is_taken(link, frame))
		deliver(link, frame);
}

void link_deliver(struct link *link, const struct frame *frame)
{
	if (frame->destination ? !frame->mad && frame->destination->state != IBV_PORT_ACTIVE
			       : !link->gateway)
		return;
	deliver(link, frame);
	link_wake(link);
}

void link_enter(struct link *link, const struct frame *frame)
{
	if (!is_taken(link, frame))
		link_deliver(link, frame);
}

struct copies {
	struct link *link;
	struct frame *frame;
};

static void pass_copy(void *context, struct subnet_port *member)
{
	const struct copies *copies = context;

	link_pass_to(copies->link, copies->frame, member);
}

/* The source gets a copy too, as an adapter loops it back. */
static void carry_multicast(struct link *link, struct frame *frame, struct subnet_traffic traffic)
{
	const struct packet *packet = &frame->packet;

	subnet_route_multicast(frame->source, &packet->address, packet->pkey, traffic, pass_copy,
			       &(struct copies){ link, frame });
	if (frame->source->state != IBV_PORT_ACTIVE)
		return;
	link_pass_to(link, frame, frame->source);
	if (link_leaves_fabric(link, frame->source, &packet->address.dgid))
		link_pass_to(link, frame, NULL);
}

static bool is_multicast(const struct link *link, const struct address *address)
{
	return fabric_is_roce(link->fabric)
		       ? gid_is_multicast(&address->dgid)
		       : address->dlid >= LID_MULTICAST_FIRST && address->dlid != LID_PERMISSIVE;
}

static bool is_for_gateway(struct link *link, const struct frame *frame, struct subnet_route route)
{
	return route.drop == DROP_UNKNOWN_GID && !is_multicast(link, &frame->packet.address) &&
	       link_leaves_fabric(link, frame->source, &frame->packet.address.dgid);
}

/* The subnet delivers MADs and counts them itself, so for one of those we only look up the way. */
void link_carry(struct link *link, struct frame *frame, uint32_t count)
{
	const struct packet *packet = &frame->packet;
	struct subnet_traffic traffic = { count,
					  count * frame_size(packet, fabric_is_roce(link->fabric)),
					  packet->length };
	struct subnet_route route;

	if (!frame->mad && is_multicast(link, &packet->address)) {
		carry_multicast(link, frame, traffic);
		return;
	}
	route = frame->mad ? frame_look_up_route(frame)
			   : subnet_route(frame->source, &packet->address, packet->pkey, traffic);
	if (!route.drop)
		link_pass_to(link, frame, route.port);
	else if (is_for_gateway(link, frame, route))
		link_pass_to(link, frame, NULL);
	else if (frame->mad) /* it may be for a switch, such as the one with the embedded SM */
		mad_packet_forward(frame->source, frame->mad);
	else
		LISTENERS_CALL(link, unroutable, frame, route);
}
