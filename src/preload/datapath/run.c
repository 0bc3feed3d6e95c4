#include "preload/datapath/run.h"

#include "preload/datapath/by_alias.h"
#include "preload/datapath/by_pid.h"
#include "preload/datapath/send.h"
#include "preload/datapath/shortcut_memory.h"
#include "preload/datapath/shortcut_push.h"

bool run_begin(struct run *run, struct qp *qp, enum ibv_wr_opcode opcode)
{
	/*
	 * Requests take effect in order, and the kernel puts no fence between those of one call.
	 * Each request on XRC names its own destination.
	 */
	if (!TOTAL_STORE_ORDER || qp->destinations || process_alert(qp->queues.object.process) ||
	    !shortcut_memory_is_at_hand(qp, opcode) || !reaches_by_pid(qp->recent->peer))
		return false;
	run->attempt = (struct attempt){ .qp = qp, .destination = qp->recent };
	run->opcode = opcode;
	run->most = MIN(send_room(qp), PERMIT_PARTS);
	run->count = run->bytes = 0;
	return true;
}

bool run_add(struct run *run, uint32_t rkey, uint64_t address, const struct ibv_sge *sge,
	     bool is_inline)
{
	struct key_access remote = remote_access(
		run->attempt.destination, wr_info(run->opcode)->access, rkey, address, sge->length);
	struct transfer *transfer = &run->transfers[run->count];

	if (run->count == run->most ||
	    !is_plain_length(run->attempt.qp, sge->length, MAX_COPY - run->bytes))
		return false;
	run->attempt.buffers = &run->buffers[run->count];
	if (!send_find_buffer(run->attempt.qp, sge, is_inline, run->opcode == IBV_WR_RDMA_READ,
			      run->attempt.buffers) ||
	    !transfer_begin(transfer, &run->attempt, &remote) || may_have_alias(transfer) ||
	    (transfer->grant.flags & KEY_WINDOW))
		return false;
	run->count++;
	run->bytes += sge->length;
	return true;
}

uint32_t run_perform(struct run *run)
{
	uint32_t done;

	if (run->count < 2)
		return 0;
	shortcut_discourage_deferral(run->attempt.destination);
	enter(run->attempt.qp);
	done = copy_run_by_pid(run->transfers, run->count, run->opcode == IBV_WR_RDMA_READ);
	leave(run->attempt.qp);
	for (uint32_t i = 0; i < done; i++) {
		run->attempt.length = run->transfers[i].length;
		count(&run->attempt, wr_info(run->opcode)->traits);
	}
	return done;
}
