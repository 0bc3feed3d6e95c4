/* Locating, reading and atomics. */
#include <sys/uio.h>

#include "daemon/adapter/memory/private.h"
#include "daemon/adapter/memory/shadow.h"
#include "daemon/adapter/objects/lease.h"

const struct memory_failure *memory_last_failure(const struct qp *qp)
{
	return &qp->memory->failure;
}

void memory_flush(struct adapters *adapters)
{
	stage_land(adapters->memory);
	adapters->memory->known.process = NULL;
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
 * process_vm_readv() copies once where a mem_fd copies twice. But the kernel may forbid it, and it
 * names the process by a pid, which may be another's by now. The process's mutex is marked before
 * it dies or calls exec, so if that is still held afterwards, the bytes were its own.
 */
static bool read_directly(struct process *owner, uint64_t address, void *to, size_t length)
{
	enum {
		WORTH_IT = 8192
	};
	struct iovec local = { to, length };
	struct iovec remote = { (void *)address, length };
	ssize_t copied;

	if (length < WORTH_IT || owner->memory->only_by_mem_fd)
		return false;
	copied = process_vm_readv(owner->client->pid, &local, 1, &remote, 1, 0);
	owner->memory->only_by_mem_fd = copied < 0 && errno != EFAULT;
	return copied == (ssize_t)length && (robust_word(&owner->page->alive) & FUTEX_TID_MASK);
}

int memory_read(struct qp *qp, const struct location *location, bool remote, void *to)
{
	struct process *owner = location->owner;

	stage_land(owner->adapters->memory);
	if (remote)
		memory_land_held(qp);
	if (!read_directly(owner, location->address, to, location->length) &&
	    client_read_memory(owner->client, location->address, to, location->length))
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
