/*
 * An *alias* is this process's own mapping of a peer's region, which lies in memory that the peer
 * shares. It stands for one grant of one key, and is unmapped some time after that has gone.
 */
#pragma once

#include "preload/objects/process.h"

enum {
	ALIASES = 1024 /* a process may have only so many mappings */
};

/* Bytes of a region whose pages exist. We see the one at `offset` in the region at `first`. */
struct alias_stretch {
	uint8_t *first;
	uint64_t offset;
	uint64_t length;
};

/*
 * The stretch round an address of the peer's, which is empty if alias_prepare() is needed. The
 * mapping stays while the caller's permit is held, if the key stood when that was taken.
 */
struct alias_stretch alias_stretch(const struct process *process, const struct key_table *keys,
				   const struct key_grant *grant, uint64_t address);
/* The same for given bytes: where we see them, or NULL. */
uint8_t *alias_find(const struct process *process, const struct key_table *keys,
		    const struct key_grant *grant, uint64_t address, uint32_t length);

struct alias_request {
	pid_t pid; /* the region's owner */
	uint64_t keys_segment;
	const struct key_table *keys;
	const struct key_grant *grant;
	uint64_t address;
	uint32_t length;
};

/*
 * With no permit held. Counts an access, and returns whether alias_find() would now succeed. Only a
 * region that is often reached gets an alias.
 */
bool alias_prepare(struct process *process, const struct alias_request *request);

COLD void aliases_drop_stale(struct process *process);

/* With no permit held: unmaps those whose keys have gone, if the daemon has said that some have. */
ALWAYS_INLINE void aliases_tidy(struct process *process)
{
	if (atomic_load_explicit(&process->page->has_stale_aliases, memory_order_relaxed))
		aliases_drop_stale(process);
}
