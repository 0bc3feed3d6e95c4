#include "preload/datapath/deferred.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "ipc/landing.h"
#include "preload/datapath/copy.h"
#include "preload/datapath/poll.h"
#include "preload/objects/mapping.h"

int cq_sync_with_daemon(struct cq *cq)
{
	struct call call;

	call_init(&call, VERBS_SYNC_CQ, cq->object.id, 0);
	return call_daemon(cq->object.process, &call);
}

/*
 * Writes through `mem_fd`, which fails safely on an unmapped buffer; if that is negative, by plain
 * stores.
 */
static void scatter(const struct cqe *cqe, const struct receive_queue *rq, const uint8_t *from,
		    int mem_fd)
{
	struct ibv_sge pieces[LIMIT_SGE];
	unsigned int count =
		landing_pieces(&rq->ring, cqe->wqe, cqe_skip(cqe), cqe_payload_length(cqe), pieces);

	for (const struct ibv_sge *piece = pieces; piece < pieces + count; from += piece++->length)
		if (mem_fd >= 0)
			syscall(SYS_pwrite64, mem_fd, from, piece->length, piece->addr);
		else
			copy_from_peer((void *)piece->addr, from, piece->length);
}

ALWAYS_INLINE void copy_payload(const struct cq *cq, const struct cqe *cqe,
				const struct receive_queue *rq)
{
	const struct recv_wqe *wqe = rq_wqe(&rq->ring, cqe->wqe);
	const uint8_t *from = cqe_payload(&cq->ring, cqe);

	if (!from)
		return;
	if (wqe->num_sge && wqe->sge[0].length >= cqe->byte_len)
		copy_from_peer((void *)(wqe->sge[0].addr + cqe_skip(cqe)), from,
			       cqe_payload_length(cqe));
	else
		scatter(cqe, rq, from, -1);
}

/* False if the payload is out of reach, as it is when the byte ring cannot be mapped. */
ALWAYS_INLINE bool reach_payload(struct cq *cq, const struct cqe *cqe)
{
	if (!(cqe_flags(cqe) & CQE_IN_RING) || cq->ring.bytes)
		return true;
	cq->ring.bytes = mapping_get(cq->object.process, cq->ring.shared->byte_ring);
	return cq->ring.bytes;
}

/*
 * Tells the daemon how far the consumer is, and returns whether the daemon is keeping out of the
 * CQ. The exchange orders `copier`, and any copy before it, before the load. It pairs with the
 * daemon, which sets `daemon_lands` and then reads `copier`.
 */
ALWAYS_INLINE bool announce(struct cq_shared *shared, uint32_t copier)
{
	atomic_exchange(&shared->copier, copier);
	return !atomic_load(&shared->daemon_lands);
}

/*
 * Lets senders refill a payload's room while this poll goes on to copy others. The entry's slot
 * stays ours. The release pairs with cq_claim(), as that in cq_publish() does.
 */
static void free_payload(struct cq_shared *shared, uint32_t position, const struct cqe *cqe)
{
	atomic_store_explicit(&shared->head, cq_word(position, cqe->cursor), memory_order_release);
}

void cq_land(struct cq *cq, uint32_t position, const struct receive_queue *rq)
{
	const struct cqe *cqe = &cq_slot(&cq->ring, position)->cqe;
	struct cq_shared *shared = cq->ring.shared;

	if (reach_payload(cq, cqe) && announce(shared, COPIER_AT | cq_position(position))) {
		/* This reads the flags again, which the daemon clears when it lands a payload. */
		copy_payload(cq, cqe, rq);
		if (announce(shared, COPIER_BEFORE | cq_position(position + 1))) {
			if (cqe->byte_len >= COPY_LONG)
				free_payload(shared, position, cqe);
			return;
		}
	} else {
		/* A daemon that sees this in time need not overtake us. */
		announce(shared, COPIER_BEFORE | cq_position(position));
	}
	/* The program may not have the buffer while the daemon can still write to it. */
	if (cq_sync_with_daemon(cq))
		copy_payload(cq, cqe, rq);
}

/* With the daemon gone. */
static void land_alone(struct cq *cq)
{
	int mem_fd = session_open_memory();

	for (uint32_t i = 0; i <= cq->ring.mask; i++) {
		struct cqe *cqe = cq_entry(&cq->ring, cq->position + i);
		const struct receive_queue *rq = cqe ? cqe_receive_queue(cq, cqe) : NULL;

		if (!rq || !(cqe->flags & CQE_DEFERRED))
			continue;
		if (reach_payload(cq, cqe) && cqe_payload(&cq->ring, cqe))
			scatter(cqe, rq, cqe_payload(&cq->ring, cqe), mem_fd);
		cqe->flags &= ~CQE_DEFERRED;
	}
	if (mem_fd >= 0)
		syscall(SYS_close, mem_fd);
}

void cq_await_landing(struct cq *cq)
{
	bool clear = deferral_state(cq->object.process->page->deferral) == DEFERRAL_CLOSED &&
		     !(cq_fix_tail(cq->ring.shared) & CQ_LOCKED);

	if (!clear && cq_sync_with_daemon(cq))
		land_alone(cq);
}
