/*
 * An *alias* is this process's own mapping of a peer's region, which lies in memory that the peer
 * shares. It stands for one grant of one key, and is unmapped some time after that has gone.
 */
#pragma once

#include "preload/objects/backing.h"
#include "preload/objects/process.h"

enum {
	ALIASES = 1024, /* a process may have only so many mappings */
	ALIAS_PROBES = 4,
	ALIAS_CHUNK = 256 << 10,
};

struct alias {
	const struct key_table *keys; /* with a reference on their mapping */
	struct key_grant grant;
	struct backing backing;
	struct alias *next; /* among the retired */
	/* For each chunk of the region: its pages exist, so touching them raises no SIGBUS. */
	atomic_bool present[];
};

struct aliases {
	struct alias *_Atomic table[ALIASES];

	pthread_mutex_t lock;  /* guards the rest, and changes of the table */
	struct alias *retired; /* out of the table, but a thread with a permit may still use them */
	/* Regions that have none yet, and how often each was reached. */
	struct candidate {
		uint32_t key;
		uint32_t version;
		uint32_t uses;
	} candidates[ALIASES];
};

ALWAYS_INLINE uint32_t alias_place(uint32_t key, unsigned int probe)
{
	return ((key * 0x9e3779b1U >> 16) + probe) % ALIASES;
}

/* With a permit or the lock held. */
ALWAYS_INLINE struct alias *alias_of(const struct aliases *aliases, const struct key_table *keys,
				     const struct key_grant *grant)
{
	for (unsigned int i = 0; aliases && i < ALIAS_PROBES; i++) {
		struct alias *alias = aliases->table[alias_place(grant->key, i)];

		if (alias && alias->keys == keys && alias->grant.key == grant->key &&
		    alias->grant.version == grant->version)
			return alias;
	}
	return NULL;
}

/*
 * Where we see those bytes of the peer's, or NULL if alias_prepare() is needed. The mapping stays
 * while the caller's permit is held. `length` is not 0.
 */
ALWAYS_INLINE uint8_t *alias_find(const struct process *process, const struct key_table *keys,
				  const struct key_grant *grant, uint64_t address, uint32_t length)
{
	const struct alias *alias = alias_of(process->aliases, keys, grant);
	uint64_t offset = address - grant->address;

	if (!alias)
		return NULL;
	for (uint64_t chunk = offset / ALIAS_CHUNK; chunk * ALIAS_CHUNK < offset + length; chunk++)
		if (!atomic_load_explicit(&alias->present[chunk], memory_order_acquire))
			return NULL;
	return alias->backing.first + offset;
}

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
