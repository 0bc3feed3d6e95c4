/* Granting and revoking keys. */
#include "daemon/adapter/memory/mem_fd.h"
#include "daemon/adapter/memory/private.h"
#include "daemon/adapter/objects/region.h"

void memory_grant(struct region *region, uint64_t site)
{
	region->record->key = region->grant.key;
	region->record->made_site = site;
	region_publish(region);
}

/*
 * A poster seeks on its mem_fd, checks the key, and then writes. We clear the key and then poison
 * the mem_fds, and the kernel's lock on the position orders the two seeks. So either the poster's
 * key_stands() finds the key gone, or its seek came before ours, and its write is over or will
 * fail. The same holds with a permit in place of the seek.
 */
void memory_revoke(struct region *region, const char *how, uint64_t site)
{
	struct memory *memory = region->object.adapter->all->memory;
	struct key_record *record = region->record;

	if (!(region->grant.flags & KEY_VALID))
		return;
	stage_land(memory);
	weak_land_all(memory);
	region->grant.flags &= ~KEY_VALID;
	region_publish(region);
	mem_fd_poison(region->object.owner, NULL);
	if (region->grant.flags & KEY_MAPPABLE)
		mem_fds_tell_of_stale_alias(region->object.owner);
	object_release(&region->object, region->bound);
	region->bound = NULL;
	record->ended = how;
	record->ended_key = region->grant.key;
	record->ended_made_site = record->made_site;
	record->ended_site = site;
	record->ended_time = adapter_clock();
}
