/* The two checksums of a packet. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum network_header {
	NETWORK_LRH,
	NETWORK_LRH_GRH,
	NETWORK_IPV4_UDP,
	NETWORK_IPV6_UDP,
};

size_t network_header_size(enum network_header kind);

/* The invariant CRC. `transport` runs from the BTH to the end of the padding. */
uint32_t icrc_compute(enum network_header kind, const uint8_t *header, const uint8_t *transport,
		      size_t size);

/*
 * Given the XOR of a packet's ICRC with the one computed for IPv4 identification 0, finds the
 * identification that accounts for the difference. `size` is as for icrc_compute().
 */
bool icrc_solve_ip_id(uint32_t difference, size_t size, uint16_t *id);

/* InfiniBand's variant CRC, over the whole frame before it. */
uint16_t vcrc_compute(const uint8_t *frame, size_t size);
