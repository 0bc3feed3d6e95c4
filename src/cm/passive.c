/* The side that listens: it takes the REQ, sends the REP and waits for the RTU. */
#include "cm/private.h"

/* The type of QP that this side needs, or 0. */
static enum ibv_qp_type requested_qp_type(const struct cm_message *req)
{
	switch (req->transport) {
	case CM_TRANSPORT_RC:
		return IBV_QPT_RC;
	case CM_TRANSPORT_UC:
		return IBV_QPT_UC;
	case CM_TRANSPORT_EXTENDED:
		return req->extended_transport == CM_EXTENDED_XRC ? IBV_QPT_XRC_RECV : 0;
	default:
		return 0;
	}
}

struct cm_path cm_reverse_path(const struct cm_message_path *given, uint16_t pkey, uint8_t mtu)
{
	struct cm_path path = { .address = given->address,
				.pkey = pkey,
				.mtu = mtu,
				.rate = given->rate,
				.packet_life_time = MAX(given->ack_timeout, 1) - 1 };

	path.address.sgid = given->address.dgid;
	path.address.dgid = given->address.sgid;
	path.address.slid = given->address.dlid;
	path.address.dlid = given->address.slid;
	return path;
}

static struct cm_path read_primary(const struct cm_input *in)
{
	const struct cm_message *req = &in->message;
	const struct address *sender = &in->sender->address;
	struct cm_path path = cm_reverse_path(&req->primary, req->pkey, req->mtu);

	if (!req->primary.subnet_local || in->cm->config.roce) {
		path.address.slid = sender->slid;
		path.address.dlid = sender->dlid;
	}
	path.address.global = sender->global;
	if (sender->global && !path.address.hop_limit)
		path.address.hop_limit = sender->hop_limit;
	return path;
}

/* Returns 0 or the reason to reject. Whether the destination is this port is the owner's check. */
static enum cm_reject_reason check_req(const struct cm_input *in, const struct cm_path *path)
{
	if (!in->message.local_id)
		return CM_REJ_INVALID_COMM_ID;
	if (!requested_qp_type(&in->message))
		return CM_REJ_INVALID_TRANSPORT;
	if (path->mtu < IBV_MTU_256 || path->mtu > IBV_MTU_4096)
		return CM_REJ_INVALID_MTU;
	if (!in->cm->config.roce)
		return cm_is_unicast(path->address.dlid) ? 0 : CM_REJ_INVALID_LID;
	/*
	 * Otherwise a forged REQ could aim our REPs, and then the QP's traffic, at a third party.
	 */
	if (memcmp(&path->address.dgid, &in->sender->address.dgid, sizeof(struct gid)))
		return CM_REJ_INVALID_GID;
	return 0;
}

/* The same for the alternate path, if there is one. */
static enum cm_reject_reason read_alternate(const struct cm_input *in,
					    const struct cm_path *primary, struct cm_path *path)
{
	enum cm_apr_status status =
		cm_offers_alternate(in) ? cm_read_alternate(in, primary, path) : 0;

	if (status == CM_APR_INVALID_LID)
		return CM_REJ_INVALID_ALTERNATE_LID;
	return status ? CM_REJ_INVALID_ALTERNATE_GID : 0;
}

static struct cm_id *create_from_req(const struct cm_input *in, const struct cm_path *path,
				     const struct cm_path *alternate)
{
	const struct cm_message *req = &in->message;
	struct cm_id *id = cm_id_create(in->cm, requested_qp_type(req));

	id->passive = true;
	id->tid = req->tid;
	id->service_id = req->service_id;
	id->path = *path;
	id->alternate = *alternate;
	id->has_alternate = cm_offers_alternate(in);
	id->path_timeout = path->packet_life_time + 1;
	id->sq_psn = req->psn;
	id->initiator_depth = req->responder_resources;
	id->responder_resources = req->initiator_depth;
	id->retry_count = req->retry_count;
	id->rnr_retry_count = req->rnr_retry_count;
	id->response_time = cm_duration(MIN(req->local_response_timeout, CM_SERVICE_TIMEOUT));
	id->max_retries = req->max_retries;
	cm_move(id, CM_REQ_RCVD);
	cm_bind_peer(id, in, req->qpn);
	return id;
}

void cm_handle_req(const struct cm_input *in)
{
	const struct cm_config *config = &in->cm->config;
	const struct cm_message *req = &in->message;
	struct cm_peer_key key = cm_peer_key(in, req->ca_guid, req->local_id);
	struct cm_id *id = g_tree_lookup(in->cm->by_peer_id, &key);

	if (id) {
		if (id->state == CM_REQ_RCVD)
			cm_send_mra(id, CM_ABOUT_REQ);
		else if (id->state == CM_TIMEWAIT)
			cm_send_rej(in, CM_ABOUT_REQ, CM_REJ_STALE_CONNECTION);
		return;
	}

	struct cm_path path = read_primary(in);
	struct cm_path alternate = { 0 };
	int verdict = check_req(in, &path) ?: read_alternate(in, &path, &alternate);

	if (verdict) {
		cm_refuse(in, cm_reject_text(verdict));
		cm_send_rej(in, CM_ABOUT_REQ, verdict);
		return;
	}
	if (cm_reject_if_stale(in, req->qpn, CM_ABOUT_REQ))
		return;

	id = create_from_req(in, &path, &alternate);
	verdict = config->callbacks.request(config->context, id, req);
	if (verdict == CM_REQUEST_TAKEN)
		return;
	cm_id_free(id);
	if (verdict != CM_REQUEST_IGNORED)
		cm_send_rej(in, CM_ABOUT_REQ, verdict);
}

int cm_accept(struct cm_id *id, const struct cm_offer *offer, uint64_t now)
{
	if (id->state == CM_SIDR_REQ_RCVD)
		return cm_send_sidr_rep(id, CM_SIDR_SUCCESS, offer);

	struct cm_message rep = cm_message_for(id, UMAD_CM_ATTR_REP);

	if (id->state != CM_REQ_RCVD ||
	    cm_set_private_data(&rep, offer->private_data, offer->private_data_length))
		return -EINVAL;

	id->local_qpn = offer->qpn & CM_24_BITS;
	id->responder_resources = offer->responder_resources;
	id->initiator_depth = offer->initiator_depth;

	rep.ca_guid = id->cm->config.ca_guid;
	rep.ack_delay = id->cm->config.ack_delay;
	rep.psn = id->rq_psn;
	rep.responder_resources = offer->responder_resources;
	rep.rnr_retry_count = MIN(offer->rnr_retry_count, CM_MAX_QP_RETRIES);
	rep.ece = offer->ece;
	if (id->qp_type == IBV_QPT_XRC_RECV) {
		rep.xrc_qpn = id->local_qpn;
		rep.srq = true;
	} else {
		rep.qpn = id->local_qpn;
		rep.srq = offer->srq;
		rep.initiator_depth = offer->initiator_depth;
		rep.flow_control = offer->flow_control;
	}
	cm_send_request(id, CM_REP_SENT, &rep, now);
	return 0;
}

int cm_notify(struct cm_id *id)
{
	if (id->state == CM_ESTABLISHED)
		return -EISCONN;
	if (id->state != CM_REP_SENT && id->state != CM_MRA_REP_RCVD)
		return -EINVAL;
	cm_move(id, CM_ESTABLISHED);
	cm_report(id, RDMA_CM_EVENT_ESTABLISHED, 0, NULL);
	return 0;
}

void cm_handle_rtu(const struct cm_input *in)
{
	struct cm_id *id = cm_find(in, in->message.local_id);

	if (id)
		cm_notify(id);
}
