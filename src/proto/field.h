/* Big-endian header fields of 1 to 8 bytes, at any alignment. */
#pragma once

#include <endian.h>
#include <stdint.h>
#include <string.h>

static inline uint64_t field_load(const uint8_t *at, size_t size)
{
	uint64_t value = 0;

	memcpy(&value, at, size);
	return be64toh(value) >> (64 - 8 * size);
}

static inline void field_store(uint8_t *at, size_t size, uint64_t value)
{
	value = htobe64(value << (64 - 8 * size));
	memcpy(at, &value, size);
}
