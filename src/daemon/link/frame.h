/* A frame is a packet on its way between two ports: a QP's data, or a MAD. */
#pragma once

#include "proto/packet.h"
#include "subnet/agent.h"

struct frame {
	struct subnet_port *source;	 /* NULL if it comes from outside the fabric */
	struct subnet_port *destination; /* once it has been routed; NULL if it is outside */
	struct packet packet;
	const struct mad_packet *mad; /* if the subnet is to deliver it; the payload lies there */
};

/* A MAD as the UD packet that carries it. */
struct frame frame_of_mad(struct subnet_port *source, const struct mad_packet *mad);
/* A copy with a payload of its own, for g_free(). */
struct frame *frame_copy(const struct frame *frame);
/* Where the subnet's tables lead the frame now. Nothing is counted. */
struct subnet_route frame_look_up_route(const struct frame *frame);
