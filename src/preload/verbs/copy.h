/* Copying payloads into and out of a CQ. */
#pragma once

#include <string.h>

#include "ipc/cq.h"

/* A memcpy() that makes no call for the sizes that fit a CQ's slot. */
ALWAYS_INLINE void copy_bytes(void *destination, const void *source, size_t length)
{
	const uint8_t *from = source;
	uint8_t *to = destination;

	if (length > CQ_SLOT_PAYLOAD) {
		memcpy(to, from, length);
	} else if (length >= 8) {
		memcpy(to, from, 8);
		memcpy(to + length / 2 - 4, from + length / 2 - 4, 8);
		memcpy(to + length - 8, from + length - 8, 8);
	} else {
		for (size_t i = 0; i < length; i++)
			((volatile uint8_t *)to)[i] = from[i];
	}
}

enum {
	COPY_PAST_CACHE = 64 << 10
};

/* For at least that many bytes. They are in memory, in order with later stores, on return. */
void copy_past_cache(uint8_t *to, const uint8_t *from, size_t length);

/*
 * Between cores that share no cache, a long payload moves faster through memory than line by line
 * from the sender's cache. Between cores that share one it costs little.
 */
ALWAYS_INLINE void copy_for_peer(void *to, const void *from, size_t length)
{
	if (length >= COPY_PAST_CACHE)
		copy_past_cache(to, from, length);
	else
		copy_bytes(to, from, length);
}
