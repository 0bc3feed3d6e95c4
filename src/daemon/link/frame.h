/* A frame is a packet on its way between two ports: a QP's data, a MAD, or an IP packet. */
#pragma once

#include "daemon/model/fabric.h"
#include "proto/packet.h"
#include "subnet/agent.h"

struct frame {
	struct subnet_port *source;	 /* NULL if it comes from outside the fabric */
	struct subnet_port *destination; /* once it has been routed; NULL if it is outside */
	struct packet packet;
	const struct mad_packet *mad; /* if the subnet is to deliver it; the payload lies there */
	bool ip; /* the payload is an IPv4 packet, and of the rest only the address and P_Key count
		  */
};

/* A MAD as the UD packet that carries it. */
struct frame frame_of_mad(struct subnet_port *source, const struct mad_packet *mad);
/* An IPv4 packet from one port to another. It has yet to be routed. */
struct frame frame_of_ip(const struct port *source, const struct port *destination,
			 const uint8_t *packet, uint32_t length);
/* A copy with a payload of its own, for g_free(). */
struct frame *frame_copy(const struct frame *frame);
/* Where the subnet's tables lead the frame now. Nothing is counted. */
struct subnet_route frame_look_up_route(const struct frame *frame);
