/* Accounts for the packets that the wire loses. */
#pragma once

#include "daemon/wire/state.h"

/* Counts packets in one of the HW_WIRE_ counters, and logs why. `peer` and `detail` may be NULL. */
void wire_drop(const struct wire *wire, enum hw_counter counter, unsigned int packets,
	       const union wire_address *peer, const char *detail);
/* The counts by cause. */
json_t *wire_drops_to_json(const struct wire *wire);
