/* One process with both devices of its host open. They must be on the same switch. */
#include "support/rig.h"

enum {
	LENGTH = 20000,
};

static struct ibv_context *open_at(int position)
{
	int count;
	struct ibv_device **list = ibv_get_device_list(&count);

	assert_int_equal(count, 2);

	struct ibv_context *context = ibv_open_device(list[position]);

	assert_non_null(context);
	ibv_free_device_list(list);
	return context;
}

static void open_between(struct pair *pair, enum ibv_qp_type type, int from, int to)
{
	end_open_in(&pair->a, open_at(from));
	end_open_in(&pair->b, open_at(to));
	pair->a.qp = end_new_qp(&pair->a, type);
	pair->b.qp = end_new_qp(&pair->b, type);
	memset(pair->a.buffer, 1 + 2 * from + to, LENGTH);
	pair_connect(pair);
}

static void transfer(struct pair *pair, enum ibv_wr_opcode opcode, uint32_t length)
{
	post_simple(pair, opcode, length, 1);
	expect_completion(pair->a.send_cq, 1, IBV_WC_SUCCESS);
}

/* All at once, so that the same two processes are joined by several pairs of devices. */
static void every_device_reaches_every_other(void **state)
{
	struct pair pairs[4] = { 0 };

	for (int i = 0; i < 4; i++)
		open_between(&pairs[i], IBV_QPT_RC, i / 2, i % 2);
	for (struct pair *pair = pairs; pair < pairs + 4; pair++) {
		uint8_t mark = pair->a.buffer[0];

		transfer(pair, IBV_WR_RDMA_WRITE, LENGTH);
		memset(pair->a.buffer, 0, LENGTH);
		transfer(pair, IBV_WR_RDMA_READ, LENGTH);
		post_receive(&pair->b, 2, LENGTH, LENGTH);
		transfer(pair, IBV_WR_SEND, LENGTH);
		expect_completion(pair->b.recv_cq, 2, IBV_WC_SUCCESS);
		for (int i = 0; i < 2 * LENGTH; i++)
			assert_int_equal(pair->b.buffer[i], mark);
	}
	for (int i = 0; i < 4; i++) {
		end_close(&pairs[i].a);
		end_close(&pairs[i].b);
	}
}

static void a_datagram_crosses_between_devices(void **state)
{
	struct pair *pair = *state;

	open_between(pair, IBV_QPT_UD, 1, 0);
	post_receive(&pair->b, 2, 0, GRH + 100);
	transfer(pair, IBV_WR_SEND, 100);
	assert_int_equal(expect_completion(pair->b.recv_cq, 2, IBV_WC_SUCCESS).src_qp,
			 pair->a.qp->qp_num);
	assert_memory_equal(pair->b.buffer + GRH, pair->a.buffer, 100);
}

/*
 * The same buffer is registered on both devices. The first WRITE has made the keys of device 0
 * known to the poster, and they must not pass for those of device 1.
 */
static void a_key_is_good_on_its_own_device_only(void **state)
{
	struct pair *pair = *state, other = { 0 };
	struct request request;

	open_between(&other, IBV_QPT_RC, 0, 0);
	transfer(&other, IBV_WR_RDMA_WRITE, LENGTH);
	open_between(pair, IBV_QPT_RC, 0, 1);

	struct ibv_mr *mr = ibv_reg_mr(other.b.pd, pair->b.buffer, LENGTH, ALL_ACCESS);
	struct card card = end_card(&pair->b);

	card.rkey = mr->rkey;
	request_init(&request, &pair->a, &card, IBV_WR_RDMA_WRITE, LENGTH);
	assert_int_equal(post(pair->a.qp, &request.wr), 0);
	expect_completion(pair->a.send_cq, 1, IBV_WC_REM_ACCESS_ERR);
	assert_true(all_zero(pair->b.buffer, LENGTH));
	assert_int_equal(ibv_dereg_mr(mr), 0);
	end_close(&other.a);
	end_close(&other.b);
}

static void a_queue_serves_its_own_device_only(void **state)
{
	struct pair *pair = *state;

	open_between(pair, IBV_QPT_RC, 0, 1);
	assert_null(ibv_create_qp(pair->a.pd, &(struct ibv_qp_init_attr){
						      .send_cq = pair->b.send_cq,
						      .recv_cq = pair->b.recv_cq,
						      .cap = { 1, 1, 1, 1 },
						      .qp_type = IBV_QPT_RC,
					      }));
	assert_int_equal(errno, EINVAL);
}

static void each_device_has_its_own_limits(void **state)
{
	struct ibv_context *contexts[] = { open_at(0), open_at(1) };
	struct ibv_dm *memory[2];

	for (int i = 0; i < 2; i++) {
		struct ibv_device_attr_ex attr;

		assert_int_equal(ibv_query_device_ex(contexts[i], NULL, &attr), 0);
		memory[i] =
			ibv_alloc_dm(contexts[i], &(struct ibv_alloc_dm_attr){ attr.max_dm_size });
		assert_non_null(memory[i]);
		assert_null(ibv_alloc_dm(contexts[i], &(struct ibv_alloc_dm_attr){ 64 }));
	}
	for (int i = 0; i < 2; i++)
		assert_false(ibv_free_dm(memory[i]) || ibv_close_device(contexts[i]));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_device_reaches_every_other),
		PAIR_TEST(a_datagram_crosses_between_devices),
		PAIR_TEST(a_key_is_good_on_its_own_device_only),
		PAIR_TEST(a_queue_serves_its_own_device_only),
		cmocka_unit_test(each_device_has_its_own_limits),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
