/* The network header: a GRH, or on RoCE an IP header. Inline, for code that links only libc. */
#pragma once

#include <string.h>

#include "proto/address.h"
#include "proto/field.h"

enum {
	LRH_BYTES = 8,
	GRH_BYTES = 40,
	IPV4_BYTES = 20,
	UDP_BYTES = 8,
	BTH_BYTES = 12,
	DETH_BYTES = 8,
	ICRC_BYTES = 4,
	NEXT_HEADER_BTH = 0x1b,
	NEXT_HEADER_UDP = 17,
	IPV4_DONT_FRAGMENT = 0x4000,
};

static inline bool grh_is_ipv4(const struct address *address)
{
	static const uint8_t mapped[12] = { [10] = 0xff, [11] = 0xff };

	return !memcmp(address->dgid.raw, mapped, sizeof(mapped));
}

/*
 * The `sl` of a receive completion. RoCE, which has no LIDs, has no SL either: ConnectX puts the
 * kind of IP header there, and UCX drops IPv4 datagrams that are not marked so.
 */
static inline uint32_t grh_completion_sl(const struct address *address)
{
	enum {
		SL_IPV6 = 1,
		SL_IPV4 = 2
	};

	if (address->slid || !address->global)
		return address->sl;
	return grh_is_ipv4(address) ? SL_IPV4 : SL_IPV6;
}

/* A GRH and an IPv6 header have one layout. `length` counts what follows, to the ICRC's end. */
static inline void grh_store(uint8_t out[GRH_BYTES], const struct address *address,
			     uint8_t next_header, uint32_t length)
{
	field_store(out, 4,
		    6U << 28 | address->traffic_class << 20 | (address->flow_label & 0xfffff));
	field_store(out + 4, 2, length);
	out[6] = next_header;
	out[7] = address->hop_limit;
	memcpy(out + 8, &address->sgid, 16);
	memcpy(out + 24, &address->dgid, 16);
}

/* 0 for a header that holds its right checksum. */
/* RFC 1071's, of up to 64 KiB. */
static inline uint16_t internet_checksum(const uint8_t *bytes, size_t size)
{
	uint32_t sum = size % 2 ? bytes[size - 1] << 8 : 0;

	for (size_t i = 0; i + 1 < size; i += 2)
		sum += field_load(bytes + i, 2);
	sum = (sum & 0xffff) + (sum >> 16);
	return ~(sum + (sum >> 16));
}

static inline uint16_t ipv4_checksum(const uint8_t header[IPV4_BYTES])
{
	return internet_checksum(header, IPV4_BYTES);
}

static inline void ipv4_store(uint8_t out[IPV4_BYTES], const struct address *address, uint16_t id,
			      uint32_t length)
{
	out[0] = 0x45;
	out[1] = address->traffic_class;
	field_store(out + 2, 2, IPV4_BYTES + length);
	field_store(out + 4, 2, id);
	field_store(out + 6, 2, IPV4_DONT_FRAGMENT);
	out[8] = address->hop_limit;
	out[9] = NEXT_HEADER_UDP;
	field_store(out + 10, 2, 0);
	memcpy(out + 12, address->sgid.raw + 12, 4);
	memcpy(out + 16, address->dgid.raw + 12, 4);
	field_store(out + 10, 2, ipv4_checksum(out));
}

/* The first 40 bytes of a UD receive, for a datagram whose address is global. */
static inline void grh_for_receive(uint8_t out[GRH_BYTES], const struct address *address, bool roce,
				   uint32_t payload_length, bool immediate)
{
	uint32_t length = BTH_BYTES + DETH_BYTES + (immediate ? 4 : 0) +
			  ((payload_length + 3) & ~3U) + ICRC_BYTES;

	if (!roce) {
		grh_store(out, address, NEXT_HEADER_BTH, length);
	} else if (grh_is_ipv4(address)) {
		memset(out, 0, GRH_BYTES - IPV4_BYTES);
		ipv4_store(out + GRH_BYTES - IPV4_BYTES, address, 0, UDP_BYTES + length);
	} else {
		grh_store(out, address, NEXT_HEADER_UDP, UDP_BYTES + length);
	}
}
