/* Making, resizing and destroying CQs. */
#include <errno.h>

#include "daemon/adapter/engine/completion.h"
#include "daemon/adapter/objects/event_pipe.h"
#include "daemon/adapter/shortcut/cq_lock.h"
#include "daemon/adapter/shortcut/gate.h"
#include "daemon/adapter/shortcut/landing.h"
#include "daemon/adapter/shortcut/shortcut.h"
#include "daemon/adapter/verbs/handlers.h"
#include "ipc/ticket.h"

enum {
	HARDWARE_CQE_BYTES = 64,
};

static uint64_t pinned_for(uint32_t capacity)
{
	return pages_spanned(0, (uint64_t)capacity * HARDWARE_CQE_BYTES);
}

static int check_entries(struct verb *verb, uint32_t entries)
{
	uint32_t most = verb_profile(verb)->limits.cqe;

	if (entries < 1 || entries > most)
		return verb_refuse(verb_past_limit(verb), EINVAL,
				   "cqe is %d; it must be from 1 to %u", (int)entries, most);
	return 0;
}

static uint32_t capacity_for(const struct verb *verb, uint32_t entries)
{
	return verb_queue_size(verb, entries, cq_capacity, verb_profile(verb)->limits.cqe);
}

static void adopt_ring(struct verb *verb, struct cq *cq, struct block *block, uint32_t capacity)
{
	cq_set_ring(cq, block, capacity);
	object_pin(&cq->object, pinned_for(capacity));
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
	int error;

	if (check_entries(verb, request->cq.entries))
		return -EINVAL;
	if (request->cq.timestamps && !verb_profile(verb)->features.timestamps)
		return verb_lacks(verb, "timestamps");
	if ((request->cq.channel && !channel) || (request->cq.parent_domain && !domain))
		return verb_refuse(verb, EINVAL, "the channel or the domain is another context's");
	capacity = capacity_for(verb, request->cq.entries);
	error = verb_check_pinning(verb, pinned_for(capacity));
	if (error)
		return error;
	block = verb_new_block(verb, BLOCK_CQ, cq_size(capacity));
	cq = block ? verb_new_object(verb, OBJECT_CQ, sizeof(*cq)) : NULL;
	if (!cq) {
		block_put(block);
		return -ENOMEM;
	}
	cq->number = ++verb->object->adapter->last_cqn;
	cq->channel = channel;
	cq->timestamps = request->cq.timestamps;
	cq->ignore_overrun = request->cq.ignore_overrun;
	shortcut_add_cq(cq);
	object_hold(&cq->object, channel);
	object_hold(&cq->object, domain);
	adopt_ring(verb, cq, block, capacity);
	return 0;
}

void cq_take_down(struct object *object)
{
	struct cq *cq = (struct cq *)object;

	task_cancel(&cq->fail_qps);
	event_pipe_end_tickets(cq);
	shortcut_remove_cq(cq);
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
	to->shared->armed_at = from->shared->armed_at;
	to->shared->notify = from->shared->notify;
	to->shared->delivered = firings_in(from->shared->delivered);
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
	capacity = capacity_for(verb, verb->request.entries);
	error = verb_check_pinning(verb, pinned_for(capacity));
	if (error)
		return error;
	gates_close_to_cq(cq);
	landing_sync(cq);
	cq_lock(cq);
	span = cq_span(cq);
	if (cq_count_entries(cq, span) > verb->request.entries)
		error = verb_refuse(verb, EINVAL, "the CQ holds more than %u completions",
				    verb->request.entries);
	else if (!(block = verb_new_block(verb, BLOCK_CQ, cq_size(capacity))))
		error = -ENOMEM;
	if (block) {
		struct cq_ring ring = cq_view(block->memory, capacity);

		event_pipe_end_tickets(cq);
		move_entries(cq, &ring, span);
		cq_abandon_ring(cq);
		adopt_ring(verb, cq, block, capacity);
	}
	cq_unlock(cq);
	return error;
}
