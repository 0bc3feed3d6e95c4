#include "preload/datapath/poll.h"

#include <sys/param.h>

#include "preload/datapath/arm_check.h"
#include "preload/datapath/completion_fields.h"
#include "preload/datapath/deferred.h"
#include "preload/datapath/orphan.h"
#include "preload/datapath/wait.h"

static inline struct queues *cqe_queues(const struct cq *cq, const struct cqe *cqe)
{
	/* Acquire: pairs with queues_list(). */
	return atomic_load_explicit(&cq->object.process->queues[cqe->queue % LIMIT_OBJECTS],
				    memory_order_acquire);
}

ALWAYS_INLINE struct receive_queue *outstanding(const struct cq *cq, const struct cqe *cqe)
{
	struct queues *queues = cqe_queues(cq, cqe);

	/* The acquire orders our reads of the WQE after its post, and pairs with post_one(). */
	if (!queues || cqe->wqe >= queues->rq.ring.shape.slots ||
	    !atomic_load_explicit(&queues->rq.busy[cqe->wqe], memory_order_acquire))
		return NULL;
	return &queues->rq;
}

struct receive_queue *cqe_receive_queue(const struct cq *cq, const struct cqe *cqe)
{
	return outstanding(cq, cqe);
}

/* False for an entry whose request is not outstanding: with the daemon gone it has been flushed. */
ALWAYS_INLINE bool complete(struct cq *cq, uint32_t position, struct ibv_wc *wc)
{
	const struct cqe *cqe = &cq_slot(&cq->ring, position)->cqe;

	if (cqe_flags(cqe) & CQE_RECEIVE) {
		struct receive_queue *rq = outstanding(cq, cqe);

		if (!rq)
			return false;
		if (cqe_is_deferred(cqe))
			cq_land(cq, position, rq);
		wc->wr_id = rq_wqe(&rq->ring, cqe->wqe)->wr_id;
		/* Release: we have read the WQE before find_slot() can give its slot away. */
		atomic_store_explicit(&rq->busy[cqe->wqe], 0, memory_order_release);
	} else {
		struct queues *queues = cqe_queues(cq, cqe);

		if (!queues)
			return false;
		wc->wr_id = cqe->wr_id;
		/* Release: the request is over before send_room() counts its slot as free. */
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
	return true;
}

ALWAYS_INLINE bool take(struct cq *cq, struct ibv_wc *wc, uint64_t *timestamp)
{
	enum slot_kind kind;

	while ((kind = cq_kind_at(&cq->ring, cq->position))) {
		uint32_t position = cq->position++;
		const struct cqe *cqe = &cq_slot(&cq->ring, position)->cqe;

		if (kind != SLOT_FULL)
			continue;
		cq->cursor = cqe->cursor;
		*timestamp = cqe->timestamp;
		if (complete(cq, position, wc))
			return true;
	}
	return false;
}

void cq_publish(struct cq *cq)
{
	/* Release: we have read the entries and payloads before cq_claim() can reuse their room. */
	atomic_store_explicit(&cq->ring.shared->head, cq_word(cq->position, cq->cursor),
			      memory_order_release);
	/* Release: orders the head before this. The daemon reads this and then the head. */
	atomic_store_explicit(&cq->ring.shared->copier, 0, memory_order_release);
}

int cq_take(struct cq *cq, int count, struct ibv_wc *wc, uint64_t *timestamp)
{
	uint32_t start = cq->position;
	int taken = 0;

	while (taken < count && take(cq, &wc[taken], timestamp))
		taken++;
	if (cq->position != start)
		cq_publish(cq);
	if (cq->armed_over_entries && !cq_kind_at(&cq->ring, cq->position))
		cq->armed_over_entries = cq->sleeps_on_entries = false;
	return taken;
}

COLD static void check_empty_poll(struct cq *cq)
{
	struct process *process = cq->object.process;
	struct call call;

	arm_check_found_empty(cq);
	if (!atomic_exchange(&process->holding, false))
		return;
	call_init(&call, VERBS_IDLE, NO_OBJECT, 0);
	call_daemon(process, &call);
}

ALWAYS_INLINE int look(struct cq *cq, uint32_t alert, int count, struct ibv_wc *wc,
		       uint64_t *timestamp)
{
	if (alert & ALERT_DEAD)
		return orphan_poll(cq, count, wc, timestamp);

	bool locked = lock_if_threaded(&cq->lock);
	int taken = cq_kind_at(&cq->ring, cq->position) ? cq_take(cq, count, wc, timestamp) : 0;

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
	alert = process_alert(process);
	if (alert == ALERT_ASK && ask_daemon(&cq->object, "ibv_poll_cq", site))
		return -errno;
	taken = look(cq, alert, count, wc, timestamp);
	if (!taken && poll_was_empty(process->cpus, process->id))
		taken = look(cq, alert, count, wc, timestamp);
	if (taken)
		empty_polls = 0;
	else if (process->checked)
		check_empty_poll(cq);
	return taken;
}

static int poll_every_field(struct cq *cq, int count, struct ibv_wc *wc, uint64_t *timestamp,
			    uintptr_t site)
{
	return poll_any(cq, count, wc, timestamp, site);
}

/* One poll, in which the program gets each completion as the profile's adapter would give it. */
static int poll_defined_fields(struct cq *cq, int count, struct ibv_wc *wc, uint64_t *timestamp,
			       uintptr_t site)
{
	enum {
		BATCH = 32
	};
	struct ibv_wc whole[BATCH];
	int taken = poll_any(cq, MIN(count, BATCH), whole, timestamp, site);
	int total = 0;

	if (taken < 0)
		return taken;
	for (;;) {
		for (int i = 0; i < taken; i++)
			completion_present(&process_profile(cq->object.process)->behaviour,
					   &whole[i], &wc[total++]);
		if (taken < BATCH)
			return total;
		taken = look(cq, process_alert(cq->object.process), MIN(count - total, BATCH),
			     whole, timestamp);
	}
}

static int poll_cq(struct ibv_cq *cq, int count, struct ibv_wc *wc)
{
	uint64_t timestamp;

	return poll_any(cq_of(cq), count, wc, &timestamp, CALL_SITE);
}

static int poll_cq_defined_fields(struct ibv_cq *cq, int count, struct ibv_wc *wc)
{
	uint64_t timestamp;

	return poll_defined_fields(cq_of(cq), count, wc, &timestamp, CALL_SITE);
}

struct poller poller_for(const struct profile *profile)
{
	if (profile->behaviour.undefined_fields == UNDEFINED_FILLED)
		return (struct poller){ poll_cq, poll_every_field };
	return (struct poller){ poll_cq_defined_fields, poll_defined_fields };
}
