/* How a connection ends, on either side: REJ, DREQ and DREP. */
#include "cm/private.h"

void cm_send_rej(const struct cm_input *in, enum cm_subject subject, enum cm_reject_reason reason)
{
	struct cm_message rej = cm_answer_to(in, UMAD_CM_ATTR_REJ);

	rej.subject = subject;
	rej.reason = reason;
	cm_send(in->cm, in->sender, &rej);
}

bool cm_reject_if_stale(const struct cm_input *in, uint32_t qpn, enum cm_subject subject)
{
	struct cm_peer_key key = cm_peer_key(in, in->message.ca_guid, qpn);
	struct cm_id *old = g_tree_lookup(in->cm->by_peer_qp, &key);

	if (!old)
		return false;
	cm_refuse(in, "its QP number is that of a connection which is still open here");
	cm_send_rej(in, subject, CM_REJ_STALE_CONNECTION);
	if (old->state == CM_ESTABLISHED)
		cm_disconnect(old, in->now);
	return true;
}

static bool is_connecting(enum cm_state state)
{
	return state >= CM_REQ_SENT && state <= CM_REP_RCVD;
}

static int send_rej(struct cm_id *id, enum cm_reject_reason reason, const void *private_data,
		    size_t length)
{
	struct cm_message rej = cm_message_for(id, UMAD_CM_ATTR_REJ);

	if (!is_connecting(id->state) || cm_set_private_data(&rej, private_data, length))
		return -EINVAL;
	rej.reason = reason;
	rej.subject = id->state == CM_REQ_RCVD	 ? CM_ABOUT_REQ
		      : id->state == CM_REP_RCVD ? CM_ABOUT_REP
						 : CM_ABOUT_OTHER;
	/* We do not know the peer's id yet, so it finds the connection by our GUID and ours. */
	if (reason == CM_REJ_TIMEOUT) {
		rej.ca_guid = id->cm->config.ca_guid;
		rej.information_length = sizeof(rej.ca_guid);
	}
	cm_send(id->cm, &id->path, &rej);
	return 0;
}

int cm_reject(struct cm_id *id, enum cm_reject_reason reason, const void *private_data,
	      size_t length, uint64_t now)
{
	if (id->state == CM_SIDR_REQ_RCVD) {
		struct cm_offer offer = { .private_data = private_data,
					  .private_data_length = length };

		return cm_send_sidr_rep(id, CM_SIDR_REJECTED, &offer);
	}
	if (send_rej(id, reason, private_data, length))
		return -EINVAL;
	if (id->state == CM_REP_SENT || id->state == CM_MRA_REP_RCVD)
		cm_enter_timewait(id, now);
	else
		cm_move(id, CM_IDLE);
	return 0;
}

static struct cm_id *find_rejected(const struct cm_input *in)
{
	const struct cm_message *rej = &in->message;

	if (rej->reason == CM_REJ_TIMEOUT) {
		struct cm_peer_key key = cm_peer_key(in, rej->ca_guid, rej->local_id);

		return g_tree_lookup(in->cm->by_peer_id, &key);
	}
	return cm_find(in, rej->subject == CM_ABOUT_REQ ? 0 : rej->local_id);
}

void cm_handle_rej(const struct cm_input *in)
{
	const struct cm_message *rej = &in->message;
	struct cm_id *id = find_rejected(in);

	if (!id)
		return;
	if (id->state == CM_REP_RCVD || id->state == CM_ESTABLISHED || id->state == CM_DREQ_SENT)
		cm_enter_timewait(id, in->now);
	else if (!is_connecting(id->state))
		return;
	else if (rej->reason == CM_REJ_STALE_CONNECTION)
		cm_enter_timewait(id, in->now);
	else
		cm_move(id, CM_IDLE);
	cm_report(id, RDMA_CM_EVENT_REJECTED, rej->reason, rej);
}

static struct cm_message make_dreq(const struct cm_id *id)
{
	struct cm_message dreq = cm_message_for(id, UMAD_CM_ATTR_DREQ);

	dreq.tid = UINT64_C(1) << 32 | id->local_id;
	dreq.qpn = id->remote_qpn;
	return dreq;
}

void cm_disconnect(struct cm_id *id, uint64_t now)
{
	struct cm_message message;

	if (id->state == CM_ESTABLISHED) {
		message = make_dreq(id);
		cm_send_request(id, CM_DREQ_SENT, &message, now);
	} else if (id->state == CM_DREQ_RCVD) {
		message = cm_message_for(id, UMAD_CM_ATTR_DREP);
		cm_send(id->cm, &id->path, &message);
		cm_enter_timewait(id, now);
	}
}

void cm_handle_dreq(const struct cm_input *in)
{
	struct cm_id *id = cm_find(in, in->message.local_id);

	if (id && id->local_qpn != in->message.qpn)
		return;
	if (!id || id->state == CM_TIMEWAIT || id->state == CM_IDLE) {
		struct cm_message drep = cm_answer_to(in, UMAD_CM_ATTR_DREP);

		cm_send(in->cm, in->sender, &drep);
	} else if (id->state == CM_REP_SENT || id->state == CM_MRA_REP_RCVD ||
		   id->state == CM_ESTABLISHED || id->state == CM_DREQ_SENT) {
		id->tid = in->message.tid;
		cm_move(id, CM_DREQ_RCVD);
		cm_report(id, RDMA_CM_EVENT_DISCONNECTED, 0, NULL);
	}
}

void cm_handle_drep(const struct cm_input *in)
{
	struct cm_id *id = cm_find(in, in->message.local_id);

	if (!id || (id->state != CM_DREQ_SENT && id->state != CM_DREQ_RCVD))
		return;
	cm_enter_timewait(id, in->now);
	cm_report(id, RDMA_CM_EVENT_DISCONNECTED, 0, NULL);
}

void cm_id_destroy(struct cm_id *id)
{
	struct cm_message message;

	if (id->state == CM_REQ_SENT || id->state == CM_MRA_REQ_RCVD) {
		send_rej(id, CM_REJ_TIMEOUT, NULL, 0);
	} else if (is_connecting(id->state)) {
		send_rej(id, CM_REJ_CONSUMER, NULL, 0);
	} else if (id->state == CM_SIDR_REQ_RCVD) {
		cm_send_sidr_rep(id, CM_SIDR_REJECTED, &(struct cm_offer){ 0 });
	} else if (id->state == CM_DREQ_RCVD) {
		message = cm_message_for(id, UMAD_CM_ATTR_DREP);
		cm_send(id->cm, &id->path, &message);
	} else if (id->state == CM_ESTABLISHED && id->qp_type != IBV_QPT_XRC_RECV) {
		/* An XRC target QP may outlive the process that connected it. */
		message = make_dreq(id);
		cm_send(id->cm, &id->path, &message);
	}
	cm_id_free(id);
}
