#include "preload/verbs/route.h"

#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "preload/verbs/mapping.h"
#include "proto/grh.h"

enum {
	UD_WAYS = 4,
	UD_HOLIDAY = 64,
};

static void free_peer(struct process *process, struct peer *peer)
{
	mapping_put(process, peer->page);
	mapping_put(process, peer->keys);
	mapping_put(process, peer->locks);
	private_fd_close(&peer->handle);
	free(peer);
}

/* Takes a reference on the peer if it is known; else lists `fresh`, unless that is NULL too. */
static struct peer *share_peer(struct process *process, uint32_t id, struct peer *fresh)
{
	struct peer *peer;

	pthread_mutex_lock(&process->peers_lock);
	LIST_FOREACH(peer, &process->peers, link)
		if (peer->id == id)
			break;
	if (!peer && fresh) {
		peer = fresh;
		LIST_INSERT_HEAD(&process->peers, peer, link);
	}
	if (peer)
		peer->references++;
	pthread_mutex_unlock(&process->peers_lock);
	return peer;
}

static struct peer *peer_get(struct process *process, const struct route_info *info)
{
	struct peer *peer = share_peer(process, info->peer, NULL);
	struct peer *fresh = peer ? NULL : calloc(1, sizeof(*fresh));

	if (!fresh)
		return peer;
	fresh->id = info->peer;
	fresh->position = POSITION_UNKNOWN;
	fresh->page = mapping_get(process, info->peer_page);
	fresh->keys = mapping_get(process, (struct shm_ref){ info->keys });
	fresh->locks = mapping_get(process, (struct shm_ref){ info->locks });
	pthread_mutex_init(&fresh->lock, NULL);
	if (fresh->page && fresh->keys && fresh->locks)
		peer = share_peer(process, info->peer, fresh);
	if (peer != fresh)
		free_peer(process, fresh);
	return peer;
}

static void peer_put(struct process *process, struct peer *peer)
{
	bool last;

	pthread_mutex_lock(&process->peers_lock);
	last = !--peer->references;
	if (last) {
		LIST_REMOVE(peer, link);
		process->handle_count -= peer->handle.inode != 0;
	}
	pthread_mutex_unlock(&process->peers_lock);
	if (last)
		free_peer(process, peer);
}

void peers_close_handles(struct process *parent)
{
	struct peer *peer;

	LIST_FOREACH(peer, &parent->peers, link)
		private_fd_close(&peer->handle);
}

static void release(struct process *process, struct route *route)
{
	if (route->peer)
		peer_put(process, route->peer);
	mapping_put(process, route->cq.ring.shared);
	mapping_put(process, route->cq.ring.bytes);
	mapping_put(process, route->rq.shared);
	route->peer = NULL;
	route->cq.ring = (struct cq_ring){ 0 };
	route->rq.shared = NULL;
	route->asked_for_handle = route->has_handle = false;
}

/* Routes that still count on the handle have closed gates, so none of them writes through it. */
static void drop_handle(struct process *process, struct peer *peer)
{
	pthread_mutex_lock(&peer->lock);
	pthread_mutex_lock(&process->peers_lock);
	process->handle_count -= peer->handle.inode != 0;
	private_fd_close(&peer->handle);
	peer->handle.fd = -1; /* they may still seek, and the number may be given out again */
	pthread_mutex_unlock(&process->peers_lock);
	pthread_mutex_unlock(&peer->lock);
}

static void adopt(struct process *process, struct route *route)
{
	const struct route_info *info = &route->info;
	void *cq, *rq;

	route->peer = peer_get(process, info);
	if (route->peer && info->handle_withdrawn)
		drop_handle(process, route->peer);
	if (!route->peer || !info->rq_shape.slots)
		return;
	cq = mapping_get(process, info->cq);
	rq = mapping_get(process, info->rq);
	if (cq && rq) {
		route->cq = cq_producer(cq_view(cq, info->cq_capacity));
		route->rq = rq_view(rq, info->rq_shape);
		if (info->byte_ring.segment)
			route->cq.ring.bytes = mapping_get(process, info->byte_ring);
	} else {
		mapping_put(process, cq);
		mapping_put(process, rq);
	}
}

COLD static void fetch(struct qp *qp, struct route *route)
{
	struct process *process = qp->queues.object.process;
	struct route old = *route;
	struct call call;

	call_init(&call, VERBS_ROUTE, qp->queues.object.handle, 0);
	call.request.route.index = route - qp->routes;
	call.request.route.qpn = route->qpn;
	memcpy(&call.request.route.av, &route->av, sizeof(route->av));
	*route = (struct route){
		.gate = &qp->rings.shared->gates[call.request.route.index],
		.named = true,
		.qpn = old.qpn,
		.holiday = UD_HOLIDAY,
	};
	memcpy(&route->av, &old.av, sizeof(route->av));
	route->info.generation = route->gate->generation;
	if (!call_daemon(process, &call))
		route->info = call.reply.route;
	route->source = qp->ibv.qp_num | grh_completion_sl(&route->info.address) << 24;
	if (route->info.peer)
		adopt(process, route);
	/* Only now, so that a peer that stays the same keeps its mappings and its handle. */
	release(process, &old);
}

static struct route *datagram_route(struct qp *qp, const struct send_wqe *wqe)
{
	const struct ibv_ah_attr *av = &wqe->ud.av;
	uint32_t hash =
		(wqe->ud.qpn + (av->dlid << 12) + (av->grh.dgid.raw[15] << 20)) * 0x9e3779b1U;
	uint32_t home = (hash >> 24) % UD_ROUTES;
	struct route *route = NULL;

	for (uint32_t i = 0; i < UD_WAYS; i++) {
		route = &qp->routes[(home + i) % UD_ROUTES];
		if (!route->named)
			break;
		if (!route_leads_to(route, av, wqe->ud.qpn))
			continue;
		if (!route_is_usable(route) && (route->peer || !route->holiday--))
			fetch(qp, route);
		return route;
	}
	if (route->named)
		route = &qp->routes[(home + qp->posted % UD_WAYS) % UD_ROUTES];
	route->qpn = wqe->ud.qpn;
	memcpy(&route->av, av, sizeof(*av));
	fetch(qp, route);
	return route;
}

struct route *route_find(struct qp *qp, const struct send_wqe *wqe)
{
	struct route *route = qp->routes;
	uint32_t generation;

	if (qp->ibv.qp_type != IBV_QPT_UD && route && route_is_usable(route))
		return route;
	if (!qp->rings.shape.routes)
		return NULL;
	if (!route)
		route = qp->routes = calloc(qp->rings.shape.routes, sizeof(*route));
	if (!route)
		return NULL;
	if (qp->ibv.qp_type == IBV_QPT_UD) {
		route = datagram_route(qp, wqe);
	} else {
		generation = qp->rings.shared->gates[0].generation;
		if ((generation & 1) && (route->peer || generation != route->info.generation))
			fetch(qp, route);
	}
	qp->recent = route;
	return route_is_usable(route) ? route : NULL;
}

/* The program's own descriptors come first: handles may have a quarter of its limit. */
COLD static void fetch_handle(struct process *process, struct peer *peer)
{
	struct rlimit limit;
	struct call call;

	getrlimit(RLIMIT_NOFILE, &limit);
	call_init(&call, VERBS_GET_HANDLE, NO_HANDLE, 0);
	call.request.peer = peer->id;
	pthread_mutex_lock(&process->peers_lock);
	if (process->handle_count < limit.rlim_cur / 4 && !call_daemon(process, &call)) {
		private_fd_adopt(&peer->handle, call.fd);
		process->handle_count++;
	}
	pthread_mutex_unlock(&process->peers_lock);
}

bool route_has_handle(struct qp *qp, struct route *route)
{
	if (!route->asked_for_handle) {
		route->asked_for_handle = true;
		pthread_mutex_lock(&route->peer->lock);
		if (!route->peer->handle.inode)
			fetch_handle(qp->queues.object.process, route->peer);
		route->has_handle = route->peer->handle.inode;
		pthread_mutex_unlock(&route->peer->lock);
	}
	return route->has_handle;
}

bool route_borrows_handle(struct route *route)
{
	if (!route->has_handle) {
		pthread_mutex_lock(&route->peer->lock);
		route->asked_for_handle = route->has_handle = route->peer->handle.inode;
		pthread_mutex_unlock(&route->peer->lock);
	}
	return route->has_handle;
}

bool route_request(struct qp *qp, struct route *route, unsigned int needs)
{
	struct process *process = qp->queues.object.process;
	struct call call;

	call_init(&call, VERBS_ROUTE_NEEDS, qp->queues.object.handle, 0);
	call.request.needs.index = route - qp->routes;
	call.request.needs.generation = route->info.generation;
	call.request.needs.set = needs;
	if (call_daemon(process, &call))
		return false;
	if (needs & NEED_BYTE_RING)
		route->cq.ring.bytes = mapping_get(process, call.reply.byte_ring);
	return route->cq.ring.bytes || !(needs & NEED_BYTE_RING);
}

void routes_free(struct qp *qp)
{
	for (uint32_t i = 0; qp->routes && i < qp->rings.shape.routes; i++)
		release(qp->queues.object.process, &qp->routes[i]);
	free(qp->routes);
	qp->routes = qp->recent = NULL;
}
