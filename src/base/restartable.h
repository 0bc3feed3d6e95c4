/*
 * Copies that another process can stop: Linux's restartable sequences, rseq(2).
 *
 * A copy first compares a word, and that the thread is on a given CPU. If the thread is preempted,
 * moved or signalled anywhere from there to its last byte, the kernel ends the copy. So whoever
 * changes the word and then runs on that CPU knows that no further byte will be copied.
 *
 * They are written for x86-64, and need the area that glibc registers from version 2.35. Their
 * users rely on its total store order (base/barriers.h), and put no fence between two copies.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/inline.h"

/* A copy goes on only while `*word` is `value`, and the thread stays on `cpu`. */
struct restart_guard {
	_Atomic uint64_t *word;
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
 * `done` follows only if the last of the `steps` was completed.
 * The kernel wants glibc's signature just before the place where an ended sequence goes on.
 */
#define RESTARTABLE(steps, done)                                                                   \
	".pushsection __rseq_cs, \"aw\"\n"                                                         \
	".balign 32\n"                                                                             \
	"0: .quad 0, 1f, 2f - 1f, 3f\n"                                                            \
	".popsection\n"                                                                            \
	"leaq 0b(%%rip), %%rax\n"                                                                  \
	"movq %%rax, 8(%[area])\n"                                                                 \
	"1: cmpl %[cpu], 4(%[area])\n"                                                             \
	"jne 4f\n"                                                                                 \
	"cmpq %[value], (%[word])\n"                                                               \
	"jne 4f\n" steps "\n"                                                                      \
	"2: " done "\n"                                                                            \
	"4:\n"                                                                                     \
	".pushsection __rseq_failure, \"ax\"\n"                                                    \
	".long 0x53053053\n"                                                                       \
	"3: jmp 4b\n"                                                                              \
	".popsection\n"

#define RESTARTABLE_INPUTS(guard)                                                                  \
	[area] "r"(restart_area()), [cpu] "r"((guard)->cpu), [word] "r"((guard)->word),            \
		[value] "r"((guard)->value)

/* One load and one store of the register `part` of RAX. */
#define RESTARTABLE_MOVE(part)                                                                     \
	__asm__ volatile(RESTARTABLE("mov (%[from]), %%" part "; mov %%" part ", (%[to])",         \
				     "xorl %k[left], %k[left]")                                    \
			 : [left] "+&r"(left)                                                      \
			 : RESTARTABLE_INPUTS(guard), [to] "r"(to), [from] "r"(from)               \
			 : "rax", "cc", "memory")

/* Copies 1, 2, 4 or 8 bytes with one load and one store. Returns exactly whether it did. */
ALWAYS_INLINE bool restartable_move(const struct restart_guard *guard, void *to, const void *from,
				    size_t length)
{
	size_t left = length;

	if (length == 8)
		RESTARTABLE_MOVE("rax");
	else if (length == 4)
		RESTARTABLE_MOVE("eax");
	else if (length == 2)
		RESTARTABLE_MOVE("ax");
	else
		RESTARTABLE_MOVE("al");
	return !left;
}

/*
 * Copies a multiple of 8 bytes, and returns how many it is sure of: a few more may have landed.
 * `rep movsb` would be shorter, but is ten times as slow on AMD's cores for some pairs of
 * addresses.
 */
ALWAYS_INLINE size_t restartable_copy(const struct restart_guard *guard, void *to, const void *from,
				      size_t length)
{
	size_t done = 0;

	__asm__ volatile(RESTARTABLE("jmp 6f\n"
				     "5: movups (%[from], %[done]), %%xmm0\n"
				     "movups 16(%[from], %[done]), %%xmm1\n"
				     "movups 32(%[from], %[done]), %%xmm2\n"
				     "movups 48(%[from], %[done]), %%xmm3\n"
				     "movups %%xmm0, (%[to], %[done])\n"
				     "movups %%xmm1, 16(%[to], %[done])\n"
				     "movups %%xmm2, 32(%[to], %[done])\n"
				     "movups %%xmm3, 48(%[to], %[done])\n"
				     "addq $64, %[done]\n"
				     "6: cmpq %[lines], %[done]\n"
				     "jb 5b\n"
				     "jmp 8f\n"
				     "7: movq (%[from], %[done]), %%rax\n"
				     "movq %%rax, (%[to], %[done])\n"
				     "addq $8, %[done]\n"
				     "8: cmpq %[length], %[done]\n"
				     "jb 7b",
				     "")
			 : [done] "+&r"(done)
			 : RESTARTABLE_INPUTS(guard), [to] "r"(to), [from] "r"(from),
			   [lines] "r"(length & ~(size_t)63), [length] "r"(length)
			 : "rax", "xmm0", "xmm1", "xmm2", "xmm3", "cc", "memory");
	return done;
}

#else

ALWAYS_INLINE int32_t restartable_cpu(void)
{
	return -1;
}

ALWAYS_INLINE bool restartable_move(const struct restart_guard *guard, void *to, const void *from,
				    size_t length)
{
	return false;
}

ALWAYS_INLINE size_t restartable_copy(const struct restart_guard *guard, void *to, const void *from,
				      size_t length)
{
	return 0;
}

#endif
