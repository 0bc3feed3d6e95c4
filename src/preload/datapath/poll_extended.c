#include "preload/datapath/poll_extended.h"

#include "preload/datapath/poll.h"

static struct cq *cq_of_ex(struct ibv_cq_ex *ex)
{
	return cq_of(ibv_cq_ex_to_cq(ex));
}

static int advance(struct cq *cq, uintptr_t site)
{
	int taken = cq->poll(cq, 1, &cq->current.wc, &cq->current.timestamp, site);

	if (taken <= 0)
		return taken ? -taken : ENOENT;
	cq->ex.wr_id = cq->current.wc.wr_id;
	cq->ex.status = cq->current.wc.status;
	return 0;
}

static int start_poll(struct ibv_cq_ex *ex, struct ibv_poll_cq_attr *attr)
{
	struct cq *cq = cq_of_ex(ex);
	int error;

	if (attr && attr->comp_mask)
		return EINVAL;
	if (process_inherited(cq->object.process))
		return refuse_inherited("ibv_start_poll", CALL_SITE);
	pthread_mutex_lock(&cq->batch_lock);
	error = advance(cq, CALL_SITE);
	if (error)
		pthread_mutex_unlock(&cq->batch_lock);
	return error;
}

static int next_poll(struct ibv_cq_ex *ex)
{
	return advance(cq_of_ex(ex), CALL_SITE);
}

static void end_poll(struct ibv_cq_ex *ex)
{
	pthread_mutex_unlock(&cq_of_ex(ex)->batch_lock);
}

#define READER(type, field)                                                                        \
	static type read_##field(struct ibv_cq_ex *ex)                                             \
	{                                                                                          \
		return cq_of_ex(ex)->current.wc.field;                                             \
	}

READER(enum ibv_wc_opcode, opcode)
READER(uint32_t, vendor_err)
READER(uint32_t, byte_len)
READER(__be32, imm_data)
READER(uint32_t, qp_num)
READER(uint32_t, src_qp)
READER(unsigned int, wc_flags)
READER(uint32_t, slid)
READER(uint8_t, sl)
READER(uint8_t, dlid_path_bits)

static uint64_t read_completion_ts(struct ibv_cq_ex *ex)
{
	return cq_of_ex(ex)->timestamps ? cq_of_ex(ex)->current.timestamp : 0;
}

static uint64_t read_completion_wallclock_ns(struct ibv_cq_ex *ex)
{
	return read_completion_ts(ex) + nanoseconds(CLOCK_REALTIME) - adapter_clock();
}

void cq_set_extended_ops(struct cq *cq, const struct profile *profile)
{
	cq->poll = poller_for(profile).extended;
	cq->ex.start_poll = start_poll;
	cq->ex.next_poll = next_poll;
	cq->ex.end_poll = end_poll;
	cq->ex.read_opcode = read_opcode;
	cq->ex.read_vendor_err = read_vendor_err;
	cq->ex.read_byte_len = read_byte_len;
	cq->ex.read_imm_data = read_imm_data;
	cq->ex.read_qp_num = read_qp_num;
	cq->ex.read_src_qp = read_src_qp;
	cq->ex.read_wc_flags = read_wc_flags;
	cq->ex.read_slid = read_slid;
	cq->ex.read_sl = read_sl;
	cq->ex.read_dlid_path_bits = read_dlid_path_bits;
	cq->ex.read_completion_ts = read_completion_ts;
	cq->ex.read_completion_wallclock_ns = read_completion_wallclock_ns;
}
