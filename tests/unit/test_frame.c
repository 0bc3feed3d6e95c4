/* Frames against those of the Linux kernel's Soft-RoCE, and against themselves. */
#include <glob.h>
#include <pcap/pcap.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#include "proto/frame.h"
#include "proto/grh.h"

enum {
	ETHERNET_BYTES = 14,
};

static const struct address ipv4 = {
	.global = true,
	.traffic_class = 3,
	.hop_limit = 64,
	.sgid = { { [10] = 0xff, 0xff, 192, 0, 2, 1 } },
	.dgid = { { [10] = 0xff, 0xff, 192, 0, 2, 2 } },
};
static const struct address ipv6 = {
	.global = true,
	.traffic_class = 0xa5,
	.hop_limit = 9,
	.flow_label = 0xabcde,
	.sgid = { { 0xfe, 0x80, [15] = 1 } },
	.dgid = { { 0xfe, 0x80, [15] = 2 } },
};
static const struct address lids = { .slid = 3, .dlid = 0xc001, .sl = 5 };

static const struct {
	const struct address *address;
	bool roce;
} links[] = { { &ipv4, true }, { &ipv6, true }, { &ipv6, false }, { &lids, false } };

static struct packet sample(uint8_t opcode, const struct address *address, uint32_t length)
{
	static uint8_t payload[PACKET_PAYLOAD_MAX] = "some bytes";

	return (struct packet){
		.address = *address,
		.udp_port = 0xc123,
		.opcode = opcode,
		.solicited = true,
		.ack_request = true,
		.pkey = 0x8001,
		.destination_qp = 0x123456,
		.psn = 0xfedcba,
		.qkey = 0x80010000,
		.source_qp = 7,
		.srqn = 9,
		.remote_address = 0x1122334455667788,
		.rkey = 0xa1b2c3d4,
		.dma_length = 1 << 30,
		.swap_add = 5,
		.compare = UINT64_MAX,
		.original = 77,
		.syndrome = 0x21,
		.msn = 0x10203,
		.imm = 0x01020304,
		.length = opcode_traits(opcode) & HAS_PAYLOAD ? length : 0,
		.payload = payload,
	};
}

/* A good frame also passes as a socket gives it, and is the same when encoded again. */
static void check_captured(const uint8_t *frame, size_t size, const struct packet *packet)
{
	size_t header = size - datagram_size(packet);
	struct packet received = { .address = packet->address, .udp_port = packet->udp_port };
	uint8_t again[FRAME_MAX];

	assert_non_null(opcode_name(packet->opcode));
	assert_int_equal(frame_size(packet, true), size);
	assert_int_equal(datagram_decode(frame + header, size - header, &received), FRAME_GOOD);
	assert_int_equal(received.ip_id, packet->ip_id);
	assert_int_equal(datagram_encode(&received, again), size - header);
	assert_memory_equal(again, frame + header,
			    opcode_header_size(packet->opcode) + packet->length);
}

static void count_verdicts(const char *path, unsigned int verdicts[FRAME_FAULTS])
{
	char error[PCAP_ERRBUF_SIZE];
	pcap_t *file = pcap_open_offline(path, error);
	struct pcap_pkthdr *record;
	const uint8_t *bytes;

	assert_non_null(file);
	while (pcap_next_ex(file, &record, &bytes) == 1) {
		struct packet packet;
		size_t size = record->caplen - ETHERNET_BYTES;
		enum frame_fault fault = frame_decode(bytes + ETHERNET_BYTES, size, true, &packet);

		verdicts[fault]++;
		if (!fault)
			check_captured(bytes + ETHERNET_BYTES, size, &packet);
	}
	pcap_close(file);
}

static void soft_roce_captures_decode(void **state)
{
	unsigned int kernel[FRAME_FAULTS] = { 0 }, socket[FRAME_FAULTS] = { 0 };
	const unsigned int all_good[FRAME_FAULTS] = { [FRAME_GOOD] = 88 };
	const unsigned int some_wrong[FRAME_FAULTS] = { [FRAME_GOOD] = 111, [FRAME_BAD_ICRC] = 19 };
	glob_t files;

	assert_int_equal(glob(TEST_DATA "/soft-roce/*.pcap", 0, NULL, &files), 0);
	for (size_t i = 0; i < files.gl_pathc; i++)
		count_verdicts(files.gl_pathv[i],
			       strstr(files.gl_pathv[i], "udp-socket") ? socket : kernel);
	globfree(&files);
	assert_memory_equal(kernel, all_good, sizeof(kernel));
	assert_memory_equal(socket, some_wrong, sizeof(socket));
}

static void every_opcode_survives_on_every_link(void **state)
{
	static const uint32_t lengths[] = { 0, 1, 2, 3, PACKET_PAYLOAD_MAX };

	for (unsigned int i = 0; i < 256 * 4 * 5; i++) {
		bool roce = links[i / 256 % 4].roce;
		struct packet decoded,
			packet = sample(i % 256, links[i / 256 % 4].address, lengths[i / 1024]);
		uint8_t frame[FRAME_MAX], again[FRAME_MAX];
		size_t size = frame_encode(&packet, roce, frame);

		assert_int_equal(size, frame_size(&packet, roce));
		assert_int_equal(frame_decode(frame, size, roce, &decoded), FRAME_GOOD);
		assert_int_equal(decoded.length, packet.length);
		assert_int_equal(frame_encode(&decoded, roce, again), size);
		assert_memory_equal(frame, again, size);
		assert_int_not_equal(frame_decode(frame, size - 4, roce, &decoded), FRAME_GOOD);
	}
}

static void any_flipped_bit_is_caught_on_infiniband(void **state)
{
	struct packet packet = sample(OP_WRITE_ONLY_IMM, &ipv6, 61);
	uint8_t frame[FRAME_MAX];
	size_t size = frame_encode(&packet, false, frame);

	for (size_t bit = 0; bit < 8 * size; bit++) {
		frame[bit / 8] ^= 1 << bit % 8;
		assert_int_not_equal(frame_decode(frame, size, false, &packet), FRAME_GOOD);
		frame[bit / 8] ^= 1 << bit % 8;
	}
}

static void any_flipped_bit_is_caught_without_the_ip_id(void **state)
{
	struct packet packet = sample(OP_WRITE_ONLY_IMM, &ipv4, PACKET_PAYLOAD_MAX);
	uint8_t datagram[FRAME_MAX];

	packet.ip_id = 0xbeef;

	size_t size = datagram_encode(&packet, datagram);

	for (size_t bit = 0; bit < 8 * size; bit++) {
		datagram[bit / 8] ^= 1 << bit % 8;
		/* Switches may mark congestion in byte 4, so the ICRC leaves it out. */
		assert_int_equal(datagram_decode(datagram, size, &packet),
				 bit / 8 == 4 ? FRAME_GOOD : FRAME_BAD_ICRC);
		datagram[bit / 8] ^= 1 << bit % 8;
	}
}

static void a_ud_receive_starts_with_the_network_header(void **state)
{
	static const struct {
		size_t in_receive, in_frame;
	} offsets[] = { { GRH_BYTES - IPV4_BYTES, 0 }, { 0, 0 }, { 0, LRH_BYTES } };

	for (int i = 0; i < 3; i++) {
		struct packet packet = sample(OPCODE_UD_SEND_IMM, links[i].address, 13);
		uint8_t frame[FRAME_MAX], grh[GRH_BYTES];

		frame_encode(&packet, links[i].roce, frame);
		grh_for_receive(grh, &packet.address, links[i].roce, packet.length, true);
		assert_memory_equal(grh + offsets[i].in_receive, frame + offsets[i].in_frame,
				    GRH_BYTES - offsets[i].in_receive);
	}
}

static void psns_compare_across_the_wrap(void **state)
{
	assert_int_equal(psn_compare(0, PSN_MASK), 1);
	assert_int_equal(psn_compare(PSN_MASK, 0), -1);
	assert_int_equal(psn_compare(5, psn_add(5, PSN_HALF)), -PSN_HALF);
	assert_int_equal(psn_count(0, 256), 1);
	assert_int_equal(psn_count(257, 256), 2);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(soft_roce_captures_decode),
		cmocka_unit_test(every_opcode_survives_on_every_link),
		cmocka_unit_test(any_flipped_bit_is_caught_on_infiniband),
		cmocka_unit_test(any_flipped_bit_is_caught_without_the_ip_id),
		cmocka_unit_test(a_ud_receive_starts_with_the_network_header),
		cmocka_unit_test(psns_compare_across_the_wrap),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
