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
void backing_unmap(const struct backing *backing);
