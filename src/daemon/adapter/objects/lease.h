/*
 * The daemon's side of leases: see ipc/lease.h. Each slot counts as a region against the device's
 * limit, until it is withdrawn.
 */
#pragma once

#include "daemon/adapter/objects/region.h"
#include "ipc/lease.h"

struct lease {
	struct context *context;
	uint32_t first; /* the index of its first key */
	struct block *notes;
	bool *withdrawn; /* for each slot */
};

/* Whether the context's library may use its leases, until the epoch ends. */
bool leases_are_allowed(const struct context *context);
/* NULL if there is none to give. */
struct lease *lease_new(struct context *context);
/* The context is ending, and its regions have been adopted and destroyed. */
void leases_end(struct context *context);

/*
 * As key_record_of(), for whoever may use the key: its region is adopted if it has one, and else
 * its history is brought up to date.
 */
struct key_record *key_record_adopted(struct adapter *adapter, uint32_t key);
/* Adopts every region of an adapter's leases; if `context` is not NULL, only of its own. */
void leases_adopt(struct adapter *adapter, const struct context *context);
/* The same for all, and takes away the slots that are free. */
void leases_withdraw(struct adapter *adapter);
/* An adopted region is ending, and the library is to free its slot. */
void lease_take_back(struct region *region);
