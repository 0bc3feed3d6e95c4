/* Objects' lives, threads, forks, and peers that are stopped or killed. */
#include <glob.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/rig.h"

static void objects_in_use_are_busy(void **state)
{
	struct pair *pair = *state;
	struct ibv_td *td;
	struct ibv_pd *parent;

	pair_open(pair, IBV_QPT_UD);
	end_add_srq(&pair->b, 4);
	pair_connect(pair);
	assert_int_equal(ibv_dealloc_pd(pair->b.pd), EBUSY);
	assert_int_equal(ibv_destroy_cq(pair->b.recv_cq), EBUSY);
	assert_int_equal(ibv_destroy_srq(pair->b.srq), EBUSY);
	assert_int_equal(ibv_destroy_comp_channel(pair->b.channel), EBUSY);
	td = ibv_alloc_td(pair->b.context, &(struct ibv_td_init_attr){ 0 });
	parent = ibv_alloc_parent_domain(pair->b.context,
					 &(struct ibv_parent_domain_init_attr){ pair->b.pd, td });
	assert_int_equal(ibv_dealloc_td(td), EBUSY);
	assert_false(ibv_dealloc_pd(parent) || ibv_dealloc_td(td));
	/* The refusals have harmed nothing. */
	post_receive(&pair->b, 5, 0, 100);
	post_simple(pair, IBV_WR_SEND, 8, 1);
	expect_completion(pair->b.recv_cq, 5, IBV_WC_SUCCESS);
}

static int by_value(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(uint32_t));
}

static void keys_and_qp_numbers_are_not_reused_at_once(void **state)
{
	enum {
		ROUNDS = 3000
	};
	struct pair *pair = connected(state, IBV_QPT_RC);
	uint32_t numbers[2][ROUNDS];

	for (int i = 0; i < ROUNDS; i++) {
		struct ibv_mr *mr = ibv_reg_mr(pair->a.pd, pair->a.buffer, 8, 0);
		struct ibv_qp *qp = end_new_qp(&pair->a, IBV_QPT_RC);

		numbers[0][i] = mr->rkey;
		numbers[1][i] = qp->qp_num;
		assert_false(ibv_dereg_mr(mr) || ibv_destroy_qp(qp));
	}
	for (int kind = 0; kind < 2; kind++) {
		qsort(numbers[kind], ROUNDS, sizeof(uint32_t), by_value);
		for (int i = 1; i < ROUNDS; i++)
			assert_int_not_equal(numbers[kind][i - 1], numbers[kind][i]);
	}
}

enum {
	THREADS = 4,
	ADDS = 1500
};

/* Threads post to one QP and poll one CQ, and meanwhile make and destroy objects beside them. */
static void *add_and_churn(void *argument)
{
	struct pair *pair = argument;
	struct card card = end_card(&pair->b);
	struct request request;
	static atomic_int threads;

	request_init(&request, &pair->a, &card, IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
	request.sge.addr += 8 * threads++;
	for (int i = 0; i < ADDS; i++) {
		assert_int_equal(post(pair->a.qp, &request.wr), 0);
		expect_completion(pair->a.send_cq, 1, IBV_WC_SUCCESS);
		if (i % 50)
			continue;
		assert_false(ibv_dereg_mr(ibv_reg_mr(pair->b.pd, pair->b.buffer, 64, ALL_ACCESS)) ||
			     ibv_destroy_qp(end_new_qp(&pair->a, IBV_QPT_RC)) ||
			     ibv_resize_cq(pair->a.send_cq, 100 + i));
	}
	return NULL;
}

static void threads_share_everything(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_RC);
	pthread_t threads[THREADS];

	for (int i = 0; i < THREADS; i++)
		assert_int_equal(pthread_create(&threads[i], NULL, add_and_churn, pair), 0);
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	assert_int_equal(*(uint64_t *)pair->b.buffer, THREADS * ADDS);
}

static void use_inherited_end(struct end *end)
{
	struct pair loop;
	struct ibv_cq *cq;
	struct ibv_wc wc;
	void *context;

	assert_int_equal(post_receive_sge(end, 0, (struct ibv_sge){ 0 }), EIO);
	assert_true(ibv_poll_cq(end->send_cq, 1, &wc) < 0 && errno == EIO);
	assert_true(ibv_destroy_qp(end->qp) == EIO && ibv_dereg_mr(end->mr) == EIO);
	end->send_cq = end->recv_cq = ibv_create_cq(end->context, 8, NULL, end->channel, 0);
	end->mr = ibv_reg_mr(end->pd, end->buffer, BUFFER_SIZE, ALL_ACCESS);
	end->qp = end_new_qp(end, IBV_QPT_RC);
	loop = (struct pair){ *end, *end };
	pair_connect(&loop);
	post_receive(end, 5, 4096, 64);
	assert_int_equal(ibv_req_notify_cq(end->recv_cq, 0), 0);
	post_simple(&loop, IBV_WR_SEND, 64, 1);
	assert_int_equal(ibv_get_cq_event(end->channel, &cq, &context), 0);
	expect_completion(cq, 5, IBV_WC_SUCCESS);
	assert_memory_equal(end->buffer + 4096, end->buffer, 64);
}

static pid_t fork_strictly(void)
{
	pid_t pid = fork();

	if (!pid)
		setenv("CMOCKA_TEST_ABORT", "1", 1);
	return pid;
}

static void a_child_keeps_contexts_pds_and_channels_and_leaves_the_rest_alone(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_RC);
	pid_t child = fork_strictly();

	if (!child) {
		use_inherited_end(&pair->a);
		_exit(ibv_close_device(pair->b.context));
	}
	expect_exit(child);
	assert_false(is_readable(pair->a.channel->fd, 0));
	post_simple(pair, IBV_WR_RDMA_WRITE, 64, 1);
	expect_completion(pair->a.send_cq, 1, IBV_WC_SUCCESS);
	assert_memory_equal(pair->b.buffer, pair->a.buffer, 64);
}

static void a_childs_batch_is_refused_even_if_it_overfills_the_queue(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_RC);
	struct ibv_qp_init_attr_ex init = {
		.send_cq = pair->a.send_cq,
		.recv_cq = pair->a.recv_cq,
		.cap = { 1, 1, 1, 1 },
		.qp_type = IBV_QPT_RC,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = pair->a.pd,
		.send_ops_flags = IBV_QP_EX_WITH_SEND,
	};
	struct ibv_qp *made = ibv_create_qp_ex(pair->a.context, &init);
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(made);
	pid_t child = fork_strictly();

	if (!child) {
		signal(SIGSEGV, SIG_DFL);
		ibv_wr_start(qp);
		for (uint32_t i = 0; i <= init.cap.max_send_wr; i++)
			ibv_wr_send(qp);
		_exit(ibv_wr_complete(qp) != EIO);
	}
	expect_exit(child);
	assert_int_equal(ibv_destroy_qp(made), 0);
}

static bool has_a_mem_fd(void)
{
	bool found = false;
	char target[64];
	glob_t fds;

	assert_int_equal(glob("/proc/self/fd/*", 0, NULL, &fds), 0);
	for (size_t i = 0; i < fds.gl_pathc; i++) {
		ssize_t length = readlink(fds.gl_pathv[i], target, sizeof(target));

		found |= length > 4 && !memcmp(target + length - 4, "/mem", 4);
	}
	globfree(&fds);
	return found;
}

static void a_child_inherits_no_mem_fd(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_RC);
	pid_t child;

	post_simple(pair, IBV_WR_RDMA_WRITE, 64, 1);
	expect_completion(pair->a.send_cq, 1, IBV_WC_SUCCESS);
	child = fork_strictly();
	if (!child)
		_exit(has_a_mem_fd());
	expect_exit(child);
}

static void a_program_may_open_the_device_and_then_daemonize(void **state)
{
	struct pair *pair = *state;
	char verdict = 0;
	int ends[2];
	pid_t child;

	assert_int_equal(pipe(ends), 0);
	child = fork_strictly();
	if (!child) {
		pair_open(pair, IBV_QPT_RC);
		if (daemon(1, 1))
			_exit(1);
		use_inherited_end(&pair->a);
		_exit(write(ends[1], "y", 1) != 1);
	}
	close(ends[1]);
	expect_exit(child);
	assert_true(read(ends[0], &verdict, 1) == 1 && verdict == 'y');
	close(ends[0]);
}

static void *open_and_end(void *pair)
{
	pair_open(pair, IBV_QPT_RC);
	pair_connect(pair);
	return NULL;
}

static void the_thread_that_opened_the_device_may_end(void **state)
{
	pid_t child = fork_strictly();
	struct pair *pair = *state;
	struct request request;
	pthread_t thread;

	if (child) {
		expect_exit(child);
		return;
	}
	pthread_create(&thread, NULL, open_and_end, pair);
	pthread_join(thread, NULL);
	request_init(&request, &pair->a, &(struct card){ 0 }, IBV_WR_SEND, 64);
	for (int i = 0; i < 10; i++) {
		post_receive(&pair->b, 5, 0, 64);
		assert_int_equal(post(pair->a.qp, &request.wr), 0);
		expect_completion(pair->b.recv_cq, 5, IBV_WC_SUCCESS);
	}
	_exit(0);
}

enum {
	RECEIVES = 3
};

/* The target: it connects to the card in the shared memory, leaves its own there, and stops. */
static int be_target(void)
{
	struct card *card = share_memory(sizeof(*card), false);
	struct end end = { 0 };

	end_open(&end);
	end.qp = end_new_qp(&end, IBV_QPT_RC);
	end_connect(&end, card, IBV_QPS_RTS);
	for (int i = 0; i < RECEIVES; i++)
		post_receive(&end, i, (1 << 20) + i * 4096, 4096);
	*card = end_card(&end);
	raise(SIGSTOP);
	for (int i = 0; i < RECEIVES; i++) {
		assert_int_equal(expect_completion(end.recv_cq, i, IBV_WC_SUCCESS).byte_len, 3000);
		assert_memory_equal(end.buffer + (1 << 20) + i * 4096 + 8, end.buffer + 8, 2992);
	}
	return 0;
}

static pid_t start_target(struct pair *pair, struct card *card)
{
	struct card *shared = share_memory(sizeof(*shared), true);
	pid_t pid;

	pair_open(pair, IBV_QPT_RC);
	*shared = end_card(&pair->a);
	pid = spawn_until_stopped("h2", (char *[]){ "verbs_processes", "target", NULL });
	*card = *shared;
	pair->a.attr.timeout = 13;
	pair->a.attr.retry_cnt = 3;
	end_connect(&pair->a, card, IBV_QPS_RTS);
	return pid;
}

static void perform(struct pair *pair, const struct card *card, enum ibv_wr_opcode opcode,
		    uint32_t length, size_t offset, enum ibv_wc_status status)
{
	struct request request;

	request_init(&request, &pair->a, card, opcode, length);
	request.sge.addr += offset;
	assert_int_equal(post(pair->a.qp, &request.wr), 0);
	expect_completion(pair->a.send_cq, 1, status);
}

static void a_stopped_target_still_answers(void **state)
{
	struct pair *pair = *state;
	struct card card;
	pid_t target = start_target(pair, &card);
	uint64_t *results = (uint64_t *)(pair->a.buffer + (1 << 20));
	uint64_t first = *(uint64_t *)pair->a.buffer;

	perform(pair, &card, IBV_WR_RDMA_WRITE, 100000, 0, IBV_WC_SUCCESS);
	perform(pair, &card, IBV_WR_RDMA_READ, 100000, 1 << 20, IBV_WC_SUCCESS);
	assert_memory_equal(results, pair->a.buffer, 100000);
	for (int i = 0; i < 3; i++) {
		perform(pair, &card,
			i < 2 ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_ATOMIC_CMP_AND_SWP, 8, 1 << 20,
			IBV_WC_SUCCESS);
		assert_int_equal(*results, first + i);
	}
	for (int i = 0; i <= RECEIVES; i++)
		perform(pair, &card, IBV_WR_SEND, 3000, 0,
			i < RECEIVES ? IBV_WC_SUCCESS : IBV_WC_RNR_RETRY_EXC_ERR);
	kill(target, SIGCONT);
	expect_exit(target);
}

static void a_killed_target_is_a_timeout(void **state)
{
	const uint64_t timeout = 4096 << 13;
	struct pair *pair = *state;
	struct request list[3];
	struct card card;
	uint64_t start;

	for (int opcode = IBV_WR_RDMA_WRITE; opcode <= IBV_WR_RDMA_READ; opcode += 2) {
		pid_t target = start_target(pair, &card);

		perform(pair, &card, opcode, 64, 0, IBV_WC_SUCCESS);
		for (int i = 0; i < 3; i++) {
			request_init(&list[i], &pair->a, &card, opcode, 64);
			list[i].wr.wr_id = i;
			list[i].wr.next = i < 2 ? &list[i + 1].wr : NULL;
		}
		assert_true(!kill(target, SIGKILL) && waitpid(target, NULL, 0) == target);
		start = now_ns();
		assert_int_equal(post(pair->a.qp, &list[0].wr), 0);
		for (int i = 0; i < 3; i++)
			expect_completion(pair->a.send_cq, i,
					  i ? IBV_WC_WR_FLUSH_ERR : IBV_WC_RETRY_EXC_ERR);
		assert_true(now_ns() - start >= 4 * timeout);
		end_close(&pair->a);
		end_close(&pair->b);
	}
}

int main(int count, char **arguments)
{
	const struct CMUnitTest tests[] = {
		PAIR_TEST(objects_in_use_are_busy),
		PAIR_TEST(keys_and_qp_numbers_are_not_reused_at_once),
		PAIR_TEST(threads_share_everything),
		PAIR_TEST(a_child_keeps_contexts_pds_and_channels_and_leaves_the_rest_alone),
		PAIR_TEST(a_childs_batch_is_refused_even_if_it_overfills_the_queue),
		PAIR_TEST(a_child_inherits_no_mem_fd),
		PAIR_TEST(a_program_may_open_the_device_and_then_daemonize),
		PAIR_TEST(the_thread_that_opened_the_device_may_end),
		PAIR_TEST(a_stopped_target_still_answers),
		PAIR_TEST(a_killed_target_is_a_timeout),
	};

	if (count > 1)
		return be_target();
	return cmocka_run_group_tests(tests, NULL, NULL);
}
