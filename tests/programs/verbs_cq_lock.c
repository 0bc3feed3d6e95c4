/* Moments on the shortcut, most in the life of a CQ's lock, that are too short to meet by chance,
 * set up directly. */
#include <signal.h>

#include "preload/objects/qp.h"
#include "support/rig.h"

static struct cq_shared *shared_of(struct ibv_cq *cq)
{
	return cq_of(cq)->ring.shared;
}

static uint64_t thread_time_ns(void)
{
	return nanoseconds(CLOCK_THREAD_CPUTIME_ID);
}

/* Stops as if in the middle of completing a send of its own, and then expects a message. */
static int be_receiver(void)
{
	struct card *card = share_memory(sizeof(*card), false);
	struct end end = { 0 };
	struct cq_claim claim;
	struct qp *qp;

	end_open(&end);
	end.send_cq = end.recv_cq;
	end.qp = end_new_qp(&end, IBV_QPT_RC);
	end_connect(&end, card, IBV_QPS_RTS);
	post_receive(&end, 7, 0, 64);
	*card = end_card(&end);
	qp = qp_of(end.qp);
	assert_int_equal(cq_claim(&qp->completions, qp->poster, 0, &claim), CQ_CLAIMED);
	raise(SIGSTOP);
	assert_int_equal(expect_completion(end.recv_cq, 7, IBV_WC_SUCCESS).byte_len, 64);
	return all_zero(end.buffer, 64);
}

static void a_receiver_that_is_stopped_with_its_lock_loses_it(void **state)
{
	struct card *card = share_memory(sizeof(*card), true);
	struct pair *pair = *state;
	struct request request;
	uint64_t start;
	pid_t pid;

	pair_open(pair, IBV_QPT_RC);
	*card = end_card(&pair->a);
	pid = spawn_until_stopped("h2", (char *[]){ "verbs_cq_lock", "receiver", NULL });
	end_connect(&pair->a, card, IBV_QPS_RTS);
	request_init(&request, &pair->a, card, IBV_WR_SEND, 64);
	start = thread_time_ns();
	assert_int_equal(post(pair->a.qp, &request.wr), 0);
	/* A post that waits yields, so it runs for all that time unless others want the CPU. */
	assert_true(thread_time_ns() - start < UINT64_C(50) * 1000 * 1000);
	expect_completion(pair->a.send_cq, 1, IBV_WC_SUCCESS);
	kill(pid, SIGCONT);
	expect_exit(pid);
}

/* However soon it comes, and however late the engine runs that gives the error. */
static void a_receive_that_is_posted_after_the_send_is_late(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_RC);

	post_simple(pair, IBV_WR_SEND, 8, 1);
	post_receive(&pair->b, 2, 0, 8);
	expect_completion(pair->a.send_cq, 1, IBV_WC_RNR_RETRY_EXC_ERR);
	expect_no_completion(pair->b.recv_cq);
}

/* Sends two messages, and then lets the first one's release of `cq` land late. */
static void release_late(struct pair *pair, struct ibv_cq *cq)
{
	uint64_t first = 0;

	for (size_t i = 0; i < 2; i++) {
		first = shared_of(cq)->released;
		post_receive(&pair->b, i, i * 1000, 1000);
		post_simple(pair, IBV_WR_SEND, 1000, i);
	}
	assert_int_equal(cq_position(first), 1);
	shared_of(cq)->released = first;
}

static void a_late_release_loses_and_doubles_nothing(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_RC);

	release_late(pair, pair->b.recv_cq);
	for (size_t i = 2; i < 4; i++) {
		post_receive(&pair->b, i, i * 1000, 1000);
		post_simple(pair, IBV_WR_SEND, 1000, i);
	}
	for (size_t i = 0; i < 4; i++) {
		expect_completion(pair->a.send_cq, i, IBV_WC_SUCCESS);
		expect_completion(pair->b.recv_cq, i, IBV_WC_SUCCESS);
		assert_memory_equal(pair->b.buffer + i * 1000, pair->a.buffer, 1000);
	}
	expect_no_completion(pair->b.recv_cq);
}

static void a_late_release_hides_no_entry_from_a_reset(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_RC);

	release_late(pair, pair->a.send_cq);
	assert_int_equal(move_to(pair->a.qp, IBV_QPS_RESET), 0);
	expect_no_completion(pair->a.send_cq);
}

static void a_late_release_hides_no_payload_from_a_deregistration(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_RC);
	struct ibv_mr *other = ibv_reg_mr(pair->b.pd, pair->b.buffer, 8, 0);

	release_late(pair, pair->b.recv_cq);
	assert_int_equal(ibv_dereg_mr(pair->b.mr), 0);
	pair->b.mr = other;
	assert_memory_equal(pair->b.buffer + 1000, pair->a.buffer, 1000);
}

/* A sender that has yet to see its gate closed may still lock what it takes for the CQ. */
static void the_memory_of_a_cq_becomes_nothing_else(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_RC);
	struct ibv_cq *cq = ibv_create_cq(pair->a.context, 1, NULL, NULL, 0);
	const void *freed = shared_of(cq);

	assert_int_equal(ibv_destroy_cq(cq), 0);
	for (uint32_t data = 0; data <= 512; data += 32) {
		struct ibv_qp_init_attr attr = {
			.send_cq = pair->a.send_cq,
			.recv_cq = pair->a.recv_cq,
			.cap = { .max_send_wr = 8192, .max_inline_data = data },
			.qp_type = IBV_QPT_RC,
		};
		struct ibv_qp *qp = ibv_create_qp(pair->a.pd, &attr);

		assert_non_null(qp);
		assert_ptr_not_equal(qp_of(qp)->rings.shared, freed);
		assert_int_equal(ibv_destroy_qp(qp), 0);
	}
	cq = ibv_create_cq(pair->a.context, 1, NULL, NULL, 0);
	assert_ptr_equal(shared_of(cq), freed);
	assert_int_equal(ibv_destroy_cq(cq), 0);
}

int main(int count, char **arguments)
{
	const struct CMUnitTest tests[] = {
		PAIR_TEST(the_memory_of_a_cq_becomes_nothing_else),
		PAIR_TEST(a_receiver_that_is_stopped_with_its_lock_loses_it),
		PAIR_TEST(a_receive_that_is_posted_after_the_send_is_late),
		PAIR_TEST(a_late_release_loses_and_doubles_nothing),
		PAIR_TEST(a_late_release_hides_no_entry_from_a_reset),
		PAIR_TEST(a_late_release_hides_no_payload_from_a_deregistration),
	};

	if (count > 1)
		return be_receiver();
	return cmocka_run_group_tests(tests, NULL, NULL);
}
