/*
 * What C11's atomics do not offer, or offer at a higher price, for each architecture. Every use of
 * a fence says what it orders and what it pairs with. docs/internals/memory-order.md lists them.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/inline.h"

_Static_assert(ATOMIC_LLONG_LOCK_FREE == 2, "an atomic that needs a lock cannot join processes");

/*
 * Whether the processor has *total store order*, as x86 does: stores show in the order in which
 * they were made, loads are made in order, and a read-modify-write is a full fence. C11 promises
 * none of that. With -DTOTAL_STORE_ORDER=0 an x86 build has the code that the others have.
 */
#if !defined(TOTAL_STORE_ORDER) && defined(__x86_64__)
#define TOTAL_STORE_ORDER 1
#elif !defined(TOTAL_STORE_ORDER)
#define TOTAL_STORE_ORDER 0
#endif

/*
 * Orders every earlier load and store before every later one. On x86 a locked instruction does it
 * for less than the mfence that compilers choose.
 */
static inline void full_fence(void)
{
#if TOTAL_STORE_ORDER
	__asm__ volatile("lock; orl $0, -4(%%rsp)" ::: "memory", "cc");
#else
	atomic_thread_fence(memory_order_seq_cst);
#endif
}

/* Makes a full fence of the sequentially consistent read-modify-write just before it. */
ALWAYS_INLINE void fence_after_rmw(void)
{
	if (!TOTAL_STORE_ORDER)
		full_fence();
}

/*
 * A full fence before a system call that copies from or to another process's memory. A system call
 * orders nothing by itself, but on x86 the kernel's hold on that memory is a read-modify-write.
 */
ALWAYS_INLINE void fence_before_kernel_copy(void)
{
	if (!TOTAL_STORE_ORDER)
		full_fence();
}

/*
 * A sequentially consistent store, for a thread that makes such a read-modify-write before the
 * next load that must follow the store. On x86 it is then an ordinary instruction.
 */
ALWAYS_INLINE void store_before_rmw(_Atomic uint32_t *word, uint32_t value)
{
	if (TOTAL_STORE_ORDER)
		atomic_store_explicit(word, value, memory_order_release);
	else
		atomic_store(word, value);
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
