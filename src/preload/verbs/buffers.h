/*
 * The memory that the library allocates for programs to register: device memory and
 * ibv_alloc_buf(). It lies in one memfd, so that peers can have aliases of it. To the program it is
 * like private memory: a forked child gets a copy.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Zeroed, and aligned to a page. NULL with errno set on failure. */
void *buffer_new(size_t size);
void buffer_free(void *address, size_t size);
/* Whether the range lies within one that is in the memfd. */
bool buffers_contain(uint64_t address, uint64_t length);
