/* The error model: what each side of a QP sees, for each thing that can go wrong. */
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#include "support/transport_rig.h"

enum {
	NO_EVENT = -1,
	BAD_KEY = 0x999,
	FLUSHED = IBV_WC_WR_FLUSH_ERR,
	POSTED = -1, /* the receive does not complete */
};

/* Keys that are left out are good. */
static const struct row {
	const char *name;
	enum ibv_wr_opcode opcode;
	uint32_t length;
	enum ibv_wc_status status;
	int receive_status;
	int event;
	uint8_t nak;
	uint32_t lkey, rkey, receive_lkey;
	uint64_t remote;
	unsigned int denied; /* qp_access_flags */
} rows[] = {
	{ "gather key", IBV_WR_SEND, 8, IBV_WC_LOC_PROT_ERR, POSTED, NO_EVENT, .lkey = BAD_KEY },
	{ "gather range", IBV_WR_RDMA_WRITE, RIG_MEMORY + 1, IBV_WC_LOC_PROT_ERR, POSTED,
	  NO_EVENT },
	{ "READ scatter rights", IBV_WR_RDMA_READ, 8, IBV_WC_LOC_PROT_ERR, POSTED, NO_EVENT,
	  .lkey = KEY_NO_RIGHTS },
	{ "READ scatter unmapped", IBV_WR_RDMA_READ, 3000, IBV_WC_LOC_PROT_ERR, POSTED, NO_EVENT,
	  .lkey = KEY_UNMAPPED },
	{ "atomic scatter key", IBV_WR_ATOMIC_FETCH_AND_ADD, 8, IBV_WC_LOC_PROT_ERR, POSTED,
	  NO_EVENT, .lkey = BAD_KEY },
	{ "opcode", IBV_WR_TSO, 8, IBV_WC_LOC_QP_OP_ERR, POSTED, NO_EVENT },
	{ "atomic length", IBV_WR_ATOMIC_CMP_AND_SWP, 9, IBV_WC_LOC_LEN_ERR, POSTED, NO_EVENT },
	{ "over 2 GiB", IBV_WR_SEND, 0x80000001, IBV_WC_LOC_LEN_ERR, POSTED, NO_EVENT },
	{ "local operation", IBV_WR_LOCAL_INV, 0, IBV_WC_MW_BIND_ERR, POSTED, NO_EVENT,
	  .rkey = BAD_KEY },
	{ "short receive", IBV_WR_SEND, 2001, IBV_WC_REM_INV_REQ_ERR, IBV_WC_LOC_LEN_ERR, NO_EVENT,
	  0x61 },
	{ "receive rights", IBV_WR_SEND, 8, IBV_WC_REM_OP_ERR, IBV_WC_LOC_PROT_ERR, NO_EVENT, 0x63,
	  .receive_lkey = KEY_NO_RIGHTS },
	{ "receive unmapped", IBV_WR_SEND, 8, IBV_WC_REM_OP_ERR, IBV_WC_LOC_PROT_ERR, NO_EVENT,
	  0x63, .receive_lkey = KEY_UNMAPPED },
	{ "WRITE rkey", IBV_WR_RDMA_WRITE, 8, IBV_WC_REM_ACCESS_ERR, FLUSHED,
	  IBV_EVENT_QP_ACCESS_ERR, 0x62, .rkey = BAD_KEY },
	{ "WRITE range", IBV_WR_RDMA_WRITE, 3000, IBV_WC_REM_ACCESS_ERR, FLUSHED,
	  IBV_EVENT_QP_ACCESS_ERR, 0x62, .remote = RIG_MEMORY - 2999 },
	{ "WRITE unmapped", IBV_WR_RDMA_WRITE, 8, IBV_WC_REM_ACCESS_ERR, FLUSHED,
	  IBV_EVENT_QP_ACCESS_ERR, 0x62, .rkey = KEY_UNMAPPED },
	{ "READ rights", IBV_WR_RDMA_READ, 8, IBV_WC_REM_ACCESS_ERR, FLUSHED,
	  IBV_EVENT_QP_ACCESS_ERR, 0x62, .rkey = KEY_NO_RIGHTS },
	{ "WRITE with immediate rkey", IBV_WR_RDMA_WRITE_WITH_IMM, 8, IBV_WC_REM_ACCESS_ERR,
	  IBV_WC_LOC_ACCESS_ERR, NO_EVENT, 0x62, .rkey = BAD_KEY },
	{ "QP denies WRITE", IBV_WR_RDMA_WRITE, 0, IBV_WC_REM_INV_REQ_ERR, FLUSHED,
	  IBV_EVENT_QP_ACCESS_ERR, 0x61, .denied = IBV_ACCESS_REMOTE_WRITE },
	{ "QP denies READ", IBV_WR_RDMA_READ, 8, IBV_WC_REM_INV_REQ_ERR, FLUSHED,
	  IBV_EVENT_QP_ACCESS_ERR, 0x61, .denied = IBV_ACCESS_REMOTE_READ },
	{ "QP denies atomics", IBV_WR_ATOMIC_CMP_AND_SWP, 8, IBV_WC_REM_INV_REQ_ERR, FLUSHED,
	  IBV_EVENT_QP_ACCESS_ERR, 0x61, .denied = IBV_ACCESS_REMOTE_ATOMIC },
	{ "WRITE: lkey wins", IBV_WR_RDMA_WRITE, 8, IBV_WC_LOC_PROT_ERR, POSTED, NO_EVENT,
	  .lkey = BAD_KEY, .rkey = BAD_KEY },
	{ "atomic: rkey wins", IBV_WR_ATOMIC_FETCH_AND_ADD, 8, IBV_WC_REM_ACCESS_ERR, FLUSHED,
	  IBV_EVENT_QP_ACCESS_ERR, 0x62, .lkey = BAD_KEY, .rkey = BAD_KEY },
	{ "misalignment wins", IBV_WR_ATOMIC_FETCH_AND_ADD, 8, IBV_WC_REM_INV_REQ_ERR, FLUSHED,
	  IBV_EVENT_QP_ACCESS_ERR, 0x61, .lkey = BAD_KEY, .rkey = BAD_KEY, .remote = 4 },
	{ "invalidate rkey", IBV_WR_SEND_WITH_INV, 8, IBV_WC_RETRY_EXC_ERR, IBV_WC_MW_BIND_ERR,
	  NO_EVENT, .rkey = BAD_KEY },
};

static void expect_event(const struct rig_end *end, int event)
{
	assert_int_equal(end->event_count, event != NO_EVENT);
	if (event != NO_EVENT)
		assert_int_equal(end->events[0], event);
}

/* The request at fault stands between a READ that succeeds and a WRITE that is flushed. */
static void run_row(void **state)
{
	const struct row *row = *state;
	struct rig *rig = rig_create(IBV_QPT_RC);
	struct ibv_qp_attr attr = rig_attributes();
	static const uint8_t zeros[3000];

	attr.qp_access_flags &= ~row->denied;
	rig_connect(rig, attr);
	memset(rig->a.memory, 1, 3000);
	rig_post_receive(&rig->a, 0, 8);
	rig_post_receive(&rig->b, 0, 2000)->sge[0].lkey = row->receive_lkey ?: KEY_ALL;
	rig_post(&rig->a,
		 row->denied == IBV_ACCESS_REMOTE_READ ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ, 8192,
		 100000, 8192);

	struct send_wqe *wqe = rig_post(&rig->a, row->opcode, 0, row->length, row->remote);

	wqe->sge[0].lkey = row->lkey ?: KEY_ALL;
	wqe->remote.rkey = wqe->imm = row->rkey ?: KEY_ALL;
	rig_post(&rig->a, IBV_WR_RDMA_WRITE, 0, 8, RIG_MEMORY - 8);
	rig_run_until_idle(rig);

	assert_int_equal(rig->a.sends_done, 3);
	assert_int_equal(rig->a.sent[0].status, IBV_WC_SUCCESS);
	assert_int_equal(rig->a.sent[1].status, row->status);
	assert_int_equal(rig->a.sent[2].status, FLUSHED);
	assert_int_equal(rig->a.received[0].status, FLUSHED);
	assert_int_equal(rig->a.transport.attr.qp_state, IBV_QPS_ERR);
	expect_event(&rig->a, NO_EVENT);
	assert_int_equal(rig->b.receives_done ? (int)rig->b.received[0].status : POSTED,
			 row->receive_status);
	assert_int_equal(rig->b.transport.attr.qp_state,
			 row->receive_status == POSTED ? IBV_QPS_RTS : IBV_QPS_ERR);
	assert_int_equal(rig->b.last_packet.syndrome, row->nak ?: AETH_ACK);
	expect_event(&rig->b, row->event);
	assert_memory_equal(rig->b.memory + RIG_MEMORY - sizeof(zeros), zeros, sizeof(zeros));
	rig_destroy(rig);
}

/* Requests that no verbs program can cause. The last packet of each is the one at fault. */
static const struct forgery {
	const char *name;
	enum transport_cause cause;
	unsigned int count;
	struct packet packets[2];
} forgeries[] = {
	{ "unknown opcode", CAUSE_BAD_OPCODE, 1, { { .opcode = 0x15 } } },
	{ "MIDDLE with no FIRST",
	  CAUSE_BAD_OPCODE_ORDER,
	  1,
	  { { .opcode = OP_SEND_MIDDLE, .length = 1024 } } },
	{ "LAST with no FIRST",
	  CAUSE_BAD_OPCODE_ORDER,
	  1,
	  { { .opcode = OP_WRITE_LAST, .length = 1 } } },
	{ "FIRST twice",
	  CAUSE_BAD_OPCODE_ORDER,
	  2,
	  { { .opcode = OP_SEND_FIRST, .length = 1024 },
	    { .opcode = OP_SEND_FIRST, .length = 1024 } } },
	{ "WRITE ends a SEND",
	  CAUSE_BAD_OPCODE_ORDER,
	  2,
	  { { .opcode = OP_SEND_FIRST, .length = 1024 },
	    { .opcode = OP_WRITE_LAST, .length = 1 } } },
	{ "READ inside a SEND",
	  CAUSE_BAD_OPCODE_ORDER,
	  2,
	  { { .opcode = OP_SEND_FIRST, .length = 1024 }, { .opcode = OP_READ_REQUEST } } },
	{ "short FIRST",
	  CAUSE_BAD_PACKET_LENGTH,
	  1,
	  { { .opcode = OP_SEND_FIRST, .length = 512 } } },
	{ "ONLY above the MTU",
	  CAUSE_BAD_PACKET_LENGTH,
	  1,
	  { { .opcode = OP_SEND_ONLY, .length = 1025 } } },
	{ "empty LAST",
	  CAUSE_BAD_PACKET_LENGTH,
	  2,
	  { { .opcode = OP_SEND_FIRST, .length = 1024 }, { .opcode = OP_SEND_LAST } } },
	{ "WRITE longer than its RETH",
	  CAUSE_BAD_PACKET_LENGTH,
	  1,
	  { { .opcode = OP_WRITE_ONLY, .length = 9, .dma_length = 8 } } },
	{ "WRITE shorter than its RETH",
	  CAUSE_BAD_PACKET_LENGTH,
	  2,
	  { { .opcode = OP_WRITE_FIRST, .length = 1024, .dma_length = 3000 },
	    { .opcode = OP_WRITE_LAST, .length = 1024 } } },
	{ "MIDDLE beyond the RETH",
	  CAUSE_BAD_PACKET_LENGTH,
	  2,
	  { { .opcode = OP_WRITE_FIRST, .length = 1024, .dma_length = 1025 },
	    { .opcode = OP_WRITE_MIDDLE, .length = 1024 } } },
	{ "READ above 2 GiB",
	  CAUSE_BAD_PACKET_LENGTH,
	  1,
	  { { .opcode = OP_READ_REQUEST, .dma_length = 0x80000001 } } },
	{ "atomic write of 4 bytes",
	  CAUSE_BAD_PACKET_LENGTH,
	  1,
	  { { .opcode = OP_ATOMIC_WRITE, .length = 4, .dma_length = 4 } } },
};

static void run_forgery(void **state)
{
	const struct forgery *forgery = *state;
	struct rig *rig = rig_create(IBV_QPT_RC);
	struct packet packet = { 0 };

	rig_connect(rig, rig_attributes());
	rig_post_receive(&rig->b, 0, 8000);
	for (unsigned int i = 0; i < forgery->count; i++) {
		packet = forgery->packets[i];
		packet.psn = transport_expected_psn(&rig->b.transport);
		packet.rkey = KEY_ALL;
		packet.payload = rig->a.memory;
		transport_input(&rig->b.transport, &packet, 0);
	}
	assert_int_equal(rig->b.notes[NOTE_NAK_SENT][forgery->cause], 1);
	assert_int_equal(rig->b.last_packet.syndrome, AETH_NAK_INVALID_REQUEST);
	assert_int_equal(rig->b.last_packet.psn, packet.psn);
	assert_int_equal(rig->b.received[0].status, FLUSHED);
	assert_int_equal(rig->b.transport.attr.qp_state, IBV_QPS_ERR);
	expect_event(&rig->b, IBV_EVENT_QP_REQ_ERR);
	rig_destroy(rig);
}

static void responses_that_do_not_fit_fail_the_request(void **state)
{
	static const struct {
		enum ibv_wr_opcode request;
		struct packet response;
	} cases[] = {
		{ IBV_WR_RDMA_READ, { .opcode = OP_READ_RESPONSE_ONLY, .length = 9 } },
		{ IBV_WR_RDMA_READ, { .opcode = OP_ATOMIC_ACK } },
		{ IBV_WR_RDMA_WRITE, { .opcode = OP_READ_RESPONSE_ONLY, .length = 8 } },
		{ IBV_WR_ATOMIC_CMP_AND_SWP, { .opcode = OP_READ_RESPONSE_ONLY, .length = 8 } },
	};

	for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++) {
		struct rig *rig = rig_create(IBV_QPT_RC);
		struct packet packet = cases[i].response;

		rig_connect(rig, rig_attributes());
		rig_post(&rig->a, cases[i].request, 0, 8, 0);
		transport_run(&rig->a.transport, 0, TRANSPORT_BURST);
		packet.psn = rig->a.last_packet.psn;
		packet.payload = rig->b.memory;
		transport_input(&rig->a.transport, &packet, 0);
		assert_int_equal(rig->a.sent[0].status, IBV_WC_BAD_RESP_ERR);
		rig_destroy(rig);
	}
}

static void too_many_reads_fail_after_the_earlier_ones_are_answered(void **state)
{
	struct rig *rig = rig_create(IBV_QPT_RC);
	struct ibv_qp_attr attr = rig_attributes();

	attr.max_dest_rd_atomic = 2;
	rig_connect(rig, attr);
	for (int i = 0; i < 3; i++)
		rig_post(&rig->a, IBV_WR_RDMA_READ, 0, 200000, 0);
	rig_run_until_idle(rig);
	assert_int_equal(rig->a.sent[1].status, IBV_WC_SUCCESS);
	assert_int_equal(rig->a.sent[2].status, IBV_WC_REM_INV_REQ_ERR);
	expect_event(&rig->b, IBV_EVENT_QP_ACCESS_ERR);
	rig_destroy(rig);
}

static void a_key_revoked_in_mid_message_stops_it(void **state)
{
	for (int reads = 0; reads < 2; reads++) {
		struct rig *rig = rig_create(IBV_QPT_RC);

		rig_connect(rig, rig_attributes());
		rig_post(&rig->a, reads ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE, 0, RIG_MEMORY, 0);
		while (!rig->b.packets)
			rig_step(rig);
		rig->b.revoked = true;
		rig_run_until_idle(rig);
		assert_int_equal(rig->a.sent[0].status, IBV_WC_REM_ACCESS_ERR);
		expect_event(&rig->b, IBV_EVENT_QP_ACCESS_ERR);
		rig_destroy(rig);
	}
}

static void xrc_refuses_an_unknown_srq(void **state)
{
	struct rig *rig = rig_create(IBV_QPT_XRC_SEND);

	rig_connect(rig, rig_attributes());
	rig_post_receive(&rig->b, 0, 8);
	rig_post(&rig->a, IBV_WR_SEND, 0, 8, 0)->remote_srqn++;
	rig_run_until_idle(rig);
	assert_int_equal(rig->a.sent[0].status, IBV_WC_REM_INV_REQ_ERR);
	assert_int_equal(rig->b.receives_taken, 0);
	rig_destroy(rig);
}

static void a_local_error_on_uc_and_ud_stops_only_the_send_queue(void **state)
{
	for (enum ibv_qp_type type = IBV_QPT_UC; type <= IBV_QPT_UD; type++) {
		struct rig *rig = rig_create(type);

		rig_connect(rig, rig_attributes());
		rig_post_receive(&rig->a, 0, 100);
		rig_post_receive(&rig->b, 0, 100);
		rig_post(&rig->a, IBV_WR_RDMA_READ, 0, 8, 0);
		rig_run_until_idle(rig);
		rig_post(&rig->a, IBV_WR_SEND, 0, 8, 0);
		rig_post(&rig->b, IBV_WR_SEND, 0, 8, 0);
		rig_run_until_idle(rig);
		assert_int_equal(rig->a.transport.attr.qp_state, IBV_QPS_SQE);
		assert_int_equal(rig->a.sent[0].status, IBV_WC_LOC_QP_OP_ERR);
		assert_int_equal(rig->a.sent[1].status, FLUSHED);
		assert_int_equal(rig->a.received[0].opcode, IBV_WC_RECV);
		rig_move(&rig->a, IBV_QPS_RTS);
		rig_post(&rig->a, IBV_WR_SEND, 0, 8, 0);
		rig_run_until_idle(rig);
		assert_int_equal(rig->b.received[0].opcode, IBV_WC_RECV);
		rig_destroy(rig);
	}
}

static void ud_drops_in_silence_and_keeps_the_receive(void **state)
{
	struct rig *rig = rig_create(IBV_QPT_UD);

	rig_connect(rig, rig_attributes());
	rig_post(&rig->a, IBV_WR_SEND, 0, 8, 0);
	rig_run_until_idle(rig);
	rig_post_receive(&rig->b, 0, 48);
	rig_post(&rig->a, IBV_WR_SEND, 0, 9, 0);
	rig_post(&rig->a, IBV_WR_SEND, 0, 8, 0)->ud.qkey++;
	rig_post(&rig->a, IBV_WR_SEND, 0, 7, 0)->ud.qkey = 0x80000000;
	rig_post(&rig->a, IBV_WR_SEND, 0, 4097, 0);
	rig_run_until_idle(rig);
	assert_int_equal(rig->b.notes[NOTE_DROP][CAUSE_NO_RECEIVE], 1);
	assert_int_equal(rig->b.notes[NOTE_DROP][CAUSE_RECEIVE_TOO_SMALL], 1);
	assert_int_equal(rig->b.notes[NOTE_DROP][CAUSE_WRONG_QKEY], 1);
	assert_int_equal(rig->b.received[0].length, 47);
	assert_int_equal(rig->b.packets, 0);
	assert_int_equal(rig->a.sent[3].status, IBV_WC_SUCCESS);
	assert_int_equal(rig->a.sent[4].status, IBV_WC_LOC_LEN_ERR);
	rig_destroy(rig);
}

static void uc_abandons_a_message_and_reuses_its_receive(void **state)
{
	struct rig *rig = rig_create(IBV_QPT_UC);

	rig_connect(rig, rig_attributes());
	rig_fill(rig, rig->a.memory, 8000);
	rig->drop_nth = 2;
	rig_post_receive(&rig->b, 0, 4000);
	rig_post(&rig->a, IBV_WR_SEND, 0, 4000, 0);
	rig_post(&rig->a, IBV_WR_RDMA_WRITE, 0, 8, 0)->remote.rkey = BAD_KEY;
	rig_post(&rig->a, IBV_WR_SEND, 4000, 3000, 0);
	rig_run_until_idle(rig);
	assert_int_equal(rig->b.notes[NOTE_DROP][CAUSE_REMOTE_MEMORY], 1);
	assert_int_equal(rig->b.received[0].length, 3000);
	assert_memory_equal(rig->b.memory, rig->a.memory + 4000, 3000);
	assert_int_equal(rig->b.transport.attr.qp_state, IBV_QPS_RTS);
	assert_int_equal(rig->b.packets, 0);
	rig_destroy(rig);
}

int main(void)
{
	enum {
		ROWS = sizeof(rows) / sizeof(*rows),
		FORGERIES = sizeof(forgeries) / sizeof(*forgeries),
	};
	struct CMUnitTest tables[ROWS + FORGERIES];
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(responses_that_do_not_fit_fail_the_request),
		cmocka_unit_test(too_many_reads_fail_after_the_earlier_ones_are_answered),
		cmocka_unit_test(a_key_revoked_in_mid_message_stops_it),
		cmocka_unit_test(xrc_refuses_an_unknown_srq),
		cmocka_unit_test(a_local_error_on_uc_and_ud_stops_only_the_send_queue),
		cmocka_unit_test(ud_drops_in_silence_and_keeps_the_receive),
		cmocka_unit_test(uc_abandons_a_message_and_reuses_its_receive),
	};

	for (size_t i = 0; i < ROWS; i++)
		tables[i] = (struct CMUnitTest){ rows[i].name, run_row,
						 .initial_state = (void *)&rows[i] };
	for (size_t i = 0; i < FORGERIES; i++)
		tables[ROWS + i] = (struct CMUnitTest){ forgeries[i].name, run_forgery,
							.initial_state = (void *)&forgeries[i] };
	return cmocka_run_group_tests(tables, NULL, NULL) +
	       cmocka_run_group_tests(tests, NULL, NULL);
}
