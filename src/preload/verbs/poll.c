/* The consumer's end of a CQ. */
#include <string.h>
#include <sys/param.h>

#include "preload/verbs/copy.h"
#include "preload/verbs/patience.h"
#include "preload/verbs/queues.h"

static inline struct queues *cqe_queues(const struct cq *cq, const struct cqe *cqe)
{
	return atomic_load_explicit(&cq->object.process->queues[cqe->queue % LIMIT_HANDLES],
				    memory_order_acquire);
}

ALWAYS_INLINE struct receive_queue *outstanding(const struct cq *cq, const struct cqe *cqe)
{
	struct queues *queues = cqe_queues(cq, cqe);

	if (!queues || cqe->wqe >= queues->rq.ring.shape.slots ||
	    !atomic_load_explicit(&queues->rq.busy[cqe->wqe], memory_order_acquire))
		return NULL;
	return &queues->rq;
}

struct receive_queue *cqe_receive_queue(const struct cq *cq, const struct cqe *cqe)
{
	return outstanding(cq, cqe);
}

ALWAYS_INLINE void
scatter(const struct cq *cq, const struct cqe *cqe, const struct receive_queue *rq,
	void (*copy)(uint64_t to, const void *from, size_t length, void *context), void *context)
{
	const struct recv_wqe *wqe = rq_wqe(&rq->ring, cqe->wqe);
	uint32_t count = MIN(wqe->num_sge, rq->ring.shape.max_sge);
	uint32_t skip = cqe->flags & CQE_NO_GRH ? GRH_SIZE : 0;
	uint32_t left = cqe->byte_len - skip;
	const uint8_t *from = cqe->payload;

	if (cqe->flags & CQE_IN_RING)
		from = cq_payload(&cq->ring, cqe->cursor, left);
	else if (left > CQ_SLOT_PAYLOAD)
		return;
	if (from && count && wqe->sge[0].length >= cqe->byte_len) {
		copy(wqe->sge[0].addr + skip, from, left, context);
		return;
	}
	for (uint32_t i = 0; from && left && i < count; i++) {
		uint32_t skipped = MIN(skip, wqe->sge[i].length);
		uint32_t length = MIN(left, wqe->sge[i].length - skipped);

		if (length)
			copy(wqe->sge[i].addr + skipped, from, length, context);
		skip -= skipped;
		from += length;
		left -= length;
	}
}

void cqe_land(const struct cq *cq, const struct cqe *cqe, const struct receive_queue *rq,
	      void (*copy)(uint64_t to, const void *from, size_t length, void *context),
	      void *context)
{
	scatter(cq, cqe, rq, copy, context);
}

static inline void copy_plainly(uint64_t to, const void *from, size_t length, void *context)
{
	copy_bytes((void *)to, from, length);
}

/* False for an entry whose request is not outstanding: with the daemon gone it has been flushed. */
ALWAYS_INLINE bool complete(struct cq *cq, const struct cqe *cqe, struct ibv_wc *wc)
{
	if (cqe->flags & CQE_RECEIVE) {
		struct receive_queue *rq = outstanding(cq, cqe);

		if (!rq)
			return false;
		if (cqe->flags & (CQE_IN_SLOT | CQE_IN_RING))
			scatter(cq, cqe, rq, copy_plainly, NULL);
		wc->wr_id = rq_wqe(&rq->ring, cqe->wqe)->wr_id;
		atomic_store_explicit(&rq->busy[cqe->wqe], 0, memory_order_release);
	} else {
		struct queues *queues = cqe_queues(cq, cqe);

		if (!queues)
			return false;
		wc->wr_id = cqe->wr_id;
		atomic_store_explicit(&queues->retired, cqe->ordinal + 1, memory_order_release);
	}
	wc->status = cqe->status;
	wc->opcode = cqe->opcode;
	wc->vendor_err = cqe->vendor_err;
	wc->byte_len = cqe->byte_len;
	wc->imm_data = cqe->imm;
	wc->qp_num = cqe->qpn;
	wc->src_qp = cqe->source & 0xffffff;
	wc->wc_flags = cqe->wc_flags;
	wc->pkey_index = 0;
	wc->slid = cqe->slid;
	wc->sl = cqe->source >> 24;
	wc->dlid_path_bits = cqe->path_bits;
	if (cqe->flags & CQE_BY_ENGINE)
		expect_engine();
	return true;
}

/* The kind of the slot at the consumer's position, or 0 if nothing has been pushed there. */
static inline uint32_t next_kind(const struct cq *cq)
{
	uint32_t word = atomic_load(&cq_slot(&cq->ring, cq->position)->word);

	return word >> 2 == cq_position(cq->position) ? word & 3 : 0;
}

bool cq_has_entry(const struct cq *cq)
{
	return next_kind(cq);
}

ALWAYS_INLINE bool take(struct cq *cq, struct ibv_wc *wc, uint64_t *timestamp)
{
	uint32_t kind;

	while ((kind = next_kind(cq))) {
		const struct cqe *cqe = &cq_slot(&cq->ring, cq->position++)->cqe;

		if (kind != SLOT_FULL)
			continue;
		cq->cursor = cqe->cursor;
		*timestamp = cqe->timestamp;
		if (complete(cq, cqe, wc))
			return true;
	}
	return false;
}

void cq_publish(struct cq *cq)
{
	atomic_store_explicit(&cq->ring.shared->head, cq_word(cq->position, cq->cursor),
			      memory_order_release);
}

int cq_take(struct cq *cq, int count, struct ibv_wc *wc, uint64_t *timestamp)
{
	uint32_t start = cq->position;
	int taken = 0;

	while (taken < count && take(cq, &wc[taken], timestamp))
		taken++;
	if (cq->position != start)
		cq_publish(cq);
	return taken;
}

COLD static void tell_of_waiting(struct process *process)
{
	struct call call;

	call_init(&call, VERBS_IDLE, NO_HANDLE, 0);
	call_daemon(process, &call);
}

ALWAYS_INLINE int look(struct cq *cq, uint32_t alert, int count, struct ibv_wc *wc,
		       uint64_t *timestamp)
{
	if (alert & ALERT_DEAD)
		return orphan_poll(cq, count, wc, timestamp);

	bool locked = lock_if_threaded(&cq->lock);
	int taken = next_kind(cq) ? cq_take(cq, count, wc, timestamp) : 0;

	unlock_if(locked, &cq->lock);
	return taken;
}

ALWAYS_INLINE int poll_any(struct cq *cq, int count, struct ibv_wc *wc, uint64_t *timestamp,
			   uintptr_t site)
{
	struct process *process = cq->object.process;
	uint32_t alert;
	int taken;

	if (process_inherited(process))
		return -refuse_inherited("ibv_poll_cq", site);
	poll_keep_distance();
	alert = process_alert(process);
	if (alert == ALERT_ASK && ask_daemon(process, "ibv_poll_cq", site))
		return -errno;
	taken = look(cq, alert, count, wc, timestamp);
	if (!taken && poll_was_empty())
		taken = look(cq, alert, count, wc, timestamp);
	if (taken)
		poll_was_useful(taken < count);
	else if (process->checked && atomic_exchange(&process->holding, false))
		tell_of_waiting(process);
	return taken;
}

int cq_poll(struct cq *cq, int count, struct ibv_wc *wc, uint64_t *timestamp, uintptr_t site)
{
	return poll_any(cq, count, wc, timestamp, site);
}

static int poll_cq(struct ibv_cq *cq, int count, struct ibv_wc *wc)
{
	uint64_t timestamp;

	return poll_any(cq_of(cq), count, wc, &timestamp, CALL_SITE);
}

void set_poll_ops(struct verbs_context *verbs)
{
	verbs->context.ops.poll_cq = poll_cq;
}
