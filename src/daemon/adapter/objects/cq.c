#include "daemon/adapter/objects/cq.h"
#include "daemon/adapter/objects/qp.h"

/*
 * The load of `notify` pairs with the compare-and-swap in cq_fire(), so an entry is visible before
 * its event is sent. Posters compare `delivered` with `notify`, and ring while the two differ.
 */
void cq_deliver(struct cq *cq)
{
	uint32_t fired = cq->ring.shared->notify & ~CQ_ARM_MASK;
	uint32_t due = (fired - cq->delivered) / CQ_FIRED_ONCE;

	if (!due)
		return;
	cq->ring.shared->delivered = cq->delivered = fired;
	if (cq->channel)
		event_socket_send(cq->channel->events, &cq->notified,
				  (struct event_record){ cq->object.cookie }, due);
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
