#include "preload/datapath/destination.h"

#include <stdlib.h>
#include <string.h>

#include "ipc/cqe.h"
#include "preload/datapath/destination_table.h"
#include "preload/objects/event_pipe.h"
#include "preload/objects/mapping.h"

enum {
	POSTS_PER_RETRY = 64,
};

static void release(struct process *process, struct destination *destination)
{
	if (destination->peer)
		peer_put(process, destination->peer);
	mapping_put(process, destination->keeper);
	mapping_put(process, destination->keys);
	mapping_put(process, destination->locks);
	mapping_put(process, destination->cq.ring.shared);
	mapping_put(process, destination->cq.ring.bytes);
	mapping_put(process, destination->rq.shared);
	event_pipe_put(process, destination->pipe);
	destination->pipe = NULL;
	destination->peer = NULL;
	destination->keeper = NULL;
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
	if (info->keeper_page.segment)
		destination->keeper = mapping_get(process, info->keeper_page);
	if (!destination->keys || !destination->locks ||
	    (info->keeper_page.segment && !destination->keeper))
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

/* `table` is where the daemon says that the QP's struct gate_table is, if it has said so. */
static struct gate_shared *find_gate(struct qp *qp, uint32_t index, struct shm_ref table)
{
	struct destination_table *destinations = qp->destinations;

	if (!destinations)
		return &qp->rings.shared->gate;
	if (!destinations->gates && table.segment)
		destinations->gates = mapping_get(qp->queues.object.process, table);
	return destinations->gates ? &destinations->gates->gates[index] : NULL;
}

COLD static void fetch(struct qp *qp, struct destination *destination)
{
	struct process *process = qp->queues.object.process;
	struct destination old = *destination;
	struct call call;

	call_init(&call, VERBS_DESTINATION, qp->queues.object.id, 0);
	call.request.destination.index = old.index;
	call.request.destination.number = destination->name.number;
	memcpy(&call.request.destination.av, &destination->name.av, sizeof(old.name.av));
	*destination = (struct destination){
		.same_bucket = old.same_bucket,
		.index = old.index,
		.posts_until_retry = POSTS_PER_RETRY,
	};
	memcpy(&destination->name, &old.name, sizeof(old.name));
	destination->info.generation = old.gate ? old.gate->generation : 0;
	if (!call_daemon(process, &call))
		destination->info = call.reply.destination;
	destination->gate = find_gate(qp, old.index, destination->info.gate_table);
	destination->source = cqe_source(qp->ibv.qp_num, &destination->info.address);
	if (destination->gate && destination->info.peer)
		adopt(process, destination);
	/* Only now, so that a peer that stays the same keeps its mappings and its mem_fd. */
	release(process, &old);
}

/* For one that is not usable. The daemon opens a connected QP's gates by itself, once they exist.
 */
static bool is_worth_fetching(const struct qp *qp, struct destination *destination)
{
	uint32_t generation;

	if (qp->ibv.qp_type == IBV_QPT_UD || !destination->gate)
		return destination->peer || !destination->posts_until_retry--;
	generation = destination->gate->generation;
	return (generation & 1) &&
	       (destination->peer || generation != destination->info.generation);
}

static struct destination *only_destination(struct qp *qp)
{
	if (!qp->recent && (qp->recent = calloc(1, sizeof(*qp->recent))))
		qp->recent->gate = &qp->rings.shared->gate;
	return qp->recent;
}

static struct destination *named_destination(struct qp *qp, const struct send_wqe *wqe)
{
	bool datagram = qp->ibv.qp_type == IBV_QPT_UD;
	uint32_t number = datagram ? wqe->ud.qpn : wqe->remote_srqn;
	const struct ibv_ah_attr *av = datagram ? &wqe->ud.av : &no_address;
	struct destination *destination;

	if (!qp->destinations && !(qp->destinations = calloc(1, sizeof(*qp->destinations))))
		return NULL;
	destination = destination_table_find(qp->destinations, number, av);
	if (!destination && (destination = destination_table_add(qp->destinations, number, av)))
		fetch(qp, destination);
	return destination;
}

struct destination *destination_find(struct qp *qp, const struct send_wqe *wqe)
{
	struct destination *destination;

	if (!qp->rings.shape.gates)
		return NULL;
	destination =
		qp->rings.shape.gates == 1 ? only_destination(qp) : named_destination(qp, wqe);
	if (!destination)
		return NULL;
	if (!destination_is_usable(destination)) {
		if (is_worth_fetching(qp, destination))
			fetch(qp, destination);
		if (!destination_is_usable(destination))
			return NULL;
	}
	destination_turn_to(qp, destination);
	return destination;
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
	call.request.needs.index = destination->index;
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
	struct process *process = qp->queues.object.process;
	struct destination_table *table = qp->destinations;

	if (table) {
		for (uint32_t i = 0; i < table->count; i++)
			release(process, table->all[i]);
		mapping_put(process, table->gates);
		destination_table_free(table);
	} else if (qp->recent) {
		release(process, qp->recent);
		free(qp->recent);
	}
	qp->destinations = NULL;
	qp->recent = NULL;
}
