/*
 * The input is decoded as a frame of each link layer. It is then read as a series of packets, each
 * given its right ICRC, for a QP that has requests and receives outstanding.
 */
#include "input.h"
#include "proto/crc.h"
#include "proto/frame.h"
#include "proto/grh.h"
#include "support/transport_rig.h"

enum {
	MOST_PACKETS = 32,
	MOST_STEPS = 20,
};

static void decode_frame(const uint8_t *bytes, size_t size, bool roce)
{
	struct packet packet, again;
	uint8_t frame[FRAME_MAX];

	if (frame_decode(bytes, size, roce, &packet) ||
	    (roce && (bytes[0] >> 4 == 4) != grh_is_ipv4(&packet.address)))
		return;
	require(packet.payload >= bytes && packet.payload + packet.length <= bytes + size);
	require(!frame_decode(frame, frame_encode(&packet, roce, frame), roce, &again));
	require(again.psn == packet.psn && again.length == packet.length);
}

/* A record is the size in words, how many bytes are given, and those; the rest are zeros. */
static void feed_datagram(struct rig *rig, struct input *input)
{
	struct packet packet = {
		.address = { .global = true, .sgid.raw = { 0xfd }, .dgid.raw = { 0xfd } },
		.udp_port = ROCE_UDP_PORT,
	};
	size_t size = BTH_BYTES + 4 * (input_number(input, 2) % (FRAME_MAX / 4));
	size_t given = input_number(input, 1);
	uint8_t *datagram = calloc(1, size + ICRC_BYTES);
	uint8_t header[GRH_BYTES + UDP_BYTES] = { 0 };

	input_copy(input, datagram, given < size ? given : size);
	grh_store(header, &packet.address, NEXT_HEADER_UDP, UDP_BYTES + size + ICRC_BYTES);
	field_store(header + GRH_BYTES, 2, ROCE_UDP_PORT);
	field_store(header + GRH_BYTES + 2, 2, ROCE_UDP_PORT);
	field_store(header + GRH_BYTES + 4, 2, UDP_BYTES + size + ICRC_BYTES);
	field_store(datagram + size, ICRC_BYTES,
		    __builtin_bswap32(icrc_compute(NETWORK_IPV6_UDP, header, datagram, size)));

	enum frame_fault fault = datagram_decode(datagram, size + ICRC_BYTES, &packet);

	require(fault != FRAME_BAD_ICRC);
	if (!fault)
		transport_input(packet.destination_qp & 1 ? &rig->b.transport : &rig->a.transport,
				&packet, rig->now);
	free(datagram);
}

static struct rig *busy_rig(struct input *input)
{
	static const enum ibv_qp_type types[] = { IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD,
						  IBV_QPT_XRC_SEND };
	unsigned int choice = input_number(input, 1);
	struct rig *rig = rig_create(types[choice & 3]);
	struct ibv_qp_attr attr = rig_attributes();

	rig->drop = choice & 4 ? 100 : 0;
	rig->shared.weak_ordering = choice & 8;
	rig->budget = 2048;
	attr.rq_psn = attr.sq_psn = choice & 16 ? PSN_MASK : 0;
	attr.path_mtu = choice & 32 ? IBV_MTU_256 : IBV_MTU_1024;
	rig_connect(rig, attr);
	if (choice & 64)
		transport_set_window(&rig->a.transport, 4);
	for (int i = 0; i < 4; i++) {
		unsigned int request = input_number(input, 1);

		rig_post(&rig->a, request % WR_OPCODES, 0, 8 + request / WR_OPCODES * 200, 0);
		rig_post_receive(&rig->b, 0, 1500);
	}
	return rig;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
	struct input input = { bytes, size };
	struct packet packet = { .address.dgid.raw = { [10] = 0xff, 0xff } };
	struct rig *rig = busy_rig(&input);

	decode_frame(bytes, size, false);
	decode_frame(bytes, size, true);
	datagram_decode(bytes, size, &packet);
	for (int i = 0; i < MOST_PACKETS && input.left; i++) {
		for (int steps = input_number(&input, 1) % 4; steps--;)
			rig_step(rig);
		feed_datagram(rig, &input);
	}
	for (int i = 0; i < MOST_STEPS; i++)
		rig_step(rig);

	/* Whatever came, every request ends exactly once. */
	transport_fail(&rig->a.transport);
	require(rig->a.sends_done == rig->a.sends_posted);
	rig_destroy(rig);
	return 0;
}
