/* Nobody has checked the pages of an on-demand region, and a mem_fd ignores their protection. */
#include <unistd.h>

#include "daemon/adapter/memory/private.h"
#include "ipc/maps.h"

void memory_set_maps(struct process *process, int maps)
{
	if (process->memory->maps >= 0)
		close(process->memory->maps);
	process->memory->maps = maps;
}

/* As maps_reach(). The file that the process gave is useless once its thread has ended. */
static uint64_t reach(struct process *owner, uint64_t address, uint64_t goal, bool write)
{
	uint64_t end = maps_reach(owner->memory->maps, address, goal, write).end;
	g_autofree char *pid = NULL;
	int reopened;

	if (end >= goal || maps_is_readable(owner->memory->maps))
		return end;
	pid = g_strdup_printf("%d", owner->client->pid);
	reopened = maps_open(pid);
	if (reopened < 0)
		return end;
	memory_set_maps(owner, reopened);
	return maps_reach(reopened, address, goal, write).end;
}

bool mappings_allow(const struct location *location, bool write)
{
	struct process *owner = location->owner;
	struct known_pages *known = &owner->adapters->memory->known;
	uint64_t start = location->address;
	uint64_t end = start + location->length;

	if (known->process != owner || known->write != write || start < known->start ||
	    end > known->end)
		*known = (struct known_pages){ owner, start, reach(owner, start, end, write),
					       write };
	return end <= known->end;
}
