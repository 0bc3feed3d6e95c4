/* When the daemon mutes a doorbell. */
#include "support/adapter_rig.h"

#define MUTE_TIME (30 * MICROSECOND)

static void post(struct program *program, const struct program *peer)
{
	program_post(program, IBV_WR_RDMA_WRITE, peer, 8);
}

/* Posts and polls one at a time, until one is not served at once. Returns how many were. */
static int served_until_muted(struct adapter_rig *rig)
{
	for (int served = 0;; served++) {
		assert_in_range(served, 0, 100);
		post(&rig->a, &rig->b);
		if (!program_poll(&rig->a))
			return served;
	}
}

static void expect_after_mute(struct adapter_rig *rig, int completions)
{
	rig_pass(rig, MUTE_TIME - 1);
	assert_null(program_poll(&rig->a));
	rig_pass(rig, 1);
	for (int i = 0; i < completions; i++)
		assert_int_equal(program_poll(&rig->a)->status, IBV_WC_SUCCESS);
}

static void a_stream_is_muted_for_a_moment_again_and_again(void **state)
{
	struct adapter_rig *rig = rig_connected(state);

	for (int round = 0; round < 3; round++) {
		assert_int_equal(served_until_muted(rig), 4);
		for (int i = 0; i < 4; i++)
			post(&rig->a, &rig->b);
		expect_after_mute(rig, 5);
	}
}

static void a_program_that_waits_for_each_request_is_muted_ever_more_rarely(void **state)
{
	struct adapter_rig *rig = rig_connected(state);

	for (int patience = 4; patience <= 32; patience *= 2) {
		assert_int_equal(served_until_muted(rig), patience);
		expect_after_mute(rig, 1);
	}
}

static void programs_that_take_turns_are_never_muted(void **state)
{
	struct adapter_rig *rig = rig_connected(state);

	for (int i = 0; i < 50; i++) {
		post(&rig->a, &rig->b);
		assert_non_null(program_poll(&rig->a));
		post(&rig->b, &rig->a);
		assert_non_null(program_poll(&rig->b));
	}
}

static void a_verb_does_not_pass_a_muted_request(void **state)
{
	struct adapter_rig *rig = rig_connected(state);

	served_until_muted(rig);
	program_modify(&rig->a, (struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR }, IBV_QP_STATE);
	assert_int_equal(program_poll(&rig->a)->status, IBV_WC_SUCCESS);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(a_stream_is_muted_for_a_moment_again_and_again),
		RIG_TEST(a_program_that_waits_for_each_request_is_muted_ever_more_rarely),
		RIG_TEST(programs_that_take_turns_are_never_muted),
		RIG_TEST(a_verb_does_not_pass_a_muted_request),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
