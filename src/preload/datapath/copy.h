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
	COPY_MEDIUM = 4 << 10,
	COPY_LONG = 64 << 10,
};

/*
 * For at least COPY_MEDIUM bytes, which are in order with later stores on return. Between cores
 * that share a cache they move fastest through it, and between others through memory. Which is the
 * case changes whenever a thread or a virtual CPU moves, so both ways are timed, and the faster is
 * used.
 */
void copy_adaptively(void *to, const void *from, size_t length);

/*
 * For at least COPY_LONG bytes that another core has written. The time goes into waiting for those,
 * so this reads several parts of them side by side.
 */
void copy_in_lanes(void *destination, const void *source, size_t length);

ALWAYS_INLINE void copy_for_peer(void *to, const void *from, size_t length)
{
	if (length >= COPY_MEDIUM)
		copy_adaptively(to, from, length);
	else
		copy_bytes(to, from, length);
}

ALWAYS_INLINE void copy_from_peer(void *to, const void *from, size_t length)
{
	if (length >= COPY_LONG)
		copy_in_lanes(to, from, length);
	else
		copy_bytes(to, from, length);
}
