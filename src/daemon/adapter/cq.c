/* CQs: making and resizing them, the engine's pushes, and overrun. */
#include <errno.h>

#include "daemon/adapter/explain.h"
#include "daemon/adapter/handlers.h"
#include "daemon/adapter/landing.h"

static void fail_qps(struct task *task)
{
	struct cq *cq = container_of(task, struct cq, fail_qps);
	g_autofree char *why = g_strdup_printf("its CQ %u has overrun", cq->number);

	for (GList *link = cq->object.context->objects[OBJECT_QP].head; link; link = link->next) {
		struct qp *qp = link->data;

		if (qp->send_cq == cq || qp->recv_cq == cq)
			qp_fail(qp, "cq_overrun", why);
	}
	engine_settle();
}

static int check_entries(struct verb *verb, uint32_t entries)
{
	if (entries < 1 || entries > LIMIT_CQE)
		return verb_refuse(verb, EINVAL, "cqe is %d; it must be from 1 to %u", (int)entries,
				   LIMIT_CQE);
	return 0;
}

static void show_byte_ring(struct cq *cq)
{
	if (!cq->byte_ring)
		return;
	cq->ring.bytes = cq->byte_ring->memory;
	cq->ring.shared->byte_ring = cq->byte_ring->ref;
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

static void adopt_ring(struct verb *verb, struct cq *cq, struct block *block, uint32_t capacity)
{
	cq->block = block;
	cq->ring = cq_view(block->memory, capacity);
	show_byte_ring(cq);
	verb->reply.cq.memory = block->ref;
	verb->reply.cq.capacity = capacity;
}

int verb_create_cq(struct verb *verb)
{
	const struct verbs_request *request = &verb->request;
	struct channel *channel = verb_find(verb, request->cq.channel, OBJECT_CHANNEL);
	struct pd *domain = verb_find(verb, request->cq.parent_domain, OBJECT_PD);
	uint32_t capacity;
	struct block *block;
	struct cq *cq;

	if (check_entries(verb, request->cq.entries))
		return -EINVAL;
	if ((request->cq.channel && !channel) || (request->cq.parent_domain && !domain))
		return verb_refuse(verb, EINVAL, "the channel or the domain is another context's");
	capacity = cq_capacity(request->cq.entries);
	block = verb_new_block(verb, BLOCK_CQ, cq_size(capacity));
	cq = block ? object_new(verb, OBJECT_CQ, sizeof(*cq)) : NULL;
	if (!cq) {
		block_put(block);
		return -ENOMEM;
	}
	cq->number = ++verb->owner->adapter->last_cqn;
	cq->channel = channel;
	cq->timestamps = request->cq.timestamps;
	cq->ignore_overrun = request->cq.ignore_overrun;
	cq->fail_qps.run = fail_qps;
	object_hold(&cq->object, channel);
	object_hold(&cq->object, domain);
	adopt_ring(verb, cq, block, capacity);
	return 0;
}

void cq_take_down(struct object *object)
{
	struct cq *cq = (struct cq *)object;

	task_cancel(&cq->fail_qps);
	landing_forget(cq);
	cq_abandon_ring(cq);
	block_put(cq->byte_ring);
}

int verb_sync_cq(struct verb *verb)
{
	struct cq *cq = (struct cq *)verb->object;

	landing_sync(cq);
	cq_lock(cq);
	cq_unlock(cq);
	return 0;
}

/* With the lock held: the entries that have not been polled, up to `span` slots back. */
static uint32_t count_entries(const struct cq *cq, uint32_t span)
{
	uint32_t count = 0;

	for (uint32_t i = 1; i <= span; i++)
		count += cq_entry(&cq->ring, cq->position - i) != NULL;
	return count;
}

static uint32_t span_of(const struct cq *cq)
{
	return cq_distance(cq->ring.shared->head, cq->position);
}

/* The entries close up towards the tail, which keeps its position. Their payloads have landed. */
static void move_entries(const struct cq *cq, const struct cq_ring *to, uint32_t span)
{
	const struct cq_ring *from = &cq->ring;
	uint32_t head = cq->position;

	for (uint32_t i = 1; i <= span; i++) {
		const struct cqe *cqe = cq_entry(from, cq->position - i);

		if (!cqe)
			continue;
		head--;
		cq_slot(to, head)->cqe = *cqe;
		cq_slot(to, head)->word = slot_word(head, SLOT_FULL);
	}
	to->shared->head = cq_word(head, cq_cursor(from->shared->head));
	to->shared->notify = from->shared->notify;
	to->shared->delivered = cq->delivered;
}

/* The process holds off its own posts and polls meanwhile. */
int verb_resize_cq(struct verb *verb)
{
	struct cq *cq = (struct cq *)verb->object;
	struct block *block = NULL;
	uint32_t capacity, span;
	int error = check_entries(verb, verb->request.entries);

	if (error)
		return error;
	for (GList *link = cq->object.context->objects[OBJECT_QP].head; link; link = link->next)
		if (((struct qp *)link->data)->recv_cq == cq)
			gates_close_incoming(link->data);
	landing_sync(cq);
	capacity = cq_capacity(verb->request.entries);
	cq_lock(cq);
	span = MIN(span_of(cq), cq->ring.mask + 1);
	if (count_entries(cq, span) > verb->request.entries)
		error = verb_refuse(verb, EINVAL, "the CQ holds more than %u completions",
				    verb->request.entries);
	else if (!(block = verb_new_block(verb, BLOCK_CQ, cq_size(capacity))))
		error = -ENOMEM;
	if (block) {
		struct cq_ring ring = cq_view(block->memory, capacity);

		move_entries(cq, &ring, span);
		cq_abandon_ring(cq);
		adopt_ring(verb, cq, block, capacity);
	}
	cq_unlock(cq);
	return error;
}

/* The QPs fail in a task, since the engine may be running. */
void cq_overrun(struct cq *cq, const char *why)
{
	if (!cq->overrun) {
		cq->overrun = true;
		object_raise(&cq->object, IBV_EVENT_CQ_ERR);
		explain_overrun(cq, why);
	}
	task_schedule(&cq->fail_qps);
}

static bool make_room(struct cq *cq)
{
	uint32_t span = span_of(cq);

	if (span >= cq->ring.capacity &&
	    (span > cq->ring.mask || count_entries(cq, span) >= cq->ring.capacity))
		return false;
	for (; span <= cq->ring.mask && cq_slot_is_void(cq, cq->position); span++) {
		cq_slot(&cq->ring, cq->position)->word = slot_word(cq->position, SLOT_VOID);
		cq->position = cq_position(cq->position + 1);
	}
	return span <= cq->ring.mask;
}

void cq_push(struct cq *cq, struct cqe cqe)
{
	cq_lock(cq);
	if (!cq->overrun && make_room(cq)) {
		struct cq_slot *slot = cq_slot(&cq->ring, cq->position);

		cqe.cursor = cq->cursor;
		cqe.timestamp = cq->timestamps ? adapter_clock() : 0;
		slot->cqe = cqe;
		slot->word = slot_word(cq->position, SLOT_FULL);
		cq->position = cq_position(cq->position + 1);
		cq_fire(cq->ring.shared, cqe_is_solicited(&cqe));
	} else if (cq->ignore_overrun && !cq->overrun) {
		explain_lost_completion(cq, cqe.qpn);
	} else {
		cq_overrun(cq, "a completion came while it was full");
	}
	cq_unlock(cq);
}
