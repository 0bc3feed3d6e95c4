/* Work requests as they lie in shared queues, and the checks that need nothing but the request. */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stddef.h>

#include "ipc/limits.h"

enum {
	/*
	 * Beside enum ibv_send_flags. The poster has performed the request, but could not push its
	 * completion.
	 */
	WQE_COMPLETION_ONLY = 1 << 7,
	/* The poster found no receive. The engine counts that as the request's first try. */
	WQE_FOUND_NO_RECEIVE = 1 << 6,
	GRH_SIZE = 40,
	RNR_RETRY_FOREVER = 7,
};

/* A queue stores only as much of the last union as its QP's capabilities need. */
struct send_wqe {
	uint64_t wr_id;
	uint64_t site;	  /* where the program posted it, for explanations */
	uint32_t ordinal; /* among all requests of the queue, whichever path they took */
	uint32_t inline_length;
	uint32_t imm; /* immediate data in network byte order, or the rkey to invalidate */
	uint32_t remote_srqn;
	uint8_t opcode; /* enum ibv_wr_opcode */
	uint8_t flags;	/* IBV_SEND_SIGNALED is set on every request of a QP with sq_sig_all */
	uint8_t num_sge;
	union {
		struct {
			uint64_t address;
			uint32_t rkey;
			uint64_t compare_add;
			uint64_t swap;
		} remote;
		struct {
			struct ibv_ah_attr av;
			uint32_t qpn;
			uint32_t qkey;
		} ud;
		struct {
			uint64_t address;
			uint64_t length;
			uint32_t window; /* its rkey before the bind */
			uint32_t rkey;	 /* and after */
			uint32_t lkey;	 /* of the region */
			uint32_t access;
			uint8_t type; /* of the call: enum ibv_mw_type */
		} bind;
	};
	union {
		struct ibv_sge sge[LIMIT_SGE];
		uint8_t data[LIMIT_INLINE]; /* with IBV_SEND_INLINE */
	};
};

struct recv_wqe {
	uint64_t wr_id;
	uint64_t site;
	uint32_t num_sge;
	struct ibv_sge sge[LIMIT_SGE];
};

#define SEND_WQE_HEADER offsetof(struct send_wqe, sge)
#define RECV_WQE_HEADER offsetof(struct recv_wqe, sge)

/* What an opcode of enum ibv_wr_opcode does. */
enum wr_trait {
	WR_SENDS = 1 << 0,
	WR_WRITES = 1 << 1,
	WR_READS = 1 << 2,
	WR_ATOMIC = 1 << 3, /* compare-and-swap or fetch-and-add */
	WR_LOCAL = 1 << 4,  /* sends no packet */
	WR_IMMEDIATE = 1 << 5,
	WR_INVALIDATES = 1 << 6,
};

struct wr_info {
	const char *name; /* NULL if the adapter lacks the opcode */
	uint8_t traits;
	uint8_t completion; /* enum ibv_wc_opcode */
	uint8_t access;	    /* the right that it needs at the responder */
	uint16_t qp_types;  /* bit N: a QP of type N has it */
};

enum {
	WR_OPCODES = 16
};
extern const struct wr_info wr_table[WR_OPCODES + 1];

static inline const struct wr_info *wr_info(unsigned int opcode)
{
	return &wr_table[opcode < WR_OPCODES ? opcode : WR_OPCODES];
}

static inline uint64_t sge_total(const struct ibv_sge *sge, unsigned int count)
{
	uint64_t total = 0;

	for (unsigned int i = 0; i < count; i++)
		total += sge[i].length;
	return total;
}

static inline uint64_t send_wqe_length(const struct send_wqe *wqe)
{
	return wqe->flags & IBV_SEND_INLINE ? wqe->inline_length
					    : sge_total(wqe->sge, wqe->num_sge);
}

/*
 * The status of a request that is wrong in itself, or IBV_WC_SUCCESS. `mtu` is in bytes, and
 * `longest` is the most that a message may have.
 */
static inline enum ibv_wc_status wr_check(enum ibv_qp_type type, unsigned int opcode,
					  uint64_t length, uint32_t mtu, uint64_t longest)
{
	const struct wr_info *info = wr_info(opcode);

	if (!(info->qp_types & (1U << type)))
		return IBV_WC_LOC_QP_OP_ERR;
	if (length > (type == IBV_QPT_UD ? mtu : longest))
		return IBV_WC_LOC_LEN_ERR;
	if (((info->traits & WR_ATOMIC) || opcode == IBV_WR_ATOMIC_WRITE) && length != 8)
		return IBV_WC_LOC_LEN_ERR;
	return IBV_WC_SUCCESS;
}

/* The Q_Key that a datagram carries: bit 31 in the request asks for the QP's own. */
static inline uint32_t wr_qkey(uint32_t requested, uint32_t own)
{
	return requested & 0x80000000U ? own : requested;
}
