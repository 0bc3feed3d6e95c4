/* UC and UD, multicast, and messages of no length. */
#include "support/rig.h"

static void expect_silence(struct pair *pair)
{
	expect_completion(pair->a.send_cq, 1, IBV_WC_SUCCESS);
	expect_no_completion(pair->b.recv_cq);
	expect_no_event(pair->b.context);
	assert_true(state_of(pair->a.qp) == IBV_QPS_RTS && state_of(pair->b.qp) == IBV_QPS_RTS);
}

static struct ibv_wc expect_delivery(struct pair *pair, uint32_t length, uint64_t receive)
{
	size_t header = pair->a.qp->qp_type == IBV_QPT_UD ? GRH : 0;
	struct ibv_wc wc = expect_completion(pair->b.recv_cq, receive, IBV_WC_SUCCESS);

	expect_completion(pair->a.send_cq, 1, IBV_WC_SUCCESS);
	assert_int_equal(wc.byte_len, header + length);
	assert_memory_equal(pair->b.buffer + header, pair->a.buffer, length);
	return wc;
}

static void check_sqe(struct pair *pair, struct request *bad, enum ibv_wc_status status)
{
	struct pair back = { pair->b, pair->a };

	assert_int_equal(post(pair->a.qp, &bad->wr), 0);
	post_simple(pair, IBV_WR_SEND, 8, 2);
	expect_completion(pair->a.send_cq, 1, status);
	expect_completion(pair->a.send_cq, 2, IBV_WC_WR_FLUSH_ERR);
	assert_int_equal(state_of(pair->a.qp), IBV_QPS_SQE);
	post_receive(&pair->a, 7, 1 << 20, 100);
	post_simple(&back, IBV_WR_SEND, 8, 3);
	expect_completion(pair->a.recv_cq, 7, IBV_WC_SUCCESS);
	assert_int_equal(move_to(pair->a.qp, IBV_QPS_RTS), 0);
	post_receive(&pair->b, 8, 0, 100);
	post_simple(pair, IBV_WR_SEND, 8, 1);
	expect_delivery(pair, 8, 8);
}

static void a_local_error_on_ud_leads_to_sqe_and_back(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_UD);
	struct card card = end_card(&pair->b);
	struct request request;

	request_init(&request, &pair->a, &card, IBV_WR_SEND, 4097);
	check_sqe(pair, &request, IBV_WC_LOC_LEN_ERR);
	request_init(&request, &pair->a, &card, IBV_WR_RDMA_WRITE, 8);
	check_sqe(pair, &request, IBV_WC_LOC_QP_OP_ERR);
	request_init(&request, &pair->a, &card, IBV_WR_SEND, 8);
	request.sge.lkey = BAD_KEY;
	check_sqe(pair, &request, IBV_WC_LOC_PROT_ERR);
}

static void uc_has_no_reads_or_atomics(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_UC);
	struct card card = end_card(&pair->b);
	struct request request;

	request_init(&request, &pair->a, &card, IBV_WR_RDMA_READ, 8);
	check_sqe(pair, &request, IBV_WC_LOC_QP_OP_ERR);
	request_init(&request, &pair->a, &card, IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
	check_sqe(pair, &request, IBV_WC_LOC_QP_OP_ERR);
}

static void datagrams_that_do_not_fit_are_dropped_in_silence(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_UD);
	struct ibv_qp *connected_qp = end_new_qp(&pair->b, IBV_QPT_RC);
	struct card card = end_card(&pair->b);
	struct ibv_port_attr before, after;
	struct end other = pair->b;
	struct request request;

	other.qp = connected_qp;
	end_connect(&other, &card, IBV_QPS_RTS);
	assert_int_equal(ibv_query_port(pair->b.context, 1, &before), 0);
	post_simple(pair, IBV_WR_SEND, 8, 1);
	expect_silence(pair);
	post_receive(&pair->b, 5, 0, GRH + 100);
	post_simple(pair, IBV_WR_SEND, 101, 1);
	expect_silence(pair);
	for (int flaw = 0; flaw < 3; flaw++) {
		request_init(&request, &pair->a, &card, IBV_WR_SEND, 8);
		request.wr.wr.ud.remote_qkey += flaw == 0;
		request.wr.wr.ud.remote_qpn =
			(uint32_t[]){ card.qpn, 0xfff000, connected_qp->qp_num }[flaw];
		assert_int_equal(post(pair->a.qp, &request.wr), 0);
		expect_silence(pair);
	}
	assert_int_equal(ibv_query_port(pair->b.context, 1, &after), 0);
	assert_int_equal(after.qkey_viol_cntr, before.qkey_viol_cntr + 1);
	/* The receive is still there, and bit 31 asks for the QP's own Q_Key. */
	request_init(&request, &pair->a, &card, IBV_WR_SEND, 100);
	request.wr.wr.ud.remote_qkey = 0x80000000;
	assert_int_equal(post(pair->a.qp, &request.wr), 0);
	expect_delivery(pair, 100, 5);
	assert_int_equal(ibv_destroy_qp(connected_qp), 0);
}

static void a_datagram_in_another_partition_is_dropped(void **state)
{
	struct pair *pair = *state;

	pair_open(pair, IBV_QPT_UD);
	if (is_roce(pair->a.context)) {
		pair->b.attr.qp_state = IBV_QPS_INIT;
		pair->b.attr.pkey_index = 1;
		assert_int_equal(
			ibv_modify_qp(pair->b.qp, &pair->b.attr,
				      IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY),
			EINVAL);
		return;
	}
	pair->b.attr.pkey_index = 1;
	pair_connect(pair);
	post_receive(&pair->b, 5, 0, 100);
	post_simple(pair, IBV_WR_SEND, 8, 1);
	expect_silence(pair);
}

static void check_header(struct pair *pair, int gid_index, bool global)
{
	const uint8_t *header = pair->b.buffer;
	struct ibv_ah_attr av = own_address(pair->a.context);
	struct ibv_ah_attr back;
	struct ibv_wc wc;

	av.is_global = global;
	av.grh.sgid_index = gid_index;
	av.grh.traffic_class = 0x20;
	assert_false(ibv_query_gid(pair->a.context, 1, gid_index, &av.grh.dgid) ||
		     ibv_destroy_ah(pair->a.ah));
	pair->a.ah = ibv_create_ah(pair->a.pd, &av);
	memset(pair->b.buffer, 0xee, GRH);
	post_receive(&pair->b, 5, 0, 100);
	post_simple(pair, IBV_WR_SEND_WITH_IMM, 9, 1);
	wc = expect_delivery(pair, 9, 5);
	assert_true(wc.src_qp == pair->a.qp->qp_num && wc.slid == av.dlid && wc.imm_data == 0xabcd);
	assert_int_equal(wc.wc_flags, IBV_WC_WITH_IMM | (global ? IBV_WC_GRH : 0));
	if (!global) {
		assert_true(header[0] == 0xee && header[GRH - 1] == 0xee);
		return;
	}
	if (gid_index)
		assert_true(all_zero(header, 20) && header[20] == 0x45);
	else
		assert_int_equal(header[0] >> 4, 6);
	assert_int_equal(ibv_init_ah_from_wc(pair->b.context, 1, &wc, (void *)header, &back), 0);
	assert_memory_equal(&back.grh.dgid, &av.grh.dgid, sizeof(av.grh.dgid));
	assert_true(back.grh.sgid_index == gid_index && back.grh.traffic_class == 0x20);
}

static void the_first_40_bytes_hold_the_network_header(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_UD);
	bool roce = is_roce(pair->a.context);

	check_header(pair, 0, true);
	check_header(pair, roce, roce);
}

static void one_qp_reaches_many_destinations(void **state)
{
	enum {
		QPS = 300
	};
	struct pair *pair = *state;
	struct ibv_qp *qps[QPS];
	struct pair each;

	pair_open(pair, IBV_QPT_UD);
	end_add_srq(&pair->b, 4);
	pair_connect(pair);
	each = *pair;
	for (int i = 0; i < 3 * QPS; i++) {
		if (i < QPS)
			qps[i] = end_new_qp(&each.b, IBV_QPT_UD);
		each.b.qp = qps[i % QPS];
		pair_connect(&each);
		post_receive(&each.b, i, 0, 100);
		post_simple(&each, IBV_WR_SEND, 30, 1);
		assert_int_equal(expect_delivery(&each, 30, i).qp_num, each.b.qp->qp_num);
	}
	for (int i = 0; i < QPS; i++)
		assert_int_equal(ibv_destroy_qp(qps[i]), 0);
}

static void multicast_reaches_the_attached(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_UD);
	struct ibv_ah_attr av = own_address(pair->a.context);
	struct card card = { .qpn = 0xffffff };
	struct request request;

	av.is_global = 1;
	av.dlid = 0xc123;
	av.grh.dgid = (union ibv_gid){ .raw = { 0xff, 0x12, [15] = 9 } };
	av.grh.sgid_index = 0;
	assert_int_equal(ibv_destroy_ah(pair->a.ah), 0);
	pair->a.ah = ibv_create_ah(pair->a.pd, &av);
	assert_int_equal(ibv_attach_mcast(pair->b.qp, &(union ibv_gid){ 0 }, av.dlid), EINVAL);
	assert_int_equal(ibv_attach_mcast(pair->b.qp, &av.grh.dgid, av.dlid), 0);
	assert_int_equal(ibv_destroy_qp(pair->b.qp), EBUSY);
	post_receive(&pair->b, 5, 0, 100);
	post_receive(&pair->b, 6, 0, 100);
	request_init(&request, &pair->a, &card, IBV_WR_SEND, 20);
	assert_int_equal(post(pair->a.qp, &request.wr), 0);
	expect_delivery(pair, 20, 5);
	assert_int_equal(ibv_detach_mcast(pair->b.qp, &av.grh.dgid, av.dlid), 0);
	assert_int_equal(ibv_detach_mcast(pair->b.qp, &av.grh.dgid, av.dlid), EINVAL);
	assert_int_equal(post(pair->a.qp, &request.wr), 0);
	expect_silence(pair);
}

static void uc_drops_what_it_cannot_take_and_carries_on(void **state)
{
	struct pair *pair = *state;
	struct request request;
	struct card card;

	pair_open(pair, IBV_QPT_UC);
	/* A gap in the PSNs: the next first packet is taken all the same. */
	pair->b.attr.rq_psn = 12345;
	pair_connect(pair);
	card = end_card(&pair->b);
	post_simple(pair, IBV_WR_SEND, 3000, 1);
	expect_silence(pair);
	card.rkey = BAD_KEY;
	request_init(&request, &pair->a, &card, IBV_WR_RDMA_WRITE, 3000);
	assert_int_equal(post(pair->a.qp, &request.wr), 0);
	expect_silence(pair);
	assert_true(all_zero(pair->b.buffer, 3000));
	/* A message that is abandoned leaves its receive to the next. */
	post_receive(&pair->b, 5, 0, 2500);
	post_receive(&pair->b, 6, 0, 2500);
	post_simple(pair, IBV_WR_SEND, 3000, 1);
	expect_silence(pair);
	for (int i = 5; i <= 6; i++) {
		memset(pair->b.buffer, 0, 2500);
		post_simple(pair, IBV_WR_SEND, 2500, 1);
		expect_delivery(pair, 2500, i);
	}
}

static void empty_messages_check_no_key(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_RC);
	struct card nowhere = { .rkey = BAD_KEY, .address = 1 };
	struct ibv_mr *empty = ibv_reg_mr(pair->a.pd, pair->a.buffer, 0, ALL_ACCESS);
	struct request request;

	assert_true(empty && !ibv_dereg_mr(empty));
	for (int opcode = IBV_WR_RDMA_WRITE; opcode <= IBV_WR_RDMA_READ; opcode++)
		for (int entries = 0; entries <= 1; entries++) {
			bool receives = opcode != IBV_WR_RDMA_WRITE && opcode != IBV_WR_RDMA_READ;

			if (receives)
				assert_int_equal(
					post_receive_sge(&pair->b, 5,
							 (struct ibv_sge){ 1, 0, BAD_KEY }),
					0);
			request_init(&request, &pair->a, &nowhere, opcode, 0);
			request.sge.addr = 1;
			request.wr.num_sge = entries;
			assert_int_equal(post(pair->a.qp, &request.wr), 0);
			expect_completion(pair->a.send_cq, 1, IBV_WC_SUCCESS);
			if (receives)
				assert_int_equal(
					expect_completion(pair->b.recv_cq, 5, IBV_WC_SUCCESS)
						.byte_len,
					0);
			expect_no_completion(pair->b.recv_cq);
		}
	/* A WRITE with immediate never looks at its receive's buffers. */
	assert_int_equal(post_receive_sge(&pair->b, 6, (struct ibv_sge){ 1, 8, BAD_KEY }), 0);
	post_simple(pair, IBV_WR_RDMA_WRITE_WITH_IMM, 500, 1);
	expect_delivery(pair, 500, 6);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		PAIR_TEST(a_local_error_on_ud_leads_to_sqe_and_back),
		PAIR_TEST(uc_has_no_reads_or_atomics),
		PAIR_TEST(datagrams_that_do_not_fit_are_dropped_in_silence),
		PAIR_TEST(a_datagram_in_another_partition_is_dropped),
		PAIR_TEST(the_first_40_bytes_hold_the_network_header),
		PAIR_TEST(one_qp_reaches_many_destinations),
		PAIR_TEST(multicast_reaches_the_attached),
		PAIR_TEST(uc_drops_what_it_cannot_take_and_carries_on),
		PAIR_TEST(empty_messages_check_no_key),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
