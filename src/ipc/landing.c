#include "ipc/landing.h"

#include <sys/param.h>

unsigned int landing_pieces(const struct rq_ring *ring, uint32_t slot, uint32_t skip,
			    uint32_t length, struct ibv_sge pieces[LIMIT_SGE])
{
	unsigned int count = 0;
	struct recv_wqe wqe;

	rq_copy_wqe(ring, slot, &wqe);
	for (const struct ibv_sge *sge = wqe.sge; length && sge < wqe.sge + wqe.num_sge; sge++) {
		uint32_t skipped = MIN(skip, sge->length);
		uint32_t taken = MIN(length, sge->length - skipped);

		if (taken)
			pieces[count++] = (struct ibv_sge){ sge->addr + skipped, taken, sge->lkey };
		skip -= skipped;
		length -= taken;
	}
	return count;
}
