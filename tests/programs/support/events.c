#include "events.h"

void send_nothing(const struct end *from)
{
	struct ibv_send_wr wr = { .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED };

	assert_int_equal(post(from->qp, &wr), 0);
	expect_completion(from->send_cq, 0, IBV_WC_SUCCESS);
}

void raise_event(const struct pair *pair)
{
	post_receive(&pair->b, 0, 0, 8);
	assert_int_equal(ibv_req_notify_cq(pair->b.recv_cq, 0), 0);
	send_nothing(&pair->a);
	expect_completion(pair->b.recv_cq, 0, IBV_WC_SUCCESS);
}

void take_event(const struct end *end, struct ibv_cq *cq)
{
	struct ibv_cq *woken;
	void *context;

	assert_int_equal(ibv_get_cq_event(end->channel, &woken, &context), 0);
	assert_ptr_equal(woken, cq);
	ibv_ack_cq_events(cq, 1);
}

void warm_channel(const struct pair *pair)
{
	for (int i = 0; i < 32; i++) {
		raise_event(pair);
		take_event(&pair->b, pair->b.recv_cq);
	}
}
