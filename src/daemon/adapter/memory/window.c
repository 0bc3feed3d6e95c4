#include "daemon/adapter/memory/window.h"
#include "daemon/adapter/memory/private.h"
#include "daemon/adapter/objects/lease.h"

static struct region *region_at(const struct qp *qp, uint32_t key, enum object_kind kind)
{
	const struct key_record *record = key_record_adopted(qp->adapter, key);
	struct region *region = record ? record->region : NULL;

	return region && region->object.kind == kind ? region : NULL;
}

static const char *region_fault(const struct qp *qp, const struct send_wqe *wqe,
				const struct region *region)
{
	if (!region || region->grant.key != wqe->bind.lkey)
		return "the region does not exist";
	if (region->pd->number != qp->pd->number)
		return "the region and the QP are in different PDs";
	if (!(region->grant.flags & IBV_ACCESS_MW_BIND))
		return "the region was registered without MW_BIND";
	if ((wqe->bind.access & ACCESS_REMOTE_CHANGE) &&
	    !(region->grant.flags & IBV_ACCESS_LOCAL_WRITE))
		return "a window that may be written needs a region with LOCAL_WRITE";
	if (!key_covers(&region->grant, wqe->bind.address, wqe->bind.length))
		return "the window reaches outside the region";
	return NULL;
}

static const char *window_fault(const struct qp *qp, const struct send_wqe *wqe,
				const struct region *window)
{
	if (!window)
		return "the window does not exist";
	if (window->pd->number != qp->pd->number)
		return "the window and the QP are in different PDs";
	if (window->type != wqe->bind.type)
		return "type 1 windows are bound by ibv_bind_mw(), type 2 by a work request";
	if (window->type == IBV_MW_TYPE_1)
		return wqe->bind.access & IBV_ACCESS_ZERO_BASED
			       ? "a type 1 window cannot be zero-based"
			       : NULL;
	if (window->grant.flags & KEY_VALID)
		return "a type 2 window must be invalidated before it is bound again";
	return wqe->bind.length ? NULL : "a type 2 window cannot be bound with length 0";
}

static const char *bind_window(struct qp *qp, const struct send_wqe *wqe)
{
	struct region *window = region_at(qp, wqe->bind.window, OBJECT_MW);
	struct region *region = region_at(qp, wqe->bind.lkey, OBJECT_MR);
	const char *fault = window_fault(qp, wqe, window);

	if (!fault && wqe->bind.length)
		fault = region_fault(qp, wqe, region);
	if (fault)
		return fault;
	memory_revoke(window, wqe->bind.length ? "bound anew" : "unbound", wqe->site);
	window->grant.key = key_with_tag(window->grant.key, wqe->bind.rkey);
	if (wqe->bind.length) {
		window->bound = region;
		object_hold(&window->object, region);
		window->grant.pd = qp->pd->number;
		window->grant.flags = KEY_VALID | KEY_WINDOW | (wqe->bind.access & ACCESS_REMOTE) |
				      (region->grant.flags & (IBV_ACCESS_ON_DEMAND | KEY_SHARED));
		window->grant.qpn = window->type == IBV_MW_TYPE_2 ? qp_number(qp) : 0;
		window->grant.iova =
			wqe->bind.access & IBV_ACCESS_ZERO_BASED ? 0 : wqe->bind.address;
		window->grant.length = wqe->bind.length;
		window->grant.address = key_translate(&region->grant, wqe->bind.address);
	}
	memory_grant(window, wqe->site);
	return NULL;
}

static const char *invalidate(struct qp *qp, uint32_t key, bool remote, uint64_t site)
{
	struct region *window = region_at(qp, key, OBJECT_MW);

	if (!window || window->type != IBV_MW_TYPE_2 || window->grant.key != key)
		return "the key is not that of a type 2 window";
	if (!qp->pd || window->pd->number != qp->pd->number)
		return "the window and the QP are in different PDs";
	if (window->grant.flags & KEY_VALID ? window->grant.qpn != qp_number(qp) : remote)
		return "the window is not bound to this QP";
	memory_revoke(window, remote ? "invalidated by the peer" : "invalidated", site);
	return NULL;
}

bool window_perform(struct qp *qp, const struct send_wqe *wqe)
{
	qp->memory->failure.why = wqe->opcode == IBV_WR_BIND_MW
					  ? bind_window(qp, wqe)
					  : invalidate(qp, wqe->imm, false, wqe->site);
	return !qp->memory->failure.why;
}

bool window_invalidate_for_peer(struct qp *qp, uint32_t rkey)
{
	qp->memory->failure.why = invalidate(qp, rkey, true, 0);
	return !qp->memory->failure.why;
}
