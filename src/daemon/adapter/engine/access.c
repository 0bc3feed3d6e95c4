#include "daemon/adapter/engine/access.h"

#include <errno.h>

#include "daemon/adapter/engine/completion.h"
#include "daemon/adapter/memory/memory.h"
#include "daemon/adapter/memory/window.h"
#include "daemon/adapter/shortcut/atomic_lock.h"
#include "daemon/adapter/shortcut/landing.h"

/* A program that sees a WRITE or an atomic may count on the completions of all before it. */
static int locate(struct qp *qp, const struct memory_ref *ref, struct location *location)
{
	int error = memory_locate(qp, ref, location);

	if (ref->remote && qp_adapters(qp)->engines->completions->len)
		completions_release(qp_adapters(qp));
	if (!error)
		deferral_close(location->owner);
	return error;
}

/* Passes on the result of an access, and tells of one that a peer has made with success. */
static int traced(struct qp *qp, const struct memory_ref *ref, int error)
{
	if (!error && ref->remote)
		TRACE(qp_adapters(qp), data_moved, qp, qp_adapters(qp)->engines->sender);
	return error;
}

int access_check(struct transport *transport, const struct memory_ref *ref)
{
	return locate(qp_of(transport), ref, &(struct location){ 0 });
}

int access_read(struct transport *transport, const struct memory_ref *ref, void *to)
{
	struct qp *qp = qp_of(transport);
	struct location location;
	int error = locate(qp, ref, &location);

	if (error)
		return error;
	link_copy_payloads(qp_adapters(qp)->link);
	return traced(qp, ref, memory_read(qp, &location, ref->remote, to));
}

int access_write(struct transport *transport, const struct memory_ref *ref, const void *from)
{
	struct location location;
	int error = locate(qp_of(transport), ref, &location);

	if (!error)
		memory_write(qp_of(transport), &location, from, access_lends(transport, from));
	return traced(qp_of(transport), ref, error);
}

int access_atomic(struct transport *transport, const struct memory_ref *ref,
		  const uint64_t *compare, uint64_t swap_add, uint64_t *original)
{
	struct qp *qp = qp_of(transport);
	struct location location;
	_Atomic uint32_t *lock;
	int error = locate(qp, ref, &location);

	if (error)
		return error;
	lock = atomic_lock_take(qp->adapter, location.address);
	error = memory_atomic(qp, &location, compare, swap_add, original);
	/* Orders our write before the unlock. Pairs with the lock in shortcut_atomic(). */
	*lock = 0;
	return traced(qp, ref, error);
}

int access_flush(struct transport *transport, bool ends_write)
{
	return memory_end_message(qp_of(transport), ends_write);
}

enum ibv_wc_status access_local_operation(struct transport *transport, const struct send_wqe *wqe)
{
	return window_perform(qp_of(transport), wqe) ? IBV_WC_SUCCESS : IBV_WC_MW_BIND_ERR;
}

int access_invalidate(struct transport *transport, uint32_t rkey)
{
	return window_invalidate_for_peer(qp_of(transport), rkey) ? 0 : -EINVAL;
}
