#include "daemon/adapter/memory.h"

#include <errno.h>
#include <sys/uio.h>

#include "daemon/adapter/check.h"
#include "daemon/adapter/landing.h"
#include "daemon/adapter/mappings.h"
#include "daemon/adapter/network.h"

/* A running poster holds an atomic's lock for three system calls. */
#define ATOMIC_PATIENCE (20 * MICROSECOND)

int memory_fault(struct qp *qp, struct adapter_client *owner)
{
	owner->dying |= memory_is_gone(owner->client->memory);
	qp->failure.why = "the memory has been unmapped";
	return -EFAULT;
}

/* The pages of an on-demand region that were last looked up. It holds until the engine settles. */
static struct {
	const struct adapter_client *client;
	uint64_t start;
	uint64_t end;
	bool write;
} known;

void memory_settle(void)
{
	stage_land();
	known.client = NULL;
}

/* Nobody has checked the pages of an on-demand region, and the handle ignores their protection. */
static bool pages_allow(struct adapter_client *client, uint64_t address,
			const struct memory_ref *ref)
{
	bool write = ref->access & ~IBV_ACCESS_REMOTE_READ;
	uint64_t end = address + ref->length;

	if (known.client != client || known.write != write || address < known.start ||
	    end > known.end) {
		known.client = client;
		known.write = write;
		known.start = address;
		known.end = mappings_reach(client, address, end, write);
	}
	return end <= known.end;
}

/*
 * This call copies once where the handle copies twice, but the kernel may forbid it, and it goes by
 * pid. The process's mutex is marked before it dies or calls exec, so if that is still held
 * afterwards, the bytes were its own.
 */
static bool read_directly(struct adapter_client *owner, uint64_t address, void *to, size_t length)
{
	enum {
		WORTH_IT = 8192
	};
	struct iovec local = { to, length };
	struct iovec remote = { (void *)address, length };
	ssize_t copied;

	if (length < WORTH_IT || owner->handle_only)
		return false;
	copied = process_vm_readv(owner->client->pid, &local, 1, &remote, 1, 0);
	owner->handle_only = copied < 0 && errno != EFAULT;
	return copied == (ssize_t)length && (robust_word(&owner->page->alive) & FUTEX_TID_MASK);
}

static int locate(struct qp *qp, const struct memory_ref *ref, uint64_t *address)
{
	const struct pd *pd = qp->srq && (qp->domain || ref->receive) ? qp->srq->pd : qp->pd;
	struct memory_failure *last = &qp->failure;

	last->why = NULL;
	last->access = (struct key_access){ ref->key,	   pd ? pd->number : 0, ref->access,
					    qp_number(qp), ref->address,	ref->length };
	last->verdict =
		key_resolve(adapter_keys(qp->adapter), &last->access, &last->grant, address);
	if (last->verdict != KEY_OK)
		return -EACCES;
	deferral_close(qp_owner(qp));
	check_access(qp, ref->key, *address, ref->length);
	if ((last->grant.flags & IBV_ACCESS_ON_DEMAND) &&
	    !pages_allow(qp_owner(qp), *address, ref)) {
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
	network_keep_payloads();
	if (ref->remote)
		placement_finish(qp);
	error = locate(qp, ref, &address);
	if (error)
		return error;
	if (!read_directly(qp_owner(qp), address, to, ref->length) &&
	    client_read_memory(qp_owner(qp)->client, address, to, ref->length))
		return memory_fault(qp, qp_owner(qp));
	landing_correct_read(qp_owner(qp), address, to, ref->length);
	return 0;
}

bool memory_lends(const void *bytes)
{
	return (uintptr_t)bytes - (uintptr_t)engine_shared()->scratch < TRANSPORT_BURST;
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

/*
 * A holder checks that it has the lock between its seek and its write, and we poison after taking.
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
	landing_correct_read(qp_owner(qp), address, original, sizeof(*original));
	if (!error && (!compare || *compare == *original)) {
		value = compare ? swap_add : *original + swap_add;
		error = client_write_memory(client, address, &value, sizeof(value));
		landing_note_write(qp_owner(qp), address, &value, sizeof(value));
	}
	*lock = 0;
	return error ? memory_fault(qp, qp_owner(qp)) : 0;
}
