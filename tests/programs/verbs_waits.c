/* What the data path may not do to a thread: end it, or give its CPU away for nothing. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "support/rig.h"

/* The first requests of a QP call the daemon, map the peer's queues and fetch a mem_fd. */
static void *use_the_data_path(void *argument)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
						      IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_SEND };
	struct pair *pair = argument;
	struct card card = end_card(&pair->b);
	struct request request;
	struct ibv_wc wc;

	pthread_cancel(pthread_self());
	for (int i = 0; i < 200; i++) {
		request_init(&request, &pair->a, &card, opcodes[i < 3 ? i : 3], i < 3 ? 8 : 1000);
		if (i >= 3)
			post_receive(&pair->b, i, 0, 1000);
		if (ibv_req_notify_cq(pair->b.recv_cq, 0) || post(pair->a.qp, &request.wr))
			return NULL;
		while (!ibv_poll_cq(pair->a.send_cq, 1, &wc))
			;
		while (i >= 3 && !wc.status && !ibv_poll_cq(pair->b.recv_cq, 1, &wc))
			;
		if (wc.status)
			return NULL;
	}
	/* A refusal is reported to the daemon. */
	request.wr.num_sge = 100;
	return post(pair->a.qp, &request.wr) == EINVAL ? pair : NULL;
}

static void run_in_a_thread(void *(*function)(void *), struct pair *pair)
{
	pthread_t thread;
	void *result = NULL;

	assert_false(pthread_create(&thread, NULL, function, pair) ||
		     pthread_join(thread, &result));
	assert_ptr_equal(result, pair);
}

static void no_data_path_verb_is_a_cancellation_point(void **state)
{
	run_in_a_thread(use_the_data_path, connected(state, IBV_QPT_RC));
}

static atomic_int yields;

static void count_yield(int signal)
{
	yields++;
}

/* For the calling thread alone. */
static void count_yields(void)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_sched_yield, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = { sizeof(code) / sizeof(*code), code };

	signal(SIGSYS, count_yield);
	assert_false(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
		     prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program));
}

/* A request that waits for a receive stays with the engine all the while. */
static void *poll_in_vain(void *argument)
{
	struct pair *pair = argument;
	struct ibv_wc wc;

	/* A QP's first post calls the daemon, and gives up the CPU until that has answered. */
	post_simple(pair, IBV_WR_RDMA_WRITE, 0, 1);
	expect_completion(pair->a.send_cq, 1, IBV_WC_SUCCESS);
	count_yields();
	post_simple(pair, IBV_WR_SEND, 8, 1);
	for (int i = 0; i < 100000; i++)
		if (ibv_poll_cq(pair->a.send_cq, 1, &wc) || ibv_poll_cq(pair->b.recv_cq, 1, &wc))
			return NULL;
	return pair;
}

static void neither_a_poll_nor_a_post_with_an_rnr_budget_yields(void **state)
{
	struct pair *pair = *state;

	pair_open(pair, IBV_QPT_RC);
	pair->a.attr.rnr_retry = 6;
	pair->b.attr.min_rnr_timer = 0; /* the longest */
	pair_connect(pair);
	run_in_a_thread(poll_in_vain, pair);
	assert_int_equal(yields, 0);
}

/* Each of two such threads may be waiting for the other, which cannot run while it spins. */
static void *poll_until_some_thread_yields(void *argument)
{
	struct pair *pair = argument;
	uint64_t start = now_ns();
	struct ibv_wc wc;

	count_yields();
	while (!yields && now_ns() - start < 50 * UINT64_C(1000000000))
		ibv_poll_cq(pair->a.send_cq, 1, &wc);
	return pair;
}

static void pollers_that_share_a_cpu_yield_to_each_other(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_RC);
	pthread_t other;
	cpu_set_t one;

	yields = 0;
	CPU_ZERO(&one);
	CPU_SET(sched_getcpu(), &one);
	assert_int_equal(sched_setaffinity(0, sizeof(one), &one), 0);
	assert_int_equal(pthread_create(&other, NULL, poll_until_some_thread_yields, pair), 0);
	run_in_a_thread(poll_until_some_thread_yields, pair);
	assert_true(!pthread_join(other, NULL) && yields);
}

/* The first test needs a fabric in which nobody else has polled. */
int main(void)
{
	const struct CMUnitTest tests[] = {
		PAIR_TEST(neither_a_poll_nor_a_post_with_an_rnr_budget_yields),
		PAIR_TEST(no_data_path_verb_is_a_cancellation_point),
		PAIR_TEST(pollers_that_share_a_cpu_yield_to_each_other),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
