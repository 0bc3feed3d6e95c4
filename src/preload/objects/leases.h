/* The library's side of leases: see ipc/lease.h. */
#pragma once

#include "ipc/lease.h"
#include "preload/objects/process.h"

enum {
	MAX_LEASES = 16
};

/* A context's. Zeroed, it has none. */
struct leases {
	_Atomic uint64_t epoch; /* in which the daemon last allowed their use */
	atomic_uint count;
	atomic_uint in_use; /* of their slots */
	atomic_uint next;   /* the slot to try first */
	atomic_uint missed; /* deregistrations that would not have needed the daemon */
	struct {
		struct key_slot *slots;
		struct lease_note *notes;
	} pages[MAX_LEASES];
};

/* A region's place in a lease. */
struct leased_key {
	struct leases *leases; /* NULL if it has none */
	struct key_slot *slot;
	struct lease_note *note;
};

/*
 * Registers private memory, and sets `grant->key`. False if that is for the daemon to do. `pd` is
 * the PD's object.
 */
bool lease_register(struct leases *leases, const struct object *pd, struct key_grant *grant,
		    uintptr_t site, struct leased_key *leased);
/* Once this returns true, no peer reaches the region. False if that is for the daemon to do. */
bool lease_deregister(struct process *process, const struct leased_key *leased,
		      const struct key_grant *grant, uintptr_t site);
/* The region has gone, whoever ended its key, and nothing more is to be done for it. */
void lease_free_slot(const struct leased_key *leased);
/* Has the daemon adopt the region, and gives its object id. Returns 0 or an errno. */
int lease_hand_over(const struct object *context, const struct leased_key *leased, uint32_t key,
		    uint32_t *object_id);
/* A region that a lease could have held has been deregistered by the daemon. */
void leases_note_miss(struct leases *leases, const struct object *context);
/* The context has been closed. */
void leases_unmap(struct leases *leases, struct process *process);
