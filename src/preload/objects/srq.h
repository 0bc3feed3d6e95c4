/* A shared receive queue. */
#pragma once

#include "preload/objects/queues.h"

struct srq {
	struct ibv_srq ibv;
	struct queues queues;
	uint32_t number;
	struct cq *xrc_cq;
	LIST_ENTRY(srq) link;
};

static inline struct srq *srq_of(struct ibv_srq *srq)
{
	return (struct srq *)srq;
}
