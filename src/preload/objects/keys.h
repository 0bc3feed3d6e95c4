/* A device's memory keys, as this process uses them. A context leads to those of its device. */
#pragma once

#include "preload/objects/process.h"

#define MANY_QUEUES UINT32_MAX

/* It lasts as long as the process, so objects keep copies. A forked child needs its own. */
struct keys {
	const struct key_table *table;
	/*
	 * By key index: the object id of the queue whose receives have named the key, MANY_QUEUES
	 * or NO_OBJECT. All contexts of one device share it, as they do the table.
	 */
	_Atomic uint32_t *users;
};

/* With the process's lock held. `segment` is from the reply to VERBS_OPEN. 0 or an errno. */
int keys_map(struct process *process, uint64_t segment, struct keys *keys);
