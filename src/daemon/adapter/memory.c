#include "daemon/adapter/memory.h"

#include <errno.h>

#include "daemon/adapter/check.h"
#include "ipc/maps.h"

/* A running poster holds an atomic's lock for three system calls. */
#define ATOMIC_PATIENCE (20 * MICROSECOND)

int memory_fault(struct qp *qp, struct adapter_client *owner)
{
	owner->dying |= memory_is_gone(owner->client->memory);
	qp->failure.why = "the memory has been unmapped";
	return -EFAULT;
}

/* Nobody has checked the pages of an on-demand region, and the handle ignores their protection. */
static bool pages_allow(const struct client *client, uint64_t address, const struct memory_ref *ref)
{
	g_autofree char *path = g_strdup_printf("/proc/%d/maps", client->pid);

	return maps_allow(path, address, ref->length, ref->access & ~IBV_ACCESS_REMOTE_READ);
}

static int locate(struct qp *qp, const struct memory_ref *ref, uint64_t *address)
{
	const struct pd *pd = qp->domain ? (qp->srq ? qp->srq->pd : NULL) : qp->pd;
	struct memory_failure *last = &qp->failure;

	last->why = NULL;
	last->access = (struct key_access){ ref->key,	   pd ? pd->number : 0, ref->access,
					    qp_number(qp), ref->address,	ref->length };
	last->verdict = key_check(adapter_keys(qp->adapter), &last->access, &last->grant);
	if (last->verdict != KEY_OK)
		return -EACCES;
	*address = key_translate(&last->grant, ref->address);
	check_access(qp, ref->key, *address, ref->length);
	if ((last->grant.flags & IBV_ACCESS_ON_DEMAND) &&
	    !pages_allow(qp_owner(qp)->client, *address, ref)) {
		memory_fault(qp, qp_owner(qp));
		last->why = "the on-demand region has no page there that allows it";
		return -EFAULT;
	}
	return 0;
}

int memory_check(struct transport *transport, const struct memory_ref *ref)
{
	uint64_t address;

	return locate(qp_of(transport), ref, &address);
}

int memory_read(struct transport *transport, const struct memory_ref *ref, void *to)
{
	struct qp *qp = qp_of(transport);
	uint64_t address;
	int error;

	stage_land();
	if (ref->remote)
		placement_finish(qp);
	error = locate(qp, ref, &address);
	if (!error && client_read_memory(qp_owner(qp)->client, address, to, ref->length))
		error = memory_fault(qp, qp_owner(qp));
	return error;
}

int memory_write(struct transport *transport, const struct memory_ref *ref, const void *from)
{
	uint64_t address;
	int error = locate(qp_of(transport), ref, &address);

	if (!error)
		stage_add(qp_of(transport), address, from, ref->length,
			  qp_of(transport)->failure.grant.flags & IBV_ACCESS_RELAXED_ORDERING);
	return error;
}

/* A holder checks that it has the lock between its seek and its write, and we poison after taking.
 */
static void take_atomic_lock(_Atomic uint32_t *lock)
{
	uint64_t end = *lock ? adapter_clock() + ATOMIC_PATIENCE : 0;
	const struct poster *holder;
	const struct gate *gate;

	while (end && *lock && adapter_clock() < end)
		cpu_relax();
	holder = poster_find(atomic_exchange(lock, POSTER_DAEMON));
	gate = holder && holder->qp && holder->qp->gates ? holder->qp->gates[0] : NULL;
	if (gate && gate->to)
		handle_poison(gate->to->object.owner, holder->qp->object.owner);
}

int memory_atomic(struct transport *transport, const struct memory_ref *ref,
		  const uint64_t *compare, uint64_t swap_add, uint64_t *original)
{
	struct qp *qp = qp_of(transport);
	const struct client *client;
	_Atomic uint32_t *lock;
	uint64_t address, value;
	int error;

	stage_land();
	placement_finish(qp);
	error = locate(qp, ref, &address);
	if (error)
		return error;
	client = qp_owner(qp)->client;
	lock = atomic_lock_for((struct atomic_locks *)qp->adapter->locks->base, address);
	take_atomic_lock(lock);
	error = client_read_memory(client, address, original, sizeof(*original));
	if (!error && (!compare || *compare == *original)) {
		value = compare ? swap_add : *original + swap_add;
		error = client_write_memory(client, address, &value, sizeof(value));
	}
	*lock = 0;
	return error ? memory_fault(qp, qp_owner(qp)) : 0;
}
