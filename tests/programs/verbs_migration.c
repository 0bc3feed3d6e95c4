/* Alternate paths between two QPs of one host: by port 2, or by a second LID if port 1 has one. */
#include "support/rig.h"

enum {
	LENGTH = 3000,
	REARM = IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE,
};

static struct ibv_qp_attr alternate_of(const struct end *end)
{
	struct ibv_qp_attr attr = { .path_mig_state = IBV_MIG_REARM, .alt_timeout = 9 };
	struct ibv_port_attr port;

	assert_int_equal(ibv_query_port(end->context, 1, &port), 0);
	attr.alt_port_num = port.lmc ? 1 : 2;
	attr.alt_ah_attr = port_address(end->context, attr.alt_port_num);
	attr.alt_ah_attr.src_path_bits = port.lmc > 0;
	attr.alt_ah_attr.dlid += port.lmc > 0;
	return attr;
}

static void rearm(struct end *end)
{
	struct ibv_qp_attr attr = alternate_of(end);

	assert_int_equal(ibv_modify_qp(end->qp, &attr, REARM), 0);
}

static int set_state(struct end *end, enum ibv_mig_state state)
{
	return ibv_modify_qp(end->qp, &(struct ibv_qp_attr){ .path_mig_state = state },
			     IBV_QP_PATH_MIG_STATE);
}

static void write_checked(struct end *from, struct end *to)
{
	struct pair way = { *from, *to };

	memset(from->buffer, to->buffer[0] + 1, LENGTH);
	post_simple(&way, IBV_WR_RDMA_WRITE, LENGTH, 1);
	expect_completion(from->send_cq, 1, IBV_WC_SUCCESS);
	await_adapter();
	assert_memory_equal(to->buffer, from->buffer, LENGTH);
}

static void expect_states(const struct pair *pair, enum ibv_mig_state a, enum ibv_mig_state b)
{
	assert_int_equal(attributes_of(pair->a.qp).path_mig_state, a);
	assert_int_equal(attributes_of(pair->b.qp).path_mig_state, b);
}

static void expect_migration(const struct end *end)
{
	struct ibv_qp_attr wanted = alternate_of(end);
	struct ibv_qp_attr attr;

	assert_ptr_equal(expect_event(end->context, IBV_EVENT_PATH_MIG), end->qp);
	attr = attributes_of(end->qp);
	assert_int_equal(attr.qp_state, IBV_QPS_RTS);
	assert_int_equal(attr.path_mig_state, IBV_MIG_MIGRATED);
	assert_int_equal(attr.port_num, wanted.alt_port_num);
	assert_int_equal(attr.timeout, wanted.alt_timeout);
	assert_int_equal(attr.ah_attr.dlid, wanted.alt_ah_attr.dlid);
	assert_memory_equal(&attr.ah_attr.grh.dgid, &wanted.alt_ah_attr.grh.dgid, 16);
	expect_no_event(end->context);
}

/* Messages come before each step, so that there is a shortcut in use for it to end. */
static void migrate_on_order(void **state, enum ibv_qp_type type)
{
	struct pair *pair = connected(state, type);

	write_checked(&pair->a, &pair->b);
	rearm(&pair->a);
	write_checked(&pair->a, &pair->b);
	expect_states(pair, IBV_MIG_REARM, IBV_MIG_MIGRATED);
	rearm(&pair->b);
	expect_states(pair, IBV_MIG_REARM, IBV_MIG_REARM);
	write_checked(&pair->a, &pair->b);
	expect_states(pair, type == IBV_QPT_RC ? IBV_MIG_ARMED : IBV_MIG_REARM, IBV_MIG_ARMED);
	write_checked(&pair->b, &pair->a);
	write_checked(&pair->a, &pair->b);
	expect_states(pair, IBV_MIG_ARMED, IBV_MIG_ARMED);

	assert_int_equal(set_state(&pair->a, IBV_MIG_MIGRATED), 0);
	expect_migration(&pair->a);
	expect_no_event(pair->b.context);
	write_checked(&pair->a, &pair->b);
	expect_migration(&pair->b);
	write_checked(&pair->b, &pair->a);
	write_checked(&pair->a, &pair->b);
}

static void rc_migrates_on_order(void **state)
{
	migrate_on_order(state, IBV_QPT_RC);
}

static void uc_migrates_on_order(void **state)
{
	migrate_on_order(state, IBV_QPT_UC);
}

static void a_request_by_another_path_is_refused(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_RC);
	struct ibv_qp_attr wrong = alternate_of(&pair->b);

	wrong.alt_ah_attr.dlid++;
	wrong.alt_ah_attr.grh.dgid.raw[15] ^= 0x40;
	rearm(&pair->a);
	assert_int_equal(ibv_modify_qp(pair->b.qp, &wrong, REARM), 0);
	write_checked(&pair->a, &pair->b);
	assert_int_equal(set_state(&pair->a, IBV_MIG_MIGRATED), 0);
	expect_migration(&pair->a);
	post_simple(pair, IBV_WR_RDMA_WRITE, 2 * LENGTH, 2);
	expect_completion(pair->a.send_cq, 2, IBV_WC_RETRY_EXC_ERR);
	assert_ptr_equal(expect_event(pair->b.context, IBV_EVENT_PATH_MIG_ERR), pair->b.qp);
	expect_no_event(pair->b.context);
	assert_true(all_zero(pair->b.buffer + LENGTH, LENGTH));
	assert_int_equal(attributes_of(pair->b.qp).path_mig_state, IBV_MIG_ARMED);
	assert_int_equal(state_of(pair->b.qp), IBV_QPS_RTS);
}

static void a_qp_that_was_never_armed_fails(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_RC);

	rearm(&pair->a);
	write_checked(&pair->a, &pair->b);
	assert_int_equal(move_to(pair->b.qp, IBV_QPS_ERR), 0);
	post_simple(pair, IBV_WR_RDMA_WRITE, LENGTH, 2);
	expect_completion(pair->a.send_cq, 2, IBV_WC_RETRY_EXC_ERR);
	expect_no_event(pair->a.context);
}

static void bad_paths_and_states_change_nothing(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_RC);
	struct ibv_qp_attr good = alternate_of(&pair->a);
	struct ibv_qp_attr bad[] = { good, good, good, good, good, good };

	bad[0].alt_port_num = bad[0].alt_ah_attr.port_num = 3;
	bad[1].alt_port_num = 3 - good.alt_port_num;
	bad[2].alt_pkey_index = 1000;
	bad[3].alt_timeout = 32;
	bad[4].path_mig_state = IBV_MIG_ARMED;
	bad[5].path_mig_state = 7;
	for (size_t i = 0; i < sizeof(bad) / sizeof(*bad); i++)
		assert_int_equal(ibv_modify_qp(pair->a.qp, &bad[i], REARM), EINVAL);
	assert_int_equal(attributes_of(pair->a.qp).alt_port_num, 0);
	assert_int_equal(set_state(&pair->a, IBV_MIG_MIGRATED), 0);
	rearm(&pair->a);
	assert_int_equal(attributes_of(pair->a.qp).alt_port_num, good.alt_port_num);
	assert_int_equal(set_state(&pair->a, IBV_MIG_MIGRATED), EINVAL);
	expect_no_event(pair->a.context);
}

static void ud_has_no_alternate_path(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_UD);
	struct ibv_qp_attr attr = alternate_of(&pair->a);

	assert_int_equal(ibv_modify_qp(pair->a.qp, &attr, IBV_QP_ALT_PATH), EINVAL);
	assert_int_equal(set_state(&pair->a, IBV_MIG_REARM), EINVAL);
}

/* A QP that is connected to itself, and is small enough for any profile. */
static void open_loop(struct end *end)
{
	end_open(end);
	end->qp = ibv_create_qp(end->pd, &(struct ibv_qp_init_attr){ .send_cq = end->send_cq,
								     .recv_cq = end->recv_cq,
								     .cap = { 1, 1, 1, 1 },
								     .qp_type = IBV_QPT_RC });
	assert_non_null(end->qp);

	struct card card = end_card(end);

	end_connect(end, &card, IBV_QPS_RTS);
}

static void it_is_advertised_where_it_works(void **state)
{
	struct pair *pair = *state;
	struct ibv_device_attr device;

	open_loop(&pair->a);

	struct ibv_qp_attr attr = alternate_of(&pair->a);
	int error = ibv_modify_qp(pair->a.qp, &attr, REARM);

	assert_int_equal(ibv_query_device(pair->a.context, &device), 0);
	assert_int_equal(!error, !!(device.device_cap_flags & IBV_DEVICE_AUTO_PATH_MIG));
	print_message("an alternate path gives %d\n", error);
}

/* An argument is the name of the one test to run. */
int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		PAIR_TEST(rc_migrates_on_order),
		PAIR_TEST(uc_migrates_on_order),
		PAIR_TEST(a_request_by_another_path_is_refused),
		PAIR_TEST(a_qp_that_was_never_armed_fails),
		PAIR_TEST(bad_paths_and_states_change_nothing),
		PAIR_TEST(ud_has_no_alternate_path),
		PAIR_TEST(it_is_advertised_where_it_works),
	};

	cmocka_set_test_filter(argv[1]);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
