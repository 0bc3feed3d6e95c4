/* Where a packet comes from and goes to: what the LRH and GRH, or the IP header on RoCE, say. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

struct gid {
	uint8_t raw[16];
};

struct address {
	uint16_t slid; /* LIDs are 0 on RoCE */
	uint16_t dlid;
	uint8_t sl;
	bool global; /* the fields below are valid; always so on RoCE */
	uint8_t traffic_class;
	uint8_t hop_limit;
	uint32_t flow_label;
	struct gid sgid;
	struct gid dgid;
	bool v1; /* RoCE: it is from a GID of version 1, whose packets are not IP */
};

static inline bool gid_is_same(const struct gid *a, const struct gid *b)
{
	return !memcmp(a, b, sizeof(*a));
}

static inline bool gid_is_zero(const struct gid *gid)
{
	return !memcmp(gid, &(struct gid){ 0 }, sizeof(*gid));
}

static inline bool gid_is_link_local(const struct gid *gid)
{
	return gid->raw[0] == 0xfe && (gid->raw[1] & 0xc0) == 0x80;
}
