#include "preload/datapath/copy.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include <sys/param.h>

#include "ipc/pages.h"

enum {
	ROUND_BYTES = 2 << 20,
	/*
	 * Each way is timed again in every period, from these rounds of it on. The way past the
	 * cache needs longer, since it is slow until it has been round the byte ring. The first
	 * periods are short, since their times may include that ring's page faults.
	 */
	FIRST_PERIOD = 8,
	LONGEST_PERIOD = 128,
	TRIAL_PAST_CACHE = 2,
	TRIAL_THROUGH_CACHE = 5,
	/* A copy through memory slows the receiver too, so it must win by this much. */
	RECEIVER_FACTOR = 2,
	LANES = 4,
	FETCH_AHEAD = 512,
};

/*
 * A thread copies ROUND_BYTES in one way, and then chooses the way for the next round by their
 * times.
 */
static _Thread_local struct {
	bool past_cache;
	unsigned int round, period;
	uint64_t bytes, timed_bytes, time; /* of this round */
	uint64_t cost[2]; /* each way's time for ROUND_BYTES, by `past_cache`; 0 if unknown */
} timing = { .period = FIRST_PERIOD };

static void copy_past_cache(uint8_t *to, const uint8_t *from, size_t length)
{
#ifdef __SSE2__
	size_t head = -(uintptr_t)to % CQ_LINE;

	memcpy(to, from, head);
	to += head, from += head, length -= head;
	for (; length >= CQ_LINE; to += CQ_LINE, from += CQ_LINE, length -= CQ_LINE) {
#pragma GCC unroll 4
		for (size_t i = 0; i < CQ_LINE / sizeof(__m128i); i++)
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

/* A round may be slow by chance, but not fast. So a cost falls at once, and rises in steps. */
static void end_round(void)
{
	uint64_t *cost = &timing.cost[timing.past_cache];
	uint64_t measured = timing.time * ROUND_BYTES / timing.timed_bytes;

	*cost = *cost ? MIN(measured, *cost + *cost / 4) : measured;
	if (++timing.round == timing.period) {
		timing.round = 0;
		timing.period = MIN(2 * timing.period, LONGEST_PERIOD);
	}
	if (timing.round >= TRIAL_PAST_CACHE && timing.round <= TRIAL_THROUGH_CACHE)
		timing.past_cache = timing.round != TRIAL_THROUGH_CACHE;
	else
		timing.past_cache = timing.cost[true] &&
				    timing.cost[true] * RECEIVER_FACTOR < timing.cost[false];
	timing.bytes = timing.timed_bytes = timing.time = 0;
}

/* Reading the clock costs as much as a short copy, so only one in each COPY_LONG bytes is timed. */
void copy_adaptively(void *to, const void *from, size_t length)
{
	bool timed = timing.bytes % COPY_LONG + length >= COPY_LONG;
	uint64_t start = timed ? nanoseconds(CLOCK_MONOTONIC) : 0;

	if (timing.past_cache)
		copy_past_cache(to, from, length);
	else
		memcpy(to, from, length);
	timing.bytes += length;
	if (!timed)
		return;
	timing.time += nanoseconds(CLOCK_MONOTONIC) - start;
	timing.timed_bytes += length;
	if (timing.bytes >= ROUND_BYTES)
		end_round();
}

void copy_in_lanes(void *destination, const void *source, size_t length)
{
	size_t lane = length / LANES / CQ_LINE * CQ_LINE;
	const uint8_t *from = source;
	uint8_t *to = destination;

	for (size_t done = 0; done < lane; done += CQ_LINE) {
		/* Not beyond the payload, where the sender may be writing the next. */
		size_t ahead = done + FETCH_AHEAD < lane ? FETCH_AHEAD : 0;

#pragma GCC unroll 4
		for (size_t i = 0; i < LANES; i++) {
			__builtin_prefetch(from + i * lane + done + ahead);
			memcpy(to + i * lane + done, from + i * lane + done, CQ_LINE);
		}
	}
	memcpy(to + LANES * lane, from + LANES * lane, length - LANES * lane);
}
