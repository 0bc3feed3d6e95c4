#include "daemon/adapter/objects/shm.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/core/shared_file.h"

#define FIRST_SEGMENT ((size_t)64 << 20)
#define LARGEST_SEGMENT ((size_t)16 << 30)

struct arena {
	struct segments *all;
	GPtrArray *segments;
	size_t used;	   /* of the last segment */
	GHashTable *spare; /* by spare_key(), a GSList of blocks */
	unsigned int references;
	bool closed;
	bool discard;
};

static int reopen(int fd, int flags)
{
	g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", fd);

	return open(path, flags | O_CLOEXEC);
}

int segment_open_for_writing(const struct segment *segment)
{
	return reopen(segment->fd, O_RDWR);
}

/* Takes over `fd`. With this mode, only the daemon's own user can open it for writing again. */
static int keep_for_reading(int fd)
{
	int kept = fchmod(fd, S_IRUSR | S_IWUSR) ? -1 : reopen(fd, O_RDONLY);

	close(fd);
	return kept;
}

struct segment *segment_new(struct segments *all, size_t size, bool writable)
{
	void *base;
	int fd = shared_file_new(SEGMENT_NAME, size, &base);
	struct segment *segment;

	if (fd < 0)
		return NULL;
	fd = writable ? fd : keep_for_reading(fd);
	if (fd < 0) {
		munmap(base, size);
		return NULL;
	}
	segment = g_new(struct segment, 1);
	*segment = (struct segment){ all, ++all->last_id, fd, base, size, writable };
	if (!all->by_id)
		all->by_id = g_hash_table_new(g_int64_hash, g_int64_equal);
	g_hash_table_insert(all->by_id, &segment->id, segment);
	return segment;
}

void segment_free(struct segment *segment)
{
	if (!segment)
		return;
	g_hash_table_remove(segment->all->by_id, &segment->id);
	munmap(segment->base, segment->size);
	close(segment->fd);
	g_free(segment);
}

struct segment *segment_find(const struct segments *all, uint64_t id)
{
	return all->by_id ? g_hash_table_lookup(all->by_id, &id) : NULL;
}

void segments_clear(struct segments *all)
{
	g_clear_pointer(&all->by_id, g_hash_table_unref);
}

/* Frees the pages, which then read as zeros. False if a sandbox refuses that. */
static bool punch(const struct segment *segment, uint64_t offset, size_t size)
{
	return !fallocate(segment->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset,
			  (off_t)size);
}

struct arena *arena_new(struct segments *all)
{
	struct arena *arena = g_new0(struct arena, 1);

	arena->segments = g_ptr_array_new_with_free_func((GDestroyNotify)segment_free);
	arena->spare = g_hash_table_new(NULL, NULL);
	arena->all = all;
	arena->references = 1;
	return arena;
}

bool arena_has(const struct arena *arena, const struct segment *segment)
{
	return g_ptr_array_find(arena->segments, segment, NULL);
}

static void free_spares(void *key, void *blocks, void *context)
{
	g_slist_free_full(blocks, g_free);
}

static void arena_put(struct arena *arena)
{
	if (--arena->references)
		return;
	/* Peers may keep a segment mapped for a long time. */
	for (unsigned int i = 0; arena->discard && i < arena->segments->len; i++) {
		const struct segment *segment = arena->segments->pdata[i];

		punch(segment, 0, segment->size);
	}
	g_hash_table_foreach(arena->spare, free_spares, NULL);
	g_hash_table_unref(arena->spare);
	g_ptr_array_unref(arena->segments);
	g_free(arena);
}

void arena_close(struct arena *arena, bool discard)
{
	arena->closed = true;
	arena->discard = discard;
	arena_put(arena);
}

/* Whole pages, in steps of a quarter, so that a freed block soon finds a taker. */
static size_t size_class(size_t size)
{
	size_t step = MAX((size_t)getpagesize(), (size_t)1 << g_bit_storage(size) >> 3);

	return roundup(size, step);
}

static void *spare_key(enum block_kind kind, size_t size)
{
	return GSIZE_TO_POINTER(size * BLOCK_KINDS + kind);
}

static struct block *carve(struct arena *arena, enum block_kind kind, size_t size)
{
	GPtrArray *own = arena->segments;
	struct segment *segment = own->len ? own->pdata[own->len - 1] : NULL;
	struct block *block;

	if (!segment || size > segment->size - arena->used) {
		size_t next = segment ? MIN(2 * segment->size, LARGEST_SEGMENT) : FIRST_SEGMENT;

		segment = segment_new(arena->all, MAX(next, size), true);
		if (!segment)
			return NULL;
		g_ptr_array_add(own, segment);
		arena->used = 0;
	}
	block = g_new(struct block, 1);
	*block = (struct block){
		arena, { segment->id, arena->used }, segment->base + arena->used, size, kind
	};
	arena->used += size;
	return block;
}

struct block *block_new(struct arena *arena, enum block_kind kind, size_t size)
{
	void *key = spare_key(kind, size_class(size));
	GSList *spares = g_hash_table_lookup(arena->spare, key);
	struct block *block = spares ? spares->data : carve(arena, kind, size_class(size));

	if (!block)
		return NULL;
	if (spares)
		g_hash_table_insert(arena->spare, key, g_slist_delete_link(spares, spares));
	arena->references++;
	return block_hold(block);
}

struct block *block_hold(struct block *block)
{
	block->references++;
	return block;
}

void block_put(struct block *block)
{
	struct arena *arena;
	void *key;

	if (!block || --block->references)
		return;
	arena = block->arena;
	key = spare_key(block->kind, block->size);
	if (!arena->closed &&
	    !punch(segment_find(arena->all, block->ref.segment), block->ref.offset, block->size))
		memset(block->memory, 0, block->size);
	g_hash_table_insert(arena->spare, key,
			    g_slist_prepend(g_hash_table_lookup(arena->spare, key), block));
	arena_put(arena);
}
