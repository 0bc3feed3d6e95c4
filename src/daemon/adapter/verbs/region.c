/* Registering regions and making windows. */
#include <errno.h>
#include <unistd.h>

#include "daemon/adapter/memory/mem_fd.h"
#include "daemon/adapter/memory/memory.h"
#include "daemon/adapter/objects/lease.h"
#include "daemon/adapter/verbs/handlers.h"

enum {
	/* A slot is reused only with this many others spare, and then with the next tag. */
	KEY_QUARANTINE = 1024,
	REGION_FLAGS = IBV_ACCESS_LOCAL_WRITE | ACCESS_REMOTE | IBV_ACCESS_MW_BIND |
		       IBV_ACCESS_ZERO_BASED | IBV_ACCESS_ON_DEMAND | IBV_ACCESS_HUGETLB,
	OPTIONAL_FLAGS = 0x3ff * IBV_ACCESS_OPTIONAL_FIRST,
};

static struct key_record *take_record(struct adapter *adapter)
{
	uint32_t used = g_hash_table_size(adapter->key_records);
	struct key_record *record;
	uint32_t key;

	if (adapter->spare_keys.length > KEY_QUARANTINE) {
		record = g_queue_pop_head(&adapter->spare_keys);
		key = number_to_try(adapter, key_with_tag(record->key, record->key + 1));
		record->key = (key & ~((KEY_SLOTS - 1U) << 8)) | key_index(record->key) << 8;
		return record;
	}
	do
		key = number_to_try(adapter, adapter_first_key(adapter) | ++used << 8);
	while (!key_index(key) || key_record_of(adapter, key));
	return key_record_new(adapter, key);
}

static struct region *region_new(struct verb *verb, enum object_kind kind)
{
	struct region *region = verb_new_object(verb, kind, sizeof(*region));

	if (!region)
		return NULL;
	region->pd = (struct pd *)verb->object;
	region->record = take_record(verb->object->adapter);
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

	memory_revoke(region, object->kind == OBJECT_MR ? "deregistered" : "deallocated",
		      object->site);
	region->record->region = NULL;
	if (region->leased)
		lease_take_back(region);
	else
		g_queue_push_tail(&object->adapter->spare_keys, region->record);
}

/* What pinning asks of a region of host memory. */
static int check_pages(struct verb *verb)
{
	const struct profile_behaviour *behaviour = &verb_profile(verb)->behaviour;
	uint64_t offset = verb->request.mr.address % getpagesize();
	bool zero_based = verb->request.mr.access & IBV_ACCESS_ZERO_BASED;

	if (behaviour->iova_keeps_page_offset && !zero_based &&
	    verb->request.mr.iova % getpagesize() != offset)
		return verb_refuse(verb, EINVAL,
				   "the iova and the address are at different offsets in a page");
	if (behaviour->regions_need_pages && !offset && !verb->request.mr.length)
		return verb_refuse(verb, EINVAL, "the region has no pages");
	return 0;
}

static int check_region(struct verb *verb)
{
	const struct profile *profile = verb_profile(verb);
	uint32_t access = verb->request.mr.access;
	uint64_t address = verb->request.mr.address;
	uint64_t length = verb->request.mr.length;
	bool implicit = (access & IBV_ACCESS_ON_DEMAND) && !address && length == UINT64_MAX;

	if (access & ~(REGION_FLAGS | OPTIONAL_FLAGS))
		return verb_refuse(verb, EINVAL, "access has unknown flags (0x%x)", access);
	if ((access & ACCESS_REMOTE_CHANGE) && !(access & IBV_ACCESS_LOCAL_WRITE))
		return verb_refuse(verb, EINVAL,
				   "REMOTE_WRITE and REMOTE_ATOMIC need LOCAL_WRITE too");
	if ((!implicit && length > profile->limits.mr_size) || address + length < address ||
	    verb->request.mr.iova + length < length)
		return verb_refuse(verb, EINVAL, "the region is too long, or wraps around");
	if (!(access & IBV_ACCESS_ON_DEMAND))
		return verb->request.mr.dm ? 0 : check_pages(verb);
	if (!(profile->features.odp.general_caps &
	      (implicit ? IBV_ODP_SUPPORT_IMPLICIT : IBV_ODP_SUPPORT)))
		return verb_lacks(verb,
				  implicit ? "implicit on-demand paging" : "on-demand paging");
	return 0;
}

static uint64_t pinned_by(const struct verbs_request *request)
{
	if (request->mr.dm || (request->mr.access & IBV_ACCESS_ON_DEMAND))
		return 0;
	return pages_spanned(request->mr.address, request->mr.length);
}

static void describe(struct region *region, const struct verbs_request *request)
{
	region->grant.pd = region->pd->number;
	region->grant.flags = (request->mr.access & (REGION_FLAGS | IBV_ACCESS_RELAXED_ORDERING)) |
			      KEY_VALID | (request->mr.kind & (KEY_SHARED | KEY_MAPPABLE));
	region->grant.iova = request->mr.iova;
	region->grant.length = request->mr.length;
	region->grant.address = request->mr.address;
	object_pin(&region->object, pinned_by(request));
	memory_grant(region, request->site);
	TRACE(region->object.adapter->all, region_registered, region, request->mr.marked);
}

int verb_reg_mr(struct verb *verb)
{
	struct adapter *adapter = verb->object->adapter;
	int error = check_region(verb) ?: verb_check_pinning(verb, pinned_by(&verb->request));
	struct region *region;

	if (error)
		return error;
	if (adapter->counts[OBJECT_MR] == verb_profile(verb)->limits.mr)
		leases_withdraw(adapter);
	region = region_new(verb, OBJECT_MR);
	if (!region)
		return -ENOMEM;
	verb->reply.allows_leases = leases_are_allowed(verb->object->context);
	object_hold(&region->object, verb_find(verb, verb->request.mr.dm, OBJECT_DM));
	describe(region, &verb->request);
	return 0;
}

/* The keys stay the same, as on ConnectX adapters. */
int verb_rereg_mr(struct verb *verb)
{
	struct region *region = (struct region *)verb->object;
	struct pd *pd = verb_find(verb, verb->request.mr.pd, OBJECT_PD);
	uint64_t pinned = pinned_by(&verb->request);
	int error;

	if (!pd)
		return verb_refuse(verb, EINVAL, "the PD is another context's");
	if (region->object.users)
		return verb_refuse(verb, EBUSY, "a memory window is bound to the region");
	error = check_region(verb)
			?: verb_check_pinning(verb, pinned - MIN(pinned, region->object.pinned));
	if (error)
		return error;
	memory_revoke(region, "re-registered", verb->request.site);
	object_release(&region->object, region->pd);
	object_hold(&region->object, pd);
	region->pd = pd;
	describe(region, &verb->request);
	verb->reply.key = region->grant.key;
	return 0;
}

int verb_lease(struct verb *verb)
{
	int fd = segment_open_for_writing(verb->object->adapter->keys);
	const struct lease *lease = fd < 0 ? NULL : lease_new((struct context *)verb->object);

	if (lease) {
		verb->reply.lease.first = lease->first;
		verb->reply.lease.notes = lease->notes->ref;
		verb->replies_later = true;
		client_reply(verb->client, 0, &verb->reply, sizeof(verb->reply), &fd, 1);
	}
	if (fd >= 0)
		close(fd);
	return lease ? 0 : -ENOMEM;
}

int verb_adopt_mr(struct verb *verb)
{
	const struct key_record *record =
		key_record_adopted(verb->object->adapter, verb->request.key);

	return record && record->region ? 0 : -ENOMEM;
}

int verb_stop_copies(struct verb *verb)
{
	mem_fd_poison(verb->owner, NULL);
	return 0;
}

int verb_alloc_mw(struct verb *verb)
{
	const struct profile *profile = verb_profile(verb);
	struct region *window;

	if (verb->request.mw_type != IBV_MW_TYPE_1 && verb->request.mw_type != IBV_MW_TYPE_2)
		return verb_refuse(verb, EINVAL, "there is no window of type %u",
				   verb->request.mw_type);
	if (!profile->limits.mw)
		return verb_lacks(verb, "memory windows");
	if (verb->request.mw_type == IBV_MW_TYPE_2 &&
	    !(profile->features.flags & IBV_DEVICE_MEM_WINDOW_TYPE_2B))
		return verb_lacks(verb, "memory windows of type 2B");
	window = region_new(verb, OBJECT_MW);
	if (!window)
		return -ENOMEM;
	window->type = verb->request.mw_type;
	window->grant.flags = KEY_WINDOW;
	memory_grant(window, verb->request.site);
	return 0;
}
