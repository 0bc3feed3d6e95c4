/* What the faults remember of the packets that they have seen, and the names of those packets. */
#pragma once

#include "daemon/fault/state.h"

/* The packets of one QP to another, either its requests or its responses. */
struct flow {
	uint64_t key;
	uint64_t packets;
	uint64_t last_due; /* when its newest delayed packet is delivered; else 0 */
	uint32_t newest_psn;
	bool has_psn;
};

void flows_start(struct faults *faults);
void flows_stop(struct faults *faults);
/* For when no fault needs them. */
void flows_forget(struct faults *faults);

/* The result holds until the next call of any function here. */
struct flow *flow_of(struct faults *faults, const struct frame *frame);
/*
 * Whether the frame has a request, a READ's data or a CM message that has not been seen before.
 * From now on it has.
 */
bool flows_see_first_time(struct faults *faults, const struct frame *frame);

/* The management class, or 0 if the packet is no MAD for QP1. */
uint8_t mad_class_of(const struct packet *packet);
/* "REQ" and so on; NULL if the packet is no CM message. */
const char *cm_name_of(const struct packet *packet);

/* SplitMix64's finaliser. */
static inline uint64_t mix(uint64_t state, uint64_t value)
{
	uint64_t x = (state ^ value) + 0x9e3779b97f4a7c15ULL;

	x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ULL;
	x = (x ^ x >> 27) * 0x94d049bb133111ebULL;
	return x ^ x >> 31;
}
