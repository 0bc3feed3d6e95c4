/* XRC: what a request's SRQ decides, and what becomes of it when that or the receive QP goes. */
#include <signal.h>
#include <sys/wait.h>

#include "support/rig.h"

enum {
	STREAM = 200, /* messages, enough for their payloads to be deferred */
	LENGTH = 100,
};

static void stream(struct pair *pair)
{
	for (int i = 0; i < STREAM; i++) {
		post_receive(&pair->b, i, 0, LENGTH);
		post_simple(pair, IBV_WR_SEND, LENGTH, i);
		expect_completion(pair->a.send_cq, i, IBV_WC_SUCCESS);
		expect_completion(pair->b.recv_cq, i, IBV_WC_SUCCESS);
	}
}

/* Ends a stream with a message that is not polled, for the second LENGTH bytes of the buffer. */
static void leave_one_unpolled(struct pair *pair)
{
	stream(pair);
	post_receive(&pair->b, 0, LENGTH, LENGTH);
	post_simple(pair, IBV_WR_SEND, LENGTH, 0);
	expect_completion(pair->a.send_cq, 0, IBV_WC_SUCCESS);
}

static void expect_status(struct pair *pair, const struct card *card, enum ibv_wr_opcode opcode,
			  enum ibv_wc_status status)
{
	struct request request;

	request_init(&request, &pair->a, card, opcode, 8);
	assert_int_equal(post(pair->a.qp, &request.wr), 0);
	expect_completion(pair->a.send_cq, 1, status);
}

static void an_srq_that_is_destroyed_has_its_messages_and_takes_no_more(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_XRC_SEND);
	struct card card = end_card(&pair->b);

	leave_one_unpolled(pair);
	assert_int_equal(ibv_destroy_srq(pair->b.srq), 0);
	pair->b.srq = NULL;
	assert_memory_equal(pair->b.buffer + LENGTH, pair->a.buffer, LENGTH);
	expect_status(pair, &card, IBV_WR_RDMA_WRITE, IBV_WC_REM_INV_REQ_ERR);
}

static void a_receive_qp_that_is_destroyed_has_its_messages_and_takes_no_more(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_XRC_SEND);
	struct card card = end_card(&pair->b);

	leave_one_unpolled(pair);
	assert_int_equal(ibv_destroy_qp(pair->b.qp), 0);
	pair->b.qp = NULL;
	assert_memory_equal(pair->b.buffer + LENGTH, pair->a.buffer, LENGTH);
	expect_status(pair, &card, IBV_WR_RDMA_WRITE, IBV_WC_RETRY_EXC_ERR);
}

static void a_stream_goes_on_when_the_cq_is_resized(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_XRC_SEND);

	leave_one_unpolled(pair);
	assert_int_equal(ibv_resize_cq(pair->b.recv_cq, 1000), 0);
	expect_completion(pair->b.recv_cq, 0, IBV_WC_SUCCESS);
	stream(pair);
}

static void a_key_must_be_of_the_pd_of_the_srq_that_is_named(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_XRC_SEND);
	struct card card = end_card(&pair->b);
	struct end other = pair->b;

	other.pd = ibv_alloc_pd(other.context);
	end_add_srq(&other, 4);
	expect_status(pair, &card, IBV_WR_RDMA_READ, IBV_WC_SUCCESS);
	card.srqn = end_card(&other).srqn;
	expect_status(pair, &card, IBV_WR_RDMA_READ, IBV_WC_REM_ACCESS_ERR);
	assert_false(ibv_destroy_srq(other.srq) || ibv_dealloc_pd(other.pd));
}

/* With relaxed ordering, where WRITEs that continue one another may be copied as one. */
static void each_write_of_a_list_names_its_own_srq(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_XRC_SEND);
	struct ibv_mr *relaxed = ibv_reg_mr(pair->b.pd, pair->b.buffer, LENGTH,
					    ALL_ACCESS | IBV_ACCESS_RELAXED_ORDERING);
	struct card card = end_card(&pair->b);
	struct request first, second;

	card.rkey = relaxed->rkey;
	request_init(&first, &pair->a, &card, IBV_WR_RDMA_WRITE, 8);
	card.address += 8;
	card.srqn++;
	request_init(&second, &pair->a, &card, IBV_WR_RDMA_WRITE, 8);
	first.wr.next = &second.wr;
	assert_int_equal(post(pair->a.qp, &first.wr), 0);
	expect_completion(pair->a.send_cq, 1, IBV_WC_SUCCESS);
	expect_completion(pair->a.send_cq, 1, IBV_WC_REM_INV_REQ_ERR);
	assert_true(all_zero(pair->b.buffer + 8, 8));
	assert_int_equal(ibv_dereg_mr(relaxed), 0);
}

/* Has an SRQ in the shared file's domain. If the card names a QP, it also connects one to that. */
static int be_owner(void)
{
	struct card *card = share_memory(sizeof(*card), false);
	struct end end = { 0 };

	end_open(&end);
	end_open_xrcd(&end, SHARED_FD);
	end_add_srq(&end, 4);
	end.qp = end_new_qp(&end, IBV_QPT_XRC_RECV);
	if (card->qpn)
		end_connect(&end, card, IBV_QPS_RTR);
	post_receive(&end, 1, 0, LENGTH);
	*card = end_card(&end);
	raise(SIGSTOP);
	return 0;
}

static pid_t start_owner(void)
{
	return spawn_until_stopped("h1", (char *[]){ "verbs_xrc", "owner", NULL });
}

/* As pair_open(), but b is in the shared file's domain, and has no QP. */
static void open_in_shared_domain(struct pair *pair)
{
	end_open(&pair->a);
	pair->a.qp = end_new_qp(&pair->a, IBV_QPT_XRC_SEND);
	end_open(&pair->b);
	end_open_xrcd(&pair->b, SHARED_FD);
	end_add_srq(&pair->b, 4);
}

static void a_receive_qp_ends_with_the_last_process_that_has_it(void **state)
{
	struct card *card = share_memory(sizeof(*card), true);
	struct pair *pair = *state;
	struct card target;
	pid_t pid;

	open_in_shared_domain(pair);
	*card = end_card(&pair->a);
	pid = start_owner();
	end_connect(&pair->a, card, IBV_QPS_RTS);
	target = (struct card){ .rkey = pair->b.mr->rkey, .address = (uintptr_t)pair->b.buffer };
	assert_int_equal(ibv_get_srq_num(pair->b.srq, &target.srqn), 0);
	expect_status(pair, &target, IBV_WR_RDMA_WRITE, IBV_WC_SUCCESS);
	kill(pid, SIGKILL);
	waitpid(pid, NULL, 0);
	expect_status(pair, &target, IBV_WR_RDMA_WRITE, IBV_WC_RETRY_EXC_ERR);
}

static void one_qp_reaches_the_srqs_of_several_processes_while_they_live(void **state)
{
	struct card *card = share_memory(sizeof(*card), true);
	pid_t pid = start_owner();
	struct pair *pair = *state;
	uint64_t *word;

	open_in_shared_domain(pair);
	pair->b.qp = end_new_qp(&pair->b, IBV_QPT_XRC_RECV);
	pair_connect(pair);
	word = (uint64_t *)pair->a.buffer;
	*word = 41;
	expect_status(pair, card, IBV_WR_SEND, IBV_WC_SUCCESS);
	stream(pair);
	expect_status(pair, card, IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WC_SUCCESS);
	expect_status(pair, card, IBV_WR_RDMA_READ, IBV_WC_SUCCESS);
	assert_int_equal(*word, 42);
	kill(pid, SIGKILL);
	waitpid(pid, NULL, 0);
	expect_status(pair, card, IBV_WR_RDMA_WRITE, IBV_WC_REM_INV_REQ_ERR);
}

int main(int count, char **arguments)
{
	const struct CMUnitTest tests[] = {
		PAIR_TEST(an_srq_that_is_destroyed_has_its_messages_and_takes_no_more),
		PAIR_TEST(a_receive_qp_that_is_destroyed_has_its_messages_and_takes_no_more),
		PAIR_TEST(a_stream_goes_on_when_the_cq_is_resized),
		PAIR_TEST(a_key_must_be_of_the_pd_of_the_srq_that_is_named),
		PAIR_TEST(each_write_of_a_list_names_its_own_srq),
		PAIR_TEST(a_receive_qp_ends_with_the_last_process_that_has_it),
		PAIR_TEST(one_qp_reaches_the_srqs_of_several_processes_while_they_live),
	};

	return count > 1 ? be_owner() : cmocka_run_group_tests(tests, NULL, NULL);
}
