/*
 * Packets as bytes. An InfiniBand frame runs from the LRH to the VCRC. A RoCE frame runs from the
 * IP header to the ICRC, and is IPv4 if its destination GID is IPv4-mapped.
 */
#pragma once

#include "proto/packet.h"

enum {
	FRAME_MAX = PACKET_PAYLOAD_MAX + 128,
	ROCE_UDP_PORT = 4791,
};

enum frame_fault {
	FRAME_GOOD,
	FRAME_TRUNCATED,
	FRAME_BAD_HEADER, /* LRH, GRH, IP or UDP; or the BTH's version */
	FRAME_BAD_LENGTH,
	FRAME_BAD_ICRC,
	FRAME_BAD_VCRC,
	FRAME_FAULTS,
};

/* What frame_encode() would return: the packet's size on the link. */
size_t frame_size(const struct packet *packet, bool roce);
size_t frame_encode(const struct packet *packet, bool roce, uint8_t frame[FRAME_MAX]);
/*
 * The payload points into `frame`. An unknown opcode is no fault, since a responder has to answer
 * it: all that follows its BTH is payload.
 */
enum frame_fault frame_decode(const uint8_t *frame, size_t size, bool roce, struct packet *packet);

/*
 * The part of a RoCE frame that a UDP socket carries, from the BTH to the ICRC. The ICRC also
 * covers the packet's GIDs, udp_port and ip_id, which the caller of either function sets first.
 */
size_t datagram_size(const struct packet *packet);
size_t datagram_encode(const struct packet *packet, uint8_t *datagram);
/* A socket does not tell the IPv4 identification: ip_id becomes the one that the ICRC implies. */
enum frame_fault datagram_decode(const uint8_t *datagram, size_t size, struct packet *packet);
