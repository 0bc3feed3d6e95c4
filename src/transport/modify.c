/* The QP's state machine: which transitions exist, and which attributes each takes. */
#include <errno.h>
#include <string.h>

#include "transport/internal.h"

enum kind {
	UD,
	UC,
	RC,
	KINDS,
};

enum {
	PORT = IBV_QP_PKEY_INDEX | IBV_QP_PORT,
	INIT_CONNECTED = PORT | IBV_QP_ACCESS_FLAGS,
	PATH = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN,
	RTR_OPTIONS = IBV_QP_ALT_PATH | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX,
	RTS_OPTIONS =
		IBV_QP_CUR_STATE | IBV_QP_ALT_PATH | IBV_QP_ACCESS_FLAGS | IBV_QP_PATH_MIG_STATE,
	SQD_OPTIONS = RTR_OPTIONS | IBV_QP_AV | IBV_QP_PATH_MIG_STATE,
	/* What only a reliable responder has, and what only a reliable requester has. */
	RESPONDER = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
	REQUESTER = IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
};

struct masks {
	int required;
	int optional;
};

/* Both ends of XRC follow the RC column, less the attributes of the half that they lack. */
static const struct transition {
	enum ibv_qp_state from;
	enum ibv_qp_state to;
	struct masks masks[KINDS];
} transitions[] = {
	{ IBV_QPS_RESET,
	  IBV_QPS_INIT,
	  {
		  [UD] = { PORT | IBV_QP_QKEY },
		  [UC] = { INIT_CONNECTED },
		  [RC] = { INIT_CONNECTED },
	  } },
	{ IBV_QPS_INIT,
	  IBV_QPS_INIT,
	  {
		  [UD] = { 0, PORT | IBV_QP_QKEY },
		  [UC] = { 0, INIT_CONNECTED },
		  [RC] = { 0, INIT_CONNECTED },
	  } },
	{ IBV_QPS_INIT,
	  IBV_QPS_RTR,
	  {
		  [UD] = { 0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY },
		  [UC] = { PATH, RTR_OPTIONS },
		  [RC] = { PATH | RESPONDER, RTR_OPTIONS },
	  } },
	{ IBV_QPS_RTR,
	  IBV_QPS_RTS,
	  {
		  [UD] = { IBV_QP_SQ_PSN, IBV_QP_CUR_STATE | IBV_QP_QKEY },
		  [UC] = { IBV_QP_SQ_PSN, RTS_OPTIONS },
		  [RC] = { IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | REQUESTER,
			   RTS_OPTIONS | IBV_QP_MIN_RNR_TIMER },
	  } },
	{ IBV_QPS_RTS,
	  IBV_QPS_RTS,
	  {
		  [UD] = { 0, IBV_QP_CUR_STATE | IBV_QP_QKEY },
		  [UC] = { 0, RTS_OPTIONS },
		  [RC] = { 0, RTS_OPTIONS | IBV_QP_MIN_RNR_TIMER },
	  } },
	{ IBV_QPS_RTS,
	  IBV_QPS_SQD,
	  {
		  [UD] = { 0, IBV_QP_EN_SQD_ASYNC_NOTIFY },
		  [UC] = { 0, IBV_QP_EN_SQD_ASYNC_NOTIFY },
		  [RC] = { 0, IBV_QP_EN_SQD_ASYNC_NOTIFY },
	  } },
	{ IBV_QPS_SQD,
	  IBV_QPS_SQD,
	  {
		  [UD] = { 0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY },
		  [UC] = { 0, SQD_OPTIONS },
		  [RC] = { 0, SQD_OPTIONS | IBV_QP_PORT | IBV_QP_TIMEOUT | REQUESTER | RESPONDER },
	  } },
	{ IBV_QPS_SQE,
	  IBV_QPS_RTS,
	  {
		  [UD] = { 0, IBV_QP_CUR_STATE | IBV_QP_QKEY },
		  [UC] = { 0, IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS },
	  } },
};

/* As in Linux, an XRC QP ignores these bits rather than refuses them. */
static int ignored_bits(enum ibv_qp_type type)
{
	if (type == IBV_QPT_XRC_SEND)
		return RESPONDER;
	return type == IBV_QPT_XRC_RECV ? REQUESTER : 0;
}

/* NULL if there is no such transition. */
static const struct masks *find_masks(enum ibv_qp_type type, enum ibv_qp_state from,
				      enum ibv_qp_state to)
{
	static const struct masks none;
	enum kind kind = type == IBV_QPT_UD ? UD : type == IBV_QPT_UC ? UC : RC;

	if (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET))
		return &none;
	if (from == IBV_QPS_SQD && to == IBV_QPS_RTS)
		from = IBV_QPS_RTS;
	for (size_t i = 0; i < sizeof(transitions) / sizeof(*transitions); i++) {
		if (transitions[i].from == from && transitions[i].to == to)
			return &transitions[i].masks[kind];
	}
	return NULL;
}

static const char *missing_bit_text(int bit)
{
#define MISSING(name)                                                                              \
	case name:                                                                                 \
		return "this transition needs " #name " in the attribute mask"
	switch (bit) {
		MISSING(IBV_QP_ACCESS_FLAGS);
		MISSING(IBV_QP_PKEY_INDEX);
		MISSING(IBV_QP_PORT);
		MISSING(IBV_QP_QKEY);
		MISSING(IBV_QP_AV);
		MISSING(IBV_QP_PATH_MTU);
		MISSING(IBV_QP_TIMEOUT);
		MISSING(IBV_QP_RETRY_CNT);
		MISSING(IBV_QP_RNR_RETRY);
		MISSING(IBV_QP_RQ_PSN);
		MISSING(IBV_QP_MAX_QP_RD_ATOMIC);
		MISSING(IBV_QP_MIN_RNR_TIMER);
		MISSING(IBV_QP_SQ_PSN);
		MISSING(IBV_QP_MAX_DEST_RD_ATOMIC);
		MISSING(IBV_QP_DEST_QPN);
	}
#undef MISSING
	return NULL;
}

static const char *check_ranges(const struct profile *profile, const struct ibv_qp_attr *attr,
				int mask)
{
	bool checks_retries = !profile->behaviour.truncates_retry_counts;
	const struct {
		int bit;
		bool wrong;
		const char *text;
	} checks[] = {
		{ IBV_QP_PATH_MTU, attr->path_mtu < IBV_MTU_256 || attr->path_mtu > IBV_MTU_4096,
		  "path_mtu is not one of IBV_MTU_256 to IBV_MTU_4096" },
		{ IBV_QP_TIMEOUT, attr->timeout > 31, "timeout is above 31" },
		{ IBV_QP_ALT_PATH, attr->alt_timeout > 31, "alt_timeout is above 31" },
		{ IBV_QP_RETRY_CNT, checks_retries && attr->retry_cnt > 7, "retry_cnt is above 7" },
		{ IBV_QP_RNR_RETRY, checks_retries && attr->rnr_retry > 7, "rnr_retry is above 7" },
		{ IBV_QP_MIN_RNR_TIMER, attr->min_rnr_timer > 31, "min_rnr_timer is above 31" },
		{ IBV_QP_MAX_QP_RD_ATOMIC,
		  attr->max_rd_atomic > profile->limits.initiator_rd_atomic,
		  "max_rd_atomic is above the device's max_qp_init_rd_atom" },
		{ IBV_QP_MAX_DEST_RD_ATOMIC,
		  attr->max_dest_rd_atomic > profile->limits.responder_rd_atomic,
		  "max_dest_rd_atomic is above the device's max_qp_rd_atom" },
	};

	for (size_t i = 0; i < sizeof(checks) / sizeof(*checks); i++) {
		if ((mask & checks[i].bit) && checks[i].wrong)
			return checks[i].text;
	}
	return NULL;
}

int transport_check_modify(const struct transport *transport, const struct ibv_qp_attr *attr,
			   int mask, const char **why)
{
	enum ibv_qp_state from = transport->attr.qp_state;
	const struct masks *masks =
		find_masks(transport->type, from, mask & IBV_QP_STATE ? attr->qp_state : from);
	int ignored = ignored_bits(transport->type);
	int missing = masks ? masks->required & ~(mask | ignored) : 0;

	mask &= ~ignored;
	if (!masks)
		*why = "the QP cannot go from its present state to that one";
	else if (missing)
		*why = missing_bit_text(missing & -missing);
	else if (mask & ~(IBV_QP_STATE | masks->required | masks->optional))
		*why = "the attribute mask has a bit that this transition does not take";
	else if ((mask & IBV_QP_CUR_STATE) && attr->cur_qp_state != from)
		*why = "cur_qp_state is not the QP's present state";
	else
		*why = check_ranges(transport->shared->profile, attr, mask);
	if (!*why && (mask & IBV_QP_PATH_MIG_STATE))
		*why = migration_check(transport, attr->path_mig_state);
	return *why ? -EINVAL : 0;
}

static void copy_attributes(struct ibv_qp_attr *to, const struct ibv_qp_attr *from, int mask)
{
#define FIELD(bit, name)                                                                           \
	{                                                                                          \
		bit, offsetof(struct ibv_qp_attr, name), sizeof(to->name)                          \
	}
	static const struct {
		int bit;
		size_t offset;
		size_t size;
	} fields[] = {
		FIELD(IBV_QP_ACCESS_FLAGS, qp_access_flags),
		FIELD(IBV_QP_PKEY_INDEX, pkey_index),
		FIELD(IBV_QP_PORT, port_num),
		FIELD(IBV_QP_QKEY, qkey),
		FIELD(IBV_QP_AV, ah_attr),
		FIELD(IBV_QP_PATH_MTU, path_mtu),
		FIELD(IBV_QP_TIMEOUT, timeout),
		FIELD(IBV_QP_RETRY_CNT, retry_cnt),
		FIELD(IBV_QP_RNR_RETRY, rnr_retry),
		FIELD(IBV_QP_MAX_QP_RD_ATOMIC, max_rd_atomic),
		FIELD(IBV_QP_ALT_PATH, alt_ah_attr),
		FIELD(IBV_QP_ALT_PATH, alt_pkey_index),
		FIELD(IBV_QP_ALT_PATH, alt_port_num),
		FIELD(IBV_QP_ALT_PATH, alt_timeout),
		FIELD(IBV_QP_MIN_RNR_TIMER, min_rnr_timer),
		FIELD(IBV_QP_MAX_DEST_RD_ATOMIC, max_dest_rd_atomic),
		FIELD(IBV_QP_DEST_QPN, dest_qp_num),
	};
#undef FIELD

	for (size_t i = 0; i < sizeof(fields) / sizeof(*fields); i++) {
		if (mask & fields[i].bit)
			memcpy((char *)to + fields[i].offset, (const char *)from + fields[i].offset,
			       fields[i].size);
	}
	to->dest_qp_num &= QPN_MASK;
	to->retry_cnt &= 7;
	to->rnr_retry &= 7;
}

static void reset(struct transport *transport)
{
	enum ibv_mtu mtu = transport->attr.path_mtu;

	transport_init(transport, transport->shared, transport->type, transport->qpn,
		       transport->has_srq);
	transport_set_datagram_mtu(transport, mtu);
}

void transport_modify(struct transport *transport, const struct ibv_qp_attr *attr, int mask)
{
	struct ibv_qp_attr *own = &transport->attr;
	enum ibv_qp_state from = own->qp_state;
	enum ibv_qp_state to = mask & IBV_QP_STATE ? attr->qp_state : from;

	copy_attributes(own, attr, mask & ~ignored_bits(transport->type));
	if (mask & IBV_QP_RQ_PSN)
		transport->responder.psn = attr->rq_psn & PSN_MASK;
	if (mask & IBV_QP_SQ_PSN)
		requester_start(&transport->requester, attr->sq_psn & PSN_MASK);
	migration_modify(transport, attr, mask);

	if (to == IBV_QPS_RESET) {
		reset(transport);
	} else if (to == IBV_QPS_ERR) {
		error_impose(transport, CAUSE_MODIFIED);
	} else if (to != from) {
		own->qp_state = to;
		own->sq_draining = to == IBV_QPS_SQD;
		own->en_sqd_async_notify =
			(mask & IBV_QP_EN_SQD_ASYNC_NOTIFY) && attr->en_sqd_async_notify;
		transport->requester.ready |=
			to == IBV_QPS_RTS && transport->type != IBV_QPT_XRC_RECV;
		completer_check_drained(transport);
	}
}

void transport_query(const struct transport *transport, struct ibv_qp_attr *attr)
{
	*attr = transport->attr;
	attr->cur_qp_state = attr->qp_state;
	attr->sq_psn = transport_send_psn(transport);
	attr->rq_psn = transport_expected_psn(transport);
}
