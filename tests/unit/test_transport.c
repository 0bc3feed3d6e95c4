/* The transport's states, timers and sequence rules. */
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#include "support/transport_rig.h"

#define TIMEOUT(exponent) (UINT64_C(4096) << (exponent))

static int set_up(void **state)
{
	*state = rig_create(IBV_QPT_RC);
	return 0;
}

static int tear_down(void **state)
{
	rig_destroy(*state);
	return 0;
}

static struct rig *connected(void **state)
{
	rig_connect(*state, rig_attributes());
	return *state;
}

static int try_modify(struct rig_end *end, struct ibv_qp_attr attr, enum ibv_qp_state to, int mask)
{
	const char *why;

	attr.qp_state = to;

	int error = transport_check_modify(&end->transport, &attr, mask, &why);

	assert_int_equal(error != 0, why != NULL);
	return error;
}

static void each_required_bit_is_required_and_others_are_refused(void **state)
{
	for (enum ibv_qp_type type = IBV_QPT_RC; type <= IBV_QPT_UD; type++) {
		struct rig *rig = rig_create(type);
		struct ibv_qp_attr attr = rig_attributes();

		assert_int_equal(try_modify(&rig->a, attr, IBV_QPS_ERR, IBV_QP_STATE), -EINVAL);
		for (enum ibv_qp_state to = IBV_QPS_INIT; to <= IBV_QPS_RTS; to++) {
			int mask = rig_mask(type, to);

			for (int bit = IBV_QP_CUR_STATE; bit <= IBV_QP_DEST_QPN; bit <<= 1)
				assert_int_equal(try_modify(&rig->a, attr, to, mask & ~bit),
						 mask & bit ? -EINVAL : 0);
			assert_int_equal(try_modify(&rig->a, attr, to, mask | IBV_QP_CAP), -EINVAL);
			assert_int_equal(try_modify(&rig->a, attr, to + 1, rig_mask(type, to + 1)),
					 -EINVAL);
			rig_raise(&rig->a, attr, to);
			assert_int_equal(try_modify(&rig->a, attr, to, 0),
					 to == IBV_QPS_RTR ? -EINVAL : 0);
		}
		assert_int_equal(try_modify(&rig->a, attr, IBV_QPS_SQE, IBV_QP_STATE), -EINVAL);
		assert_int_equal(try_modify(&rig->a, attr, 1000, IBV_QP_STATE), -EINVAL);
		rig_destroy(rig);
	}
}

static void values_out_of_range_are_refused(void **state)
{
	struct rig *rig = *state;
	const struct ibv_qp_attr rtr[] = {
		{ .path_mtu = 0 },
		{ .path_mtu = IBV_MTU_4096 + 1 },
		{ .path_mtu = IBV_MTU_256, .min_rnr_timer = 32 },
		{ .path_mtu = IBV_MTU_256, .max_dest_rd_atomic = LIMIT_RD_ATOMIC + 1 },
	};
	const struct ibv_qp_attr rts[] = {
		{ .timeout = 32 },
		{ .retry_cnt = 8 },
		{ .rnr_retry = 8 },
		{ .max_rd_atomic = LIMIT_RD_ATOMIC + 1 },
	};

	for (enum ibv_qp_state to = IBV_QPS_RTR; to <= IBV_QPS_RTS; to++) {
		rig_raise(&rig->a, rig_attributes(), to - 1);
		for (int i = 0; i < 4; i++)
			assert_int_equal(try_modify(&rig->a, to == IBV_QPS_RTR ? rtr[i] : rts[i],
						    to, rig_mask(IBV_QPT_RC, to)),
					 -EINVAL);
	}
}

static void a_silent_peer_costs_retry_cnt_plus_one_timeouts(void **state)
{
	for (int retries = 0; retries <= 7; retries++) {
		struct rig *rig = rig_create(IBV_QPT_RC);
		struct ibv_qp_attr attr = rig_attributes();

		attr.retry_cnt = retries;
		rig_raise(&rig->a, attr, IBV_QPS_RTS);
		rig_post(&rig->a, IBV_WR_SEND, 0, 8, 0);
		rig_run_until_idle(rig);
		assert_int_equal(rig->a.sent[0].status, IBV_WC_RETRY_EXC_ERR);
		assert_int_equal(rig->now, (retries + 1) * TIMEOUT(14));
		assert_int_equal(rig->b.notes[NOTE_DROP][CAUSE_QP_NOT_READY], retries + 1);
		rig_destroy(rig);
	}
}

static void timeout_zero_waits_for_ever(void **state)
{
	struct rig *rig = *state;
	struct ibv_qp_attr attr = rig_attributes();

	attr.timeout = 0;
	rig_raise(&rig->a, attr, IBV_QPS_RTS);
	transport_set_timeout_floor(&rig->a.transport, 16);
	rig_post(&rig->a, IBV_WR_SEND, 0, 8, 0);
	rig_run_until_idle(rig);
	assert_int_equal(rig->a.sends_done, 0);
}

static void the_floor_applies_to_the_running_timeout(void **state)
{
	struct rig *rig = connected(state);

	rig_post(&rig->a, IBV_WR_SEND, 0, 8, 0);
	transport_run(&rig->a.transport, 5, TRANSPORT_BURST);
	transport_set_timeout_floor(&rig->a.transport, 16);
	assert_int_equal(transport_deadline(&rig->a.transport), 5 + TIMEOUT(16));
	transport_set_timeout_floor(&rig->a.transport, 0);
	assert_int_equal(transport_deadline(&rig->a.transport), 5 + TIMEOUT(14));
}

static void rnr_waits_as_long_as_the_responder_says(void **state)
{
	struct rig *rig = *state;
	struct ibv_qp_attr attr = rig_attributes();

	attr.rnr_retry = 3;
	rig_raise(&rig->a, attr, IBV_QPS_RTS);
	attr.min_rnr_timer = 0;
	rig_raise(&rig->b, attr, IBV_QPS_RTS);
	rig_post(&rig->a, IBV_WR_RDMA_WRITE_WITH_IMM, 0, 3000, 0);
	rig_run_until_idle(rig);
	assert_int_equal(rig->a.sent[0].status, IBV_WC_RNR_RETRY_EXC_ERR);
	assert_int_equal(rig->now / 10000, 3 * 65536);
	assert_int_equal(rig->a.packets, 3 + 3); /* only the last packet goes again */
	assert_int_equal(rig->b.transport.attr.qp_state, IBV_QPS_RTS);
}

static void a_gap_gets_one_nak_and_costs_no_timeout(void **state)
{
	struct rig *rig = connected(state);

	rig->drop_nth = 3;
	rig_post(&rig->a, IBV_WR_RDMA_WRITE, 0, 10240, 0);
	rig_run_until_idle(rig);
	assert_int_equal(rig->a.sends_done, 1);
	assert_int_equal(rig->b.notes[NOTE_NAK_SENT][CAUSE_OUT_OF_SEQUENCE], 1);
	assert_int_equal(rig->a.packets, 10 + 8);
	assert_true(rig->now < TIMEOUT(14));
}

static void a_lost_read_response_is_asked_for_from_there(void **state)
{
	struct rig *rig = connected(state);

	rig->drop_nth = 1 + 3;
	rig_post(&rig->a, IBV_WR_RDMA_READ, 0, 10240, 64);
	rig_run_until_idle(rig);
	assert_int_equal(rig->a.sends_done, 1);
	assert_int_equal(rig->a.packets, 2);
	assert_int_equal(rig->a.last_packet.remote_address, 64 + 2048);
	assert_int_equal(rig->a.last_packet.dma_length, 10240 - 2048);
	assert_int_equal(rig->a.last_packet.psn, 0);
}

static void a_stray_copy_of_a_read_does_not_end_the_qp(void **state)
{
	struct rig *rig = connected(state);

	rig_post(&rig->a, IBV_WR_RDMA_READ, 0, 8, 0);
	rig_run_until_idle(rig);
	rig->b.revoked = true;
	transport_input(&rig->b.transport, &rig->a.last_packet, rig->now);
	rig_run_until_idle(rig);
	assert_int_equal(rig->b.last_packet.syndrome, AETH_NAK_REMOTE_ACCESS);
	assert_int_equal(rig->a.transport.attr.qp_state, IBV_QPS_RTS);
	assert_int_equal(rig->b.transport.attr.qp_state, IBV_QPS_RTS);
}

static void memory_is_read_a_burst_at_a_time(void **state)
{
	struct rig *rig = connected(state);

	rig_post(&rig->a, IBV_WR_RDMA_WRITE, 0, 4 * TRANSPORT_BURST, 0);
	rig_post(&rig->a, IBV_WR_RDMA_READ, 0, 4 * TRANSPORT_BURST, 0);
	assert_true(transport_run(&rig->a.transport, 0, TRANSPORT_BURST));
	assert_int_equal(rig->a.packets, 64);
	rig_run_until_idle(rig);
	assert_int_equal(rig->a.reads, 4);
	assert_int_equal(rig->b.reads, 4);
}

static void the_window_bounds_what_is_sent_and_halves_on_loss(void **state)
{
	struct rig *rig = connected(state);

	transport_set_window(&rig->a.transport, 16);
	rig_post(&rig->a, IBV_WR_RDMA_WRITE, 0, 100000, 0);
	assert_false(transport_run(&rig->a.transport, 0, TRANSPORT_BURST));
	assert_int_equal(rig->a.packets, 16);
	assert_true(rig->a.last_packet.ack_request);
	transport_run(&rig->a.transport, TIMEOUT(14), TRANSPORT_BURST);
	assert_int_equal(rig->a.packets, 16 + 8);
	assert_true(transport_retrying(&rig->a.transport));
}

static void a_lossy_path_retransmits_early_and_still_fails_on_time(void **state)
{
	struct rig *rig = connected(state);

	transport_set_window(&rig->a.transport, 16);
	rig->drop_nth = 1;
	rig_post(&rig->a, IBV_WR_RDMA_WRITE, 0, 8, 0);
	rig_run_until_idle(rig);
	assert_int_equal(rig->a.sends_done, 1);
	assert_true(rig->now < TIMEOUT(12));

	uint64_t start = rig->now;

	rig->drop = 100;
	rig_post(&rig->a, IBV_WR_RDMA_WRITE, 0, 8, 0);
	rig_run_until_idle(rig);
	assert_int_equal(rig->a.sent[1].status, IBV_WC_RETRY_EXC_ERR);
	assert_int_equal(rig->now - start, 8 * TIMEOUT(14));
}

static void empty_requests_check_no_key(void **state)
{
	struct rig *rig = connected(state);

	rig->a.revoked = rig->b.revoked = true;
	rig_post_receive(&rig->b, 0, 0);
	rig_post(&rig->a, IBV_WR_RDMA_READ, 0, 0, 0);
	rig_post(&rig->a, IBV_WR_RDMA_WRITE, 0, 0, 0)->num_sge = 0;
	rig_post(&rig->a, IBV_WR_SEND, 0, 0, 0)->flags = IBV_SEND_SOLICITED;
	rig_run_until_idle(rig);
	assert_int_equal(rig->a.sends_done, 3);
	assert_int_equal(rig->a.sent[2].status, IBV_WC_SUCCESS);
	assert_true(rig->b.received[0].solicited);
}

static void sqd_finishes_what_has_started_and_holds_the_rest(void **state)
{
	struct rig *rig = connected(state);

	rig->drop_nth = 70;
	rig_post(&rig->a, IBV_WR_RDMA_WRITE, 0, 200000, 0);
	rig_post(&rig->a, IBV_WR_RDMA_WRITE, 0, 8, 0);
	rig_step(rig);
	rig_move(&rig->a, IBV_QPS_SQD);
	assert_true(rig->a.transport.attr.sq_draining);
	assert_int_equal(rig->a.event_count, 0);
	rig_run_until_idle(rig);
	assert_int_equal(rig->a.sends_done, 1);
	assert_int_equal(rig->a.event_count, 1);
	assert_int_equal(rig->a.events[0], IBV_EVENT_SQ_DRAINED);
	rig_move(&rig->a, IBV_QPS_RTS);
	rig_run_until_idle(rig);
	assert_int_equal(rig->a.sends_done, 2);
}

static void a_qp_in_rtr_answers_and_raises_comm_est_once(void **state)
{
	struct rig *rig = *state;

	rig_raise(&rig->a, rig_attributes(), IBV_QPS_RTS);
	rig_raise(&rig->b, rig_attributes(), IBV_QPS_RTR);
	rig_post(&rig->a, IBV_WR_RDMA_WRITE, 0, 3000, 0);
	rig_run_until_idle(rig);
	assert_int_equal(rig->a.sends_done, 1);
	assert_int_equal(rig->b.event_count, 1);
	assert_int_equal(rig->b.events[0], IBV_EVENT_COMM_EST);
}

static void err_flushes_only_the_receive_taken_from_an_srq(void **state)
{
	struct rig *rig = *state;

	transport_init(&rig->b.transport, &rig->shared, IBV_QPT_RC, 11, true);
	connected(state);
	rig_post_receive(&rig->b, 0, RIG_MEMORY);
	rig_post_receive(&rig->b, 0, 8);
	rig_post(&rig->a, IBV_WR_SEND, 0, RIG_MEMORY, 0);
	while (!rig->b.receives_taken)
		rig_step(rig);
	rig_move(&rig->b, IBV_QPS_ERR);
	rig_move(&rig->b, IBV_QPS_ERR);
	rig_run_until_idle(rig);
	assert_int_equal(rig->b.receives_done, 1);
	assert_int_equal(rig->b.received[0].status, IBV_WC_WR_FLUSH_ERR);
	assert_int_equal(rig->b.event_count, 1);
	assert_int_equal(rig->b.events[0], IBV_EVENT_QP_LAST_WQE_REACHED);
}

static void work_posted_in_err_is_flushed(void **state)
{
	struct rig *rig = connected(state);

	transport_fail(&rig->a.transport);
	rig_post(&rig->a, IBV_WR_SEND, 0, 8, 0);
	rig_post_receive(&rig->a, 0, 8);
	rig_run_until_idle(rig);
	assert_int_equal(rig->a.sent[0].status, IBV_WC_WR_FLUSH_ERR);
	assert_int_equal(rig->a.received[0].status, IBV_WC_WR_FLUSH_ERR);
	assert_int_equal(rig->a.packets, 0);
}

static void both_ends_agree_after_the_shortcut(void **state)
{
	struct rig *rig = connected(state);

	transport_advance_requester(&rig->a.transport, 0x123456789);
	transport_advance_responder(&rig->b.transport, 0x123456789, 41);
	rig_post(&rig->a, IBV_WR_RDMA_WRITE, 0, 8, 0);
	rig_run_until_idle(rig);
	assert_int_equal(rig->a.packets, 1);
	assert_int_equal(rig->a.last_packet.psn, 0x456787);
	assert_int_equal(rig->b.last_packet.msn, 42);
}

/* Returns what a READ finds when the request after it overwrites the same byte. */
static uint8_t read_then_write(bool weak, unsigned int flags)
{
	struct rig *rig = rig_create(IBV_QPT_RC);

	rig->shared.weak_ordering = weak;
	rig_connect(rig, rig_attributes());
	rig->b.memory[0] = 'o';
	rig->a.memory[8] = 'n';
	rig_post(&rig->a, IBV_WR_RDMA_READ, 0, 1, 0);
	rig_post(&rig->a, IBV_WR_RDMA_WRITE, 8, 1, 0)->flags = flags;
	rig_run_until_idle(rig);

	uint8_t found = rig->a.memory[0];

	rig_destroy(rig);
	return found;
}

static void a_write_passes_a_read_only_if_weak_and_unfenced(void **state)
{
	assert_int_equal(read_then_write(false, 0), 'o');
	assert_int_equal(read_then_write(true, 0), 'n');
	assert_int_equal(read_then_write(true, IBV_SEND_FENCE), 'o');
}

static void every_cause_has_its_words(void **state)
{
	for (enum transport_cause cause = 0; cause < TRANSPORT_CAUSES; cause++) {
		assert_null(strchr(transport_cause_name(cause), ' '));
		assert_non_null(strchr(transport_cause_text(cause), ' '));
	}
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(each_required_bit_is_required_and_others_are_refused),
		TEST(values_out_of_range_are_refused),
		TEST(a_silent_peer_costs_retry_cnt_plus_one_timeouts),
		TEST(timeout_zero_waits_for_ever),
		TEST(the_floor_applies_to_the_running_timeout),
		TEST(rnr_waits_as_long_as_the_responder_says),
		TEST(a_gap_gets_one_nak_and_costs_no_timeout),
		TEST(a_lost_read_response_is_asked_for_from_there),
		TEST(a_stray_copy_of_a_read_does_not_end_the_qp),
		TEST(memory_is_read_a_burst_at_a_time),
		TEST(the_window_bounds_what_is_sent_and_halves_on_loss),
		TEST(a_lossy_path_retransmits_early_and_still_fails_on_time),
		TEST(empty_requests_check_no_key),
		TEST(sqd_finishes_what_has_started_and_holds_the_rest),
		TEST(a_qp_in_rtr_answers_and_raises_comm_est_once),
		TEST(err_flushes_only_the_receive_taken_from_an_srq),
		TEST(work_posted_in_err_is_flushed),
		TEST(both_ends_agree_after_the_shortcut),
		TEST(a_write_passes_a_read_only_if_weak_and_unfenced),
		TEST(every_cause_has_its_words),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
