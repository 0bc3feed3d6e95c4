/* Reading a fuzzer's input. Past its end there are zeros. */
#pragma once

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

struct input {
	const uint8_t *bytes;
	size_t left;
};

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

/* Returns how many bytes the input still had. */
static inline size_t input_copy(struct input *input, void *to, size_t size)
{
	size_t had = size < input->left ? size : input->left;

	memset(to, 0, size);
	if (had)
		memcpy(to, input->bytes, had);
	input->bytes += had;
	input->left -= had;
	return had;
}

/* A little-endian number of up to 8 bytes. */
static inline uint64_t input_number(struct input *input, size_t size)
{
	uint8_t bytes[8];
	uint64_t value = 0;

	input_copy(input, bytes, size);
	while (size--)
		value = value << 8 | bytes[size];
	return value;
}

static inline void require(int condition)
{
	if (!condition)
		abort();
}
