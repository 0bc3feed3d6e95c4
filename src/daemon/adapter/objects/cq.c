#include "daemon/adapter/objects/cq.h"
#include "daemon/adapter/objects/event_pipe.h"
#include "daemon/adapter/objects/qp.h"
#include "ipc/ticket.h"

void cq_send_events(struct cq *cq, uint32_t count)
{
	if (count && cq->channel)
		event_socket_send(cq->channel->events, &cq->notified,
				  (struct event_record){ cq->object.cookie }, count);
}

/*
 * The load of `notify` pairs with the compare-and-swap in cq_fire(), so an entry is visible before
 * its event is sent.
 */
void cq_deliver(struct cq *cq)
{
	cq_send_events(cq, cq_claim_firings(cq->ring.shared));
	if (cq->ring.shared->delivered & TICKET_UNFINISHED)
		event_pipe_watch(cq);
}

static void show_byte_ring(struct cq *cq)
{
	if (!cq->byte_ring)
		return;
	cq->ring.bytes = cq->byte_ring->memory;
	cq->ring.shared->byte_ring = cq->byte_ring->ref;
}

void cq_set_ring(struct cq *cq, struct block *block, uint32_t capacity)
{
	cq->block = block;
	cq->ring = cq_view(block->memory, capacity);
	cq->ring.shared->id = cq->object.id;
	cq->ring.shared->channel_page = cq->channel ? cq->channel->page_index : 0;
	show_byte_ring(cq);
}

bool cq_make_byte_ring(struct cq *cq)
{
	if (!cq->byte_ring) {
		cq->byte_ring = block_new(cq->object.owner->arena, BLOCK_PLAIN, CQ_BYTE_RING_SIZE);
		show_byte_ring(cq);
	}
	return cq->byte_ring;
}

const struct rq_ring *cqe_receive_ring(const struct cq *cq, const struct cqe *cqe)
{
	struct object *queue =
		cqe->flags & CQE_RECEIVE ? object_at(cq->object.owner, cqe->queue) : NULL;
	const struct rq_ring *ring = NULL;

	if (queue && queue->kind == OBJECT_SRQ)
		ring = &((struct srq *)queue)->ring;
	if (queue && queue->kind == OBJECT_QP)
		ring = &((struct qp *)queue)->rings.rq;
	return ring && ring->shape.slots ? ring : NULL;
}
