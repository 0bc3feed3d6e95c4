#include "proto/crc.h"

#include <libdeflate.h>

#include "proto/frame.h"
#include "proto/grh.h"

#define CRC32_POLYNOMIAL 0xedb88320U /* reflected: bit 31 stands for x^0 */
#define CRC32_ONE 0x80000000U

enum {
	IPV4_ID_OFFSET = 4,
	VCRC_POLYNOMIAL = 0xd008, /* 0x100b, reflected */
};

size_t network_header_size(enum network_header kind)
{
	static const uint8_t sizes[] = {
		[NETWORK_LRH] = LRH_BYTES,
		[NETWORK_LRH_GRH] = LRH_BYTES + GRH_BYTES,
		[NETWORK_IPV4_UDP] = IPV4_BYTES + UDP_BYTES,
		[NETWORK_IPV6_UDP] = GRH_BYTES + UDP_BYTES,
	};

	return sizes[kind];
}

/* Traffic class, flow label and hop limit. */
static void mask_grh(uint8_t *grh)
{
	grh[0] |= 0x0f;
	grh[1] = grh[2] = grh[3] = grh[7] = 0xff;
}

/* Fields that may change on the way count as all ones. RoCE has such ones in place of an LRH. */
uint32_t icrc_compute(enum network_header kind, const uint8_t *header, const uint8_t *transport,
		      size_t size)
{
	uint8_t masked[LRH_BYTES + GRH_BYTES + UDP_BYTES + BTH_BYTES];
	uint8_t *network = masked + LRH_BYTES;
	bool roce = kind == NETWORK_IPV4_UDP || kind == NETWORK_IPV6_UDP;
	uint8_t *bth = mempcpy(roce ? network : masked, header, network_header_size(kind));

	if (kind == NETWORK_LRH)
		masked[0] |= 0xf0; /* the virtual lane */
	else
		memset(masked, 0xff, LRH_BYTES);
	if (kind == NETWORK_IPV4_UDP)
		network[1] = network[8] = network[10] = network[11] = 0xff;
	else if (kind != NETWORK_LRH)
		mask_grh(network);
	if (roce)
		bth[-2] = bth[-1] = 0xff; /* the UDP checksum */
	memcpy(bth, transport, BTH_BYTES);
	bth[4] = 0xff;

	return libdeflate_crc32(libdeflate_crc32(0, masked, bth + BTH_BYTES - masked),
				transport + BTH_BYTES, size - BTH_BYTES);
}

static uint32_t multiply(uint32_t a, uint32_t b)
{
	uint32_t product = 0;

	for (; a; a <<= 1) {
		product ^= -(a >> 31) & b;
		b = b >> 1 ^ (-(b & 1) & CRC32_POLYNOMIAL);
	}
	return product;
}

/* x^(-32 * words), modulo the CRC's polynomial. */
static uint32_t inverse_shift(size_t words)
{
	static _Thread_local uint32_t powers[FRAME_MAX / 4];

	if (!powers[0]) {
		uint32_t power = CRC32_ONE;

		for (size_t i = 0; i < FRAME_MAX / 4; i++) {
			powers[i] = power;
			for (int bit = 0; bit < 32; bit++)
				power = power >> 31 ? (power ^ CRC32_POLYNOMIAL) << 1 | 1
						    : power << 1;
		}
	}
	return powers[words];
}

/*
 * A CRC is linear: changing one word of a message changes its CRC by that word, times x^32 for each
 * word from there to the end. Dividing gives the change back, and it must lie within the two bytes
 * of the identification. The other 16 bits are what is left of the check.
 */
bool icrc_solve_ip_id(uint32_t difference, size_t size, uint16_t *id)
{
	size_t words = (IPV4_BYTES - IPV4_ID_OFFSET + UDP_BYTES + size) / 4;

	if (words >= FRAME_MAX / 4)
		return false;

	uint32_t change = multiply(difference, inverse_shift(words));

	*id = __builtin_bswap16(change);
	return change <= UINT16_MAX;
}

uint16_t vcrc_compute(const uint8_t *frame, size_t size)
{
	static _Thread_local uint16_t table[256];
	uint16_t crc = 0xffff;

	if (!table[255]) {
		for (unsigned int byte = 0; byte < 256; byte++) {
			table[byte] = byte;
			for (int bit = 0; bit < 8; bit++)
				table[byte] =
					table[byte] >> 1 ^ (table[byte] & 1 ? VCRC_POLYNOMIAL : 0);
		}
	}
	for (size_t i = 0; i < size; i++)
		crc = crc >> 8 ^ table[(crc ^ frame[i]) & 0xff];
	return ~crc;
}
