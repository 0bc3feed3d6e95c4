/* Where a packet comes from and goes to: what the LRH and GRH, or the IP header on RoCE, say. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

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
};
