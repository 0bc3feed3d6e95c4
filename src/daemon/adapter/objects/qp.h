/* A QP: what it is and what it is tied to. Each layer above keeps its own state for it apart. */
#pragma once

#include "daemon/adapter/objects/srq.h"

struct qp {
	struct object object; /* all zero for an XRC receive QP */
	struct adapter *adapter;
	struct transport transport; /* its attributes and its protocol's state */
	struct pd *pd;
	struct cq *send_cq;
	struct cq *recv_cq;
	struct srq *srq; /* on an XRC receive QP, the one selected */
	struct xrc_domain *domain;
	GSList *xrc_references;
	GSList *groups;
	bool block_loopback;

	struct block *block; /* NULL for an XRC receive QP */
	struct qp_rings rings;

	struct qp_memory *memory;
	struct qp_shortcut *shortcut;
	struct qp_engine *engine;
	struct qp_notes *notes; /* diagnose/'s */
};

static inline struct qp *qp_of(struct transport *transport)
{
	return container_of(transport, struct qp, transport);
}

static inline enum ibv_qp_state qp_state(const struct qp *qp)
{
	return qp->transport.attr.qp_state;
}

static inline uint32_t qp_number(const struct qp *qp)
{
	return qp->transport.qpn;
}

static inline struct adapters *qp_adapters(const struct qp *qp)
{
	return qp->adapter->all;
}

/* NULL in RESET. */
static inline struct port *qp_port(const struct qp *qp)
{
	return device_port(qp->adapter->device, qp->transport.attr.port_num);
}

/* The process whose memory the QP now reaches. NULL for an XRC receive QP with no SRQ selected. */
static inline struct process *qp_owner(const struct qp *qp)
{
	return qp->domain ? (qp->srq ? qp->srq->object.owner : NULL) : qp->object.owner;
}

/* The ring that its receives are taken from. */
static inline const struct rq_ring *qp_receive_ring(const struct qp *qp)
{
	return qp->srq ? &qp->srq->ring : &qp->rings.rq;
}

static inline struct qp *qp_find(const struct adapter *adapter, uint32_t qpn)
{
	return adapter ? g_hash_table_lookup(adapter->qps, GUINT_TO_POINTER(qpn)) : NULL;
}

/* Whether some process that has the QP lives, as process_lives() tells. */
bool qp_lives(const struct qp *qp);
/* Sends an async event to each process that has the QP. */
void qp_raise(struct qp *qp, enum ibv_event_type event);
/* Calls `visit` for each QP of the fabric. It may not destroy any. */
void qps_foreach(const struct adapters *adapters, void (*visit)(struct qp *qp));
