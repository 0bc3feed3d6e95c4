#include "daemon/adapter/region.h"

#include <errno.h>

#include "daemon/adapter/handlers.h"
#include "daemon/adapter/memory.h"

enum {
	/* A slot is reused only with this many others spare, and then with the next tag. */
	KEY_QUARANTINE = 1024,
	REGION_FLAGS = IBV_ACCESS_LOCAL_WRITE | ACCESS_REMOTE | IBV_ACCESS_MW_BIND |
		       IBV_ACCESS_ZERO_BASED | IBV_ACCESS_ON_DEMAND | IBV_ACCESS_HUGETLB,
	OPTIONAL_FLAGS = 0x3ff * IBV_ACCESS_OPTIONAL_FIRST,
};

struct key_record *key_record_of(const struct adapter *adapter, uint32_t key)
{
	return g_hash_table_lookup(adapter->key_records, GUINT_TO_POINTER(key_index(key)));
}

static uint32_t with_tag(uint32_t key, uint32_t tag)
{
	return (key & ~0xffU) | (tag & 0xff);
}

/* Hosts differ in the bits above the index, so that one's key is seldom good on another. */
static struct key_record *take_record(struct adapter *adapter)
{
	uint32_t used = g_hash_table_size(adapter->key_records);
	struct key_record *record;
	uint32_t key;

	if (adapter->spare_keys.length > KEY_QUARANTINE) {
		record = g_queue_pop_head(&adapter->spare_keys);
		key = number_to_try(with_tag(record->key, record->key + 1));
		record->key = (key & ~((KEY_SLOTS - 1U) << 8)) | key_index(record->key) << 8;
		return record;
	}
	do
		key = number_to_try(adapter->host->number << 26 | ++used << 8 | 1);
	while (!key_index(key) || key_record_of(adapter, key));
	record = g_new0(struct key_record, 1);
	record->key = key;
	g_hash_table_insert(adapter->key_records, GUINT_TO_POINTER(key_index(key)), record);
	return record;
}

static void publish(struct region *region, uint64_t site)
{
	region->record->key = region->grant.key;
	region->record->made_site = site;
	key_store(adapter_keys(region->object.owner->adapter), &region->grant);
}

/* Once this returns, no poster reaches memory by the key. */
static void revoke_key(struct region *region, const char *how, uint64_t site)
{
	struct key_record *record = region->record;

	if (!(region->grant.flags & KEY_VALID))
		return;
	stage_land();
	placement_finish_all();
	region->grant.flags &= ~KEY_VALID;
	key_store(adapter_keys(region->object.owner->adapter), &region->grant);
	handle_poison(region->object.owner, NULL);
	object_release(&region->object, region->bound);
	region->bound = NULL;
	record->ended = how;
	record->ended_key = region->grant.key;
	record->ended_made_site = record->made_site;
	record->ended_site = site;
	record->ended_time = adapter_clock();
}

static struct region *region_new(struct verb *verb, enum object_kind kind)
{
	struct region *region = object_new(verb, kind, sizeof(*region));

	if (!region)
		return NULL;
	region->pd = (struct pd *)verb->object;
	region->record = take_record(verb->owner->adapter);
	region->record->region = region;
	region->record->client = verb->owner->client->id;
	region->record->ended = NULL;
	region->grant.key = verb->reply.key = region->record->key;
	object_hold(&region->object, region->pd);
	return region;
}

void region_take_down(struct object *object)
{
	struct region *region = (struct region *)object;

	revoke_key(region, object->kind == OBJECT_MR ? "deregistered" : "deallocated",
		   object->site);
	region->record->region = NULL;
	g_queue_push_tail(&object->owner->adapter->spare_keys, region->record);
}

static int check_region(struct verb *verb)
{
	uint32_t access = verb->request.mr.access;
	uint64_t address = verb->request.mr.address;
	uint64_t length = verb->request.mr.length;
	bool implicit = (access & IBV_ACCESS_ON_DEMAND) && !address && length == UINT64_MAX;

	if (access & ~(REGION_FLAGS | OPTIONAL_FLAGS))
		return verb_refuse(verb, EINVAL, "access has unknown flags (0x%x)", access);
	if ((access & ACCESS_REMOTE_CHANGE) && !(access & IBV_ACCESS_LOCAL_WRITE))
		return verb_refuse(verb, EINVAL,
				   "REMOTE_WRITE and REMOTE_ATOMIC need LOCAL_WRITE too");
	if ((!implicit && length > LIMIT_MR_SIZE) || address + length < address ||
	    verb->request.mr.iova + length < length)
		return verb_refuse(verb, EINVAL, "the region is too long, or wraps around");
	return 0;
}

static void describe(struct region *region, const struct verbs_request *request)
{
	region->grant.pd = region->pd->number;
	region->grant.flags = (request->mr.access & (REGION_FLAGS | IBV_ACCESS_RELAXED_ORDERING)) |
			      KEY_VALID | (request->mr.shared ? KEY_SHARED : 0);
	region->marked = request->mr.marked;
	region->hole_start = region->hole_end = 0;
	region->grant.iova = request->mr.iova;
	region->grant.length = request->mr.length;
	region->grant.address = request->mr.address;
	publish(region, request->site);
}

int verb_reg_mr(struct verb *verb)
{
	int error = check_region(verb);
	struct region *region = error ? NULL : region_new(verb, OBJECT_MR);

	if (!region)
		return error ? error : -ENOMEM;
	object_hold(&region->object, verb_find(verb, verb->request.mr.dm, OBJECT_DM));
	describe(region, &verb->request);
	return 0;
}

/* The keys stay the same, as on ConnectX adapters. */
int verb_rereg_mr(struct verb *verb)
{
	struct region *region = (struct region *)verb->object;
	struct pd *pd = verb_find(verb, verb->request.mr.pd, OBJECT_PD);

	if (!pd)
		return verb_refuse(verb, EINVAL, "the PD is another context's");
	if (region->object.users)
		return verb_refuse(verb, EBUSY, "a memory window is bound to the region");
	if (check_region(verb))
		return -EINVAL;
	revoke_key(region, "re-registered", verb->request.site);
	object_release(&region->object, region->pd);
	object_hold(&region->object, pd);
	region->pd = pd;
	describe(region, &verb->request);
	verb->reply.key = region->grant.key;
	return 0;
}

int verb_alloc_mw(struct verb *verb)
{
	struct region *window;

	if (verb->request.mw_type != IBV_MW_TYPE_1 && verb->request.mw_type != IBV_MW_TYPE_2)
		return verb_refuse(verb, EINVAL, "there is no window of type %u",
				   verb->request.mw_type);
	window = region_new(verb, OBJECT_MW);
	if (!window)
		return -ENOMEM;
	window->type = verb->request.mw_type;
	window->grant.flags = KEY_WINDOW;
	publish(window, verb->request.site);
	return 0;
}

static struct region *region_at(const struct qp *qp, uint32_t key, enum object_kind kind)
{
	const struct key_record *record = key_record_of(qp->adapter, key);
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
	revoke_key(window, wqe->bind.length ? "bound anew" : "unbound", wqe->site);
	window->grant.key = with_tag(window->grant.key, wqe->bind.rkey);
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
	publish(window, wqe->site);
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
	revoke_key(window, remote ? "invalidated by the peer" : "invalidated", site);
	return NULL;
}

enum ibv_wc_status region_local_operation(struct transport *transport, const struct send_wqe *wqe)
{
	struct qp *qp = qp_of(transport);

	qp->failure.why = wqe->opcode == IBV_WR_BIND_MW
				  ? bind_window(qp, wqe)
				  : invalidate(qp, wqe->imm, false, wqe->site);
	return qp->failure.why ? IBV_WC_MW_BIND_ERR : IBV_WC_SUCCESS;
}

int region_invalidate(struct transport *transport, uint32_t rkey)
{
	struct qp *qp = qp_of(transport);

	qp->failure.why = invalidate(qp, rkey, true, 0);
	return qp->failure.why ? -EINVAL : 0;
}
