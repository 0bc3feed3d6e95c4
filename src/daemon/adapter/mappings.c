#include "daemon/adapter/mappings.h"

#include <errno.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "daemon/adapter/handlers.h"
#include "ipc/maps.h"

void mappings_close(struct adapter_client *owner)
{
	if (owner->maps >= 0)
		close(owner->maps);
	owner->maps = -1;
}

int verb_give_maps(struct verb *verb)
{
	struct statfs system;

	/* A read of any other kind of file might block. */
	if (verb->message->fd_count != 1 || fstatfs(verb->message->fds[0], &system) ||
	    system.f_type != PROC_SUPER_MAGIC)
		return -EBADF;
	mappings_close(verb->owner);
	verb->owner->maps = message_take_fd(verb->message, 0);
	return 0;
}

uint64_t mappings_reach(struct adapter_client *owner, uint64_t address, uint64_t goal, bool write)
{
	uint64_t end = maps_reach(owner->maps, address, goal, write).end;
	g_autofree char *pid = NULL;
	int reopened;

	if (end >= goal || maps_is_readable(owner->maps))
		return end;
	pid = g_strdup_printf("%d", owner->client->pid);
	reopened = maps_open(pid);
	if (reopened < 0)
		return end;
	mappings_close(owner);
	owner->maps = reopened;
	return maps_reach(reopened, address, goal, write).end;
}
