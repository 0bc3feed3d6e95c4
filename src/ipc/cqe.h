/*
 * The builders of CQ entries. The engine and the shortcut both use them, so that a completion looks
 * the same whichever path its request took.
 *
 * They leave `cursor`, `timestamp` and `payload` to whoever pushes the entry. They store field by
 * field, since gcc would clear a whole struct with `rep`, which is slow to start.
 */
#pragma once

#include <infiniband/verbs.h>

#include "ipc/cq.h"
#include "proto/grh.h"

/* Which request has ended, and how. */
struct cqe_request {
	uint32_t queue;	  /* the object id of the QP or SRQ that held it */
	uint32_t ordinal; /* in that queue */
	uint32_t qpn;
	enum ibv_wc_status status;
	uint8_t cause; /* of a failure: the program sees it as `vendor_err` */
};

/* What a receive was given. */
struct cqe_message {
	enum ibv_wc_opcode opcode;
	uint32_t length; /* on UD, with the room for the GRH */
	uint32_t imm;
	uint32_t source; /* from cqe_source() */
	uint16_t slid;
	uint8_t path_bits;
	uint8_t wc_flags;
	uint8_t flags; /* of enum cqe_flag */
};

/* `address` is that of the message's packets. */
static inline uint32_t cqe_source(uint32_t source_qpn, const struct address *address)
{
	return source_qpn | grh_completion_sl(address) << 24;
}

ALWAYS_INLINE void cqe_build(struct cqe *cqe, const struct cqe_request *request,
			     const struct cqe_message *message)
{
	bool failed = request->status;

	cqe->queue = request->queue;
	cqe->ordinal = request->ordinal;
	cqe->qpn = request->qpn;
	cqe->byte_len = failed ? 0 : message->length;
	cqe->imm = message->imm;
	cqe->source = message->source;
	cqe->slid = message->slid;
	cqe->path_bits = message->path_bits;
	cqe->opcode = message->opcode;
	cqe->status = request->status;
	cqe->vendor_err = failed ? request->cause : 0;
	cqe->wc_flags = message->wc_flags;
}

/* For any request of a send queue. `opcode` is the `completion` of its struct wr_info. */
ALWAYS_INLINE void cqe_build_send(struct cqe *cqe, const struct cqe_request *request,
				  uint64_t wr_id, enum ibv_wc_opcode opcode, uint32_t length)
{
	cqe_build(cqe, request, &(struct cqe_message){ .opcode = opcode, .length = length });
	cqe->flags = 0;
	cqe->wr_id = wr_id;
}

/* For the receive in `slot` of its queue. `message` is not read if the receive has failed. */
ALWAYS_INLINE void cqe_build_receive(struct cqe *cqe, const struct cqe_request *request,
				     uint16_t slot, const struct cqe_message *message)
{
	static const struct cqe_message none = { .opcode = IBV_WC_RECV };

	if (request->status)
		message = &none;
	cqe_build(cqe, request, message);
	cqe->flags = CQE_RECEIVE | message->flags;
	cqe->wqe = slot;
}
