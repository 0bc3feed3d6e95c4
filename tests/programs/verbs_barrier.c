/* await_adapter(), on which every check that nothing has happened rests. */
#include <unistd.h>

#include "support/rig.h"

enum {
	REQUESTS = 48, /* of BUFFER_SIZE: far more than the engine moves in a turn of the loop */
};

static void post_long_writes(struct pair *pair)
{
	struct card card = end_card(&pair->b);
	struct request requests[REQUESTS];

	for (int i = 0; i < REQUESTS; i++) {
		request_init(&requests[i], &pair->a, &card, IBV_WR_RDMA_WRITE, BUFFER_SIZE);
		requests[i].wr.next = i + 1 < REQUESTS ? &requests[i + 1].wr : NULL;
	}
	assert_int_equal(post(pair->a.qp, &requests[0].wr), 0);
}

static void expect_writes_are_over(struct pair *pair)
{
	struct ibv_wc wc[REQUESTS];

	assert_int_equal(ibv_poll_cq(pair->a.send_cq, REQUESTS, wc), REQUESTS);
	assert_int_equal(wc[REQUESTS - 1].status, IBV_WC_SUCCESS);
	assert_memory_equal(pair->a.buffer, pair->b.buffer, BUFFER_SIZE);
}

static void it_waits_for_a_long_transfer(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_RC);

	post_long_writes(pair);
	await_adapter();
	expect_writes_are_over(pair);
}

static void it_waits_for_the_requests_of_another_process(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_RC);
	pid_t child;

	post_long_writes(pair);
	child = fork();
	if (!child) {
		await_adapter();
		_exit(0);
	}
	expect_exit(child);
	expect_writes_are_over(pair);
}

static void it_returns_during_an_endless_rnr_retry(void **state)
{
	struct pair *pair = *state;

	pair_open(pair, IBV_QPT_RC);
	pair->a.attr.rnr_retry = 7;
	pair->b.attr.min_rnr_timer = 1; /* the shortest */
	pair_connect(pair);
	post_simple(pair, IBV_WR_SEND, BUFFER_SIZE, 1);
	for (int i = 0; i < 100; i++)
		expect_no_completion(pair->a.send_cq);
	post_receive(&pair->b, 2, 0, BUFFER_SIZE);
	expect_completion(pair->a.send_cq, 1, IBV_WC_SUCCESS);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		PAIR_TEST(it_waits_for_a_long_transfer),
		PAIR_TEST(it_waits_for_the_requests_of_another_process),
		PAIR_TEST(it_returns_during_an_endless_rnr_retry),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
