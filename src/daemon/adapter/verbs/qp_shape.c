/* What a QP gets when it asks for certain capabilities, according to the profile. */
#include <errno.h>
#include <sys/param.h>

#include "daemon/adapter/verbs/handlers.h"

enum {
	SGE_BYTES = 16,
	INLINE_LENGTH_BYTES = 4,
	USUAL_WQE_BLOCK = 64,
};

static int check_capabilities(struct verb *verb, const struct ibv_qp_cap *cap)
{
	const struct profile_limits *limits = &verb_profile(verb)->limits;
	const struct {
		const char *name;
		uint32_t asked, limit;
	} sizes[] = {
		{ "max_send_wr", cap->max_send_wr, limits->qp_wr },
		{ "max_recv_wr", cap->max_recv_wr, limits->qp_wr },
		{ "max_send_sge", cap->max_send_sge, limits->sge },
		{ "max_recv_sge", cap->max_recv_sge, limits->sge },
		{ "max_inline_data", cap->max_inline_data, limits->inline_data },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(sizes); i++)
		if (sizes[i].asked > sizes[i].limit)
			return verb_refuse(verb_past_limit(verb), EINVAL,
					   "%s is %u; the limit is %u", sizes[i].name,
					   sizes[i].asked, sizes[i].limit);
	return 0;
}

static uint32_t header_bytes(const struct wqe_layout *layout, enum ibv_qp_type type, uint64_t ops)
{
	uint32_t bytes = layout->send_header;

	if (ops & (IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM |
		   IBV_QP_EX_WITH_RDMA_READ))
		bytes = MAX(bytes, layout->rdma_header);
	if (ops & (IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD))
		bytes = MAX(bytes, layout->atomic_header);
	if (ops & (IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_LOCAL_INV))
		bytes = MAX(bytes, layout->window_header);
	if (type == IBV_QPT_UD)
		bytes += layout->datagram_header;
	return type == IBV_QPT_XRC_SEND ? bytes + layout->xrc_header : bytes;
}

/* The queue's bytes are a power of two, and `max_qp_wr` counts its blocks, not its WQEs. */
static int fit_wqes(struct verb *verb, const struct ibv_qp_cap *cap, struct qp_shape *shape)
{
	const struct wqe_layout *layout = &verb_profile(verb)->behaviour.wqe;
	uint32_t most_queue = verb_profile(verb)->limits.qp_wr * layout->block;
	uint32_t header = header_bytes(layout, verb->request.qp.type, verb->request.qp.send_ops);
	uint32_t data = cap->max_inline_data ? INLINE_LENGTH_BYTES + cap->max_inline_data : 0;
	uint32_t wqe = roundup(header + MAX(data, cap->max_send_sge * SGE_BYTES), layout->block);
	uint32_t queue = queue_depth(cap->max_send_wr * wqe);

	if (wqe > layout->most_bytes)
		return verb_refuse(verb_past_limit(verb), EINVAL,
				   "max_inline_data is %u; the limit for this QP is %u",
				   cap->max_inline_data,
				   layout->most_bytes - header - INLINE_LENGTH_BYTES);
	if (queue > most_queue)
		return verb_refuse(
			verb_past_limit(verb), EINVAL,
			"max_send_wr is %u; this QP's requests take %u bytes each, so the "
			"limit is %u",
			cap->max_send_wr, wqe, most_queue / wqe);
	shape->send_depth = queue / wqe;
	shape->max_inline = wqe > header ? wqe - header - INLINE_LENGTH_BYTES : 0;
	return 0;
}

static uint32_t depth_for(const struct verb *verb, uint32_t entries)
{
	return verb_queue_size(verb, entries, queue_depth, verb_profile(verb)->limits.qp_wr);
}

int qp_find_shape(struct verb *verb, struct qp_shape *shape)
{
	const struct profile *profile = verb_profile(verb);
	enum ibv_qp_type type = verb->request.qp.type;
	struct ibv_qp_cap cap = verb->request.qp.cap;
	bool receives = type != IBV_QPT_XRC_SEND && !verb->request.qp.srq;

	if (type != IBV_QPT_RC && type != IBV_QPT_UC && type != IBV_QPT_UD &&
	    type != IBV_QPT_XRC_SEND)
		return verb_refuse(verb, EOPNOTSUPP, "the adapter has no QPs of type %u", type);
	if (type == IBV_QPT_XRC_SEND && !(profile->features.flags & IBV_DEVICE_XRC))
		return verb_lacks(verb, "XRC");
	if (!receives)
		cap.max_recv_wr = cap.max_recv_sge = 0;
	if (check_capabilities(verb, &cap))
		return -EINVAL;
	*shape = (struct qp_shape){
		.gates = type == IBV_QPT_UD || type == IBV_QPT_XRC_SEND ? MAX_GATES : 1,
		.send_depth = depth_for(verb, cap.max_send_wr),
		.receive_depth = depth_for(verb, cap.max_recv_wr),
		.max_send_sge = MAX(cap.max_send_sge, 1),
		.max_inline = MAX(cap.max_inline_data, profile->behaviour.least_inline),
		.rq.max_sge = receives ? MAX(cap.max_recv_sge, 1) : 0,
	};
	if (profile->behaviour.wqe.block && cap.max_send_wr && fit_wqes(verb, &cap, shape))
		return -EINVAL;
	shape->send_slots = queue_depth(shape->send_depth);
	shape->rq.slots = queue_depth(shape->receive_depth);
	if (verb->adapters->fabric->options.no_shortcut)
		shape->gates = 0;
	return 0;
}

uint64_t rq_pinned(uint32_t depth, uint32_t sges)
{
	return pages_spanned(0, (uint64_t)depth * sges * SGE_BYTES);
}

uint64_t qp_pinned(const struct verb *verb, const struct qp_shape *shape)
{
	uint32_t header = header_bytes(&verb_profile(verb)->behaviour.wqe, verb->request.qp.type,
				       verb->request.qp.send_ops);
	uint64_t wqe = roundup(header + MAX(shape->max_inline, shape->max_send_sge * SGE_BYTES),
			       USUAL_WQE_BLOCK);

	return pages_spanned(0, shape->send_depth * wqe) +
	       rq_pinned(shape->receive_depth, shape->rq.max_sge);
}
