/*
 * A *destination* is a poster's copy of what the daemon said about one of its QP's gates: the QP
 * that it leads to, and that QP's queues as they are mapped here. It is good while the gate's
 * generation stays the same. All of this is used with the send lock held.
 */
#pragma once

#include <string.h>

#include "ipc/landing.h"
#include "preload/objects/peer.h"
#include "preload/objects/qp.h"

/* How a request names its destination. */
struct destination_name {
	uint32_t number;       /* of a UD QP, or of an XRC SRQ */
	struct ibv_ah_attr av; /* all zero on XRC */
};

/*
 * A stretch of one of the peer's regions that has an alias here. `theirs` may be used only with a
 * permit, and while the slot has this version. Zeroed, it serves no request.
 */
struct spot {
	uint32_t rkey;
	uint32_t rights;
	uint32_t longest; /* request; no more than `length` */
	uint32_t version;
	const struct key_slot *slot;
	uint64_t iova;
	uint64_t length;
	uint8_t *theirs;
};

struct destination {
	struct gate_shared *gate;	   /* NULL while the QP has no struct gate_table */
	struct peer *peer;		   /* NULL unless the daemon gave the destination */
	const struct process_page *keeper; /* if set, the QP may end with that process too */
	/* Those of the QP's device. The peer may have others open too. */
	const struct key_table *keys;
	struct atomic_locks *locks;
	struct cq_producer cq;
	struct rq_ring rq;
	struct destination_info info;
	uint32_t source;	 /* as in the peer's CQEs */
	uint32_t listed;	 /* the peer's `deferral` when we last listed its CQ, or 0 */
	struct event_pipe *pipe; /* the one last used to wake its CQ's consumer, or NULL */
	bool asked_for_mem_fd;
	bool has_mem_fd;
	struct spot spot; /* see shortcut_direct.h */

	/* In a struct destination_table. */
	struct destination_name name;
	struct destination *same_bucket;
	uint32_t index; /* of its gate */
	/* Before the daemon is asked again for a gate that it does not open by itself. */
	unsigned int posts_until_retry;
};

/* The destination of a request if its gate is open, or NULL. May call the daemon. */
struct destination *destination_find(struct qp *qp, const struct send_wqe *wqe);
/* Whether the peer's memory can be reached. May call the daemon. */
bool destination_has_mem_fd(struct qp *qp, struct destination *destination);
/* The same, but only if another of our QPs has already been given the mem_fd. */
bool destination_borrows_mem_fd(struct destination *destination);
/* Asks the daemon for a set of enum destination_need. False if it cannot be had. */
COLD bool destination_request(struct qp *qp, struct destination *destination, unsigned int needs);
void destinations_free(struct qp *qp);

/* Between enter() and leave(), an open gate means that the peer's queues stay ours to use. */
static inline bool destination_is_open(const struct destination *destination)
{
	return atomic_load(&destination->gate->generation) == destination->info.generation;
}

static inline bool destination_is_usable(const struct destination *destination)
{
	return destination->peer && destination_is_open(destination) &&
	       !holder_died(&destination->peer->page->alive) &&
	       !(destination->keeper && holder_died(&destination->keeper->alive));
}

static inline enum deferral_state destination_deferral(const struct destination *destination)
{
	return deferral_state(destination->peer->page->deferral);
}

/* Whether deferral has been open ever since destination_list_cq(). */
static inline bool destination_may_defer(const struct destination *destination)
{
	return destination->listed && destination->listed == destination->peer->page->deferral;
}

/*
 * Tells the daemon that the peer's CQ may hold deferred payloads. We add to the set, and later read
 * `deferral` under the CQ's lock. The daemon changes `deferral` and then reads the set, so it
 * either finds the CQ or we do not defer.
 */
static inline void destination_list_cq(struct destination *destination)
{
	uint32_t deferral = destination->peer->page->deferral;

	if (destination->listed == deferral || deferral_state(deferral) != DEFERRAL_OPEN)
		return;
	object_set_add(&destination->peer->page->deferring_cqs, destination->info.cq_id);
	destination->listed = deferral;
}

static inline bool destination_is_named(const struct destination *destination, uint32_t number,
					const struct ibv_ah_attr *av)
{
	return destination->name.number == number &&
	       !memcmp((const uint8_t *)&destination->name.av, (const uint8_t *)av, sizeof(*av));
}

/* Whether some poster is in the middle of a push to the peer's queues. */
static inline bool destination_is_locked(const struct destination *destination)
{
	return cq_is_locked(&destination->cq.ring) ||
	       (destination->info.locked_rq && destination->rq.shared->lock);
}
