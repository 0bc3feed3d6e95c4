/* The frames that ports have made, and that have yet to be routed. */
#include "daemon/link/private.h"

enum {
	SPARE_TRANSITS = 512
};

struct transit {
	GList link;
	GList loan; /* in `borrowers`, with its data set, while the payload is not in `payload` */
	struct frame frame;
	uint32_t count; /* of the frames that it stands for */
	uint8_t payload[PACKET_PAYLOAD_MAX];
};

static void copy_payload(struct transit *transit)
{
	struct packet *packet = &transit->frame.packet;

	if (packet->length)
		memcpy(transit->payload, packet->payload, packet->length);
	packet->payload = transit->payload;
	transit->loan.data = NULL;
}

void link_copy_payloads(struct link *link)
{
	GList *loan;

	while ((loan = g_queue_pop_head_link(&link->borrowers)))
		copy_payload(loan->data);
}

static bool is_plain_ack(const struct packet *packet)
{
	return (packet->opcode & OP_MASK) == OP_ACK && packet->syndrome == AETH_ACK;
}

/* Whether no tap or filter would see the frame, and a QP of this fabric would. */
static bool passes_unseen(struct link *link, const struct frame *frame)
{
	struct subnet_route route = frame_look_up_route(frame);

	return !link->taps && !route.drop &&
	       !link_is_filtered(link, port_of(frame->source), port_of(route.port));
}

/*
 * An ACK says all that the one before it does. So while nobody is looking it takes the place of
 * that one, if that is the last in the queue. Returns whether it did.
 */
static bool merge_ack(struct link *link, const struct subnet_port *source,
		      const struct packet *packet)
{
	struct transit *last = link->under_way.tail ? link->under_way.tail->data : NULL;

	if (!last || !is_plain_ack(packet) || !is_plain_ack(&last->frame.packet) ||
	    last->frame.source != source || last->frame.packet.source_qp != packet->source_qp ||
	    last->frame.packet.rearmed != packet->rearmed ||
	    (last->count == 1 && !passes_unseen(link, &last->frame)))
		return false;
	last->frame.packet.psn = packet->psn;
	last->frame.packet.msn = packet->msn;
	last->count++;
	return true;
}

void link_send(struct link *link, struct subnet_port *source, const struct packet *packet,
	       bool borrowed)
{
	if (merge_ack(link, source, packet))
		return;

	GList *spare = g_queue_pop_head_link(&link->spare);
	struct transit *transit = spare ? spare->data : g_new(struct transit, 1);

	transit->link = transit->loan = (GList){ .data = transit };
	transit->frame.source = source;
	transit->frame.destination = NULL;
	transit->frame.packet = *packet;
	transit->frame.mad = NULL;
	transit->frame.ip = false;
	transit->count = 1;
	link_show(link, &transit->frame);
	if (borrowed)
		g_queue_push_tail_link(&link->borrowers, &transit->loan);
	else
		copy_payload(transit);
	g_queue_push_tail_link(&link->under_way, &transit->link);
}

void link_drain(struct link *link)
{
	GList *first;

	while ((first = g_queue_pop_head_link(&link->under_way))) {
		struct transit *transit = first->data;

		link_carry(link, &transit->frame, transit->count);
		if (transit->loan.data)
			g_queue_unlink(&link->borrowers, &transit->loan);
		if (link->spare.length < SPARE_TRANSITS)
			g_queue_push_head_link(&link->spare, first);
		else
			g_free(transit);
	}
}

void link_clear_queue(struct link *link)
{
	GList *first;

	while ((first = g_queue_pop_head_link(&link->under_way)) ||
	       (first = g_queue_pop_head_link(&link->spare)))
		g_free(first->data);
}
