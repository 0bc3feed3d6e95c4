#include "daemon/adapter/engine/completion.h"
#include "daemon/adapter/engine/engine.h"
#include "daemon/adapter/engine/failure.h"
#include "daemon/adapter/memory/memory.h"
#include "daemon/adapter/shortcut/cq_lock.h"

struct completion {
	struct cq *cq;
	struct cqe cqe;
};

static void fail_qps(struct task *task)
{
	struct cq *cq = container_of(task, struct cq, fail_qps);
	g_autofree char *why = g_strdup_printf("its CQ %u has overrun", cq->number);

	for (GList *link = cq->object.context->objects[OBJECT_QP].head; link; link = link->next) {
		struct qp *qp = link->data;

		if (qp->send_cq == cq || qp->recv_cq == cq)
			qp_fail(qp, "cq_overrun", why);
	}
	engines_drain(cq->object.adapter->all);
}

uint32_t cq_count_entries(const struct cq *cq, uint32_t span)
{
	uint32_t count = 0;

	for (uint32_t i = 1; i <= span; i++)
		count += cq_entry(&cq->ring, cq->position - i) != NULL;
	return count;
}

uint32_t cq_span(const struct cq *cq)
{
	uint32_t span = cq_distance(cq->ring.shared->head, cq->position);

	return MIN(span, cq->ring.mask + 1);
}

void cq_overrun(struct cq *cq, const char *why)
{
	if (!cq->overrun) {
		cq->overrun = true;
		object_raise(&cq->object, IBV_EVENT_CQ_ERR);
		TRACE(cq->object.adapter->all, cq_overrun, cq, why);
		task_init(&cq->fail_qps, cq->object.adapter->all->loop, fail_qps);
	}
	task_schedule(&cq->fail_qps);
}

/*
 * With the lock held: whether an entry fits. Moves the tail past any void slots, which take up room
 * in the ring but do not count towards the CQ's capacity.
 */
static bool make_room(struct cq *cq)
{
	uint32_t span = cq_span(cq);

	if (span >= cq->ring.capacity &&
	    (span > cq->ring.mask || cq_count_entries(cq, span) >= cq->ring.capacity))
		return false;
	for (; span <= cq->ring.mask && cq_slot_is_void(cq, cq->position); span++) {
		cq_slot(&cq->ring, cq->position)->word = slot_word(cq->position, SLOT_VOID);
		cq->position = cq_position(cq->position + 1);
	}
	return span <= cq->ring.mask;
}

/* With the lock held. */
static void push(struct cq *cq, struct cqe cqe)
{
	if (!cq->overrun && make_room(cq)) {
		struct cq_slot *slot = cq_slot(&cq->ring, cq->position);

		cqe.cursor = cq->cursor;
		cqe.timestamp = cq->timestamps ? adapter_clock() : 0;
		slot->cqe = cqe;
		/*
		 * Orders the entry before the word, and pairs with cq_kind_at(). It is sequentially
		 * consistent, as is the load in cq_fire(), which pairs with arm().
		 */
		slot->word = slot_word(cq->position, SLOT_FULL);
		cq_fire(cq->ring.shared, cqe_is_solicited(&cqe),
			cq_locked_by(cq->position, POSTER_DAEMON));
		cq->position = cq_position(cq->position + 1);
	} else if (cq->ignore_overrun && !cq->overrun) {
		TRACE(cq->object.adapter->all, completion_lost, cq, cqe.qpn);
	} else {
		cq_overrun(cq, "a completion came while it was full");
	}
}

void completions_start(struct engines *engines)
{
	engines->completions = g_array_new(false, false, sizeof(struct completion));
}

void completions_release(struct adapters *adapters)
{
	GArray *waiting = adapters->engines->completions;
	const struct completion *all = (const struct completion *)waiting->data;

	memory_land_batch(adapters);
	for (unsigned int i = 0; i < waiting->len;) {
		struct cq *cq = all[i].cq;

		cq_lock(cq);
		for (; i < waiting->len && all[i].cq == cq; i++)
			push(cq, all[i].cqe);
		cq_unlock(cq);
	}
	g_array_set_size(waiting, 0);
}

void cq_push(struct cq *cq, struct cqe cqe)
{
	struct adapters *adapters = cq->object.adapter->all;

	g_array_append_vals(adapters->engines->completions, &(struct completion){ cq, cqe }, 1);
	if (!memory_has_batch(adapters))
		completions_release(adapters);
}
