/* Requests that do not finish, and send queues that stay full. */
#include "daemon/adapter/engine/work.h"
#include "daemon/adapter/objects/cq.h"
#include "daemon/adapter/objects/peer.h"
#include "daemon/diagnose/explain.h"
#include "daemon/diagnose/stalls.h"

/* One RNR wait of this length is a stall by itself. */
#define LONG_RNR_DELAY (400 * MILLISECOND)

static void examine_oldest_request(const struct stall_search *search, struct qp *qp)
{
	const struct qp_notes *notes = qp_notes(qp);
	const struct send_wqe *wqe = work_send_wqe(&qp->transport, 0);
	bool rnr = notes->awaits_receive;
	struct stall stall = {
		.cause = rnr ? "rnr_wait" : "no_answer",
		.subject = qp->object.id,
		.progress = qp->engine->retired,
		.site = wqe->site,
		.qpn = qp_number(qp),
		.urgent = rnr && transport_rnr_delay(notes->rnr_timer) >= LONG_RNR_DELAY,
	};
	struct story story;

	if ((!rnr && !notes->loss) || !stall_begin(&story, search, stall))
		return;
	story_add_request(&story, qp, wqe);
	story_add(&story, " from ");
	story_add_qp(&story, qp);
	explain_add_destination(&story, qp, qp_peer(qp));
	story_add(&story, rnr ? " waits for the peer to post a receive" : " waits for an answer");
	if (rnr) {
		explain_add_rnr_timer(&story, qp);
	} else {
		explain_add_timeout(&story, qp);
		explain_add_loss(&story, qp);
	}
	stall_end(&story, search);
}

static bool has_unpolled_send(const struct qp *qp)
{
	const struct cq_ring *ring = &qp->send_cq->ring;
	uint32_t head = cq_position(ring->shared->head);

	for (uint32_t i = 0; i <= ring->mask && cq_kind_at(ring, head + i); i++) {
		const struct cqe *cqe = cq_entry(ring, head + i);

		if (cqe && cqe->queue == qp->object.id && !(cqe->flags & CQE_RECEIVE))
			return true;
	}
	return false;
}

static void examine_room(const struct stall_search *search, const struct qp *qp)
{
	const struct full_note *note = &qp->rings.shared->full;
	struct stall stall = { "send_queue_full", qp->object.id, note->retired, note->site,
			       qp_number(qp) };
	struct story story;
	uint32_t retired;

	if (!stall.site ||
	    client_read_memory(search->client, note->counter, &retired, sizeof(retired)) ||
	    retired != stall.progress || !stall_begin(&story, search, stall))
		return;
	story_add(&story, "the send queue of ");
	story_add_qp(&story, qp);
	story_add(&story, " stays full (max_send_wr is %u), and a post",
		  qp->rings.shape.send_depth);
	story_add_site(&story, " at ", qp->object.owner, stall.site);
	story_add(&story,
		  " failed with ENOMEM: slots come free only when a completion is polled, and ");
	if (has_unpolled_send(qp))
		story_add(&story, "CQ %u holds one that has not been", qp->send_cq->number);
	else if (work_outstanding(qp))
		story_add(&story, "%u requests have yet to finish", work_outstanding(qp));
	else
		story_add(&story, "none of its requests has IBV_SEND_SIGNALED");
	stall_end(&story, search);
}

void stall_examine_qp(const struct stall_search *search, struct qp *qp)
{
	if (!qp->block || qp_state(qp) < IBV_QPS_RTS)
		return;
	if (qp_state(qp) != IBV_QPS_ERR && work_outstanding(qp))
		examine_oldest_request(search, qp);
	examine_room(search, qp);
}
