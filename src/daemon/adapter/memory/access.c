/* Locating, reading and atomics. */
#include "daemon/adapter/memory/private.h"
#include "daemon/adapter/memory/shadow.h"
#include "daemon/adapter/objects/lease.h"

const struct memory_failure *memory_last_failure(const struct qp *qp)
{
	return &qp->memory->failure;
}

void memory_flush(struct adapters *adapters)
{
	struct memory *memory = adapters->memory;

	stage_land(memory);
	memory->batch.open = false;
	memory->known.process = memory->batch.tile.owner = memory->gathered.tile.owner = NULL;
}

/* A process can write a slot that it has leased, so for those we go by our own copy. */
static enum key_verdict resolve(struct adapter *adapter, struct memory_failure *last,
				uint64_t *address)
{
	const struct key_record *record;
	enum key_verdict verdict;

	if (!key_is_leased(last->access.key) || !adapter->leases)
		return key_resolve(adapter_keys(adapter), &last->access, &last->grant, address);
	record = key_record_adopted(adapter, last->access.key);
	last->grant = record && record->region ? record->region->grant : (struct key_grant){ 0 };
	verdict = key_judge(&last->access, &last->grant);
	*address = key_translate(&last->grant, last->access.iova);
	return verdict;
}

/* An SRQ's receives are in the SRQ's PD, and so is all that an XRC receive QP reaches. */
int memory_locate(struct qp *qp, const struct memory_ref *ref, struct location *location)
{
	const struct pd *pd = qp->srq && (qp->domain || ref->receive) ? qp->srq->pd : qp->pd;
	struct memory_failure *last = &qp->memory->failure;
	uint64_t address;

	last->why = NULL;
	last->access = (struct key_access){ ref->key,	   pd ? pd->number : 0, ref->access,
					    qp_number(qp), ref->address,	ref->length };
	last->verdict = resolve(qp->adapter, last, &address);
	if (last->verdict != KEY_OK)
		return -EACCES;
	*location = (struct location){ qp_owner(qp), address, ref->length,
				       last->grant.flags & IBV_ACCESS_RELAXED_ORDERING };
	TRACE(qp_adapters(qp), memory_used, qp, ref->key, location->address, ref->length);
	if ((last->grant.flags & IBV_ACCESS_ON_DEMAND) &&
	    !mappings_allow(location, ref->access & ~IBV_ACCESS_REMOTE_READ)) {
		memory_fault(qp, location->owner);
		last->why = "the on-demand region has no page there that allows it";
		return -EFAULT;
	}
	return 0;
}

/*
 * The requests of a turn were all posted before it began, and it writes nothing until they have
 * been gathered. So when a second one lies in the same tile, the whole tile is read for the rest.
 */
static bool gather_from_tile(struct gathered *gathered, const struct location *location, void *to)
{
	struct tile tile = tile_of(location);

	if (!same_tile(gathered->tile, tile)) {
		gathered->tile = tile;
		gathered->copied = false;
		return false;
	}
	if (!gathered->copied)
		gathered->copied = !client_read_memory(tile.owner->client, tile.address,
						       gathered->bytes, TILE);
	if (gathered->copied)
		memcpy(to, gathered->bytes + location->address % TILE, location->length);
	return gathered->copied;
}

static bool read_bytes(const struct location *location, void *to)
{
	enum {
		WORTH_A_CALL_BY_PID = 8192
	};

	return (location->length >= WORTH_A_CALL_BY_PID &&
		read_by_pid(location->owner, location->address, to, location->length)) ||
	       !client_read_memory(location->owner->client, location->address, to,
				   location->length);
}

int memory_read(struct qp *qp, const struct location *location, bool remote, void *to)
{
	struct process *owner = location->owner;

	stage_land(owner->adapters->memory);
	if (remote)
		memory_land_held(qp);
	if ((remote || !gather_from_tile(&owner->adapters->memory->gathered, location, to)) &&
	    !read_bytes(location, to))
		return memory_fault(qp, owner);
	shadows_correct_read(owner, location->address, to, location->length);
	return 0;
}

int memory_atomic(struct qp *qp, const struct location *location, const uint64_t *compare,
		  uint64_t swap_add, uint64_t *original)
{
	int error = memory_read(qp, location, true, original);
	uint64_t value;

	if (error || (compare && *compare != *original))
		return error;
	value = compare ? swap_add : *original + swap_add;
	if (client_write_memory(location->owner->client, location->address, &value, sizeof(value)))
		return memory_fault(qp, location->owner);
	shadows_note_write(location->owner, location->address, &value, sizeof(value));
	return 0;
}
