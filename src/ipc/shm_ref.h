#pragma once

#include <stdint.h>

/* The name of every segment's memfd. */
#define SEGMENT_NAME "weft"

/* A place in shared memory. Segments are numbered across the fabric, from 1. */
struct shm_ref {
	uint64_t segment;
	uint64_t offset;
};
