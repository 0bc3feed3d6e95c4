/*
 * Mapping here what another process has mapped as shared: a memfd that it holds open, a file on
 * tmpfs or hugetlbfs, or a System V segment. Shared anonymous memory has no name to find it by.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct backing {
	uint8_t *first; /* where we see the first byte that was asked for */
	void *mapping;
	size_t size; /* of the mapping; 0 for a System V segment */
};

/* False unless the whole range is one run of one such object, and the kernel lets us have it. */
bool backing_map(struct backing *backing, pid_t pid, uint64_t address, uint64_t length, bool write);
/*
 * Makes those pages exist. False where a touch would raise SIGBUS, as on a full tmpfs, and before
 * Linux 5.14.
 */
bool backing_populate(const struct backing *backing, uint64_t offset, size_t length);
void backing_unmap(const struct backing *backing);
