/* Memory regions and memory windows. */
#include "preload/verbs/mr.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>
#include <valgrind/memcheck.h>

#include "ipc/maps.h"
#include "preload/datapath/sweep.h"
#include "preload/objects/ways.h"
#include "preload/verbs/buffers.h"
#include "preload/verbs/own_memory.h"

#undef ibv_reg_mr
#undef ibv_reg_mr_iova

/*
 * Up to this size a region's pages are made present, as pinning does. Larger ones stay as they are.
 */
enum {
	POPULATE_LIMIT = 256 << 10
};

struct mw {
	struct ibv_mw ibv;
	struct object object;
};

/*
 * Finds what pinning the pages would, and tells the request whether they are shared. The daemon
 * checks the rest.
 */
static int check_memory(struct process *process, struct call *call, const struct key_grant *grant)
{
	bool write =
		grant->flags & (IBV_ACCESS_LOCAL_WRITE | ACCESS_REMOTE_CHANGE | IBV_ACCESS_MW_BIND);
	enum range_kind kind;

	/* An on-demand region follows whatever is mapped there later. */
	call->request.mr.kind = KEY_SHARED;
	if ((grant->flags & IBV_ACCESS_ON_DEMAND) || grant->length > LIMIT_MR_SIZE ||
	    grant->address + grant->length < grant->address)
		return 0;
	kind = own_memory_examine(grant->address, grant->length, write,
				  grant->length <= POPULATE_LIMIT);
	if (kind == RANGE_DENIED)
		return refuse(process, "ibv_reg_mr", call->request.site, EFAULT,
			      write ? "part of the range is not mapped, or is read-only"
				    : "part of the range is not mapped");
	if (kind == RANGE_SHARED && write &&
	    process_profile(process)->behaviour.refuses_disk_pages &&
	    maps_shares_disk_file(grant->address, grant->address + grant->length))
		return refuse(process, "ibv_reg_mr", call->request.site, EFAULT,
			      "Linux does not pin a shared mapping of a file on disk for writing");
	call->request.mr.kind = kind == RANGE_SHARED ? KEY_SHARED | KEY_MAPPABLE : 0;
	if (kind == RANGE_SHARED && buffers_contain(grant->address, grant->length))
		call->request.mr.kind = KEY_MAPPABLE;
	/* valgrind cannot see what peers write. */
	(void)VALGRIND_MAKE_MEM_DEFINED_IF_ADDRESSABLE(grant->address, grant->length);
	return 0;
}

/*
 * Under --check: gives the pages a mark that a later mapping at their address will lack. Each may
 * split a mapping, and a process can have only so many.
 */
static bool mark_pages(struct process *process, const struct key_grant *grant)
{
	enum {
		MAX_MARKS = 10000
	};
	uint64_t start = grant->address & ~(uint64_t)(getpagesize() - 1);
	static atomic_uint marks;
	struct call call;

	if (!process->checked || !grant->length || (grant->flags & IBV_ACCESS_ON_DEMAND) ||
	    marks >= MAX_MARKS)
		return false;
	marks++;
	call_init(&call, VERBS_SCAN, NO_OBJECT, 0);
	if (call_daemon(process, &call))
		return false;
	/* A second mark, which the program's own advice on its access pattern leaves alone. */
	madvise((void *)start, grant->address + grant->length - start, MADV_NOHUGEPAGE);
	return !madvise((void *)start, grant->address + grant->length - start, MADV_RANDOM);
}

static void describe(struct process *process, struct call *call, const struct key_grant *grant)
{
	call->request.mr.marked = mark_pages(process, grant);
	call->request.mr.address = grant->address;
	call->request.mr.iova = grant->iova;
	call->request.mr.length = grant->length;
	call->request.mr.access = grant->flags;
}

static void set_mappable(struct mr *mr, bool mappable)
{
	if (mr->mappable != mappable)
		mr->object.process->mappable_regions += mappable ? 1 : -1;
	mr->mappable = mappable;
}

static void fill(struct mr *mr, struct ibv_pd *pd, const struct key_grant *grant,
		 const struct call *call)
{
	uint32_t key = call->reply.key, old_key = mr->grant.key;

	ways_watch(mr->object.process);
	set_mappable(mr, call->request.mr.kind & KEY_MAPPABLE);
	mr->grant = *grant;
	mr->grant.key = key;
	mr->keys = pd_of(pd)->keys;
	if (key != old_key)
		mr->number = forget_key_user(&mr->keys, key);
	mr->ibv = (struct ibv_mr){
		.context = pd->context,
		.pd = pd,
		.addr = mr->on_device ? NULL : (void *)grant->address,
		.length = grant->length,
		.handle = object_publish(&mr->object, pd->context),
		.lkey = key,
		.rkey = key,
	};
}

/* Gives the region its `object`, and the call's reply its key. Returns 0 or an errno. */
static int make_region(struct pd *pd, struct mr *mr, struct key_grant grant, struct call *call)
{
	struct leases *leases = &context_of(pd->ibv.context)->leases;
	struct process *process = pd->object.process;
	uint64_t epoch = process_epoch(process);
	int error;

	grant.pd = pd->number;
	mr->plain = !call->request.mr.kind && !call->request.mr.dm && !(grant.flags & KEY_VALID) &&
		    lease_may_hold(&grant, process_profile(process)->limits.mr_size);
	if (mr->plain &&
	    lease_register(leases, &pd->object, &grant, call->request.site, &mr->leased)) {
		/* Above every object id, so that its handle is no other object's. */
		mr->object = (struct object){ process, LIMIT_OBJECTS + key_index(grant.key) };
		call->reply.key = grant.key;
		return 0;
	}
	error = call_create(process, call, &mr->object);
	if (!error)
		leases->epoch = call->reply.allows_leases ? epoch : 0;
	return error;
}

struct ibv_mr *mr_register(struct pd *pd, struct key_grant grant, uint32_t dm, uintptr_t site)
{
	struct process *process = pd_ready(pd, "ibv_reg_mr", site);
	struct mr *mr = process ? calloc(1, sizeof(*mr)) : NULL;
	struct call call;
	int error;

	if (!mr)
		return NULL;
	call_init(&call, VERBS_REG_MR, pd->object.id, site);
	describe(process, &call, &grant);
	call.request.mr.dm = dm;
	error = check_memory(process, &call, &grant);
	if (!error)
		error = make_region(pd, mr, grant, &call);
	if (error)
		return fail_with(error, mr);
	mr->on_device = dm != NO_OBJECT;
	fill(mr, &pd->ibv, &grant, &call);
	return &mr->ibv;
}

/* Comes before any verb on the region that goes to the daemon. Returns 0 or an errno. */
static int make_known(struct mr *mr)
{
	if (!mr->leased.leases)
		return 0;
	return lease_hand_over(&context_of(mr->ibv.context)->object, &mr->leased, mr->grant.key,
			       &mr->object.id);
}

struct ibv_mr *mr_register_memory(struct ibv_pd *pd, void *address, size_t length, uint64_t iova,
				  unsigned int access, uintptr_t site)
{
	struct key_grant grant = {
		.flags = access,
		.iova = access & IBV_ACCESS_ZERO_BASED ? 0 : iova,
		.length = length,
		.address = (uintptr_t)address,
	};

	return mr_register(pd_of(pd), grant, NO_OBJECT, site);
}

EXPORT struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *address, size_t length, int access)
{
	return mr_register_memory(pd, address, length, (uintptr_t)address, access, CALL_SITE);
}

EXPORT struct ibv_mr *ibv_reg_mr_iova(struct ibv_pd *pd, void *address, size_t length,
				      uint64_t iova, int access)
{
	return mr_register_memory(pd, address, length, iova, access, CALL_SITE);
}

EXPORT struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *address, size_t length,
				       uint64_t iova, unsigned int access)
{
	return mr_register_memory(pd, address, length, iova, access, CALL_SITE);
}

static bool rereg_is_valid(const struct mr *mr, int flags, const void *address, size_t length,
			   int access)
{
	if (mr->on_device || !flags || (flags & ~IBV_REREG_MR_FLAGS_SUPPORTED))
		return false;
	if ((flags & IBV_REREG_MR_CHANGE_TRANSLATION) && (!address || !length))
		return false;
	return !access || (flags & IBV_REREG_MR_CHANGE_ACCESS);
}

EXPORT int ibv_rereg_mr(struct ibv_mr *ibv, int flags, struct ibv_pd *pd, void *address,
			size_t length, int access)
{
	struct mr *mr = (struct mr *)ibv;
	struct process *process = mr->object.process;
	struct key_grant grant = mr->grant;
	struct call call;
	int error;

	if (!(flags & IBV_REREG_MR_CHANGE_PD))
		pd = ibv->pd;
	if (!pd || !rereg_is_valid(mr, flags, address, length, access)) {
		errno = EINVAL;
		return IBV_REREG_MR_ERR_INPUT;
	}
	if (OBJECT_CHECK(&mr->object, ibv, "ibv_rereg_mr", CALL_SITE) ||
	    !pd_ready(pd_of(pd), "ibv_rereg_mr", CALL_SITE) || verb_result(make_known(mr)))
		return IBV_REREG_MR_ERR_CMD;
	if (flags & IBV_REREG_MR_CHANGE_TRANSLATION) {
		grant.address = grant.iova = (uintptr_t)address;
		grant.length = length;
	}
	if (flags & IBV_REREG_MR_CHANGE_ACCESS)
		grant.flags = access;
	call_init(&call, VERBS_REREG_MR, mr->object.id, CALL_SITE);
	describe(process, &call, &grant);
	call.request.mr.pd = pd_of(pd)->object.id;
	error = check_memory(process, &call, &grant);
	if (verb_result(error ? error : call_daemon(process, &call)))
		return IBV_REREG_MR_ERR_CMD;
	revoke_receives(process, &mr->keys, grant.key, mr->number);
	fill(mr, pd, &grant, &call);
	return 0;
}

/* As with any object, that succeeds if the daemon has gone. */
static int end_key(struct mr *mr, uintptr_t site)
{
	int error;

	if (mr->leased.leases &&
	    lease_deregister(mr->object.process, &mr->leased, &mr->grant, site))
		return 0;
	error = make_known(mr);
	return error && error != EIO ? error : object_destroy(&mr->object, site);
}

EXPORT int ibv_dereg_mr(struct ibv_mr *ibv)
{
	struct mr *mr = (struct mr *)ibv;
	int error =
		OBJECT_CHECK(&mr->object, ibv, "ibv_dereg_mr", CALL_SITE) ?: end_key(mr, CALL_SITE);

	if (error)
		return verb_result(error);
	revoke_receives(mr->object.process, &mr->keys, mr->grant.key, mr->number);
	set_mappable(mr, false);
	if (mr->leased.leases)
		lease_free_slot(&mr->leased);
	else if (mr->plain)
		leases_note_miss(&context_of(ibv->context)->leases,
				 &context_of(ibv->context)->object);
	free(mr);
	return 0;
}

static int prefetch(const struct pd *pd, enum ibv_advise_mr_advice advice,
		    const struct ibv_sge *sge)
{
	bool write = advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE;
	struct local_buffer buffer;

	switch (key_resolve_local(pd->keys.table, pd->number, sge,
				  write ? IBV_ACCESS_LOCAL_WRITE : 0, &buffer)) {
	case KEY_OK:
		break;
	case KEY_UNKNOWN:
		return ENOENT;
	case KEY_OUT_OF_RANGE:
		return EFAULT;
	default:
		return EPERM;
	}
	if (!(buffer.flags & IBV_ACCESS_ON_DEMAND))
		return EINVAL;
	if (advice == IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT)
		return 0;
	if (own_memory_examine(buffer.address, sge->length, write, true) == RANGE_DENIED)
		return EFAULT;
	return 0;
}

static int advise_mr(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
		     struct ibv_sge *sge, uint32_t count)
{
	int error = 0;

	if (!pd_ready(pd_of(pd), "ibv_advise_mr", CALL_SITE))
		return errno;
	if (advice > IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT)
		return verb_result(EOPNOTSUPP);
	if (!count || (flags & ~IBV_ADVISE_MR_FLAG_FLUSH))
		return verb_result(EINVAL);
	for (uint32_t i = 0; i < count && !error; i++)
		error = prefetch(pd_of(pd), advice, &sge[i]);
	return verb_result(error);
}

static struct ibv_mw *alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type)
{
	struct process *process = pd_ready(pd_of(pd), "ibv_alloc_mw", CALL_SITE);
	struct mw *mw = process ? calloc(1, sizeof(*mw)) : NULL;
	struct call call;
	int error;

	if (!mw)
		return NULL;
	call_init(&call, VERBS_ALLOC_MW, pd_of(pd)->object.id, CALL_SITE);
	call.request.mw_type = type;
	error = call_create(process, &call, &mw->object);
	if (error)
		return fail_with(error, mw);
	mw->ibv = (struct ibv_mw){ pd->context, pd, call.reply.key,
				   object_publish(&mw->object, pd->context), type };
	return &mw->ibv;
}

static int dealloc_mw(struct ibv_mw *mw)
{
	const struct object *object = &((struct mw *)mw)->object;
	int error = OBJECT_CHECK(object, mw, "ibv_dealloc_mw", CALL_SITE);

	if (!error)
		error = object_destroy(object, CALL_SITE);
	if (!error)
		free(mw);
	return verb_result(error);
}

void set_mr_ops(struct verbs_context *verbs)
{
	verbs->context.ops.alloc_mw = alloc_mw;
	verbs->context.ops.dealloc_mw = dealloc_mw;
	verbs->advise_mr = advise_mr;
}
