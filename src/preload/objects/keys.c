#include "preload/objects/keys.h"

#include <stdlib.h>

#include "preload/hooks/unlocked.h"
#include "preload/objects/mapping.h"

struct mapped_keys {
	LIST_ENTRY(mapped_keys) link;
	uint64_t segment;
	struct keys keys;
};

/* NULL with errno set on failure. */
static struct mapped_keys *map(struct process *process, uint64_t segment)
{
	struct mapped_keys *mapped = calloc(1, sizeof(*mapped));
	int error;

	if (!mapped)
		return NULL;
	mapped->segment = segment;
	mapped->keys.table = mapping_get(process, (struct shm_ref){ segment });
	if (mapped->keys.table)
		mapped->keys.uses = unlocked_map_tables(KEY_SLOTS * sizeof(*mapped->keys.uses));
	if (!mapped->keys.uses) {
		error = errno;
		mapping_put(process, mapped->keys.table);
		return fail_with(error, mapped);
	}
	LIST_INSERT_HEAD(&process->mapped_keys, mapped, link);
	return mapped;
}

int keys_map(struct process *process, uint64_t segment, struct keys *keys)
{
	struct mapped_keys *mapped;

	LIST_FOREACH(mapped, &process->mapped_keys, link)
		if (mapped->segment == segment)
			break;
	if (!mapped)
		mapped = map(process, segment);
	if (!mapped)
		return errno;
	*keys = mapped->keys;
	return 0;
}
