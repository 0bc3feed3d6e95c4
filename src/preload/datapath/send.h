/* Posting sends: what the two interfaces share. */
#pragma once

#include <sys/uio.h>

#include "preload/datapath/post_result.h"
#include "preload/objects/ah.h"
#include "preload/objects/qp.h"

/* Whether the QP takes sends now: 0 or an errno, as from the next. Before RTS it is `too_early`. */
int send_check_qp(struct qp *qp, const char *verb, uintptr_t site, int too_early);
/* Sets `num_sge`, if the request may have so many. The next also copies them. */
int send_count_sges(const struct qp *qp, struct send_wqe *wqe, size_t count);
int send_set_gather_list(const struct qp *qp, struct send_wqe *wqe, const struct ibv_sge *sge,
			 size_t count);
int send_add_inline(const struct qp *qp, struct send_wqe *wqe, const void *data, size_t length);
int send_set_address(const struct qp *qp, struct send_wqe *wqe, const struct ibv_ah *ah,
		     uint32_t qpn, uint32_t qkey);
int send_set_bind(struct send_wqe *wqe, const struct ibv_mw *mw, enum ibv_mw_type type,
		  uint32_t rkey, const struct ibv_mw_bind_info *info);

/* With the send lock held: notes for the daemon that a post found no room, and returns ENOMEM. */
COLD int send_refuse_full(const struct qp *qp, uintptr_t site);

/* Fills in the fields that every request has. */
static inline void send_begin(const struct qp *qp, struct send_wqe *wqe, uint64_t wr_id,
			      enum ibv_wr_opcode opcode, unsigned int flags, uintptr_t site)
{
	wqe->wr_id = wr_id;
	wqe->site = site;
	wqe->inline_length = 0;
	wqe->opcode = opcode;
	wqe->flags = (flags & (IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED)) |
		     (qp->signal_all ? IBV_SEND_SIGNALED : 0);
	wqe->num_sge = 0;
}

/* The one buffer of a request, if it is allowed and may be used by its address. */
ALWAYS_INLINE bool send_find_buffer(const struct qp *qp, const struct ibv_sge *sge, bool is_inline,
				    bool is_written, struct iovec *buffer)
{
	struct local_buffer local;

	*buffer = (struct iovec){ (void *)sge->addr, sge->length };
	if (is_inline && !is_written)
		return sge->length <= qp->rings.shape.max_inline;
	if (key_resolve_local(qp->queues.keys.table, qp->queues.pd, sge,
			      is_written ? IBV_ACCESS_LOCAL_WRITE : 0, &local) != KEY_OK)
		return false;
	buffer->iov_base = (void *)local.address;
	return !(local.flags & IBV_ACCESS_ON_DEMAND);
}

/*
 * With the send lock held: how many more requests the send queue takes. The acquire pairs with the
 * release by which a poll retires them.
 */
static inline uint32_t send_room(const struct qp *qp)
{
	return qp->rings.shape.send_depth -
	       (qp->posted - atomic_load_explicit(&qp->queues.retired, memory_order_acquire));
}

/*
 * Takes a request on from `start`, by the shortcut if it can. Unless this returns POST_COMPLETED,
 * it has queued what is left for the engine. Later requests of the same post then start as
 * POST_NEEDS_ENGINE, since they may not pass it.
 */
enum post_result send_submit(struct qp *qp, struct send_wqe *wqe, enum post_result start);
/* As quick_send(), for a request of any kind. */
enum post_result send_quickly(struct qp *qp, const struct ibv_send_wr *wr);
/* After the lock has been dropped. `queued` says whether the post has queued any request. */
void send_conclude(struct qp *qp, bool queued, uintptr_t site);
void set_send_ops(struct verbs_context *verbs);
