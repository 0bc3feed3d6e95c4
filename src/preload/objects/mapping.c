#include "preload/objects/mapping.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "preload/hooks/unlocked.h"
#include "preload/libc.h"

/* A few stay mapped with no user, so that connecting to one peer again and again is cheap. */
enum {
	MAX_IDLE = 16
};

struct mapping {
	TAILQ_ENTRY(mapping) link; /* the one longest unused comes first */
	uint64_t segment;
	uint8_t *base;
	size_t size;
	unsigned int references;
};

static struct mapping *map_segment(struct process *process, uint64_t segment)
{
	struct mapping *mapping = calloc(1, sizeof(*mapping));
	struct call call;
	int error;

	if (!mapping)
		return NULL;
	call_init(&call, VERBS_MAP_SEGMENT, NO_OBJECT, 0);
	call.request.segment = segment;
	error = call_daemon(process, &call);
	if (error)
		return fail_with(error, mapping);
	mapping->segment = segment;
	mapping->size = call.reply.segment.size;
	mapping->base = unlocked_map_segment(
		call.fd, mapping->size, PROT_READ | (call.reply.segment.writable ? PROT_WRITE : 0));
	syscall(SYS_close, call.fd);
	if (!mapping->base)
		return fail_with(ENOMEM, mapping);
	NEXT(madvise)(mapping->base, mapping->size, MADV_DONTFORK);
	NEXT(madvise)(mapping->base, mapping->size, MADV_DONTDUMP);
	TAILQ_INSERT_TAIL(&process->mappings, mapping, link);
	process->idle_mappings++;
	return mapping;
}

void *mapping_get(struct process *process, struct shm_ref ref)
{
	struct mapping *mapping;

	pthread_mutex_lock(&process->peers_lock);
	TAILQ_FOREACH(mapping, &process->mappings, link)
		if (mapping->segment == ref.segment)
			break;
	if (!mapping)
		mapping = map_segment(process, ref.segment);
	if (mapping && !mapping->references++)
		process->idle_mappings--;
	pthread_mutex_unlock(&process->peers_lock);
	return mapping ? mapping->base + ref.offset : NULL;
}

static void unmap_oldest(struct process *process)
{
	struct mapping *mapping = TAILQ_FIRST(&process->mappings);

	while (mapping->references)
		mapping = TAILQ_NEXT(mapping, link);
	TAILQ_REMOVE(&process->mappings, mapping, link);
	munmap(mapping->base, mapping->size);
	free(mapping);
	process->idle_mappings--;
}

void mapping_put(struct process *process, const void *address)
{
	struct mapping *mapping;

	if (!address)
		return;
	pthread_mutex_lock(&process->peers_lock);
	TAILQ_FOREACH(mapping, &process->mappings, link)
		if ((uintptr_t)address - (uintptr_t)mapping->base < mapping->size)
			break;
	if (mapping && !--mapping->references) {
		TAILQ_REMOVE(&process->mappings, mapping, link);
		TAILQ_INSERT_TAIL(&process->mappings, mapping, link);
		if (++process->idle_mappings > MAX_IDLE)
			unmap_oldest(process);
	}
	pthread_mutex_unlock(&process->peers_lock);
}
