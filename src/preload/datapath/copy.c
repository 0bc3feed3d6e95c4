#include "preload/datapath/copy.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "ipc/pages.h"

enum {
	ROUND_BYTES = 2 << 20,
	ROUNDS_PER_TRIAL = 32, /* in one of these, the way that was slower is timed again */
	FIRST_TRIAL = 3,       /* until then the times include the byte ring's page faults */
	/* A copy through memory slows the receiver too, so it must win by this much. */
	RECEIVER_FACTOR = 2,
};

/*
 * A thread copies ROUND_BYTES in one way, and then chooses the way for the next round by their
 * times.
 */
static _Thread_local struct {
	bool past_cache;
	unsigned int rounds;
	uint64_t bytes, time; /* of this round */
	uint64_t cost[2]; /* the time of ROUND_BYTES in each way's last round, by `past_cache` */
} timing;

static void copy_past_cache(uint8_t *to, const uint8_t *from, size_t length)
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
	/*
	 * Orders these stores before the commit of the entry, which the consumer's load pairs with.
	 */
	streaming_store_fence();
#endif
	memcpy(to, from, length);
}

static void end_round(void)
{
	bool trial = ++timing.rounds % ROUNDS_PER_TRIAL == FIRST_TRIAL;

	timing.cost[timing.past_cache] = timing.time * ROUND_BYTES / timing.bytes;
	timing.past_cache = (timing.cost[true] * RECEIVER_FACTOR < timing.cost[false]) != trial;
	timing.bytes = timing.time = 0;
}

void copy_long_for_peer(void *to, const void *from, size_t length)
{
	uint64_t start = nanoseconds(CLOCK_MONOTONIC);

	if (timing.past_cache)
		copy_past_cache(to, from, length);
	else
		memcpy(to, from, length);
	timing.time += nanoseconds(CLOCK_MONOTONIC) - start;
	timing.bytes += length;
	if (timing.bytes >= ROUND_BYTES)
		end_round();
}
