/*
 * What C11's atomics do not offer, or offer at a higher price, for each architecture. Every use of
 * a fence says what it orders and what it pairs with.
 */
#pragma once

#include "base/inline.h"

/*
 * Orders every earlier load and store before every later one. On x86 a locked instruction does it
 * for less than the mfence that compilers choose.
 */
static inline void full_fence(void)
{
#ifdef __x86_64__
	__asm__ volatile("lock; orl $0, -4(%%rsp)" ::: "memory", "cc");
#else
	__sync_synchronize();
#endif
}

/* Orders earlier stores that bypass the cache before later stores. Only x86 builds make any. */
static inline void streaming_store_fence(void)
{
#ifdef __SSE2__
	__builtin_ia32_sfence();
#endif
}

/* For the body of a loop that spins. It orders nothing. */
static inline void cpu_relax(void)
{
#if defined(__x86_64__)
	__builtin_ia32_pause();
#elif defined(__aarch64__)
	__asm__ volatile("yield");
#endif
}

/* Compilers give x86 a prefetch for reading unless they are told which processor it is. */
ALWAYS_INLINE void prefetch_for_writing(const void *line)
{
#ifdef __x86_64__
	__asm__("prefetchw %0" : : "m"(*(const char *)line));
#else
	__builtin_prefetch(line, 1);
#endif
}
