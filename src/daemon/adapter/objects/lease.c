#include "daemon/adapter/objects/lease.h"

static uint32_t lease_count(void)
{
	return LEASED_KEYS / lease_slots();
}

static struct lease **place_of(const struct adapter *adapter, uint32_t index)
{
	return &adapter->leases[(index - FIRST_LEASED_KEY) / lease_slots()];
}

static struct lease_note *note_of(const struct lease *lease, uint32_t slot)
{
	return (struct lease_note *)lease->notes->memory + slot;
}

#define LEASES_FOREACH(adapter, name)                                                              \
	for (struct lease **place_ = (adapter)->leases, *(name);                                   \
	     place_ && place_ < (adapter)->leases + lease_count(); place_++)                       \
		if (((name) = *place_))

/* On the wire keys are random. A guest could forge a key to another user's memory. */
bool leases_are_allowed(const struct context *context)
{
	const struct client *client = context->object.owner->client;

	return !client->guest && !client->host->fabric->options.wire &&
	       !host_limits_pinning(client->host);
}

/* Pages are given in turn, and a slot keeps its tag, so that no key soon comes again. */
static struct lease **find_place(struct adapter *adapter)
{
	if (!adapter->leases)
		adapter->leases = g_new0(struct lease *, lease_count());
	for (uint32_t i = 0; i < lease_count(); i++) {
		struct lease **place = &adapter->leases[adapter->next_lease++ % lease_count()];

		if (!*place)
			return place;
	}
	return NULL;
}

static void blank_slots(struct adapter *adapter, uint32_t first)
{
	for (uint32_t index = first; index < first + lease_slots(); index++) {
		struct key_slot *slot = &adapter_keys(adapter)->slots[index];

		/* Its last holder may have died in the middle of a store. */
		slot->version += slot->version & 1;
		key_store(slot, &(struct key_grant){
					key_with_tag(adapter_first_key(adapter) | index << 8,
						     slot->key ?: adapter_first_key(adapter)) });
	}
}

struct lease *lease_new(struct context *context)
{
	struct adapter *adapter = context->object.adapter;
	/* Near the limit it would soon be withdrawn. */
	bool has_room = adapter->counts[OBJECT_MR] + lease_slots() <=
			adapter->all->fabric->profile.limits.mr / 2;
	struct lease **place = has_room && leases_are_allowed(context) ? find_place(adapter) : NULL;
	struct block *notes = place ? block_new(context->object.owner->arena, BLOCK_PLAIN,
						lease_slots() * sizeof(struct lease_note))
				    : NULL;

	if (!notes)
		return NULL;
	*place = g_new(struct lease, 1);
	**place = (struct lease){ context,
				  FIRST_LEASED_KEY + (place - adapter->leases) * lease_slots(),
				  notes, g_new0(bool, lease_slots()) };
	blank_slots(adapter, (*place)->first);
	adapter->counts[OBJECT_MR] += lease_slots();
	return *place;
}

static struct key_record *record_of(const struct lease *lease, uint32_t slot)
{
	struct adapter *adapter = lease->context->object.adapter;
	uint32_t key = (lease->first + slot) << 8;
	struct key_record *record = key_record_of(adapter, key) ?: key_record_new(adapter, key);

	if (record->client != lease->context->object.owner->client->id)
		*record = (struct key_record){ key,
					       .client = lease->context->object.owner->client->id };
	return record;
}

static void copy_history(struct key_record *record, const struct lease_note *note)
{
	if (note->ended_time <= record->ended_time)
		return;
	record->ended = "deregistered";
	record->ended_key = note->ended_key;
	record->ended_made_site = note->ended_made_site;
	record->ended_site = note->ended_site;
	record->ended_time = note->ended_time;
}

/* The process wrote the grant and the note, so they are checked as a request would be. */
static struct pd *pd_if_sound(const struct lease *lease, uint32_t slot, struct key_grant *grant)
{
	const struct object *context = &lease->context->object;
	struct pd *pd = object_of_kind(context->owner, note_of(lease, slot)->pd, OBJECT_PD);

	if (!key_load(adapter_keys(context->adapter), (lease->first + slot) << 8, grant) ||
	    key_index(grant->key) != lease->first + slot || !(grant->flags & KEY_VALID) ||
	    !lease_may_hold(grant, context->adapter->all->fabric->profile.limits.mr_size))
		return NULL;
	return pd && pd->object.context == lease->context && pd->number == grant->pd ? pd : NULL;
}

static void adopt(struct lease *lease, uint32_t slot)
{
	struct lease_note *note = note_of(lease, slot);
	const struct object *context = &lease->context->object;
	struct key_record *record = record_of(lease, slot);
	struct key_grant grant;
	struct region *region;
	struct pd *pd;

	copy_history(record, note);
	if (record->region || lease->withdrawn[slot] || !process_has_spare_id(context->owner) ||
	    !lease_change(note, LEASE_LIVE, LEASE_DAEMONS))
		return;
	pd = pd_if_sound(lease, slot, &grant);
	if (!pd)
		return;
	region = g_new(struct region, 1);
	*region = (struct region){ { OBJECT_MR, .owner = context->owner, .context = lease->context,
				     .adapter = context->adapter, .site = note->made_site },
				   pd,
				   record,
				   grant,
				   .leased = true };
	context->adapter->counts[OBJECT_MR]--;
	object_add(&region->object);
	object_hold(&region->object, pd);
	object_pin(&region->object, pages_spanned(grant.address, grant.length));
	record->key = grant.key;
	record->region = region;
	record->made_site = region->object.site;
	note->object_id = region->object.id;
	TRACE(context->adapter->all, region_registered, region, false);
}

struct key_record *key_record_adopted(struct adapter *adapter, uint32_t key)
{
	struct lease *lease =
		key_is_leased(key) && adapter->leases ? *place_of(adapter, key_index(key)) : NULL;

	if (lease)
		adopt(lease, key_index(key) - lease->first);
	return key_record_of(adapter, key);
}

void leases_adopt(struct adapter *adapter, const struct context *context)
{
	LEASES_FOREACH(adapter, lease)
	{
		if (context && lease->context != context)
			continue;
		for (uint32_t slot = 0; slot < lease_slots(); slot++)
			if (note_of(lease, slot)->state == LEASE_LIVE)
				adopt(lease, slot);
	}
}

void leases_withdraw(struct adapter *adapter)
{
	leases_adopt(adapter, NULL);
	LEASES_FOREACH(adapter, lease)
	{
		for (uint32_t slot = 0; slot < lease_slots(); slot++) {
			if (lease->withdrawn[slot] || record_of(lease, slot)->region ||
			    !lease_change(note_of(lease, slot), LEASE_FREE, LEASE_DAEMONS))
				continue;
			lease->withdrawn[slot] = true;
			adapter->counts[OBJECT_MR]--;
		}
	}
}

void lease_take_back(struct region *region)
{
	struct adapter *adapter = region->object.adapter;
	const struct lease *lease = *place_of(adapter, key_index(region->grant.key));
	struct lease_note *note = note_of(lease, key_index(region->grant.key) - lease->first);

	adapter->counts[OBJECT_MR]++;
	note->object_id = NO_OBJECT;
	note->state = LEASE_CHANGING;
}

void leases_end(struct context *context)
{
	struct adapter *adapter = context->object.adapter;

	LEASES_FOREACH(adapter, lease)
	{
		if (lease->context != context)
			continue;
		for (uint32_t slot = 0; slot < lease_slots(); slot++) {
			copy_history(record_of(lease, slot), note_of(lease, slot));
			adapter->counts[OBJECT_MR] -= !lease->withdrawn[slot];
		}
		blank_slots(adapter, lease->first);
		*place_of(adapter, lease->first) = NULL;
		block_put(lease->notes);
		g_free(lease->withdrawn);
		g_free(lease);
	}
}
