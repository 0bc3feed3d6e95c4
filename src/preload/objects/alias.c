#include "preload/objects/alias.h"

#include <stdlib.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "preload/objects/backing.h"
#include "preload/objects/mapping.h"
#include "preload/populate.h"

enum {
	/* Finding and mapping the memory takes about as long as so many small system calls. */
	USES_THAT_PAY = 64,
	BYTES_PER_USE = 64 << 10, /* a long access counts as several */
	ALIAS_PROBES = 4,
	ALIAS_CHUNK = 256 << 10,
};

struct alias {
	const struct key_table *keys; /* with a reference on their mapping */
	struct key_grant grant;
	struct backing backing;
	struct alias *next;	 /* among the retired */
	_Atomic uint64_t absent; /* chunks */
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

static uint32_t alias_place(uint32_t key, unsigned int probe)
{
	return ((key * 0x9e3779b1U >> 16) + probe) % ALIASES;
}

/* With a permit or the lock held. */
static struct alias *alias_of(const struct aliases *aliases, const struct key_table *keys,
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

uint8_t *alias_find(const struct process *process, const struct key_table *keys,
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

struct alias_stretch alias_stretch(const struct process *process, const struct key_table *keys,
				   const struct key_grant *grant, uint64_t address)
{
	const struct alias *alias = alias_of(process->aliases, keys, grant);
	uint64_t chunk = (address - grant->address) / ALIAS_CHUNK;
	uint64_t offset = chunk * ALIAS_CHUNK;

	if (!alias || !alias->present[chunk])
		return (struct alias_stretch){ 0 };
	if (!alias->absent)
		return (struct alias_stretch){ alias->backing.first, 0, grant->length };
	return (struct alias_stretch){ alias->backing.first + offset, offset,
				       MIN(ALIAS_CHUNK, grant->length - offset) };
}

/* NULL if memory has run out. */
static struct aliases *aliases_of(struct process *process)
{
	struct aliases *known = process->aliases;
	struct aliases *aliases = known ? NULL : calloc(1, sizeof(*aliases));

	if (!aliases)
		return known;
	pthread_mutex_init(&aliases->lock, NULL);
	if (atomic_compare_exchange_strong(&process->aliases, &known, aliases))
		return aliases;
	free(aliases);
	return known;
}

/* True once for each region, so one that cannot be mapped is not tried again. */
static bool has_come_to_pay(struct aliases *aliases, const struct key_grant *grant, uint32_t length)
{
	struct candidate *candidate = &aliases->candidates[alias_place(grant->key, 0)];

	if (candidate->key != grant->key || candidate->version != grant->version)
		*candidate = (struct candidate){ grant->key, grant->version };
	if (candidate->uses >= USES_THAT_PAY)
		return false;
	candidate->uses += 1 + MIN(length / BYTES_PER_USE, USES_THAT_PAY / 4);
	return candidate->uses >= USES_THAT_PAY;
}

/*
 * A sandbox may answer rseq() with success and do nothing. glibc then believes that it works, yet
 * no revocation would end a copy. A kernel that does have the call refuses these arguments.
 */
static bool sequences_are_faked(void)
{
	return !syscall(SYS_rseq, NULL, 0, 0, 0);
}

static struct alias *make(struct process *process, const struct alias_request *request)
{
	const struct key_grant *grant = request->grant;
	struct alias *_Atomic *place = NULL;
	struct alias *alias;

	for (unsigned int i = ALIAS_PROBES; i--;)
		if (!process->aliases->table[alias_place(grant->key, i)])
			place = &process->aliases->table[alias_place(grant->key, i)];
	if (!place || sequences_are_faked())
		return NULL;
	alias = calloc(1, sizeof(*alias) + howmany(grant->length, ALIAS_CHUNK));
	if (!alias)
		return NULL;
	if (!backing_map(&alias->backing, request->pid, grant->address, grant->length,
			 grant->flags & IBV_ACCESS_LOCAL_WRITE)) {
		free(alias);
		return NULL;
	}
	alias->keys = mapping_get(process, (struct shm_ref){ request->keys_segment });
	alias->grant = *grant;
	alias->absent = howmany(grant->length, ALIAS_CHUNK);
	*place = alias;
	return alias;
}

static bool make_present(struct alias *alias, uint64_t offset, uint32_t length)
{
	for (uint64_t chunk = offset / ALIAS_CHUNK; chunk * ALIAS_CHUNK < offset + length;
	     chunk++) {
		uint64_t start = chunk * ALIAS_CHUNK;

		if (alias->present[chunk])
			continue;
		/* A read makes a page of shared memory too, and maps its neighbours with it. */
		if (!populate(alias->backing.first + start,
			      MIN(ALIAS_CHUNK, alias->grant.length - start), false))
			return false;
		alias->present[chunk] = true;
		alias->absent--;
	}
	return true;
}

bool alias_prepare(struct process *process, const struct alias_request *request)
{
	struct aliases *aliases = aliases_of(process);
	int cause = errno;
	struct alias *alias;
	bool ready;

	if (!aliases)
		return false;
	pthread_mutex_lock(&aliases->lock);
	alias = alias_of(aliases, request->keys, request->grant);
	if (!alias && has_come_to_pay(aliases, request->grant, request->length))
		alias = make(process, request);
	ready = alias &&
		make_present(alias, request->address - request->grant->address, request->length);
	pthread_mutex_unlock(&aliases->lock);
	errno = cause;
	return ready;
}

/*
 * We empty a place in the table and then read the permits. A copy takes its permit and then reads
 * the table. All are sequentially consistent, so one that we do not see here will not find it.
 */
static bool some_copy_may_use_one(const struct process *process)
{
	for (unsigned int i = 0; i < PERMITS; i++)
		if (permit_way(process->page->permits.held[i].word) == WAY_ALIAS)
			return true;
	return false;
}

static void retire_stale(struct aliases *aliases)
{
	for (unsigned int i = 0; i < ALIASES; i++) {
		struct alias *alias = aliases->table[i];

		if (!alias || key_stands(alias->keys, &alias->grant))
			continue;
		aliases->table[i] = NULL;
		alias->next = aliases->retired;
		aliases->retired = alias;
	}
}

static void free_retired(struct process *process, struct aliases *aliases)
{
	while (aliases->retired) {
		struct alias *alias = aliases->retired;

		aliases->retired = alias->next;
		backing_unmap(&alias->backing);
		mapping_put(process, alias->keys);
		free(alias);
	}
}

void aliases_drop_stale(struct process *process)
{
	struct aliases *aliases = process->aliases;

	process->page->has_stale_aliases = false;
	if (!aliases)
		return;
	pthread_mutex_lock(&aliases->lock);
	retire_stale(aliases);
	if (aliases->retired && some_copy_may_use_one(process))
		process->page->has_stale_aliases = true;
	else
		free_retired(process, aliases);
	pthread_mutex_unlock(&aliases->lock);
}
