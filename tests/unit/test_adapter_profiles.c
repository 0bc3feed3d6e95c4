/* The timers that a profile changes, to the tick. */
#include "support/adapter_rig.h"

#define ACK_TIMEOUT(exponent) (UINT64_C(4096) << (exponent))

static struct adapter_rig *rig_with(void **state, const char *profile)
{
	struct adapter_rig *rig = *state;

	assert_true(profile_by_name(profile, &rig->fabric->profile));
	return rig;
}

static void expect_failure_between(struct adapter_rig *rig, uint64_t earliest, uint64_t latest)
{
	program_post(&rig->a, IBV_WR_RDMA_WRITE, &rig->b, 8);
	rig_pass(rig, earliest);
	assert_null(program_poll(&rig->a));
	rig_pass(rig, latest - earliest);
	assert_int_equal(program_poll(&rig->a)->status, IBV_WC_RETRY_EXC_ERR);
}

/* Connects a's QP to b's, which stays as it is. */
static void set_timers(struct adapter_rig *rig, uint8_t timeout, uint8_t retries)
{
	program_connect(&rig->a, &rig->b, 0);
	program_modify(&rig->a, (struct ibv_qp_attr){ .qp_state = IBV_QPS_SQD }, IBV_QP_STATE);
	program_modify(&rig->a, (struct ibv_qp_attr){ .timeout = timeout, .retry_cnt = retries },
		       IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT);
	program_modify(&rig->a, (struct ibv_qp_attr){ .qp_state = IBV_QPS_RTS }, IBV_QP_STATE);
}

static void connectx_raises_and_doubles_a_timeout(void **state)
{
	struct adapter_rig *rig = rig_with(state, "connectx");

	set_timers(rig, 14, 7);
	rig_fault(rig, "partition h1 h2");
	expect_failure_between(rig, 3750 * MILLISECOND, 3770 * MILLISECOND);
}

static void connectx_only_doubles_a_long_timeout(void **state)
{
	struct adapter_rig *rig = rig_with(state, "connectx");

	set_timers(rig, 17, 0);
	rig_fault(rig, "partition h1 h2");
	expect_failure_between(rig, ACK_TIMEOUT(18) - MILLISECOND, ACK_TIMEOUT(18) + MILLISECOND);
}

static void strict_does_not_wait_for_a_peer_that_is_not_ready(void **state)
{
	struct adapter_rig *rig = rig_with(state, "strict");

	set_timers(rig, 10, 0);
	expect_failure_between(rig, ACK_TIMEOUT(10) - MILLISECOND, ACK_TIMEOUT(10) + MILLISECOND);
}

static void the_default_does(void **state)
{
	set_timers(*state, 10, 0);
	expect_failure_between(*state, ACK_TIMEOUT(16) - MILLISECOND,
			       ACK_TIMEOUT(16) + MILLISECOND);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(connectx_raises_and_doubles_a_timeout),
		RIG_TEST(connectx_only_doubles_a_long_timeout),
		RIG_TEST(strict_does_not_wait_for_a_peer_that_is_not_ready),
		RIG_TEST(the_default_does),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
