#include "proto/frame.h"

#include "proto/crc.h"
#include "proto/grh.h"

enum {
	VCRC_BYTES = 2,
	LRH_NEXT_BTH = 2,
	LRH_NEXT_GRH = 3,
	MANAGEMENT_LANE = 15,
	BTH_SOLICITED = 0x80,
	BTH_MIG_REQ = 0x40,
	BTH_PAD_SHIFT = 4,
	BTH_VERSION_MASK = 0x0f,
	BTH_ACK_REQUEST = 0x80,
	UDP_PORT_DYNAMIC = 0xc000,
};

static void put(uint8_t **at, size_t size, uint64_t value)
{
	field_store(*at, size, value);
	*at += size;
}

static uint64_t take(const uint8_t **at, size_t size)
{
	*at += size;
	return field_load(*at - size, size);
}

static void put_extensions(uint8_t **at, const struct packet *packet)
{
	unsigned int traits = opcode_traits(packet->opcode);

	if (traits & HAS_DETH) {
		put(at, 4, packet->qkey);
		put(at, 4, packet->source_qp & QPN_MASK);
	}
	if (traits & HAS_XRCETH)
		put(at, 4, packet->srqn & QPN_MASK);
	if (traits & (HAS_RETH | HAS_ATOMICETH)) {
		put(at, 8, packet->remote_address);
		put(at, 4, packet->rkey);
	}
	if (traits & HAS_RETH)
		put(at, 4, packet->dma_length);
	if (traits & HAS_ATOMICETH) {
		put(at, 8, packet->swap_add);
		put(at, 8, packet->compare);
	}
	if (traits & HAS_AETH) {
		put(at, 1, packet->syndrome);
		put(at, 3, packet->msn);
	}
	if (traits & HAS_ATOMICACKETH)
		put(at, 8, packet->original);
	if (traits & HAS_IMM)
		put(at, 4, be32toh(packet->imm));
	if (traits & HAS_IETH)
		put(at, 4, packet->rkey);
}

static void take_extensions(const uint8_t **at, struct packet *packet)
{
	unsigned int traits = opcode_traits(packet->opcode);

	if (traits & HAS_DETH) {
		packet->qkey = take(at, 4);
		packet->source_qp = take(at, 4) & QPN_MASK;
	}
	if (traits & HAS_XRCETH)
		packet->srqn = take(at, 4) & QPN_MASK;
	if (traits & (HAS_RETH | HAS_ATOMICETH)) {
		packet->remote_address = take(at, 8);
		packet->rkey = take(at, 4);
	}
	if (traits & HAS_RETH)
		packet->dma_length = take(at, 4);
	if (traits & HAS_ATOMICETH) {
		packet->swap_add = take(at, 8);
		packet->compare = take(at, 8);
	}
	if (traits & HAS_AETH) {
		packet->syndrome = take(at, 1);
		packet->msn = take(at, 3);
	}
	if (traits & HAS_ATOMICACKETH)
		packet->original = take(at, 8);
	if (traits & HAS_IMM)
		packet->imm = htobe32(take(at, 4));
	if (traits & HAS_IETH)
		packet->rkey = take(at, 4);
}

/* Stores all from the BTH to the ICRC, which also covers `header`. */
static size_t store_transport(const struct packet *packet, enum network_header kind,
			      const uint8_t *header, uint8_t *out)
{
	unsigned int pad = -packet->length & 3;
	uint8_t *at = out;

	put(&at, 1, packet->opcode);
	put(&at, 1,
	    (packet->solicited ? BTH_SOLICITED : 0) | (packet->rearmed ? 0 : BTH_MIG_REQ) |
		    pad << BTH_PAD_SHIFT);
	put(&at, 2, packet->pkey);
	put(&at, 4, packet->destination_qp & QPN_MASK);
	put(&at, 1, packet->ack_request ? BTH_ACK_REQUEST : 0);
	put(&at, 3, packet->psn);
	put_extensions(&at, packet);
	if (packet->length)
		at = mempcpy(at, packet->payload, packet->length);
	memset(at, 0, pad);
	at += pad;
	put(&at, ICRC_BYTES, __builtin_bswap32(icrc_compute(kind, header, out, at - out)));
	return at - out;
}

static enum frame_fault check_transport_size(size_t size)
{
	if (size < BTH_BYTES + ICRC_BYTES)
		return FRAME_TRUNCATED;
	return size % 4 || size > FRAME_MAX ? FRAME_BAD_LENGTH : FRAME_GOOD;
}

/* 0 if the ICRC is right. */
static uint32_t icrc_difference(enum network_header kind, const uint8_t *header,
				const uint8_t *transport, size_t size)
{
	size -= ICRC_BYTES;
	return icrc_compute(kind, header, transport, size) ^
	       __builtin_bswap32(field_load(transport + size, ICRC_BYTES));
}

/* The size has passed check_transport_size(). */
static enum frame_fault load_transport(const uint8_t *at, size_t size, struct packet *packet)
{
	packet->opcode = take(&at, 1);

	unsigned int flags = take(&at, 1);
	unsigned int traits = opcode_traits(packet->opcode);
	size_t overhead =
		opcode_header_size(packet->opcode) + (flags >> BTH_PAD_SHIFT & 3) + ICRC_BYTES;

	if (flags & BTH_VERSION_MASK)
		return FRAME_BAD_HEADER;
	if (size < overhead)
		return FRAME_TRUNCATED;
	packet->length = size - overhead;
	if (packet->length > (traits && !(traits & HAS_PAYLOAD) ? 0 : PACKET_PAYLOAD_MAX))
		return FRAME_BAD_LENGTH;
	packet->solicited = flags & BTH_SOLICITED;
	packet->rearmed = !(flags & BTH_MIG_REQ);
	packet->pkey = take(&at, 2);
	packet->destination_qp = take(&at, 4) & QPN_MASK;
	packet->ack_request = take(&at, 1) & BTH_ACK_REQUEST;
	packet->psn = take(&at, 3);
	take_extensions(&at, packet);
	packet->payload = at;
	return FRAME_GOOD;
}

static enum network_header header_kind(const struct address *address, bool roce)
{
	if (roce)
		return grh_is_ipv4(address) ? NETWORK_IPV4_UDP : NETWORK_IPV6_UDP;
	return address->global ? NETWORK_LRH_GRH : NETWORK_LRH;
}

/* Here and below, `size` runs from the BTH to the end of the ICRC. */
static void store_roce_header(const struct packet *packet, size_t size, uint8_t *at)
{
	if (grh_is_ipv4(&packet->address)) {
		ipv4_store(at, &packet->address, packet->ip_id, UDP_BYTES + size);
		at += IPV4_BYTES;
	} else {
		grh_store(at, &packet->address, NEXT_HEADER_UDP, UDP_BYTES + size);
		at += GRH_BYTES;
	}
	put(&at, 2,
	    packet->udp_port ? packet->udp_port : UDP_PORT_DYNAMIC | packet->destination_qp);
	put(&at, 2, ROCE_UDP_PORT);
	put(&at, 2, UDP_BYTES + size);
	put(&at, 2, 0);
}

static void store_infiniband_header(const struct packet *packet, size_t size, uint8_t *at)
{
	const struct address *address = &packet->address;

	put(&at, 1, packet->destination_qp == 0 ? MANAGEMENT_LANE << 4 : 0);
	put(&at, 1, address->sl << 4 | (address->global ? LRH_NEXT_GRH : LRH_NEXT_BTH));
	put(&at, 2, address->dlid);
	put(&at, 2, (network_header_size(header_kind(address, false)) + size) / 4);
	put(&at, 2, address->slid);
	if (address->global)
		grh_store(at, address, NEXT_HEADER_BTH, size);
}

static enum frame_fault load_grh(const uint8_t *grh, uint8_t next_header, size_t length,
				 struct address *address)
{
	uint32_t word = field_load(grh, 4);

	if (word >> 28 != 6 || grh[6] != next_header)
		return FRAME_BAD_HEADER;
	address->global = true;
	address->traffic_class = word >> 20;
	address->flow_label = word & 0xfffff;
	address->hop_limit = grh[7];
	memcpy(&address->sgid, grh + 8, 16);
	memcpy(&address->dgid, grh + 24, 16);
	return field_load(grh + 4, 2) == length ? FRAME_GOOD : FRAME_BAD_LENGTH;
}

static enum frame_fault load_ipv4(const uint8_t *ip, size_t length, struct packet *packet)
{
	static const struct gid mapped = { { [10] = 0xff, [11] = 0xff } };
	struct address *address = &packet->address;

	if (ip[0] != 0x45 || ip[9] != NEXT_HEADER_UDP || ipv4_checksum(ip))
		return FRAME_BAD_HEADER;
	address->global = true;
	address->traffic_class = ip[1];
	address->hop_limit = ip[8];
	address->sgid = address->dgid = mapped;
	memcpy(address->sgid.raw + 12, ip + 12, 4);
	memcpy(address->dgid.raw + 12, ip + 16, 4);
	packet->ip_id = field_load(ip + 4, 2);
	return field_load(ip + 2, 2) == IPV4_BYTES + length ? FRAME_GOOD : FRAME_BAD_LENGTH;
}

static enum frame_fault load_roce_header(const uint8_t *frame, enum network_header kind,
					 size_t size, struct packet *packet)
{
	const uint8_t *udp = frame + network_header_size(kind) - UDP_BYTES;

	packet->udp_port = take(&udp, 2);
	if (take(&udp, 2) != ROCE_UDP_PORT)
		return FRAME_BAD_HEADER;
	if (take(&udp, 2) != UDP_BYTES + size)
		return FRAME_BAD_LENGTH;
	if (kind == NETWORK_IPV4_UDP)
		return load_ipv4(frame, UDP_BYTES + size, packet);
	return load_grh(frame, NEXT_HEADER_UDP, UDP_BYTES + size, &packet->address);
}

static enum frame_fault load_infiniband_header(const uint8_t *frame, enum network_header kind,
					       size_t size, struct packet *packet)
{
	size_t covered = network_header_size(kind) + size;

	if (field_load(frame + covered, VCRC_BYTES) !=
	    __builtin_bswap16(vcrc_compute(frame, covered)))
		return FRAME_BAD_VCRC;
	if ((frame[0] & 0x0f) || (frame[1] & 3) < LRH_NEXT_BTH)
		return FRAME_BAD_HEADER;
	if ((field_load(frame + 4, 2) & 0x7ff) != covered / 4)
		return FRAME_BAD_LENGTH;
	packet->address.sl = frame[1] >> 4;
	packet->address.dlid = field_load(frame + 2, 2);
	packet->address.slid = field_load(frame + 6, 2);
	if (kind == NETWORK_LRH)
		return FRAME_GOOD;
	return load_grh(frame + LRH_BYTES, NEXT_HEADER_BTH, size, &packet->address);
}

size_t datagram_size(const struct packet *packet)
{
	return opcode_header_size(packet->opcode) + ((packet->length + 3) & ~3U) + ICRC_BYTES;
}

size_t frame_size(const struct packet *packet, bool roce)
{
	return network_header_size(header_kind(&packet->address, roce)) + datagram_size(packet) +
	       (roce ? 0 : VCRC_BYTES);
}

size_t frame_encode(const struct packet *packet, bool roce, uint8_t frame[FRAME_MAX])
{
	enum network_header kind = header_kind(&packet->address, roce);
	size_t size = network_header_size(kind);

	(roce ? store_roce_header : store_infiniband_header)(packet, datagram_size(packet), frame);
	size += store_transport(packet, kind, frame, frame + size);
	if (roce)
		return size;
	field_store(frame + size, VCRC_BYTES, __builtin_bswap16(vcrc_compute(frame, size)));
	return size + VCRC_BYTES;
}

enum frame_fault frame_decode(const uint8_t *frame, size_t size, bool roce, struct packet *packet)
{
	enum network_header kind;

	if (size < LRH_BYTES)
		return FRAME_TRUNCATED;
	if (roce)
		kind = frame[0] >> 4 == 4 ? NETWORK_IPV4_UDP : NETWORK_IPV6_UDP;
	else
		kind = (frame[1] & 3) == LRH_NEXT_GRH ? NETWORK_LRH_GRH : NETWORK_LRH;

	size_t header = network_header_size(kind);
	size_t overhead = header + (roce ? 0 : VCRC_BYTES);

	size = size > overhead ? size - overhead : 0;
	*packet = (struct packet){ 0 };

	enum frame_fault fault = check_transport_size(size);

	if (!fault)
		fault = (roce ? load_roce_header : load_infiniband_header)(frame, kind, size,
									   packet);
	if (fault)
		return fault;
	if (icrc_difference(kind, frame, frame + header, size))
		return FRAME_BAD_ICRC;
	return load_transport(frame + header, size, packet);
}

size_t datagram_encode(const struct packet *packet, uint8_t *datagram)
{
	uint8_t header[GRH_BYTES + UDP_BYTES];

	store_roce_header(packet, datagram_size(packet), header);
	return store_transport(packet, header_kind(&packet->address, true), header, datagram);
}

enum frame_fault datagram_decode(const uint8_t *datagram, size_t size, struct packet *packet)
{
	enum network_header kind = header_kind(&packet->address, true);
	enum frame_fault fault = check_transport_size(size);
	uint8_t header[GRH_BYTES + UDP_BYTES];

	if (fault)
		return fault;
	*packet = (struct packet){ .address = packet->address, .udp_port = packet->udp_port };
	store_roce_header(packet, size, header);

	uint32_t difference = icrc_difference(kind, header, datagram, size);

	if (difference && (kind != NETWORK_IPV4_UDP ||
			   !icrc_solve_ip_id(difference, size - ICRC_BYTES, &packet->ip_id)))
		return FRAME_BAD_ICRC;
	return load_transport(datagram, size, packet);
}
