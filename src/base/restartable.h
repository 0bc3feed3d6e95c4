/*
 * Copies that another process can stop: Linux's restartable sequences, rseq(2).
 *
 * A copy first compares a word, and that the thread is on a given CPU. If the thread is preempted,
 * moved or signalled anywhere from there to its last byte, the kernel ends the copy. So whoever
 * changes the word and then runs on that CPU knows that no further byte will be copied.
 *
 * They are written for x86-64, and need the area that glibc registers from version 2.35.
 */
#pragma once

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

#include "base/inline.h"

/* A copy goes on only while `*word` is `value`, and the thread stays on `cpu`. */
struct restart_guard {
	const _Atomic uint64_t *word;
	uint64_t value;
	int32_t cpu;
};

#ifdef __x86_64__

/* The start of Linux's struct rseq. */
struct restart_area {
	uint32_t cpu_at_start;
	volatile int32_t cpu;
	uint64_t sequence;
};

extern const ptrdiff_t glibc_rseq_offset __asm__("__rseq_offset") __attribute__((weak));

ALWAYS_INLINE struct restart_area *restart_area(void)
{
	char *thread;

	__asm__("movq %%fs:0, %0" : "=r"(thread));
	return (struct restart_area *)(thread + glibc_rseq_offset);
}

/* The thread's CPU. Negative if it cannot make such copies. */
ALWAYS_INLINE int32_t restartable_cpu(void)
{
	return &glibc_rseq_offset ? restart_area()->cpu : -1;
}

/*
 * `last` is the one instruction that has an effect, and `done` follows only if it was completed.
 * The kernel wants glibc's signature just before the place where an ended sequence goes on.
 */
#define RESTARTABLE(last, done)                                                                    \
	".pushsection __rseq_cs, \"aw\"\n"                                                         \
	".balign 32\n"                                                                             \
	"0: .quad 0, 1f, 2f - 1f, 3f\n"                                                            \
	".popsection\n"                                                                            \
	"leaq 0b(%%rip), %%rax\n"                                                                  \
	"movq %%rax, 8(%[area])\n"                                                                 \
	"1: cmpl %[cpu], 4(%[area])\n"                                                             \
	"jne 4f\n"                                                                                 \
	"cmpq %[value], (%[word])\n"                                                               \
	"jne 4f\n" last "\n"                                                                       \
	"2: " done "\n"                                                                            \
	"4:\n"                                                                                     \
	".pushsection __rseq_failure, \"ax\"\n"                                                    \
	".long 0x53053053\n"                                                                       \
	"3: jmp 4b\n"                                                                              \
	".popsection\n"

#define RESTARTABLE_INPUTS(guard)                                                                  \
	[area] "r"(restart_area()), [cpu] "r"((guard)->cpu), [word] "r"((guard)->word),            \
		[value] "r"((guard)->value)

/*
 * Returns how many of the bytes it has copied. They may land in any order, but after all earlier
 * stores and before all later ones. 4 or 8 bytes are one load and one store.
 */
ALWAYS_INLINE size_t restartable_copy(const struct restart_guard *guard, void *to, const void *from,
				      size_t length)
{
	size_t left = length;

	if (length == 8)
		__asm__ volatile(RESTARTABLE("movq (%[from]), %%rax; movq %%rax, (%[to])",
					     "xorl %k[left], %k[left]")
				 : [left] "+&r"(left)
				 : RESTARTABLE_INPUTS(guard), [to] "r"(to), [from] "r"(from)
				 : "rax", "cc", "memory");
	else if (length == 4)
		__asm__ volatile(RESTARTABLE("movl (%[from]), %%eax; movl %%eax, (%[to])",
					     "xorl %k[left], %k[left]")
				 : [left] "+&r"(left)
				 : RESTARTABLE_INPUTS(guard), [to] "r"(to), [from] "r"(from)
				 : "rax", "cc", "memory");
	else if (length)
		__asm__ volatile(RESTARTABLE("rep movsb", "")
				 : "+&c"(left), "+&D"(to), "+&S"(from)
				 : RESTARTABLE_INPUTS(guard)
				 : "rax", "cc", "memory");
	return length - left;
}

#else

ALWAYS_INLINE int32_t restartable_cpu(void)
{
	return -1;
}

ALWAYS_INLINE size_t restartable_copy(const struct restart_guard *guard, void *to, const void *from,
				      size_t length)
{
	return 0;
}

#endif
