#include "preload/datapath/completion_fields.h"

#include <string.h>

enum {
	POISON = 0x5a /* in no field a value that a right completion would have */
};

static void present_receive(const struct ibv_wc *whole, struct ibv_wc *wc)
{
	if (whole->wc_flags & (IBV_WC_WITH_IMM | IBV_WC_WITH_INV))
		wc->imm_data = whole->imm_data;
	wc->byte_len = whole->byte_len;
	wc->src_qp = whole->src_qp;
	wc->pkey_index = whole->pkey_index;
	wc->slid = whole->slid;
	wc->sl = whole->sl;
	wc->dlid_path_bits = whole->dlid_path_bits;
}

void completion_present(const struct profile_behaviour *behaviour, const struct ibv_wc *whole,
			struct ibv_wc *wc)
{
	if (behaviour->undefined_fields == UNDEFINED_POISONED)
		memset(wc, POISON, sizeof(*wc));
	wc->wr_id = whole->wr_id;
	wc->status = whole->status;
	wc->qp_num = whole->qp_num;
	wc->wc_flags = whole->wc_flags;
	if (whole->status) {
		bool listed = whole->status < sizeof(behaviour->vendor_errors);

		wc->vendor_err =
			(listed ? behaviour->vendor_errors[whole->status] : 0) ?: whole->vendor_err;
		return;
	}
	wc->opcode = whole->opcode;
	if (whole->opcode & IBV_WC_RECV)
		present_receive(whole, wc);
	else if (whole->opcode == IBV_WC_RDMA_READ || whole->opcode == IBV_WC_COMP_SWAP ||
		 whole->opcode == IBV_WC_FETCH_ADD)
		wc->byte_len = whole->byte_len;
}
