/*
 * The library's mappings are large and mostly untouched, and they stand for an adapter's memory. So
 * mlockall() leaves them out: they are neither made resident nor counted against RLIMIT_MEMLOCK.
 */
#pragma once

#include <stddef.h>

/* These return NULL with errno set on failure. */

/* A segment of the daemon's. It may be given to munmap(). */
void *unlocked_map_segment(int fd, size_t size, int protection);
/* Zeroed private memory, which stays for good. */
void *unlocked_map_tables(size_t size);
