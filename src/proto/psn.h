/* Packet and message sequence numbers: 24 bits that wrap. */
#pragma once

#include <stdint.h>

enum {
	PSN_MASK = 0xffffff,
	PSN_HALF = 0x800000,
	QPN_MASK = 0xffffff,
	QPN_MULTICAST = 0xffffff,
};

static inline uint32_t psn_add(uint32_t psn, uint64_t count)
{
	return (psn + count) & PSN_MASK;
}

/* How many steps forward lead from `from` to `to`. */
static inline uint32_t psn_distance(uint32_t from, uint32_t to)
{
	return (to - from) & PSN_MASK;
}

/* Negative if `a` is one of the 2^23 values before `b`, 0 if they are equal, else positive. */
static inline int32_t psn_compare(uint32_t a, uint32_t b)
{
	return (int32_t)(psn_distance(b, a) ^ PSN_HALF) - PSN_HALF;
}

/* The PSNs that a message takes: one for each packet, or for each response to a READ. */
static inline uint32_t psn_count(uint64_t length, uint32_t mtu)
{
	return length <= mtu ? 1 : (length + mtu - 1) / mtu;
}
