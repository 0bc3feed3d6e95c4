/* Each way in which an RC request fails: both sides' completions, events and states. */
#include <stdlib.h>
#include <sys/mman.h>

#include "support/rig.h"

enum flaw {
	BAD_LKEY = 1 << 0,
	LKEY_OF_OTHER_PD = 1 << 1,
	PAST_LOCAL_END = 1 << 2,
	LOCAL_READ_ONLY = 1 << 3,
	BAD_RKEY = 1 << 4,
	STALE_RKEY = 1 << 5,
	RKEY_OF_OTHER_PD = 1 << 6,
	PAST_REMOTE_END = 1 << 7,
	NO_REMOTE_RIGHTS = 1 << 8,
	REMOTE_UNMAPPED = 1 << 9,
	MISALIGNED = 1 << 10,
	NO_QP_ACCESS = 1 << 11,
	NO_READ_RESOURCES = 1 << 12,
	SMALLER_MTU = 1 << 13,
	NO_RECEIVE = 1 << 14,
	SHORT_RECEIVE = 1 << 15,
	BAD_RECEIVE_KEY = 1 << 16,
	RECEIVE_PAST_END = 1 << 17,
	RECEIVE_READ_ONLY = 1 << 18,
};

enum {
	NO_EVENT = -1,
	RECEIVE_ID = 50
};

struct row {
	const char *name;
	enum ibv_wr_opcode opcode;
	uint32_t length;
	unsigned int flaws;
	enum ibv_wc_status status;
	/* With neither of these the responder sees nothing, and stays in RTS. */
	int event;
	enum ibv_wc_status receive;
};

#define ROW(opcode, length, flaws, status, ...)                                                    \
	{                                                                                          \
#opcode " " #flaws, IBV_WR_##opcode, length, flaws, IBV_WC_##status, __VA_ARGS__   \
	}
#define ACCESS_EVENT IBV_EVENT_QP_ACCESS_ERR

static const struct row rows[] = {
	ROW(SEND, 64, BAD_LKEY, LOC_PROT_ERR, NO_EVENT),
	ROW(SEND, 64, LKEY_OF_OTHER_PD, LOC_PROT_ERR, NO_EVENT),
	ROW(SEND, 64, PAST_LOCAL_END, LOC_PROT_ERR, NO_EVENT),
	ROW(RDMA_WRITE, 5000, BAD_LKEY, LOC_PROT_ERR, NO_EVENT),
	ROW(RDMA_WRITE, 5000, PAST_LOCAL_END, LOC_PROT_ERR, NO_EVENT),
	ROW(RDMA_READ, 64, BAD_LKEY, LOC_PROT_ERR, NO_EVENT),
	ROW(RDMA_READ, 64, LOCAL_READ_ONLY, LOC_PROT_ERR, NO_EVENT),
	ROW(ATOMIC_FETCH_AND_ADD, 8, BAD_LKEY, LOC_PROT_ERR, NO_EVENT),
	ROW(ATOMIC_CMP_AND_SWP, 8, LOCAL_READ_ONLY, LOC_PROT_ERR, NO_EVENT),
	ROW(ATOMIC_FETCH_AND_ADD, 4, 0, LOC_LEN_ERR, NO_EVENT),
	ROW(SEND, 64, SHORT_RECEIVE, REM_INV_REQ_ERR, NO_EVENT, IBV_WC_LOC_LEN_ERR),
	ROW(SEND, 64, BAD_RECEIVE_KEY, REM_OP_ERR, NO_EVENT, IBV_WC_LOC_PROT_ERR),
	ROW(SEND, 64, RECEIVE_PAST_END, REM_OP_ERR, NO_EVENT, IBV_WC_LOC_PROT_ERR),
	ROW(SEND, 64, RECEIVE_READ_ONLY, REM_OP_ERR, NO_EVENT, IBV_WC_LOC_PROT_ERR),
	ROW(RDMA_WRITE, 64, BAD_RKEY, REM_ACCESS_ERR, ACCESS_EVENT),
	ROW(RDMA_WRITE, 64, STALE_RKEY, REM_ACCESS_ERR, ACCESS_EVENT),
	ROW(RDMA_WRITE, 64, RKEY_OF_OTHER_PD, REM_ACCESS_ERR, ACCESS_EVENT),
	ROW(RDMA_WRITE, 5000, PAST_REMOTE_END, REM_ACCESS_ERR, ACCESS_EVENT),
	ROW(RDMA_WRITE, 64, NO_REMOTE_RIGHTS, REM_ACCESS_ERR, ACCESS_EVENT),
	ROW(RDMA_WRITE, 64, REMOTE_UNMAPPED, REM_ACCESS_ERR, ACCESS_EVENT),
	ROW(RDMA_READ, 64, BAD_RKEY, REM_ACCESS_ERR, ACCESS_EVENT),
	ROW(RDMA_READ, 5000, PAST_REMOTE_END, REM_ACCESS_ERR, ACCESS_EVENT),
	ROW(RDMA_READ, 64, NO_REMOTE_RIGHTS, REM_ACCESS_ERR, ACCESS_EVENT),
	ROW(ATOMIC_FETCH_AND_ADD, 8, BAD_RKEY, REM_ACCESS_ERR, ACCESS_EVENT),
	ROW(ATOMIC_CMP_AND_SWP, 8, NO_REMOTE_RIGHTS, REM_ACCESS_ERR, ACCESS_EVENT),
	ROW(RDMA_WRITE_WITH_IMM, 64, BAD_RKEY, REM_ACCESS_ERR, NO_EVENT, IBV_WC_LOC_ACCESS_ERR),
	ROW(RDMA_WRITE, 64, NO_QP_ACCESS, REM_INV_REQ_ERR, ACCESS_EVENT),
	ROW(RDMA_WRITE, 0, NO_QP_ACCESS, REM_INV_REQ_ERR, ACCESS_EVENT),
	ROW(RDMA_READ, 64, NO_QP_ACCESS, REM_INV_REQ_ERR, ACCESS_EVENT),
	ROW(ATOMIC_FETCH_AND_ADD, 8, NO_QP_ACCESS, REM_INV_REQ_ERR, ACCESS_EVENT),
	ROW(ATOMIC_FETCH_AND_ADD, 8, MISALIGNED, REM_INV_REQ_ERR, ACCESS_EVENT),
	ROW(RDMA_READ, 64, NO_READ_RESOURCES, REM_INV_REQ_ERR, ACCESS_EVENT),
	ROW(RDMA_WRITE, 5000, SMALLER_MTU, REM_INV_REQ_ERR, IBV_EVENT_QP_REQ_ERR),
	ROW(RDMA_READ, 5000, SMALLER_MTU, BAD_RESP_ERR, NO_EVENT),
	ROW(SEND_WITH_INV, 64, 0, RETRY_EXC_ERR, NO_EVENT, IBV_WC_MW_BIND_ERR),
	ROW(SEND, 64, NO_RECEIVE, RNR_RETRY_EXC_ERR, NO_EVENT),
	ROW(RDMA_WRITE_WITH_IMM, 64, NO_RECEIVE, RNR_RETRY_EXC_ERR, NO_EVENT),
	/* Two faults at once. */
	ROW(RDMA_WRITE, 64, BAD_LKEY | BAD_RKEY, LOC_PROT_ERR, NO_EVENT),
	ROW(RDMA_READ, 64, BAD_LKEY | BAD_RKEY, REM_ACCESS_ERR, ACCESS_EVENT),
	ROW(ATOMIC_FETCH_AND_ADD, 8, BAD_LKEY | BAD_RKEY, REM_ACCESS_ERR, ACCESS_EVENT),
	ROW(ATOMIC_FETCH_AND_ADD, 8, MISALIGNED | BAD_LKEY | BAD_RKEY, REM_INV_REQ_ERR,
	    ACCESS_EVENT),
};

/* A second registration of an end's buffer. It is left for ibv_close_device() to clean up. */
static struct ibv_mr *register_again(const struct end *end, bool other_pd, int access)
{
	struct ibv_pd *pd = other_pd ? ibv_alloc_pd(end->context) : end->pd;
	struct ibv_mr *mr = ibv_reg_mr(pd, end->buffer, BUFFER_SIZE, access);

	assert_non_null(mr);
	return mr;
}

static void spoil_local(struct ibv_sge *sge, const struct end *end, unsigned int flaws)
{
	if (flaws & BAD_LKEY)
		sge->lkey = BAD_KEY;
	if (flaws & (LKEY_OF_OTHER_PD | LOCAL_READ_ONLY))
		sge->lkey = register_again(end, flaws & LKEY_OF_OTHER_PD, 0)->lkey;
	if (flaws & PAST_LOCAL_END)
		sge->addr += BUFFER_SIZE - sge->length + 1;
}

static void spoil_remote(struct card *card, const struct end *end, const struct row *row)
{
	if (row->flaws & BAD_RKEY)
		card->rkey = BAD_KEY;
	if (row->flaws & STALE_RKEY) {
		struct ibv_mr *mr = register_again(end, false, ALL_ACCESS);

		card->rkey = mr->rkey;
		assert_int_equal(ibv_dereg_mr(mr), 0);
	}
	if (row->flaws & RKEY_OF_OTHER_PD)
		card->rkey = register_again(end, true, ALL_ACCESS)->rkey;
	if (row->flaws & NO_REMOTE_RIGHTS)
		card->rkey = register_again(end, false, IBV_ACCESS_LOCAL_WRITE)->rkey;
	if (row->flaws & PAST_REMOTE_END)
		card->address += BUFFER_SIZE - row->length + 1;
	if (row->flaws & REMOTE_UNMAPPED) {
		card->address += BUFFER_SIZE / 2;
		munmap((void *)card->address, 4096);
	}
	card->address += row->flaws & MISALIGNED ? 4 : 0;
}

static void post_receives(const struct end *end, const struct row *row)
{
	struct ibv_sge sge = { (uintptr_t)end->buffer, row->length, end->mr->lkey };

	if (row->flaws & NO_RECEIVE)
		return;
	sge.length -= row->flaws & SHORT_RECEIVE ? 1 : 0;
	spoil_local(&sge, end,
		    (row->flaws & BAD_RECEIVE_KEY ? BAD_LKEY : 0) |
			    (row->flaws & RECEIVE_PAST_END ? PAST_LOCAL_END : 0) |
			    (row->flaws & RECEIVE_READ_ONLY ? LOCAL_READ_ONLY : 0));
	assert_int_equal(post_receive_sge(end, RECEIVE_ID, sge), 0);
	post_receive(end, RECEIVE_ID + 1, 0, 64);
}

static void check_responder(const struct end *end, const struct row *row)
{
	bool fails = row->event != NO_EVENT || row->receive;

	if (row->event != NO_EVENT)
		assert_ptr_equal(expect_event(end->context, row->event), end->qp);
	if (fails) {
		expect_completion(end->recv_cq, RECEIVE_ID,
				  row->receive ? row->receive : IBV_WC_WR_FLUSH_ERR);
		expect_completion(end->recv_cq, RECEIVE_ID + 1, IBV_WC_WR_FLUSH_ERR);
	}
	expect_no_completion(end->recv_cq);
	expect_no_event(end->context);
	assert_int_equal(state_of(end->qp), fails ? IBV_QPS_ERR : IBV_QPS_RTS);
	/* An atomic may have run before its answer found nowhere to go. */
	if (row->length > 8 && row->opcode != IBV_WR_SEND_WITH_INV)
		assert_true(all_zero(end->buffer, row->length));
}

static void test_row(void **state)
{
	const struct row *row = *state;
	struct pair pair = { 0 };
	struct request request, next;
	struct card card;

	pair_open(&pair, IBV_QPT_RC);
	pair.b.attr.qp_access_flags = row->flaws & NO_QP_ACCESS ? 0 : REMOTE;
	pair.b.attr.max_dest_rd_atomic = row->flaws & NO_READ_RESOURCES ? 0 : 4;
	pair.b.attr.path_mtu = row->flaws & SMALLER_MTU ? IBV_MTU_512 : IBV_MTU_1024;
	pair_connect(&pair);
	post_receives(&pair.b, row);
	post_receive(&pair.a, 9, 0, 64);
	card = end_card(&pair.b);
	request_init(&next, &pair.a, &card, IBV_WR_RDMA_WRITE, 0);
	spoil_remote(&card, &pair.b, row);
	request_init(&request, &pair.a, &card, row->opcode, row->length);
	spoil_local(&request.sge, &pair.a, row->flaws);
	/* Failed and flushed requests complete even if unsignalled. */
	request.wr.send_flags = next.wr.send_flags = 0;
	request.wr.next = &next.wr;
	next.wr.wr_id = 2;
	assert_int_equal(post(pair.a.qp, &request.wr), 0);

	assert_int_equal(expect_completion(pair.a.send_cq, 1, row->status).qp_num,
			 pair.a.qp->qp_num);
	expect_completion(pair.a.send_cq, 2, IBV_WC_WR_FLUSH_ERR);
	expect_completion(pair.a.recv_cq, 9, IBV_WC_WR_FLUSH_ERR);
	assert_int_equal(state_of(pair.a.qp), IBV_QPS_ERR);
	expect_no_event(pair.a.context);
	check_responder(&pair.b, row);
	assert_false(ibv_close_device(pair.a.context) || ibv_close_device(pair.b.context));
}

static void more_reads_than_the_responder_allows(void **state)
{
	struct pair *pair = *state;
	struct request reads[3];
	struct card card;
	struct ibv_wc wc;

	pair_open(pair, IBV_QPT_RC);
	pair->b.attr.max_dest_rd_atomic = 1;
	pair_connect(pair);
	card = end_card(&pair->b);
	for (int i = 0; i < 3; i++) {
		request_init(&reads[i], &pair->a, &card, IBV_WR_RDMA_READ, 1 << 20);
		reads[i].wr.next = i < 2 ? &reads[i + 1].wr : NULL;
	}
	assert_int_equal(post(pair->a.qp, &reads[0].wr), 0);
	do
		wc = wait_completion(pair->a.send_cq);
	while (!wc.status);
	assert_int_equal(wc.status, IBV_WC_REM_INV_REQ_ERR);
	expect_event(pair->b.context, IBV_EVENT_QP_ACCESS_ERR);
	assert_int_equal(state_of(pair->b.qp), IBV_QPS_ERR);
}

static void expect_timeout(struct pair *pair, const struct card *card, enum ibv_qp_state peer_state)
{
	struct request request;

	end_connect(&pair->a, card, IBV_QPS_RTS);
	request_init(&request, &pair->a, card, IBV_WR_RDMA_WRITE, 64);
	assert_int_equal(post(pair->a.qp, &request.wr), 0);
	expect_completion(pair->a.send_cq, 1, IBV_WC_RETRY_EXC_ERR);
	assert_int_equal(state_of(pair->a.qp), IBV_QPS_ERR);
	assert_int_equal(state_of(pair->b.qp), peer_state);
	assert_true(all_zero(pair->b.buffer, 64));
	expect_no_event(pair->b.context);
	assert_false(move_to(pair->a.qp, IBV_QPS_RESET) || move_to(pair->b.qp, IBV_QPS_RESET));
}

static void a_peer_that_cannot_answer_is_a_timeout(void **state)
{
	struct pair *pair = *state;
	struct card a, b, wrong;

	pair_open(pair, IBV_QPT_RC);
	pair->a.attr.retry_cnt = 0;
	a = end_card(&pair->a);
	b = wrong = end_card(&pair->b);
	expect_timeout(pair, &b, IBV_QPS_RESET);
	end_connect(&pair->b, &a, IBV_QPS_INIT);
	expect_timeout(pair, &b, IBV_QPS_INIT);
	end_connect(&pair->b, &a, IBV_QPS_RTS);
	move_to(pair->b.qp, IBV_QPS_ERR);
	expect_timeout(pair, &b, IBV_QPS_ERR);
	wrong.qpn = 0xfff000;
	expect_timeout(pair, &wrong, IBV_QPS_RESET);
	wrong = b;
	wrong.av.dlid += 100;
	wrong.av.grh.dgid.raw[15] += 100;
	expect_timeout(pair, &wrong, IBV_QPS_RESET);
	pair->b.attr.rq_psn -= 5;
	end_connect(&pair->b, &a, IBV_QPS_RTS);
	expect_timeout(pair, &b, IBV_QPS_RTS);
	pair->b.attr.rq_psn += 5;
	if (!is_roce(pair->a.context)) {
		pair->b.attr.pkey_index = 5;
		end_connect(&pair->b, &a, IBV_QPS_RTS);
		expect_timeout(pair, &b, IBV_QPS_RTS);
		pair->b.attr.pkey_index = 0;
	}
	assert_int_equal(ibv_destroy_qp(pair->b.qp), 0);
	pair->b.qp = end_new_qp(&pair->b, IBV_QPT_UC);
	end_connect(&pair->b, &a, IBV_QPS_RTS);
	b = end_card(&pair->b);
	expect_timeout(pair, &b, IBV_QPS_RTS);
}

/* The timeout here is 1 ms, and one that short would fail a test whose peer is a little late. */
static void a_peer_that_is_slow_to_reach_rtr_is_waited_for(void **state)
{
	struct pair *pair = *state;
	struct card a, b;

	pair_open(pair, IBV_QPT_RC);
	pair->a.attr.retry_cnt = 7;
	a = end_card(&pair->a);
	b = end_card(&pair->b);
	end_connect(&pair->a, &b, IBV_QPS_RTS);
	post_simple(pair, IBV_WR_RDMA_WRITE, 64, 1);
	assert_false(is_readable(pair->a.context->async_fd, 30));
	end_connect(&pair->b, &a, IBV_QPS_RTS);
	expect_completion(pair->a.send_cq, 1, IBV_WC_SUCCESS);
}

static void rnr_retry_7_waits_for_a_receive(void **state)
{
	struct pair *pair = *state;
	struct ibv_wc wc;

	pair_open(pair, IBV_QPT_RC);
	pair->a.attr.rnr_retry = 7;
	pair_connect(pair);
	post_simple(pair, IBV_WR_RDMA_WRITE_WITH_IMM, 3000, 1);
	assert_false(is_readable(pair->a.context->async_fd, 5));
	expect_no_completion(pair->a.send_cq);
	post_receive(&pair->b, 5, 8192, 16);
	expect_completion(pair->a.send_cq, 1, IBV_WC_SUCCESS);
	wc = expect_completion(pair->b.recv_cq, 5, IBV_WC_SUCCESS);
	assert_int_equal(wc.opcode, IBV_WC_RECV_RDMA_WITH_IMM);
	assert_int_equal(wc.byte_len, 3000);
	assert_true(wc.imm_data == 0xabcd && (wc.wc_flags & IBV_WC_WITH_IMM));
	assert_memory_equal(pair->b.buffer, pair->a.buffer, 3000);
	assert_true(all_zero(pair->b.buffer + 8192, 16));
	expect_no_completion(pair->b.recv_cq);
}

static void a_receive_may_run_past_its_region_if_the_message_does_not(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_RC);

	post_receive(&pair->b, 5, BUFFER_SIZE - 64, 128);
	post_simple(pair, IBV_WR_SEND, 64, 1);
	expect_completion(pair->b.recv_cq, 5, IBV_WC_SUCCESS);
	assert_memory_equal(pair->b.buffer + BUFFER_SIZE - 64, pair->a.buffer, 64);
}

static void an_overrun_kills_the_cq_and_its_qps_and_nothing_else(void **state)
{
	enum {
		QPS = 2048
	};
	struct pair *pair = connected(state, IBV_QPT_RC);
	struct ibv_cq *cq = ibv_create_cq(pair->a.context, 100, NULL, NULL, 0);
	struct end each = pair->a;
	struct ibv_qp *qps[QPS];
	struct request request;
	struct ibv_wc wc;
	int polled = 0;

	each.send_cq = cq;
	for (int i = 0; i < QPS; i++) {
		each.qp = qps[i] = end_new_qp(&each, IBV_QPT_RC);
		end_connect(&each, &(struct card){ pair->b.attr.ah_attr, each.qp->qp_num },
			    IBV_QPS_RTS);
	}
	request_init(&request, &each, &(struct card){ 0 }, IBV_WR_RDMA_WRITE, 0);
	for (int i = 0; i < QPS; i++)
		assert_int_equal(post(qps[i], &request.wr), 0);
	assert_ptr_equal(expect_event(each.context, IBV_EVENT_CQ_ERR), cq);
	for (int i = 0; i < QPS; i++)
		assert_ptr_equal(expect_event(each.context, IBV_EVENT_QP_FATAL), qps[i]);
	while (ibv_poll_cq(cq, 1, &wc))
		polled++;
	assert_true(polled == cq->cqe && polled < 200);
	assert_int_equal(post(qps[0], &request.wr), 0);
	expect_no_completion(cq);
	expect_no_event(each.context);
	for (int i = 0; i < QPS; i++)
		assert_false(state_of(qps[i]) != IBV_QPS_ERR || ibv_destroy_qp(qps[i]));
	assert_int_equal(ibv_destroy_cq(cq), 0);
	post_simple(pair, IBV_WR_RDMA_WRITE, 64, 1);
	expect_completion(pair->a.send_cq, 1, IBV_WC_SUCCESS);
}

static void a_receive_cq_holds_exactly_its_size(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_RC);

	assert_int_equal(ibv_resize_cq(pair->b.recv_cq, 7), 0);
	for (int i = 0; i <= 7; i++) {
		expect_no_event(pair->b.context);
		post_receive(&pair->b, i, 0, 64);
		post_simple(pair, IBV_WR_SEND, 64, i);
		expect_completion(pair->a.send_cq, i, IBV_WC_SUCCESS);
	}
	expect_event(pair->b.context, IBV_EVENT_CQ_ERR);
	expect_event(pair->b.context, IBV_EVENT_QP_FATAL);
	for (int i = 0; i < 7; i++)
		expect_completion(pair->b.recv_cq, i, IBV_WC_SUCCESS);
	expect_no_completion(pair->b.recv_cq);
	assert_int_equal(state_of(pair->a.qp), IBV_QPS_RTS);
}

int main(void)
{
	enum {
		ROWS = sizeof(rows) / sizeof(rows[0])
	};
	const struct CMUnitTest others[] = {
		PAIR_TEST(more_reads_than_the_responder_allows),
		PAIR_TEST(a_peer_that_cannot_answer_is_a_timeout),
		PAIR_TEST(a_peer_that_is_slow_to_reach_rtr_is_waited_for),
		PAIR_TEST(rnr_retry_7_waits_for_a_receive),
		PAIR_TEST(a_receive_may_run_past_its_region_if_the_message_does_not),
		PAIR_TEST(an_overrun_kills_the_cq_and_its_qps_and_nothing_else),
		PAIR_TEST(a_receive_cq_holds_exactly_its_size),
	};
	struct CMUnitTest table[ROWS];

	for (int i = 0; i < ROWS; i++)
		table[i] = (struct CMUnitTest){ rows[i].name, test_row,
						.initial_state = (void *)&rows[i] };
	return cmocka_run_group_tests(table, NULL, NULL) +
	       cmocka_run_group_tests(others, NULL, NULL);
}
