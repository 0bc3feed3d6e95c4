/* Every limit of ibv_query_device() can be reached, and is refused one past it. */
#include <stdlib.h>
#include <sys/mman.h>

#include "support/rig.h"

static struct ibv_device_attr_ex device;
static struct end end;

static int open_end(void **state)
{
	end = (struct end){ 0 };
	end_open(&end);
	return ibv_query_device_ex(end.context, NULL, &device);
}

static int close_end(void **state)
{
	return ibv_close_device(end.context);
}

static void *make_pd(void)
{
	return ibv_alloc_pd(end.context);
}

static void *make_cq(void)
{
	return ibv_create_cq(end.context, 1, NULL, NULL, 0);
}

static void *make_mr(void)
{
	return ibv_reg_mr(end.pd, end.buffer, 1, 0);
}

static void *make_mw(void)
{
	return ibv_alloc_mw(end.pd, IBV_MW_TYPE_1);
}

static void *make_ah(void)
{
	static struct ibv_ah_attr av;

	if (!av.port_num)
		av = own_address(end.context);
	return ibv_create_ah(end.pd, &av);
}

static void *make_srq(void)
{
	return ibv_create_srq(end.pd, &(struct ibv_srq_init_attr){ .attr = { 1, 1 } });
}

static struct ibv_qp *create_qp(struct ibv_qp_cap cap, enum ibv_qp_type type)
{
	struct ibv_qp_init_attr init = { NULL, end.send_cq, end.recv_cq, NULL, cap, type };

	return ibv_create_qp(end.pd, &init);
}

static void *make_qp(void)
{
	return create_qp((struct ibv_qp_cap){ 1, 1, 1, 1 }, IBV_QPT_UD);
}

static void fill(void *(*make)(void), int room)
{
	for (int i = 0; i < room; i++)
		assert_non_null(make());
	assert_true(!make() && errno == ENOMEM);
}

/* end_open() has made a PD, two CQs and a region. */
static void counts(void **state)
{
	const struct ibv_device_attr *limits = &device.orig_attr;

	fill(make_pd, limits->max_pd - 1);
	fill(make_cq, limits->max_cq - 2);
	fill(make_mr, limits->max_mr - 1);
	fill(make_mw, limits->max_mw);
	fill(make_ah, limits->max_ah);
	fill(make_srq, limits->max_srq);
	fill(make_qp, limits->max_qp);
}

static void queue_sizes(void **state)
{
	const struct ibv_device_attr *limits = &device.orig_attr;
	struct ibv_qp_cap most = { limits->max_qp_wr, limits->max_qp_wr, limits->max_sge,
				   limits->max_sge, 1024 };
	struct ibv_srq_init_attr srq = { .attr = { limits->max_srq_wr, limits->max_srq_sge } };

	for (size_t field = 0; field < 5; field++) {
		struct ibv_qp_cap cap = most;

		((uint32_t *)&cap)[field]++;
		assert_true(!create_qp(cap, IBV_QPT_RC) && errno == EINVAL);
	}
	end.qp = create_qp(most, IBV_QPT_RC);
	end_connect(&end, &(struct card){ 0 }, IBV_QPS_INIT);
	for (int shared = 0; shared < 2; shared++) {
		for (int i = 0; i < (shared ? limits->max_srq_wr : limits->max_qp_wr); i++)
			post_receive(&end, i, 0, 8);
		assert_int_equal(post_receive_sge(&end, 0, (struct ibv_sge){ 0 }), ENOMEM);
		end.srq = ibv_create_srq(end.pd, &srq);
	}
	srq.attr.max_wr++;
	assert_true(!ibv_create_srq(end.pd, &srq) && errno == EINVAL);
	srq.attr = (struct ibv_srq_attr){ 1, limits->max_srq_sge + 1 };
	assert_true(!ibv_create_srq(end.pd, &srq) && errno == EINVAL);
	assert_non_null(ibv_create_cq(end.context, limits->max_cqe, NULL, NULL, 0));
	assert_true(!ibv_create_cq(end.context, limits->max_cqe + 1, NULL, NULL, 0) &&
		    errno == EINVAL);
}

static void read_depths(void **state)
{
	const int to_rtr = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
			   IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
	const int to_rts = IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
			   IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
	struct card card;

	end.qp = end_new_qp(&end, IBV_QPT_RC);
	card = end_card(&end);
	end_connect(&end, &card, IBV_QPS_INIT);
	end.attr.max_dest_rd_atomic = device.orig_attr.max_qp_rd_atom + 1;
	end.attr.max_rd_atomic = device.orig_attr.max_qp_init_rd_atom + 1;
	end.attr.qp_state = IBV_QPS_RTR;
	assert_int_equal(ibv_modify_qp(end.qp, &end.attr, to_rtr), EINVAL);
	end.attr.max_dest_rd_atomic--;
	assert_int_equal(ibv_modify_qp(end.qp, &end.attr, to_rtr), 0);
	end.attr.qp_state = IBV_QPS_RTS;
	assert_int_equal(ibv_modify_qp(end.qp, &end.attr, to_rts), EINVAL);
	end.attr.max_rd_atomic--;
	assert_int_equal(ibv_modify_qp(end.qp, &end.attr, to_rts), 0);
}

static int attach(struct ibv_qp *qp, int group)
{
	return ibv_attach_mcast(qp, &(union ibv_gid){ .raw = { 0xff, 0x12, group >> 8, group } },
				0xc001);
}

static void multicast_groups(void **state)
{
	struct ibv_qp *qp = make_qp();

	for (int i = 0; i < device.orig_attr.max_mcast_grp; i++)
		assert_int_equal(attach(qp, i), 0);
	assert_int_equal(attach(qp, device.orig_attr.max_mcast_grp), ENOMEM);
	for (int i = 1; i < device.orig_attr.max_mcast_qp_attach; i++)
		assert_int_equal(attach(make_qp(), 0), 0);
	assert_int_equal(attach(make_qp(), 0), ENOMEM);
}

static void memory_sizes(void **state)
{
	uint64_t most = device.orig_attr.max_mr_size;

	assert_non_null(ibv_reg_mr(end.pd, NULL, most, IBV_ACCESS_ON_DEMAND));
	assert_true(!ibv_reg_mr(end.pd, NULL, most + 1, IBV_ACCESS_ON_DEMAND) && errno == EINVAL);
	assert_non_null(
		ibv_alloc_dm(end.context, &(struct ibv_alloc_dm_attr){ device.max_dm_size }));
	assert_true(!ibv_alloc_dm(end.context, &(struct ibv_alloc_dm_attr){ 4 }) &&
		    errno == ENOMEM);
}

/* All 32 entries of both lists name the same 64 MiB, so that 2 GiB need little memory. */
static void the_longest_message(void **state)
{
	enum {
		ENTRIES = 32,
		PIECE = 64 << 20
	};
	uint8_t *memory = mmap(NULL, 2 * PIECE + 1, PROT_READ | PROT_WRITE,
			       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct ibv_mr *mr = ibv_reg_mr(end.pd, memory, 2 * PIECE + 1, ALL_ACCESS);
	struct ibv_sge from[ENTRIES], to[ENTRIES];
	struct ibv_send_wr send = { 1, NULL, from, ENTRIES, IBV_WR_SEND, IBV_SEND_SIGNALED };
	struct ibv_recv_wr receive = { 2, NULL, to, ENTRIES }, *bad;
	struct card card;

	for (int i = 0; i < ENTRIES; i++) {
		from[i] = (struct ibv_sge){ (uintptr_t)memory, PIECE, mr->lkey };
		to[i] = (struct ibv_sge){ (uintptr_t)memory + PIECE, PIECE, mr->lkey };
	}
	for (size_t i = 0; i < PIECE; i += 4093)
		memory[i] = 1 + i % 251;
	end.qp = create_qp((struct ibv_qp_cap){ 1, 1, ENTRIES, ENTRIES }, IBV_QPT_RC);
	end.attr.path_mtu = IBV_MTU_4096;
	card = end_card(&end);
	end_connect(&end, &card, IBV_QPS_RTS);
	assert_false(ibv_post_recv(end.qp, &receive, &bad) || post(end.qp, &send));
	expect_completion(end.send_cq, 1, IBV_WC_SUCCESS);
	assert_int_equal(expect_completion(end.recv_cq, 2, IBV_WC_SUCCESS).byte_len, 1U << 31);
	assert_false(memcmp(memory, memory + PIECE, PIECE));
	from[0].length++;
	assert_int_equal(post(end.qp, &send), 0);
	expect_completion(end.send_cq, 1, IBV_WC_LOC_LEN_ERR);
}

#define END_TEST(test) cmocka_unit_test_setup_teardown(test, open_end, close_end)

int main(int count, char **arguments)
{
	const struct CMUnitTest tests[] = {
		END_TEST(counts),	    END_TEST(queue_sizes),  END_TEST(read_depths),
		END_TEST(multicast_groups), END_TEST(memory_sizes), END_TEST(the_longest_message),
	};

	if (count > 1)
		cmocka_set_test_filter(arguments[1]);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
