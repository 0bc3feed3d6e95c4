/* A device's memory keys, as this process uses them. A context leads to those of its device. */
#pragma once

#include "preload/objects/process.h"

#define MANY_QUEUES UINT32_MAX

/* What this process has done with one slot of the table. */
struct key_use {
	/* The queue whose receives have named its key: an object id, MANY_QUEUES or NO_OBJECT. */
	_Atomic uint32_t user;
	_Atomic uint32_t regions; /* how many have had the slot */
};

/* It lasts as long as the process, so objects keep copies. A forked child needs its own. */
struct keys {
	const struct key_table *table;
	struct key_use *uses; /* by key index; all contexts of a device share them too */
};

/* With the process's lock held. `segment` is from the reply to VERBS_OPEN. 0 or an errno. */
int keys_map(struct process *process, uint64_t segment, struct keys *keys);
