/* What a QP has learnt from the daemon about its destinations. All with the send lock held. */
#pragma once

#include <string.h>

#include "ipc/landing.h"
#include "preload/verbs/queues.h"

#define POSITION_UNKNOWN UINT64_MAX

/* A process that our QPs send to, which may be this one. */
struct peer {
	LIST_ENTRY(peer) link;
	uint32_t id;
	unsigned int references;
	struct process_page *page;
	const struct key_table *keys;
	struct atomic_locks *locks;

	pthread_mutex_t lock; /* held for one seek and one call on the handle */
	struct private_fd handle;
	uint64_t position; /* where we left it; the daemon may have poisoned it since */
	uint64_t last_write;
};

struct route {
	struct gate_shared *gate;
	struct peer *peer; /* NULL unless the daemon gave the route */
	struct cq_producer cq;
	struct rq_ring rq;
	struct route_info info;
	uint32_t source; /* as in the peer's CQEs */
	uint32_t listed; /* the peer's `deferral` when we last listed its CQ, or 0 */
	bool asked_for_handle;
	bool has_handle;

	/* UD: the destination, and the posts to let pass before asking for it again. */
	bool named;
	uint32_t qpn;
	struct ibv_ah_attr av;
	unsigned int holiday;
};

/* The open route that a request would take, or NULL. May call the daemon. */
struct route *route_find(struct qp *qp, const struct send_wqe *wqe);
/* Whether the peer's memory can be reached. May call the daemon. */
bool route_has_handle(struct qp *qp, struct route *route);
/* The same, but only if another of our QPs has already been given the handle. */
bool route_borrows_handle(struct route *route);
/* Asks the daemon for a set of enum route_need. False if it cannot be had. */
COLD bool route_request(struct qp *qp, struct route *route, unsigned int needs);
void routes_free(struct qp *qp);
/* In a child that has just been forked, so with no lock. */
void peers_close_handles(struct process *parent);

static inline bool route_is_open(const struct route *route)
{
	return atomic_load(&route->gate->generation) == route->info.generation;
}

static inline bool route_is_usable(const struct route *route)
{
	return route->peer && route_is_open(route) && !holder_died(&route->peer->page->alive);
}

static inline enum deferral_state route_deferral(const struct route *route)
{
	return deferral_state(route->peer->page->deferral);
}

/* Whether deferral has been open ever since route_list_cq(). */
static inline bool route_may_defer(const struct route *route)
{
	return route->listed && route->listed == route->peer->page->deferral;
}

/*
 * Tells the daemon that the peer's CQ may hold deferred payloads. We add to the set, and later read
 * `deferral` under the CQ's lock; the daemon changes `deferral`, and then reads the set.
 */
static inline void route_list_cq(struct route *route)
{
	uint32_t deferral = route->peer->page->deferral;

	if (route->listed == deferral || deferral_state(deferral) != DEFERRAL_OPEN)
		return;
	handle_set_add(&route->peer->page->deferring_cqs, route->info.cq_handle);
	route->listed = deferral;
}

static inline bool route_leads_to(const struct route *route, const struct ibv_ah_attr *av,
				  uint32_t qpn)
{
	return route->qpn == qpn &&
	       !memcmp((const uint8_t *)&route->av, (const uint8_t *)av, sizeof(*av));
}
