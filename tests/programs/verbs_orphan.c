/* Prints "ready", and checks what happens when the daemon is then killed. */
#include <fcntl.h>
#include <stdio.h>

#include "support/events.h"

static bool polls; /* it sleeps in poll(), not in ibv_get_cq_event() */

static struct ibv_qp *make_extended_qp(const struct end *end)
{
	struct ibv_qp_init_attr_ex init = {
		.send_cq = end->send_cq,
		.recv_cq = end->recv_cq,
		.cap = { 1, 1, 1, 1 },
		.qp_type = IBV_QPT_RC,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = end->pd,
		.send_ops_flags = IBV_QP_EX_WITH_SEND,
	};

	return ibv_create_qp_ex(end->context, &init);
}

static void poll_inside_a_batch(struct ibv_qp *qp)
{
	ibv_wr_start(ibv_qp_to_qp_ex(qp));
	assert_int_equal(ibv_poll_cq(qp->send_cq, 1, &(struct ibv_wc){ 0 }), 0);
	ibv_wr_abort(ibv_qp_to_qp_ex(qp));
	assert_int_equal(ibv_destroy_qp(qp), 0);
}

static void everything_flushes_and_nothing_hangs(void **state)
{
	struct pair *pair = *state;
	struct ibv_async_event event;
	struct ibv_cq *cq;
	void *context;

	pair_open(pair, IBV_QPT_RC);
	pair->a.attr.rnr_retry = 7;
	pair_connect(pair);
	/* b then has the channel's event pipe, which must not hide the daemon's end from a. */
	warm_channel(&(struct pair){ pair->b, pair->a });
	post_receive(&pair->a, 7, 1 << 20, 64);
	post_receive(&pair->b, 5, 0, 1000);
	for (int i = 1; i <= 3; i++)
		post_simple(pair, IBV_WR_SEND, 1000, i);
	assert_int_equal(ibv_req_notify_cq(pair->a.recv_cq, 0), 0);

	struct ibv_ah_attr av = own_address(pair->a.context);
	struct ibv_ah *handles[] = { ibv_create_ah(pair->a.pd, &av),
				     ibv_create_ah(pair->a.pd, &av) };
	struct ibv_qp *extended = make_extended_qp(&pair->a);

	await_adapter();
	puts("ready");
	fflush(stdout);

	assert_true(!polls || is_readable(pair->a.channel->fd, -1));
	take_event(&pair->a, pair->a.recv_cq);
	expect_completion(pair->a.recv_cq, 7, IBV_WC_WR_FLUSH_ERR);
	for (int i = 1; i <= 3; i++)
		expect_completion(pair->a.send_cq, i,
				  i == 1 ? IBV_WC_SUCCESS : IBV_WC_WR_FLUSH_ERR);
	expect_completion(pair->b.recv_cq, 5, IBV_WC_SUCCESS);
	assert_memory_equal(pair->b.buffer, pair->a.buffer, 1000);

	/* One event, and then descriptors on which an event loop does not spin. */
	expect_event(pair->a.context, IBV_EVENT_DEVICE_FATAL);
	assert_false(is_readable(pair->a.context->async_fd, 0));
	fcntl(pair->a.context->async_fd, F_SETFL, O_NONBLOCK);
	assert_true(ibv_get_async_event(pair->a.context, &event) && errno == EAGAIN);
	fcntl(pair->a.channel->fd, F_SETFL, O_NONBLOCK);
	assert_true(ibv_get_cq_event(pair->a.channel, &cq, &context) && errno == EAGAIN);
	assert_false(is_readable(pair->a.channel->fd, 0));

	assert_int_equal(ibv_req_notify_cq(pair->a.recv_cq, 0), 0);
	post_receive(&pair->a, 8, 0, 64);
	take_event(&pair->a, pair->a.recv_cq);
	expect_completion(pair->a.recv_cq, 8, IBV_WC_WR_FLUSH_ERR);
	assert_int_equal(post(pair->a.qp, &(struct ibv_send_wr){ 4, .opcode = IBV_WR_SEND }), 0);
	expect_completion(pair->a.send_cq, 4, IBV_WC_WR_FLUSH_ERR);
	poll_inside_a_batch(extended);
	assert_true(!ibv_alloc_pd(pair->a.context) && errno == EIO);
	assert_int_equal(ibv_query_port(pair->a.context, 1, &(struct ibv_port_attr){ 0 }), EIO);
	assert_true(!ibv_create_ah(pair->a.pd, &av) && errno == EIO);
	assert_false(ibv_destroy_ah(handles[0]) || ibv_destroy_ah(handles[1]));
	assert_int_equal(ibv_destroy_comp_channel(pair->a.channel), EBUSY);
}

int main(int count, char **arguments)
{
	const struct CMUnitTest tests[] = { PAIR_TEST(everything_flushes_and_nothing_hangs) };

	polls = count > 1 && !strcmp(arguments[1], "poll");
	return cmocka_run_group_tests(tests, NULL, NULL);
}
