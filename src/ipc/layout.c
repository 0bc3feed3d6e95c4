/* Where the parts of each shared queue lie. */
#include <string.h>
#include <sys/param.h>

#include "ipc/cq.h"
#include "ipc/qp.h"

uint32_t queue_depth(uint32_t entries)
{
	return entries <= 1 ? entries : 1U << (32 - __builtin_clz(entries - 1));
}

uint32_t cq_capacity(uint32_t entries)
{
	return queue_depth(entries + 1) - 1;
}

/*
 * Posters lock only among the first `capacity` positions after the head, so at most that many are
 * wasted when the daemon takes their locks. Beyond them the daemon may push `capacity` entries,
 * stepping over each void slot.
 */
static uint32_t cq_slots(uint32_t capacity)
{
	return queue_depth(2 * capacity + CQ_MAX_VOID + 1);
}

size_t cq_size(uint32_t capacity)
{
	return sizeof(struct cq_shared) + cq_slots(capacity) * sizeof(struct cq_slot);
}

struct cq_ring cq_view(void *memory, uint32_t capacity)
{
	return (struct cq_ring){
		.shared = memory,
		.mask = cq_slots(capacity) - 1,
		.capacity = capacity,
	};
}

static uint32_t rq_stride(struct rq_shape shape)
{
	return RECV_WQE_HEADER + shape.max_sge * sizeof(struct ibv_sge);
}

static size_t rq_wqes_offset(struct rq_shape shape)
{
	return sizeof(struct rq_shared) + roundup(2 * sizeof(uint64_t) * shape.slots, 128);
}

size_t rq_size(struct rq_shape shape)
{
	return roundup(rq_wqes_offset(shape) + (size_t)shape.slots * rq_stride(shape), 128);
}

struct rq_ring rq_view(void *memory, struct rq_shape shape)
{
	return (struct rq_ring){
		.shared = memory,
		.wqes = (uint8_t *)memory + rq_wqes_offset(shape),
		.shape = shape,
		.stride = rq_stride(shape),
		.lap_shift = __builtin_ffs((int)shape.slots),
	};
}

void rq_copy_wqe(const struct rq_ring *ring, uint32_t slot, struct recv_wqe *copy)
{
	memcpy(copy, rq_wqe(ring, slot), ring->stride);
	copy->num_sge = MIN(copy->num_sge, ring->shape.max_sge);
}

static uint32_t sq_stride(struct qp_shape shape)
{
	size_t data = MAX(shape.max_send_sge * sizeof(struct ibv_sge), shape.max_inline);

	return roundup(SEND_WQE_HEADER + MAX(data, sizeof(uint64_t)), sizeof(uint64_t));
}

size_t qp_size(struct qp_shape shape)
{
	return QP_RQ_OFFSET + rq_size(shape.rq) + (size_t)shape.send_slots * sq_stride(shape);
}

struct qp_rings qp_view(void *memory, struct qp_shape shape)
{
	uint8_t *rq = (uint8_t *)memory + QP_RQ_OFFSET;

	return (struct qp_rings){
		.shared = memory,
		.rq = rq_view(rq, shape.rq),
		.sq = rq + rq_size(shape.rq),
		.sq_stride = sq_stride(shape),
		.shape = shape,
	};
}
