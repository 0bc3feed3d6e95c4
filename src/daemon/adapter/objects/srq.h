/* A shared receive queue. ipc/rq.h describes its ring. */
#pragma once

#include "daemon/adapter/objects/context.h"

struct srq {
	struct object object;
	struct pd *pd;
	struct block *block;
	struct rq_ring ring;
	uint32_t max_wr;
	uint32_t limit;
	struct cq *cq;	 /* of an XRC SRQ; otherwise that of its QPs, while it has any */
	bool many_cqs;	 /* its QPs differ in that, so the ring's own lock guards it */
	uint32_t number; /* XRC */
	struct xrc_domain *domain;
};
