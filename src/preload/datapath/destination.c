#include "preload/datapath/destination.h"

#include <stdlib.h>
#include <string.h>

#include "ipc/cqe.h"
#include "preload/objects/mapping.h"

enum {
	UD_WAYS = 4, /* the places in the table that one destination can have */
	UD_POSTS_PER_RETRY = 64,
};

static void release(struct process *process, struct destination *destination)
{
	if (destination->peer)
		peer_put(process, destination->peer);
	mapping_put(process, destination->keys);
	mapping_put(process, destination->locks);
	mapping_put(process, destination->cq.ring.shared);
	mapping_put(process, destination->cq.ring.bytes);
	mapping_put(process, destination->rq.shared);
	destination->peer = NULL;
	destination->keys = NULL;
	destination->locks = NULL;
	destination->cq.ring = (struct cq_ring){ 0 };
	destination->rq.shared = NULL;
	destination->asked_for_mem_fd = destination->has_mem_fd = false;
}

static void adopt(struct process *process, struct destination *destination)
{
	const struct destination_info *info = &destination->info;
	void *cq, *rq;

	destination->keys = mapping_get(process, (struct shm_ref){ info->keys });
	destination->locks = mapping_get(process, (struct shm_ref){ info->locks });
	if (!destination->keys || !destination->locks)
		return;
	destination->peer = peer_get(process, info);
	if (destination->peer && info->mem_fd_withdrawn)
		peer_drop_mem_fd(process, destination->peer);
	if (!destination->peer || !info->rq_shape.slots)
		return;
	cq = mapping_get(process, info->cq);
	rq = mapping_get(process, info->rq);
	if (cq && rq) {
		destination->cq = cq_producer(cq_view(cq, info->cq_capacity));
		destination->rq = rq_view(rq, info->rq_shape);
		if (info->byte_ring.segment)
			destination->cq.ring.bytes = mapping_get(process, info->byte_ring);
	} else {
		mapping_put(process, cq);
		mapping_put(process, rq);
	}
}

COLD static void fetch(struct qp *qp, struct destination *destination)
{
	struct process *process = qp->queues.object.process;
	struct destination old = *destination;
	struct call call;

	call_init(&call, VERBS_DESTINATION, qp->queues.object.id, 0);
	call.request.destination.index = destination - qp->destinations;
	call.request.destination.qpn = destination->qpn;
	memcpy(&call.request.destination.av, &destination->av, sizeof(destination->av));
	*destination = (struct destination){
		.gate = &qp->rings.shared->gates[call.request.destination.index],
		.named = true,
		.qpn = old.qpn,
		.posts_until_retry = UD_POSTS_PER_RETRY,
	};
	memcpy(&destination->av, &old.av, sizeof(destination->av));
	destination->info.generation = destination->gate->generation;
	if (!call_daemon(process, &call))
		destination->info = call.reply.destination;
	destination->source = cqe_source(qp->ibv.qp_num, &destination->info.address);
	if (destination->info.peer)
		adopt(process, destination);
	/* Only now, so that a peer that stays the same keeps its mappings and its mem_fd. */
	release(process, &old);
}

static struct destination *datagram_destination(struct qp *qp, const struct send_wqe *wqe)
{
	const struct ibv_ah_attr *av = &wqe->ud.av;
	uint32_t hash =
		(wqe->ud.qpn + (av->dlid << 12) + (av->grh.dgid.raw[15] << 20)) * 0x9e3779b1U;
	uint32_t home = (hash >> 24) % UD_GATES;
	struct destination *destination = NULL;

	for (uint32_t i = 0; i < UD_WAYS; i++) {
		destination = &qp->destinations[(home + i) % UD_GATES];
		if (!destination->named)
			break;
		if (!destination_leads_to(destination, av, wqe->ud.qpn))
			continue;
		if (!destination_is_usable(destination) &&
		    (destination->peer || !destination->posts_until_retry--))
			fetch(qp, destination);
		return destination;
	}
	if (destination->named)
		destination = &qp->destinations[(home + qp->posted % UD_WAYS) % UD_GATES];
	destination->qpn = wqe->ud.qpn;
	memcpy(&destination->av, av, sizeof(*av));
	fetch(qp, destination);
	return destination;
}

struct destination *destination_find(struct qp *qp, const struct send_wqe *wqe)
{
	struct destination *destination = qp->destinations;
	uint32_t generation;

	if (qp->ibv.qp_type != IBV_QPT_UD && destination && destination_is_usable(destination))
		return destination;
	if (!qp->rings.shape.gates)
		return NULL;
	if (!destination)
		destination = qp->destinations =
			calloc(qp->rings.shape.gates, sizeof(*destination));
	if (!destination)
		return NULL;
	if (qp->ibv.qp_type == IBV_QPT_UD) {
		destination = datagram_destination(qp, wqe);
	} else {
		generation = qp->rings.shared->gates[0].generation;
		if ((generation & 1) &&
		    (destination->peer || generation != destination->info.generation))
			fetch(qp, destination);
	}
	qp->recent = destination;
	return destination_is_usable(destination) ? destination : NULL;
}

bool destination_has_mem_fd(struct qp *qp, struct destination *destination)
{
	if (!destination->asked_for_mem_fd) {
		destination->asked_for_mem_fd = true;
		pthread_mutex_lock(&destination->peer->lock);
		if (!destination->peer->mem_fd.inode)
			peer_fetch_mem_fd(qp->queues.object.process, destination->peer);
		destination->has_mem_fd = destination->peer->mem_fd.inode;
		pthread_mutex_unlock(&destination->peer->lock);
	}
	return destination->has_mem_fd;
}

bool destination_borrows_mem_fd(struct destination *destination)
{
	if (!destination->has_mem_fd) {
		pthread_mutex_lock(&destination->peer->lock);
		destination->asked_for_mem_fd = destination->has_mem_fd =
			destination->peer->mem_fd.inode;
		pthread_mutex_unlock(&destination->peer->lock);
	}
	return destination->has_mem_fd;
}

bool destination_request(struct qp *qp, struct destination *destination, unsigned int needs)
{
	struct process *process = qp->queues.object.process;
	struct call call;

	call_init(&call, VERBS_DESTINATION_NEEDS, qp->queues.object.id, 0);
	call.request.needs.index = destination - qp->destinations;
	call.request.needs.generation = destination->info.generation;
	call.request.needs.set = needs;
	if (call_daemon(process, &call))
		return false;
	if (needs & NEED_BYTE_RING)
		destination->cq.ring.bytes = mapping_get(process, call.reply.byte_ring);
	return destination->cq.ring.bytes || !(needs & NEED_BYTE_RING);
}

void destinations_free(struct qp *qp)
{
	for (uint32_t i = 0; qp->destinations && i < qp->rings.shape.gates; i++)
		release(qp->queues.object.process, &qp->destinations[i]);
	free(qp->destinations);
	qp->destinations = qp->recent = NULL;
}
