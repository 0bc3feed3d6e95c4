#include "preload/verbs/copy.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

void copy_past_cache(uint8_t *to, const uint8_t *from, size_t length)
{
#ifdef __SSE2__
	size_t head = -(uintptr_t)to % CQ_UNIT;

	memcpy(to, from, head);
	to += head, from += head, length -= head;
	for (; length >= CQ_UNIT; to += CQ_UNIT, from += CQ_UNIT, length -= CQ_UNIT) {
#pragma GCC unroll 4
		for (size_t i = 0; i < CQ_UNIT / sizeof(__m128i); i++)
			_mm_stream_si128((__m128i *)to + i,
					 _mm_loadu_si128((const __m128i *)from + i));
	}
	_mm_sfence();
#endif
	memcpy(to, from, length);
}
