/* What faults do to an adapter's requests, and exactly when. */
#include <errno.h>

#include "daemon/fault/messages.h"
#include "support/adapter_rig.h"

#define ACK_TIMEOUT (UINT64_C(4096) << RIG_TIMEOUT)
#define STEP (100 * MICROSECOND)

static void a_partition_fails_a_request_after_exactly_its_timeouts(void **state)
{
	struct adapter_rig *rig = rig_connected(state);

	rig_fault(rig, "partition h1 h2");
	program_post(&rig->a, IBV_WR_RDMA_WRITE, &rig->b, 8);
	rig_pass(rig, (RIG_RETRIES + 1) * ACK_TIMEOUT - STEP);
	assert_null(program_poll(&rig->a));
	rig_pass(rig, (RIG_RETRIES + 2) * STEP);
	assert_int_equal(program_poll(&rig->a)->status, IBV_WC_RETRY_EXC_ERR);
	assert_int_equal(qp_port(rig->a.qp)->counters[HW_RETRANSMISSIONS], RIG_RETRIES);
	assert_int_equal(rig->b.buffer[0], 0);
}

static void a_delay_holds_both_the_request_and_its_ack(void **state)
{
	struct adapter_rig *rig = rig_connected(state);

	rig_fault(rig, "lossy h2 delay=1ms");
	program_post_receive(&rig->b);
	program_post(&rig->a, IBV_WR_SEND, &rig->b, 3000);
	rig_pass(rig, MILLISECOND - STEP);
	assert_null(program_poll(&rig->b));
	rig_pass(rig, STEP);
	assert_int_equal(program_poll(&rig->b)->byte_len, 3000);
	assert_memory_equal(rig->b.buffer, rig->a.buffer, 3000);
	rig_pass(rig, MILLISECOND - STEP);
	assert_null(program_poll(&rig->a));
	rig_pass(rig, STEP);
	assert_int_equal(program_poll(&rig->a)->status, IBV_WC_SUCCESS);
}

static void a_lost_ack_takes_no_second_receive(void **state)
{
	struct adapter_rig *rig = rig_connected(state);

	rig_fault(rig, "drop h2 opcode=ACK nth=1");
	program_post_receive(&rig->b);
	program_post_receive(&rig->b);
	program_post(&rig->a, IBV_WR_SEND, &rig->b, 8);
	assert_non_null(program_poll(&rig->b));
	assert_null(program_poll(&rig->a));
	rig_pass(rig, ACK_TIMEOUT + STEP);
	assert_int_equal(program_poll(&rig->a)->status, IBV_WC_SUCCESS);
	assert_null(program_poll(&rig->b));
}

static void a_fault_strikes_after_exactly_its_messages(void **state)
{
	struct adapter_rig *rig = rig_connected(state);

	rig_fault(rig, "link-down h2 after=2msgs");
	for (int i = 0; i < 3; i++) {
		program_post_receive(&rig->b);
		program_post(&rig->a, IBV_WR_SEND, &rig->b, 8);
	}
	rig_pass(rig, 100 * MILLISECOND);
	for (int i = 0; i < 3; i++) {
		assert_int_equal(program_poll(&rig->a)->status,
				 i < 2 ? IBV_WC_SUCCESS : IBV_WC_RETRY_EXC_ERR);
		assert_int_equal(program_poll(&rig->b) != NULL, i < 2);
	}
}

/* How many of the peer's bytes a READ has brought. */
static size_t bytes_read(const struct adapter_rig *rig)
{
	return strnlen((const char *)rig->a.buffer, RIG_BUFFER);
}

static void assert_read_stops_at(void **state, const char *fault, size_t bytes)
{
	struct adapter_rig *rig = rig_connected(state);

	memset(rig->a.buffer, 0, RIG_BUFFER);
	memset(rig->b.buffer, 'b', RIG_BUFFER);
	rig_fault(rig, fault);
	program_post(&rig->a, IBV_WR_RDMA_READ, &rig->b, RIG_BUFFER);
	rig_pass(rig, 100 * MILLISECOND);
	assert_int_equal(program_poll(&rig->a)->status,
			 bytes == RIG_BUFFER ? IBV_WC_SUCCESS : IBV_WC_RETRY_EXC_ERR);
	assert_int_equal(bytes_read(rig), bytes);
}

static void a_read_that_is_counted_gets_all_its_data(void **state)
{
	assert_read_stops_at(state, "link-down h2 after=READ:1", RIG_BUFFER);
}

static void a_cut_read_gets_one_packet(void **state)
{
	assert_read_stops_at(state, "link-down h2 after=READ:1 cut", 1024);
}

static void an_unacked_read_gets_nothing(void **state)
{
	assert_read_stops_at(state, "link-down h2 after=READ:1 unacked", 0);
}

static void a_reads_bytes_count_as_the_responders(void **state)
{
	assert_read_stops_at(state, "link-down h2 after=2049B by=h2", 3072);
}

static void the_rest_of_a_read_is_no_new_message(void **state)
{
	struct adapter_rig *rig = rig_connected(state);

	rig_fault(rig, "drop h2 opcode=READ_RESPONSE_MIDDLE nth=1");
	rig_fault(rig, "qp-error h2 after=2msgs");
	program_post(&rig->a, IBV_WR_RDMA_READ, &rig->b, RIG_BUFFER);
	assert_int_equal(program_poll(&rig->a)->status, IBV_WC_SUCCESS);
	assert_int_equal(qp_port(rig->a.qp)->counters[HW_RETRANSMISSIONS], 1);
	assert_int_equal(qp_state(rig->b.qp), IBV_QPS_RTS);
}

static void an_unacked_send_is_delivered_even_if_it_needs_a_retry(void **state)
{
	struct adapter_rig *rig = rig_connected(state);

	rig_fault(rig, "drop h2 opcode=SEND nth=1");
	rig_fault(rig, "partition h1 h2 after=SEND:1 unacked");
	for (int i = 0; i < 2; i++) {
		program_post_receive(&rig->b);
		program_post(&rig->a, IBV_WR_SEND, &rig->b, 8);
	}
	rig_pass(rig, 100 * MILLISECOND);
	assert_int_equal(program_poll(&rig->b)->status, IBV_WC_SUCCESS);
	assert_null(program_poll(&rig->b));
	assert_int_equal(program_poll(&rig->a)->status, IBV_WC_RETRY_EXC_ERR);
}

struct transcript {
	struct message_watcher watcher;
	char names[64];
};

static void note_name(struct message_watcher *watcher, const struct frame *frame, const char *name)
{
	struct transcript *transcript = container_of(watcher, struct transcript, watcher);

	g_strlcat(transcript->names, name, sizeof(transcript->names));
}

static void a_watcher_sees_each_message_once(void **state)
{
	struct adapter_rig *rig = rig_connected(state);
	struct transcript transcript = { { note_name } };

	faults_watch_messages(rig->fabric, &transcript.watcher);
	rig_fault(rig, "drop h2 opcode=WRITE_FIRST nth=1");
	program_post(&rig->a, IBV_WR_RDMA_WRITE, &rig->b, RIG_BUFFER);
	program_post(&rig->b, IBV_WR_RDMA_READ, &rig->a, RIG_BUFFER);
	faults_watch_messages(rig->fabric, NULL);
	assert_int_equal(program_poll(&rig->a)->status, IBV_WC_SUCCESS);
	assert_string_equal(transcript.names, "WRITEREAD");
}

static void a_fault_strikes_after_exactly_its_time(void **state)
{
	struct adapter_rig *rig = rig_connected(state);

	program_post_receive(&rig->b);
	rig_fault(rig, "qp-error h2 after=1s");
	rig_pass(rig, SECOND - STEP);
	assert_int_equal(qp_state(rig->b.qp), IBV_QPS_RTS);
	rig_pass(rig, STEP);
	assert_int_equal(qp_state(rig->b.qp), IBV_QPS_ERR);
	assert_int_equal(program_poll(&rig->b)->status, IBV_WC_WR_FLUSH_ERR);
}

static void an_overrun_fails_the_cqs_qps(void **state)
{
	struct adapter_rig *rig = rig_connected(state);

	rig_fault(rig, "cq-overrun h1");
	assert_int_equal(qp_state(rig->a.qp), IBV_QPS_ERR);
	assert_int_equal(qp_state(rig->b.qp), IBV_QPS_RTS);
	assert_true(cq_resolve(rig->a.cq->ring.shared, rig->a.cq->ring.shared->tail) & CQ_LOCKED);
}

static int allocate_pd(struct program *program)
{
	return program_call(program, (struct verbs_request){ VERBS_ALLOC_PD, program->context }, -1,
			    NULL);
}

static void a_fatal_device_error_fails_later_verbs_on_that_host(void **state)
{
	struct adapter_rig *rig = rig_connected(state);

	rig_fault(rig, "device-fatal h1");
	assert_int_equal(allocate_pd(&rig->a), -EIO);
	assert_int_equal(qp_state(rig->a.qp), IBV_QPS_ERR);
	assert_int_equal(allocate_pd(&rig->b), 0);
}

static void only_the_chosen_call_fails(void **state)
{
	struct adapter_rig *rig = *state;

	rig_fault(rig, "fail h1 call=ibv_alloc_pd errno=ENOSPC nth=2");
	for (int i = 1; i <= 3; i++) {
		assert_int_equal(allocate_pd(&rig->a), i == 2 ? -ENOSPC : 0);
		assert_int_equal(allocate_pd(&rig->b), 0);
	}
	rig_fault(rig, "fail h1 call=ibv_post_send");
	assert_int_equal(rig->a.process->page->alert, ALERT_ASK);
	assert_int_equal(rig->b.process->page->alert, 0);
}

static void two_fabrics_share_nothing(void **state)
{
	struct adapter_rig *faulty = rig_connected(state);
	struct adapter_rig *sound;
	void *second;

	adapter_rig_set_up(&second);
	sound = rig_connected(&second);
	rig_fault(faulty, "partition h1 h2");
	program_post(&faulty->a, IBV_WR_RDMA_WRITE, &faulty->b, 8);
	program_post(&sound->a, IBV_WR_RDMA_WRITE, &sound->b, 8);
	rig_pass(sound, SECOND);
	assert_int_equal(program_poll(&sound->a)->status, IBV_WC_SUCCESS);
	assert_null(program_poll(&faulty->a));
	adapter_rig_tear_down(&second);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(a_partition_fails_a_request_after_exactly_its_timeouts),
		RIG_TEST(a_delay_holds_both_the_request_and_its_ack),
		RIG_TEST(a_lost_ack_takes_no_second_receive),
		RIG_TEST(a_fault_strikes_after_exactly_its_messages),
		RIG_TEST(a_read_that_is_counted_gets_all_its_data),
		RIG_TEST(a_cut_read_gets_one_packet),
		RIG_TEST(an_unacked_read_gets_nothing),
		RIG_TEST(a_reads_bytes_count_as_the_responders),
		RIG_TEST(the_rest_of_a_read_is_no_new_message),
		RIG_TEST(an_unacked_send_is_delivered_even_if_it_needs_a_retry),
		RIG_TEST(a_watcher_sees_each_message_once),
		RIG_TEST(a_fault_strikes_after_exactly_its_time),
		RIG_TEST(an_overrun_fails_the_cqs_qps),
		RIG_TEST(a_fatal_device_error_fails_later_verbs_on_that_host),
		RIG_TEST(only_the_chosen_call_fails),
		RIG_TEST(two_fabrics_share_nothing),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
