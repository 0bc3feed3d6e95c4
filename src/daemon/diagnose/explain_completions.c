/* Explains completions that carry an error. */
#include <inttypes.h>

#include "daemon/adapter/objects/peer.h"
#include "daemon/diagnose/explain.h"

static void count_send_error(const struct qp *qp, enum ibv_wc_status status)
{
	static const struct {
		enum ibv_wc_status status;
		enum hw_counter counter;
	} counters[] = {
		{ IBV_WC_WR_FLUSH_ERR, HW_REQ_CQE_FLUSH_ERROR },
		{ IBV_WC_REM_INV_REQ_ERR, HW_REQ_REMOTE_INVALID_REQUEST },
		{ IBV_WC_REM_ACCESS_ERR, HW_REQ_REMOTE_ACCESS_ERRORS },
		{ IBV_WC_RETRY_EXC_ERR, HW_REQ_TRANSPORT_RETRIES_EXCEEDED },
		{ IBV_WC_RNR_RETRY_EXC_ERR, HW_REQ_RNR_RETRIES_EXCEEDED },
	};

	qp_port(qp)->counters[HW_REQ_CQE_ERROR]++;
	for (size_t i = 0; i < G_N_ELEMENTS(counters); i++)
		qp_port(qp)->counters[counters[i].counter] += status == counters[i].status;
}

/* The first flush after each move to an error state is worth telling; the rest follow from it. */
static bool is_news(struct qp *qp, enum ibv_wc_status status)
{
	bool news = status != IBV_WC_WR_FLUSH_ERR || !qp_notes(qp)->told_of_error;

	qp_notes(qp)->told_of_error = true;
	return news;
}

/* A flush that the program has asked for is part of any clean disconnect. */
static struct event completion_event(struct qp *qp, const char *cause, enum ibv_wc_status status)
{
	struct event event = event_of_qp(qp, "completion", cause, is_news(qp, status));

	event.hint = event.error && status == IBV_WC_WR_FLUSH_ERR &&
		     qp_notes(qp)->error_cause == CAUSE_MODIFIED;
	event.error &= !event.hint;
	return event;
}

static void add_flush(struct story *story, const struct qp *qp)
{
	story_add(story, "the QP is in %s, because ", qp_state_name(qp_state(qp)));
	explain_add_why_in_error(story, qp);
}

void explain_add_destination(struct story *story, const struct qp *qp, const struct qp *peer)
{
	const struct ibv_qp_attr *attr = &qp->transport.attr;

	if (qp->transport.type == IBV_QPT_UD)
		return;
	story_add(story, " to ");
	if (peer) {
		story_add_qp(story, peer);
	} else {
		story_add(story, "QP 0x%x at ", attr->dest_qp_num);
		story_add_address(story, qp, attr->ah_attr.dlid, &attr->ah_attr.grh.dgid);
	}
	story_set(story, "peer_qpn", json_integer(attr->dest_qp_num));
	if (peer)
		story_set(story, "peer_host", json_string(adapter_host(peer->adapter)->name));
}

void explain_add_timeout(struct story *story, const struct qp *qp)
{
	const struct ibv_qp_attr *attr = &qp->transport.attr;

	story_add(story, " (retry_cnt is %u, timeout is %u: ", attr->retry_cnt, attr->timeout);
	if (!attr->timeout) {
		story_add(story, "it waits for ever)");
		return;
	}
	story_add_time(story, transport_ack_timeout(&qp->transport));
	if (transport_tries(&qp->transport) == 1) {
		story_add(story, ")");
		return;
	}
	story_add(story, " for each try, ");
	story_add_time(story,
		       transport_ack_timeout(&qp->transport) * transport_tries(&qp->transport));
	story_add(story, " in all)");
}

void explain_add_rnr_timer(struct story *story, const struct qp *qp)
{
	unsigned int retries = qp->transport.attr.rnr_retry;

	story_add(story, " (rnr_retry is %u%s, and the peer's min_rnr_timer is %u: ", retries,
		  retries == 7 ? ", which means for ever" : "", qp_notes(qp)->rnr_timer);
	story_add_time(story, transport_rnr_delay(qp_notes(qp)->rnr_timer));
	story_add(story, " between tries)");
}

static void add_retries(struct story *story, const struct qp *qp, const struct qp *peer,
			enum ibv_wc_status status, enum transport_cause cause)
{
	story_add(story, "%s", transport_cause_text(cause));
	if (status == IBV_WC_RNR_RETRY_EXC_ERR) {
		if (qp->transport.attr.rnr_retry)
			explain_add_rnr_timer(story, qp);
		else
			story_add(story, " (rnr_retry is 0)");
		story_add(story, ": post receives before the peer can send, or set rnr_retry to 7");
		return;
	}
	explain_add_timeout(story, qp);
	if (peer && qp_state(peer) >= IBV_QPS_RTR && peer->transport.type == qp->transport.type &&
	    qp_notes(qp)->first_send_psn != qp_notes(peer)->first_receive_psn)
		story_add(story, "; its sq_psn was set to 0x%x, but the peer's rq_psn to 0x%x",
			  qp_notes(qp)->first_send_psn, qp_notes(peer)->first_receive_psn);
	explain_add_loss(story, qp);
	if (!qp_notes(qp)->loss && cause == CAUSE_OUT_OF_SEQUENCE && peer)
		story_add(story, "; the responder expects PSN 0x%x",
			  transport_expected_psn(&peer->transport));
	explain_add_no_migration(story, qp);
}

/* A responder that sends a fatal NAK has just moved to ERR, and remembers why. */
static bool has_refused(const struct qp *peer, enum ibv_wc_status status)
{
	return peer && qp_state(peer) == IBV_QPS_ERR &&
	       (status == IBV_WC_REM_ACCESS_ERR || status == IBV_WC_REM_INV_REQ_ERR ||
		status == IBV_WC_REM_OP_ERR);
}

static void add_reason(struct story *story, const struct qp *qp, enum ibv_wc_status status,
		       enum transport_cause cause, struct evidence seen)
{
	if (status == IBV_WC_WR_FLUSH_ERR) {
		add_flush(story, qp);
	} else if (status == IBV_WC_RETRY_EXC_ERR || status == IBV_WC_RNR_RETRY_EXC_ERR) {
		add_retries(story, qp, seen.responder, status, cause);
	} else {
		if (has_refused(seen.responder, status)) {
			qp = seen.responder;
			cause = qp_notes(qp)->error_cause;
		}
		story_add_cause(story, qp, cause);
		explain_add_values(story, cause, seen);
	}
}

static void begin_text(struct story *story, enum ibv_wc_status status, uint64_t wr_id,
		       const char *opcode)
{
	story_set(story, "status", json_string(wc_status_name(status)));
	story_set(story, "wr_id", json_sprintf("%" PRIu64, wr_id));
	story_set(story, "opcode", json_string(opcode ? opcode : "unknown"));
	story_add(story, "%s: ", wc_status_name(status));
}

void explain_request_failed(struct qp *qp, const struct send_wqe *wqe, enum ibv_wc_status status,
			    enum transport_cause cause)
{
	const struct qp *peer = qp_peer(qp);
	const char *word = has_refused(peer, status) ? cause_word(peer, qp_notes(peer)->error_cause)
						     : cause_word(qp, cause);
	struct story story;

	if (qp_is_dying(qp))
		return;
	count_send_error(qp, status);
	if (!story_begin(&story, qp_adapters(qp), completion_event(qp, word, status)))
		return;
	begin_text(&story, status, wqe->wr_id, wr_info(wqe->opcode)->name);
	story_add_request(&story, qp, wqe);
	story_add(&story, " from ");
	story_add_qp(&story, qp);
	explain_add_destination(&story, qp, peer);
	story_add(&story, " failed: ");
	add_reason(&story, qp, status, cause, (struct evidence){ qp, peer, wqe });
	story_end(&story);
}

void explain_receive_failed(struct qp *qp, const struct recv_wqe *wqe,
			    const struct receive_completion *completion, struct qp *sender)
{
	enum ibv_wc_status status = completion->status;
	struct story story;

	if (qp_is_dying(qp))
		return;
	if (completion->cause == CAUSE_RECEIVE_TOO_SMALL)
		qp_notes(qp)->refused_room = sge_total(wqe->sge, wqe->num_sge);
	qp_port(qp)->counters[HW_RESP_CQE_ERROR]++;
	qp_port(qp)->counters[HW_RESP_CQE_FLUSH_ERROR] += status == IBV_WC_WR_FLUSH_ERR;
	qp_port(qp)->counters[HW_RESP_LOCAL_LENGTH_ERROR] += status == IBV_WC_LOC_LEN_ERR;
	if (!story_begin(&story, qp_adapters(qp),
			 completion_event(qp, cause_word(qp, completion->cause), status)))
		return;
	begin_text(&story, status, wqe->wr_id, "RECV");
	story_add(&story, "the receive (wr_id %" PRIu64 ", %" PRIu64 " bytes", wqe->wr_id,
		  sge_total(wqe->sge, wqe->num_sge));
	story_add_site(&story, ", posted at ", qp_owner(qp), wqe->site);
	story_add(&story, ") on ");
	story_add_qp(&story, qp);
	story_add(&story, " failed");
	if (completion->packet && sender) {
		story_add(&story, " on a message from ");
		story_add_qp(&story, sender);
	}
	story_add(&story, ": ");
	add_reason(&story, qp, status, completion->cause,
		   (struct evidence){ sender, qp, NULL, completion->packet });
	story_end(&story);
}
