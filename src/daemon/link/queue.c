/* The frames that ports have made, and that have yet to be routed. */
#include "daemon/link/private.h"

enum {
	SPARE_TRANSITS = 512
};

struct transit {
	GList link;
	GList loan; /* in `borrowers`, with its data set, while the payload is not in `payload` */
	struct frame frame;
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

void link_send(struct link *link, struct subnet_port *source, const struct packet *packet,
	       bool borrowed)
{
	GList *spare = g_queue_pop_head_link(&link->spare);
	struct transit *transit = spare ? spare->data : g_new(struct transit, 1);

	transit->link = transit->loan = (GList){ .data = transit };
	transit->frame.source = source;
	transit->frame.destination = NULL;
	transit->frame.packet = *packet;
	transit->frame.mad = NULL;
	transit->frame.ip = false;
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

		link_carry(link, &transit->frame);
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
