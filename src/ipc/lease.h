/*
 * A *lease* is one page of a device's key table that one context may write. The library registers
 * plain regions there by itself, and deregisters them, with no call to the daemon.
 *
 * The daemon learns of such a region only when it needs it: for the engine, a window, a limit or a
 * listing. It then *adopts* it, and from there on it is a region like any other. Whoever wins the
 * compare-and-swap on a slot's state, the daemon's for adopting or the library's for deregistering,
 * is the one that will end the key.
 */
#pragma once

#include <unistd.h>

#include "ipc/keys.h"
#include "ipc/limits.h"

enum {
	LEASED_KEYS = 1 << 14, /* the last slots of the table */
	FIRST_LEASED_KEY = KEY_SLOTS - LEASED_KEYS,
	LEASE_FLAGS = IBV_ACCESS_LOCAL_WRITE | ACCESS_REMOTE | IBV_ACCESS_MW_BIND |
		      IBV_ACCESS_RELAXED_ORDERING,
};

enum lease_state {
	LEASE_FREE,
	LEASE_CHANGING, /* the library is registering or deregistering */
	LEASE_LIVE,
	LEASE_DAEMONS, /* adopted, or withdrawn since the device is at its limit */
};

/* One for each slot of a lease, in the process's shared memory. */
struct lease_note {
	_Alignas(64) _Atomic uint32_t state;
	_Atomic uint32_t pd;	    /* its object id */
	_Atomic uint32_t object_id; /* the region's, once it has been adopted; else NO_OBJECT */
	/* For explanations. */
	_Atomic uint32_t ended_key;
	_Atomic uint64_t made_site, ended_made_site, ended_site, ended_time;
};

static inline uint32_t lease_slots(void)
{
	return getpagesize() / sizeof(struct key_slot);
}

static inline bool key_is_leased(uint32_t key)
{
	return key_index(key) >= FIRST_LEASED_KEY;
}

/* Whether no profile has anything to say against the region but its `longest`. */
static inline bool lease_may_hold(const struct key_grant *grant, uint64_t longest)
{
	return !(grant->flags & ~(LEASE_FLAGS | KEY_VALID)) &&
	       (!(grant->flags & ACCESS_REMOTE_CHANGE) ||
		(grant->flags & IBV_ACCESS_LOCAL_WRITE)) &&
	       grant->iova == grant->address && grant->length && grant->length <= longest &&
	       grant->address + grant->length > grant->address && !grant->qpn;
}

static inline bool lease_change(struct lease_note *note, uint32_t from, enum lease_state to)
{
	return atomic_load_explicit(&note->state, memory_order_relaxed) == from &&
	       atomic_compare_exchange_strong(&note->state, &from, to);
}
