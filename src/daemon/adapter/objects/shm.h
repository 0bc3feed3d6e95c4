/*
 * Shared memory. A segment is a sealed memfd, so no process can shrink it under the daemon. Each
 * process's queues are blocks in an arena of a few large segments, of which only touched pages
 * exist.
 */
#pragma once

#include <glib.h>

#include "ipc/verbs.h"

/* All of a fabric's segments. Zeroed, it is empty. */
struct segments {
	GHashTable *by_id;
	uint64_t last_id;
};

struct segment {
	struct segments *all;
	uint64_t id;
	int fd;
	uint8_t *base;
	size_t size;
	bool writable; /* by programs */
};

/* A poster may lock a CQ that has just been freed, so its memory is only reused for a CQ. */
enum block_kind {
	BLOCK_PLAIN,
	BLOCK_CQ,
	BLOCK_KINDS,
};

struct block {
	struct arena *arena;
	struct shm_ref ref;
	void *memory;
	size_t size;
	enum block_kind kind;
	unsigned int references;
};

/* NULL if memory or descriptors have run out. */
struct segment *segment_new(struct segments *all, size_t size, bool writable);
/* A new descriptor, also of one that is not `writable`; or -1. */
int segment_open_for_writing(const struct segment *segment);
void segment_free(struct segment *segment);
struct segment *segment_find(const struct segments *all, uint64_t id);
/* Every segment must have been freed. */
void segments_clear(struct segments *all);

struct arena *arena_new(struct segments *all);
bool arena_has(const struct arena *arena, const struct segment *segment);
/*
 * Its owner has gone; it lasts as long as its blocks. Unless `discard`, what is in them stays for
 * a process that still has them mapped.
 */
void arena_close(struct arena *arena, bool discard);

/* Zeroed, with one reference; or NULL. */
struct block *block_new(struct arena *arena, enum block_kind kind, size_t size);
struct block *block_hold(struct block *block);
/* Takes NULL. */
void block_put(struct block *block);
