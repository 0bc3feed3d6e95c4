/* What a handshake means for the QP: its attributes, and the timeouts among them. */
#include "cm/private.h"

enum {
	ROCE_PACKET_LIFE_TIME = 16
}; /* Linux's since 6.2 */

uint8_t cm_ack_timeout(uint8_t ack_delay, uint8_t packet_life_time)
{
	int round_trip = packet_life_time + 1;
	/* The sum of two powers of two is rounded up only if the smaller is half the larger. */
	int sum = MAX(round_trip, ack_delay) + (ABS(round_trip - ack_delay) <= 1);

	return MIN(sum, 31);
}

uint8_t cm_roce_packet_life_time(int ack_timeout)
{
	return ack_timeout > 0 ? ack_timeout - 1 : ROCE_PACKET_LIFE_TIME;
}

uint8_t cm_qp_timeout(const struct cm_id *id)
{
	return id->ack_timeout == CM_NO_ACK_TIMEOUT ? id->path_timeout : id->ack_timeout;
}

uint64_t cm_time_to_failure(const struct cm_id *id)
{
	uint8_t timeout = cm_qp_timeout(id);

	if (!timeout || timeout > 31)
		return CM_NEVER;
	return (UINT64_C(4096) << timeout) * (id->retry_count + 1);
}

static void init_attributes(const struct cm_id *id, struct ib_uverbs_qp_attr *attributes)
{
	attributes->qp_attr_mask |= IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX | IBV_QP_PORT;
	attributes->qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
	if (id->responder_resources)
		attributes->qp_access_flags |= IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
}

static void add_alternate(const struct cm_id *id, struct ib_uverbs_qp_attr *attributes)
{
	if (!id->has_alternate)
		return;
	attributes->qp_attr_mask |= IBV_QP_ALT_PATH;
	attributes->alt_timeout = id->alternate.packet_life_time + 1;
}

static void rtr_attributes(const struct cm_id *id, struct ib_uverbs_qp_attr *attributes)
{
	attributes->qp_attr_mask |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
	attributes->path_mtu = id->path.mtu;
	attributes->dest_qp_num = id->remote_qpn;
	attributes->rq_psn = id->rq_psn;
	add_alternate(id, attributes);
	if (id->qp_type == IBV_QPT_RC || id->qp_type == IBV_QPT_XRC_RECV) {
		attributes->qp_attr_mask |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
		attributes->max_dest_rd_atomic = id->responder_resources;
	}
}

static void rts_attributes(const struct cm_id *id, struct ib_uverbs_qp_attr *attributes)
{
	if (id->has_alternate) {
		attributes->qp_attr_mask |= IBV_QP_PATH_MIG_STATE;
		attributes->path_mig_state = IBV_MIG_REARM;
	}
	if (id->needs_rearming) {
		attributes->qp_attr_mask &= ~IBV_QP_STATE;
		add_alternate(id, attributes);
		return;
	}
	attributes->qp_attr_mask |= IBV_QP_SQ_PSN;
	attributes->sq_psn = id->sq_psn;
	if (id->qp_type == IBV_QPT_UC)
		return;
	attributes->qp_attr_mask |= IBV_QP_TIMEOUT;
	attributes->timeout = cm_qp_timeout(id);
	if (id->qp_type == IBV_QPT_XRC_RECV)
		return;
	attributes->qp_attr_mask |= IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
	attributes->retry_cnt = id->retry_count;
	attributes->rnr_retry = id->rnr_retry_count;
	attributes->max_rd_atomic = id->initiator_depth;
}

int cm_qp_attributes(const struct cm_id *id, enum ibv_qp_state state,
		     struct ib_uverbs_qp_attr *attributes)
{
	bool knows_peer = id->state >= CM_REQ_RCVD && id->state <= CM_ESTABLISHED;
	bool awaits_rep = id->state == CM_REQ_SENT || id->state == CM_MRA_REQ_RCVD;

	*attributes = (struct ib_uverbs_qp_attr){ .qp_attr_mask = IBV_QP_STATE, .qp_state = state };
	if (state == IBV_QPS_INIT && (knows_peer || awaits_rep))
		init_attributes(id, attributes);
	else if (state == IBV_QPS_RTR && knows_peer)
		rtr_attributes(id, attributes);
	else if (state == IBV_QPS_RTS && knows_peer)
		rts_attributes(id, attributes);
	else
		return -EINVAL;
	return 0;
}
