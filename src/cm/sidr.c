/* Service ID resolution: one request and one reply, which names a UD QP. */
#include "cm/private.h"

int cm_send_sidr_req(struct cm_id *id, const struct cm_offer *offer, uint64_t now)
{
	struct cm_message request = cm_message_for(id, UMAD_CM_ATTR_SIDR_REQ);

	if (cm_set_private_data(&request, offer->private_data, offer->private_data_length))
		return -EINVAL;
	request.pkey = id->path.pkey;
	request.service_id = id->service_id;
	id->local_qpn = offer->qpn & CM_24_BITS;
	id->response_time = cm_duration(CM_RESPONSE_TIMEOUT);
	cm_send_request(id, CM_SIDR_REQ_SENT, &request, now);
	return 0;
}

int cm_send_sidr_rep(struct cm_id *id, enum cm_sidr_status status, const struct cm_offer *offer)
{
	struct cm_message reply = cm_message_for(id, UMAD_CM_ATTR_SIDR_REP);

	if (cm_set_private_data(&reply, offer->private_data, offer->private_data_length))
		return -EINVAL;
	id->local_qpn = offer->qpn & CM_24_BITS;
	reply.reason = status;
	reply.service_id = id->service_id;
	reply.qpn = id->local_qpn;
	reply.qkey = offer->qkey;
	reply.ece = offer->ece;
	cm_send(id->cm, &id->path, &reply);
	cm_move(id, CM_IDLE);
	return 0;
}

void cm_handle_sidr_req(const struct cm_input *in)
{
	const struct cm_config *config = &in->cm->config;
	const struct cm_message *request = &in->message;
	struct cm_peer_key key = cm_peer_key(in, in->sender->address.dlid, request->local_id);

	if (g_tree_lookup(in->cm->by_sidr_request, &key))
		return;

	struct cm_id *id = cm_id_create(in->cm, IBV_QPT_UD);

	id->passive = true;
	id->tid = request->tid;
	id->remote_id = request->local_id;
	id->service_id = request->service_id;
	id->path = *in->sender;
	id->peer_id = key;
	cm_move(id, CM_SIDR_REQ_RCVD);
	g_tree_insert(in->cm->by_sidr_request, &id->peer_id, id);

	int verdict = config->callbacks.request(config->context, id, request);

	if (verdict == CM_REQUEST_TAKEN)
		return;
	if (verdict != CM_REQUEST_IGNORED)
		cm_send_sidr_rep(id,
				 verdict == CM_REJ_INVALID_SERVICE_ID ? CM_SIDR_UNSUPPORTED
								      : CM_SIDR_REJECTED,
				 &(struct cm_offer){ 0 });
	cm_id_free(id);
}

void cm_handle_sidr_rep(const struct cm_input *in)
{
	const struct cm_message *reply = &in->message;
	struct cm_id *id = cm_find(in, 0);

	if (!id || id->state != CM_SIDR_REQ_SENT)
		return;
	cm_move(id, CM_IDLE);
	id->remote_qpn = reply->qpn;
	cm_report(id, reply->reason ? RDMA_CM_EVENT_UNREACHABLE : RDMA_CM_EVENT_ESTABLISHED,
		  reply->reason, reply);
}
