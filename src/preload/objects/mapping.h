/* The segments of shared memory that this process has mapped: its own, its peers', its hosts'. */
#pragma once

#include "preload/objects/process.h"

/* The address of a place, with a reference on its segment. NULL with errno set on failure. */
void *mapping_get(struct process *process, struct shm_ref ref);
/* Gives a reference back, by any address in the segment. Takes NULL. */
void mapping_put(struct process *process, const void *address);
