#pragma once

/* For the steps of the data path, which a compiler would leave out of line for their size. */
#define ALWAYS_INLINE __attribute__((always_inline)) static inline

/* Keeps a function out of the data path. */
#define COLD __attribute__((cold, noinline))
/* For the data path, whose many early returns would make its usual course seem rare. */
#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)
