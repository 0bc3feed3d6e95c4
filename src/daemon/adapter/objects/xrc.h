/* XRC domains, which the processes of a host share, and each process's hold on their QPs. */
#pragma once

#include "daemon/adapter/objects/qp.h"

struct xrc_domain {
	unsigned int references;
	int file; /* that names it among processes, or -1 */
	GQueue qps;
};

struct xrcd {
	struct object object;
	struct xrc_domain *domain;
};

/* An XRC receive QP belongs to its domain, and lasts while any process has one of these. */
struct xrc_reference {
	struct object object;
	struct qp *qp;
};

/* The SRQ that a request to an XRC receive QP selects by its number, or NULL. */
static inline struct srq *xrc_srq(const struct qp *qp, uint32_t srqn)
{
	struct srq *srq = g_hash_table_lookup(qp->adapter->xrc_srqs, GUINT_TO_POINTER(srqn));

	return srq && srq->domain == qp->domain && process_lives(srq->object.owner) ? srq : NULL;
}
