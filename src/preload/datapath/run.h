/*
 * A *run* is several WRITEs, or several READs, of one post, which follow each other and have one
 * buffer each. One call by pid performs them all, in order.
 */
#pragma once

#include "preload/datapath/transfer.h"

struct run {
	struct attempt attempt;
	enum ibv_wr_opcode opcode;
	uint32_t most; /* requests */
	uint32_t count;
	uint32_t bytes;
	struct transfer transfers[PERMIT_PARTS];
	struct iovec buffers[PERMIT_PARTS];
};

static inline bool makes_a_run(unsigned int opcode, unsigned int next)
{
	return opcode == next && (opcode == IBV_WR_RDMA_WRITE || opcode == IBV_WR_RDMA_READ);
}

/* With the send lock held. False if there can be none now. */
bool run_begin(struct run *run, struct qp *qp, enum ibv_wr_opcode opcode);
/* False if the request cannot be part of it, which ends the run. */
bool run_add(struct run *run, uint32_t rkey, uint64_t address, const struct ibv_sge *sge,
	     bool is_inline);
/* Returns how many of its requests, from the first, are now POST_DELIVERED. */
uint32_t run_perform(struct run *run);
