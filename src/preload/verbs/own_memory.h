/* What this process has mapped, as registration needs to know it. */
#pragma once

#include "preload/objects/process.h"

enum range_kind {
	RANGE_DENIED, /* part of it is not mapped, or does not allow the access */
	RANGE_PRIVATE,
	RANGE_SHARED, /* part of it is in a shared mapping, or may be */
};

/*
 * Opens the files of /proc that show the mappings, for the library and for the daemon, unless the
 * process has done so. Later it may have no descriptor free, or be closed to the daemon by
 * PR_SET_DUMPABLE.
 */
void own_memory_prepare(struct process *process);

/* With `eagerly`, the pages are also made present, where the kernel can (Linux 5.14). */
enum range_kind own_memory_examine(uint64_t address, uint64_t length, bool write, bool eagerly);
