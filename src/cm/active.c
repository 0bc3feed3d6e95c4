/* The side that connects: it sends the REQ, takes the REP and sends the RTU. */
#include "cm/private.h"
#include "ipc/limits.h"

enum {
	LID_UNKNOWN = 0xffff
};

static void describe_path(struct cm_message *req, const struct cm_id *id)
{
	const struct cm_path *path = &id->path;
	struct cm_message_path *primary = &req->primary;

	primary->address = path->address;
	req->pkey = path->pkey;
	req->mtu = path->mtu;
	primary->rate = path->rate;
	primary->ack_timeout = cm_ack_timeout(id->cm->config.ack_delay, path->packet_life_time);
	primary->subnet_local = path->address.hop_limit <= 1;
	if (!primary->subnet_local)
		primary->address.slid = primary->address.dlid = LID_UNKNOWN;
}

static void describe_qp(struct cm_message *req, const struct cm_id *id,
			const struct cm_offer *offer)
{
	req->qpn = id->local_qpn;
	req->psn = id->rq_psn;
	req->initiator_depth = offer->initiator_depth;
	req->flow_control = offer->flow_control;
	req->ece = offer->ece;
	if (id->qp_type == IBV_QPT_XRC_SEND) {
		req->transport = CM_TRANSPORT_EXTENDED;
		req->extended_transport = CM_EXTENDED_XRC;
		return;
	}
	req->transport = id->qp_type == IBV_QPT_UC ? CM_TRANSPORT_UC : CM_TRANSPORT_RC;
	req->responder_resources = offer->responder_resources;
	req->retry_count = id->retry_count;
	req->rnr_retry_count = MIN(offer->rnr_retry_count, CM_MAX_QP_RETRIES);
	req->srq = offer->srq;
}

static int send_req(struct cm_id *id, const struct cm_offer *offer, uint64_t now)
{
	struct cm_message req = cm_message_for(id, UMAD_CM_ATTR_REQ);

	if (id->qp_type != IBV_QPT_RC && id->qp_type != IBV_QPT_UC &&
	    id->qp_type != IBV_QPT_XRC_SEND)
		return -EINVAL;
	if (cm_set_private_data(&req, offer->private_data, offer->private_data_length))
		return -EINVAL;

	id->local_qpn = offer->qpn & CM_24_BITS;
	id->responder_resources = offer->responder_resources;
	id->initiator_depth = offer->initiator_depth;
	id->retry_count = MIN(offer->retry_count, CM_MAX_QP_RETRIES);
	id->path_timeout = MIN(id->path.packet_life_time + 1, 31);
	id->response_time =
		2 * cm_duration(id->path.packet_life_time) + cm_duration(CM_RESPONSE_TIMEOUT);

	req.service_id = id->service_id;
	req.ca_guid = id->cm->config.ca_guid;
	req.local_response_timeout = req.remote_response_timeout = CM_RESPONSE_TIMEOUT;
	req.max_retries = id->max_retries;
	describe_path(&req, id);
	describe_qp(&req, id, offer);
	cm_send_request(id, CM_REQ_SENT, &req, now);
	return 0;
}

int cm_connect(struct cm_id *id, const struct cm_path *path, uint64_t service_id,
	       const struct cm_offer *offer, uint64_t now)
{
	/* Only an id that has sent or received a request has a response time. */
	if (id->passive || id->response_time)
		return -EINVAL;
	id->path = *path;
	id->service_id = service_id;
	id->tid = id->local_id;
	id->max_retries = CM_MAX_RETRIES;
	if (id->qp_type == IBV_QPT_UD)
		return cm_send_sidr_req(id, offer, now);
	return send_req(id, offer, now);
}

static void send_rtu(struct cm_id *id)
{
	struct cm_message rtu = cm_message_for(id, UMAD_CM_ATTR_RTU);

	cm_send(id->cm, &id->path, &rtu);
}

static void handle_duplicate_rep(const struct cm_input *in)
{
	struct cm_id *id = cm_find(in, in->message.local_id);

	if (!id || id->passive)
		return;
	if (id->state == CM_ESTABLISHED)
		send_rtu(id);
	else if (id->state == CM_REP_RCVD)
		cm_send_mra(id, CM_ABOUT_REP);
}

void cm_handle_rep(const struct cm_input *in)
{
	const struct cm_message *rep = &in->message;
	struct cm_id *id = cm_find(in, 0);

	if (!id) {
		handle_duplicate_rep(in);
		return;
	}
	if (id->state != CM_REQ_SENT && id->state != CM_MRA_REQ_RCVD)
		return;

	struct cm_peer_key key = cm_peer_key(in, rep->ca_guid, rep->local_id);
	uint32_t qpn = id->qp_type == IBV_QPT_XRC_SEND ? rep->xrc_qpn : rep->qpn;

	if (!rep->local_id || g_tree_lookup(in->cm->by_peer_id, &key)) {
		cm_refuse(in, "its communication id is 0 or belongs to another connection");
		return;
	}
	if (cm_reject_if_stale(in, qpn, CM_ABOUT_REP))
		return;

	cm_move(id, CM_REP_RCVD);
	cm_bind_peer(id, in, qpn);
	id->sq_psn = rep->psn;
	/* A larger adapter may offer more than was asked for, and than a QP here can be given. */
	id->initiator_depth = MIN(rep->responder_resources, LIMIT_RD_ATOMIC);
	id->responder_resources = MIN(rep->initiator_depth, LIMIT_RD_ATOMIC);
	id->rnr_retry_count = rep->rnr_retry_count;
	id->path_timeout = cm_ack_timeout(rep->ack_delay, id->path.packet_life_time);
	cm_report(id, RDMA_CM_EVENT_CONNECT_RESPONSE, 0, rep);
}

int cm_establish(struct cm_id *id)
{
	if (id->state != CM_REP_RCVD)
		return -EINVAL;
	cm_move(id, CM_ESTABLISHED);
	send_rtu(id);
	return 0;
}
