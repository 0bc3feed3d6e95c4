/* When a sender pauses for its receiver. An RNR NAK would stop it for 655 ms here. */
#include "support/adapter_rig.h"

#define PAUSE (30 * MICROSECOND)

static void send_one(struct adapter_rig *rig)
{
	program_post(&rig->a, IBV_WR_SEND, &rig->b, 8);
}

/* b has polled one entry, has left another, and has no receive for the SEND that a has posted. */
static struct adapter_rig *fall_behind(void **state, uint8_t rnr_retry)
{
	struct adapter_rig *rig = rig_connected(state);

	rig->a.qp->transport.attr.rnr_retry = rnr_retry;
	for (int i = 0; i < 2; i++) {
		program_post_receive(&rig->b);
		send_one(rig);
		assert_int_equal(program_poll(&rig->a)->status, IBV_WC_SUCCESS);
	}
	assert_non_null(program_poll(&rig->b));
	send_one(rig);
	return rig;
}

static void a_receiver_that_catches_up_sends_no_rnr_nak(void **state)
{
	struct adapter_rig *rig = fall_behind(state, RNR_RETRY_FOREVER);

	program_post_receive(&rig->b);
	rig_pass(rig, PAUSE);
	assert_int_equal(program_poll(&rig->a)->status, IBV_WC_SUCCESS);
}

static void one_that_has_stopped_polling_gets_only_one_pause(void **state)
{
	struct adapter_rig *rig = fall_behind(state, RNR_RETRY_FOREVER);

	rig_pass(rig, PAUSE);
	assert_true(transport_awaits_receive(&rig->a.qp->transport));
}

static void a_sender_that_would_give_up_does_not_pause(void **state)
{
	struct adapter_rig *rig = fall_behind(state, 0);

	assert_int_equal(program_poll(&rig->a)->status, IBV_WC_RNR_RETRY_EXC_ERR);
}

static void a_verb_does_not_pass_a_paused_request(void **state)
{
	struct adapter_rig *rig = fall_behind(state, RNR_RETRY_FOREVER);

	program_post_receive(&rig->b);
	program_modify(&rig->a, (struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR }, IBV_QP_STATE);
	assert_int_equal(program_poll(&rig->a)->status, IBV_WC_SUCCESS);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(a_receiver_that_catches_up_sends_no_rnr_nak),
		RIG_TEST(one_that_has_stopped_polling_gets_only_one_pause),
		RIG_TEST(a_sender_that_would_give_up_does_not_pause),
		RIG_TEST(a_verb_does_not_pass_a_paused_request),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
