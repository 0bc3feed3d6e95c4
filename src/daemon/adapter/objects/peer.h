/* Finding the QP at the other end. */
#pragma once

#include "daemon/adapter/objects/address.h"

/* The QP that would be handed a packet from `qp` now, or NULL. */
struct qp *qp_reached(const struct qp *qp, const struct address *address, uint32_t qpn);
/* The same for a connected QP's own destination. */
struct qp *qp_peer(const struct qp *qp);
/* The QP that a connected QP names, whether or not packets get there. */
struct qp *qp_addressee(const struct qp *qp);

/* The QP that made a frame, if it is in the fabric and still exists. */
static inline struct qp *frame_sender(const struct frame *frame)
{
	return qp_find(adapter_behind(frame->source), frame->packet.source_qp);
}
