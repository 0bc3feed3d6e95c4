/* A memcpy() that makes no call for the sizes that fit a CQ's slot. */
#pragma once

#include <string.h>

#include "ipc/cq.h"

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
