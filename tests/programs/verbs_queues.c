/* Posting, flushing, QP states, SRQs, CQs and their events. */
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support/rig.h"

static void successes_come_before_the_failure_and_flushes_after(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_RC);
	struct card card = end_card(&pair->b);
	struct request list[5];

	for (int i = 0; i < 5; i++) {
		request_init(&list[i], &pair->a, &card, IBV_WR_RDMA_WRITE, 3000);
		list[i].wr.wr_id = i;
		list[i].wr.send_flags = i == 1 ? IBV_SEND_SIGNALED : 0;
		list[i].wr.next = i < 4 ? &list[i + 1].wr : NULL;
	}
	list[2].sge.lkey = BAD_KEY;
	assert_int_equal(post(pair->a.qp, &list[0].wr), 0);
	expect_completion(pair->a.send_cq, 1, IBV_WC_SUCCESS);
	expect_completion(pair->a.send_cq, 2, IBV_WC_LOC_PROT_ERR);
	expect_completion(pair->a.send_cq, 3, IBV_WC_WR_FLUSH_ERR);
	expect_completion(pair->a.send_cq, 4, IBV_WC_WR_FLUSH_ERR);
	/* The idle peer never learns of it, and posts in ERR flush. */
	assert_int_equal(state_of(pair->b.qp), IBV_QPS_RTS);
	post_simple(pair, IBV_WR_SEND, 8, 5);
	post_receive(&pair->a, 6, 0, 8);
	expect_completion(pair->a.send_cq, 5, IBV_WC_WR_FLUSH_ERR);
	expect_completion(pair->a.recv_cq, 6, IBV_WC_WR_FLUSH_ERR);
}

static void reset_discards_requests_and_completions(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_RC);

	for (int i = 0; i < 64; i++)
		post_receive(&pair->b, i, 0, 64);
	post_simple(pair, IBV_WR_SEND, 64, 1);
	await_adapter();
	assert_false(move_to(pair->a.qp, IBV_QPS_RESET) || move_to(pair->b.qp, IBV_QPS_RESET));
	memset(pair->b.buffer, 0, 64);
	expect_no_completion(pair->a.send_cq);
	expect_no_completion(pair->b.recv_cq);
	assert_true(all_zero(pair->b.buffer, 64));
	pair_connect(pair);
	for (int i = 0; i < 64; i++)
		post_receive(&pair->b, 100 + i, 0, 64);
	post_simple(pair, IBV_WR_SEND, 64, 2);
	expect_completion(pair->a.send_cq, 2, IBV_WC_SUCCESS);
	expect_completion(pair->b.recv_cq, 100, IBV_WC_SUCCESS);
}

static void posts_are_refused_in_the_wrong_state_or_when_full(void **state)
{
	struct pair *pair = *state;
	struct ibv_sge none = { 0 };
	struct request request;
	struct card card;

	pair_open(pair, IBV_QPT_RC);
	card = end_card(&pair->b);
	request_init(&request, &pair->a, &card, IBV_WR_RDMA_WRITE, 8);
	for (int each = IBV_QPS_RESET; each < IBV_QPS_RTS; each++) {
		end_connect(&pair->a, &card, each);
		assert_int_equal(post(pair->a.qp, &request.wr), EINVAL);
		assert_int_equal(post_receive_sge(&pair->a, 0, none), each ? 0 : EINVAL);
	}
	pair_connect(pair);
	for (int i = 2; i < 64; i++)
		assert_int_equal(post_receive_sge(&pair->a, 0, none), 0);
	assert_int_equal(post_receive_sge(&pair->a, 0, none), ENOMEM);
	/* Slots come free only when a later signalled request's completion is polled. */
	for (int i = 0; i < 64; i++) {
		request.wr.send_flags = i == 62 ? IBV_SEND_SIGNALED : 0;
		assert_int_equal(post(pair->a.qp, &request.wr), 0);
	}
	await_adapter();
	assert_int_equal(post(pair->a.qp, &request.wr), ENOMEM);
	expect_completion(pair->a.send_cq, 1, IBV_WC_SUCCESS);
	assert_int_equal(post(pair->a.qp, &request.wr), 0);
	request.wr.num_sge = 5;
	assert_int_equal(post(pair->a.qp, &request.wr), EINVAL);
}

static void illegal_transitions_and_masks_are_refused(void **state)
{
	const int init = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
	struct pair *pair = *state;
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = 2 };
	struct card card;

	pair_open(pair, IBV_QPT_RC);
	card = end_card(&pair->b);
	assert_int_equal(move_to(pair->a.qp, IBV_QPS_ERR), EINVAL);
	assert_int_equal(ibv_modify_qp(pair->a.qp, &attr, init), EINVAL);
	attr.port_num = 1;
	assert_int_equal(ibv_modify_qp(pair->a.qp, &attr, init & ~IBV_QP_PORT), EINVAL);
	assert_int_equal(ibv_modify_qp(pair->a.qp, &attr, init | IBV_QP_QKEY), EINVAL);
	assert_int_equal(state_of(pair->a.qp), IBV_QPS_RESET);
	assert_false(ibv_modify_qp(pair->a.qp, &attr, init) ||
		     ibv_modify_qp(pair->a.qp, &attr, init));
	end_connect(&pair->a, &card, IBV_QPS_RTR);
	assert_int_equal(move_to(pair->a.qp, IBV_QPS_RTR), EINVAL);
}

static void psns_count_both_paths(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_RC);
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	post_simple(pair, IBV_WR_RDMA_WRITE, 10 * 1024 + 1, 1);
	post_simple(pair, IBV_WR_RDMA_READ, 8 * 1024, 2);
	post_simple(pair, IBV_WR_ATOMIC_FETCH_AND_ADD, 8, 3);
	for (int i = 1; i <= 3; i++)
		expect_completion(pair->a.send_cq, i, IBV_WC_SUCCESS);
	assert_int_equal(ibv_query_qp(pair->a.qp, &attr, IBV_QP_SQ_PSN, &init), 0);
	assert_int_equal(attr.sq_psn, (FIRST_PSN + 20) & 0xffffff);
	assert_int_equal(ibv_query_qp(pair->b.qp, &attr, IBV_QP_RQ_PSN, &init), 0);
	assert_int_equal(attr.rq_psn, (FIRST_PSN + 20) & 0xffffff);
}

static void long_gathered_sends_arrive_whole_at_any_alignment(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_RC);
	struct card card = end_card(&pair->b);

	/* Over 64 MiB, within which the sender tries both of its ways to copy. */
	for (uint32_t i = 0; i < 1100; i++) {
		uint32_t odd = i * 7 % 130;
		uint8_t *parts[] = { pair->a.buffer + 5, pair->a.buffer + 999 + 3 * odd };
		uint32_t length = 65536 + 2 * odd;
		struct ibv_sge list[] = { { (uintptr_t)parts[0], odd, pair->a.mr->lkey },
					  { (uintptr_t)parts[1], length, pair->a.mr->lkey } };
		struct request send;

		request_init(&send, &pair->a, &card, IBV_WR_SEND, 0);
		send.wr.sg_list = list;
		send.wr.num_sge = 2;
		memset(pair->b.buffer, 0, odd + length + 128);
		post_receive(&pair->b, odd, 0, 1 << 20);
		assert_int_equal(post(pair->a.qp, &send.wr), 0);
		assert_int_equal(expect_completion(pair->b.recv_cq, odd, IBV_WC_SUCCESS).byte_len,
				 odd + length);
		assert_memory_equal(pair->b.buffer, parts[0], odd);
		assert_memory_equal(pair->b.buffer + odd, parts[1], length);
		assert_true(all_zero(pair->b.buffer + odd + length, 128));
		expect_completion(pair->a.send_cq, send.wr.wr_id, IBV_WC_SUCCESS);
	}
}

static void the_first_packet_in_rtr_is_announced_once(void **state)
{
	struct pair *pair = *state;
	struct card a, b;

	pair_open(pair, IBV_QPT_RC);
	a = end_card(&pair->a);
	b = end_card(&pair->b);
	end_connect(&pair->b, &a, IBV_QPS_RTR);
	end_connect(&pair->a, &b, IBV_QPS_RTS);
	expect_no_event(pair->b.context);
	for (int i = 0; i < 3; i++) {
		post_simple(pair, IBV_WR_RDMA_WRITE, 8, i);
		expect_completion(pair->a.send_cq, i, IBV_WC_SUCCESS);
		if (!i)
			expect_event(pair->b.context, IBV_EVENT_COMM_EST);
	}
	expect_no_event(pair->b.context);
	/* And again after a reset. */
	assert_false(move_to(pair->a.qp, IBV_QPS_RESET) || move_to(pair->b.qp, IBV_QPS_RESET));
	end_connect(&pair->b, &a, IBV_QPS_RTR);
	end_connect(&pair->a, &b, IBV_QPS_RTS);
	post_simple(pair, IBV_WR_RDMA_WRITE, 8, 1);
	expect_event(pair->b.context, IBV_EVENT_COMM_EST);
}

static void sqd_holds_sends_and_lets_receives_go_on(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_RC);
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1 };
	struct pair back = { pair->b, pair->a };

	assert_int_equal(
		ibv_modify_qp(pair->a.qp, &attr, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY), 0);
	expect_event(pair->a.context, IBV_EVENT_SQ_DRAINED);
	post_simple(pair, IBV_WR_RDMA_WRITE, 64, 1);
	post_receive(&pair->a, 7, 4096, 8);
	post_simple(&back, IBV_WR_SEND, 8, 2);
	expect_completion(pair->a.recv_cq, 7, IBV_WC_SUCCESS);
	expect_no_completion(pair->a.send_cq);
	assert_true(all_zero(pair->b.buffer, 64));
	assert_int_equal(move_to(pair->a.qp, IBV_QPS_RTS), 0);
	expect_completion(pair->a.send_cq, 1, IBV_WC_SUCCESS);
}

static struct pair *connected_to_srq(void **state, uint32_t depth)
{
	struct pair *pair = *state;

	pair_open(pair, IBV_QPT_RC);
	end_add_srq(&pair->b, depth);
	pair_connect(pair);
	for (uint32_t i = 0; i < depth; i++)
		post_receive(&pair->b, i, 64 * i, 64);
	return pair;
}

static void send_one(struct pair *pair, uint64_t receive)
{
	post_simple(pair, IBV_WR_SEND, 64, 1);
	expect_completion(pair->a.send_cq, 1, IBV_WC_SUCCESS);
	expect_completion(pair->b.recv_cq, receive, IBV_WC_SUCCESS);
	assert_memory_equal(pair->b.buffer + 64 * receive, pair->a.buffer, 64);
}

static void an_srq_limit_fires_once(void **state)
{
	struct pair *pair = connected_to_srq(state, 8);
	struct ibv_srq_attr attr = { .srq_limit = 6 };

	assert_int_equal(ibv_modify_srq(pair->b.srq, &attr, IBV_SRQ_LIMIT), 0);
	for (int i = 0; i < 8; i++) {
		send_one(pair, i);
		if (i == 2)
			assert_ptr_equal(expect_event(pair->b.context, IBV_EVENT_SRQ_LIMIT_REACHED),
					 pair->b.srq);
		expect_no_event(pair->b.context);
		assert_int_equal(ibv_query_srq(pair->b.srq, &attr), 0);
		assert_int_equal(attr.srq_limit, i < 2 ? 6 : 0);
	}
}

static void an_srq_grows_with_receives_in_it(void **state)
{
	struct pair *pair = connected_to_srq(state, 3);
	struct ibv_srq_attr attr = { .max_wr = 2 };

	assert_int_equal(post_receive_sge(&pair->b, 0, (struct ibv_sge){ 0 }), ENOMEM);
	assert_int_equal(ibv_modify_srq(pair->b.srq, &attr, IBV_SRQ_MAX_WR), EINVAL);
	attr.max_wr = 31;
	assert_int_equal(ibv_modify_srq(pair->b.srq, &attr, IBV_SRQ_MAX_WR), 0);
	for (int i = 3; i < 31; i++)
		post_receive(&pair->b, i, 64 * i, 64);
	assert_int_equal(post_receive_sge(&pair->b, 0, (struct ibv_sge){ 0 }), ENOMEM);
	for (int i = 0; i < 31; i++)
		send_one(pair, i);
}

static void an_srq_is_not_flushed_and_may_feed_two_cqs(void **state)
{
	struct pair *pair = connected_to_srq(state, 4);
	struct pair second = *pair;

	second.b.recv_cq = second.b.send_cq;
	second.a.qp = end_new_qp(&second.a, IBV_QPT_RC);
	send_one(pair, 0);
	second.b.qp = end_new_qp(&second.b, IBV_QPT_RC);
	pair_connect(&second);
	send_one(&second, 1);
	send_one(pair, 2);
	assert_int_equal(move_to(pair->b.qp, IBV_QPS_ERR), 0);
	assert_ptr_equal(expect_event(pair->b.context, IBV_EVENT_QP_LAST_WQE_REACHED), pair->b.qp);
	expect_no_completion(pair->b.recv_cq);
	send_one(&second, 3);
	assert_false(ibv_destroy_qp(second.a.qp) || ibv_destroy_qp(second.b.qp));
}

static void expect_wake_ups(const struct end *end, int count)
{
	struct ibv_cq *cq;
	void *context;

	for (int i = 0; i < count; i++) {
		assert_true(is_readable(end->channel->fd, -1));
		assert_int_equal(ibv_get_cq_event(end->channel, &cq, &context), 0);
		assert_true(cq == end->recv_cq && context == end);
		ibv_ack_cq_events(cq, 1);
	}
	await_adapter();
	assert_false(is_readable(end->channel->fd, 0));
}

static void a_cq_wakes_once_for_each_arming(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_RC);
	struct card card = end_card(&pair->b);
	struct request solicited;

	for (int i = 0; i < 6; i++)
		post_receive(&pair->b, i, 64 * i, 64);
	request_init(&solicited, &pair->a, &card, IBV_WR_SEND, 8);
	solicited.wr.send_flags = IBV_SEND_SOLICITED;
	assert_int_equal(ibv_req_notify_cq(pair->b.recv_cq, 0), 0);
	send_one(pair, 0);
	send_one(pair, 1);
	expect_wake_ups(&pair->b, 1);
	assert_int_equal(ibv_req_notify_cq(pair->b.recv_cq, 1), 0);
	send_one(pair, 2);
	expect_wake_ups(&pair->b, 0);
	assert_int_equal(post(pair->a.qp, &solicited.wr), 0);
	expect_wake_ups(&pair->b, 1);
	/* A failed receive counts as solicited. */
	assert_int_equal(ibv_req_notify_cq(pair->b.recv_cq, 1), 0);
	post_simple(pair, IBV_WR_SEND, 65, 1);
	expect_wake_ups(&pair->b, 1);
}

static void arming_a_cq_that_holds_an_entry_wakes_it(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_RC);
	struct card card = end_card(&pair->b);
	struct request request;

	for (int i = 0; i < 2; i++)
		post_receive(&pair->b, i, 0, 64);
	post_simple(pair, IBV_WR_SEND, 8, 1);
	expect_completion(pair->a.send_cq, 1, IBV_WC_SUCCESS);
	expect_wake_ups(&pair->b, 0);
	for (int i = 0; i < 2; i++) {
		assert_int_equal(ibv_req_notify_cq(pair->b.recv_cq, 0), 0);
		expect_wake_ups(&pair->b, 1);
	}
	assert_int_equal(ibv_req_notify_cq(pair->b.recv_cq, 1), 0);
	expect_wake_ups(&pair->b, 0);
	request_init(&request, &pair->a, &card, IBV_WR_SEND, 8);
	request.wr.send_flags |= IBV_SEND_SOLICITED;
	assert_int_equal(post(pair->a.qp, &request.wr), 0);
	expect_wake_ups(&pair->b, 1);
	assert_int_equal(ibv_req_notify_cq(pair->b.recv_cq, 1), 0);
	expect_wake_ups(&pair->b, 1);
	for (int i = 0; i < 2; i++)
		expect_completion(pair->b.recv_cq, i, IBV_WC_SUCCESS);
	assert_int_equal(ibv_req_notify_cq(pair->b.recv_cq, 0), 0);
	expect_wake_ups(&pair->b, 0);
}

/* perftest takes each event for one completion, though it arms before it polls. */
static void an_entry_that_is_polled_straight_after_arming_leaves_the_cq_armed(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_RC);

	assert_int_equal(ibv_req_notify_cq(pair->b.recv_cq, 0), 0);
	for (int i = 0; i < 200; i++) {
		post_receive(&pair->b, i, 0, 64);
		post_simple(pair, IBV_WR_SEND, 8, 1);
		expect_completion(pair->a.send_cq, 1, IBV_WC_SUCCESS);
		expect_wake_ups(&pair->b, 1);
		assert_int_equal(ibv_req_notify_cq(pair->b.recv_cq, 0), 0);
		expect_completion(pair->b.recv_cq, i, IBV_WC_SUCCESS);
		expect_wake_ups(&pair->b, 0);
	}
}

static void events_wait_for_a_program_that_reads_late(void **state)
{
	enum {
		EVENTS = 6000
	};
	struct pair *pair = connected(state, IBV_QPT_RC);
	struct card card = end_card(&pair->b);
	struct request request;

	request_init(&request, &pair->a, &card, IBV_WR_SEND, 8);
	for (int i = 0; i < EVENTS; i++) {
		post_receive(&pair->b, i, 0, 64);
		assert_false(ibv_req_notify_cq(pair->b.recv_cq, 0) ||
			     post(pair->a.qp, &request.wr));
		expect_completion(pair->a.send_cq, 1, IBV_WC_SUCCESS);
		expect_completion(pair->b.recv_cq, i, IBV_WC_SUCCESS);
	}
	expect_wake_ups(&pair->b, EVENTS);
}

static void a_resized_cq_keeps_its_completions(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_RC);

	for (int i = 0; i < 20; i++) {
		post_receive(&pair->b, i, 4096 * i, 4096);
		post_simple(pair, IBV_WR_SEND, 200 * i, i);
		await_adapter();
		if (i == 10) {
			assert_int_equal(ibv_resize_cq(pair->b.recv_cq, 10), EINVAL);
			assert_false(ibv_resize_cq(pair->b.recv_cq, 20) ||
				     ibv_resize_cq(pair->a.send_cq, 5000));
		}
	}
	assert_true(pair->b.recv_cq->cqe < 255 && pair->a.send_cq->cqe >= 5000);
	for (int i = 0; i < 20; i++) {
		expect_completion(pair->a.send_cq, i, IBV_WC_SUCCESS);
		assert_int_equal(expect_completion(pair->b.recv_cq, i, IBV_WC_SUCCESS).byte_len,
				 200 * i);
		assert_memory_equal(pair->b.buffer + 4096 * i, pair->a.buffer, 200 * i);
	}
}

static void a_destroyed_qp_leaves_no_completion_and_takes_no_room(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_RC);
	struct pair brief = *pair;

	post_receive(&pair->b, 7, 0, 1000);
	post_simple(pair, IBV_WR_SEND, 1000, 1);
	for (int round = 0; round < 40; round++) {
		brief.a.qp = end_new_qp(&brief.a, IBV_QPT_RC);
		brief.b.qp = end_new_qp(&brief.b, IBV_QPT_RC);
		pair_connect(&brief);
		for (int i = 0; i < 64; i++)
			post_receive(&brief.b, 99, 4096, 64);
		post_simple(&brief, IBV_WR_SEND, 64, 99);
		assert_int_equal(move_to(brief.b.qp, IBV_QPS_ERR), 0);
		assert_false(ibv_destroy_qp(brief.a.qp) || ibv_destroy_qp(brief.b.qp));
	}
	expect_no_event(pair->b.context);
	expect_completion(pair->a.send_cq, 1, IBV_WC_SUCCESS);
	expect_completion(pair->b.recv_cq, 7, IBV_WC_SUCCESS);
	assert_memory_equal(pair->b.buffer, pair->a.buffer, 1000);
	expect_no_completion(pair->a.send_cq);
	expect_no_completion(pair->b.recv_cq);
}

static void no_byte_lands_after_deregistration_or_err(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_RC);
	const size_t page = getpagesize();

	for (int i = 0; i < 3; i++)
		post_receive(&pair->b, i, page * i, 1000);
	post_simple(pair, IBV_WR_SEND, 1000, 1);
	post_simple(pair, IBV_WR_SEND, 8, 2);
	expect_completion(pair->a.send_cq, 1, IBV_WC_SUCCESS);
	expect_completion(pair->a.send_cq, 2, IBV_WC_SUCCESS);
	munmap(pair->b.buffer + page, page);
	assert_int_equal(ibv_dereg_mr(pair->b.mr), 0);
	pair->b.mr = NULL;
	assert_memory_equal(pair->b.buffer, pair->a.buffer, 1000);
	memset(pair->b.buffer, 0, 1000);
	post_simple(pair, IBV_WR_SEND, 1000, 3);
	expect_completion(pair->a.send_cq, 3, IBV_WC_REM_OP_ERR);
	for (int i = 0; i < 3; i++)
		expect_completion(pair->b.recv_cq, i, i < 2 ? IBV_WC_SUCCESS : IBV_WC_LOC_PROT_ERR);
	assert_true(all_zero(pair->b.buffer, 1000) && all_zero(pair->b.buffer + 2 * page, 1000));

	end_close(&pair->a);
	end_close(&pair->b);
	connected(state, IBV_QPT_RC);
	post_receive(&pair->b, 5, 0, 1000);
	post_simple(pair, IBV_WR_SEND, 1000, 1);
	expect_completion(pair->a.send_cq, 1, IBV_WC_SUCCESS);
	assert_int_equal(move_to(pair->b.qp, IBV_QPS_ERR), 0);
	assert_memory_equal(pair->b.buffer, pair->a.buffer, 1000);
}

static atomic_bool destroyed;

static void *destroy_qp(void *qp)
{
	destroyed = !ibv_destroy_qp(qp);
	return NULL;
}

static void destroy_waits_for_acknowledgement_and_withdraws_unread_events(void **state)
{
	struct pair *pair = connected_to_srq(state, 1);
	struct ibv_qp *other = end_new_qp(&pair->b, IBV_QPT_RC);
	struct end second = pair->b;
	struct ibv_async_event event;
	pthread_t thread;

	second.qp = other;
	end_connect(&second, &(struct card){ 0 }, IBV_QPS_INIT);
	assert_false(move_to(other, IBV_QPS_ERR) || move_to(pair->b.qp, IBV_QPS_ERR));
	assert_int_equal(ibv_destroy_qp(other), 0);
	assert_int_equal(ibv_get_async_event(pair->b.context, &event), 0);
	assert_ptr_equal(event.element.qp, pair->b.qp);
	assert_int_equal(pthread_create(&thread, NULL, destroy_qp, pair->b.qp), 0);
	assert_false(is_readable(pair->b.context->async_fd, 20));
	assert_false(destroyed);
	ibv_ack_async_event(&event);
	pthread_join(thread, NULL);
	assert_true(destroyed);
	pair->b.qp = NULL;
	fcntl(pair->b.context->async_fd, F_SETFL, O_NONBLOCK);
	assert_true(ibv_get_async_event(pair->b.context, &event) == -1 && errno == EAGAIN);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		PAIR_TEST(successes_come_before_the_failure_and_flushes_after),
		PAIR_TEST(reset_discards_requests_and_completions),
		PAIR_TEST(posts_are_refused_in_the_wrong_state_or_when_full),
		PAIR_TEST(illegal_transitions_and_masks_are_refused),
		PAIR_TEST(psns_count_both_paths),
		PAIR_TEST(long_gathered_sends_arrive_whole_at_any_alignment),
		PAIR_TEST(the_first_packet_in_rtr_is_announced_once),
		PAIR_TEST(sqd_holds_sends_and_lets_receives_go_on),
		PAIR_TEST(an_srq_limit_fires_once),
		PAIR_TEST(an_srq_grows_with_receives_in_it),
		PAIR_TEST(an_srq_is_not_flushed_and_may_feed_two_cqs),
		PAIR_TEST(a_cq_wakes_once_for_each_arming),
		PAIR_TEST(arming_a_cq_that_holds_an_entry_wakes_it),
		PAIR_TEST(an_entry_that_is_polled_straight_after_arming_leaves_the_cq_armed),
		PAIR_TEST(events_wait_for_a_program_that_reads_late),
		PAIR_TEST(a_resized_cq_keeps_its_completions),
		PAIR_TEST(a_destroyed_qp_leaves_no_completion_and_takes_no_room),
		PAIR_TEST(no_byte_lands_after_deregistration_or_err),
		PAIR_TEST(destroy_waits_for_acknowledgement_and_withdraws_unread_events),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
