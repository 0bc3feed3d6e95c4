/*
 * `stall KIND` gets stuck in one way, and stays so until it is killed. The line that an explanation
 * should name ends in a comment with the kind.
 */
#include <netdb.h>
#include <rdma/rdma_cma.h>
#include <stdlib.h>
#include <unistd.h>

#include "support/rig.h"

static struct pair pair;
static struct request request;
static struct ibv_send_wr *bad;
static struct ibv_cq *cq;
static void *unused;

static void connect_for(enum ibv_wr_opcode opcode)
{
	struct card card = end_card(&pair.b);

	pair_connect(&pair);
	request_init(&request, &pair.a, &card, opcode, 64);
}

static void receive_one(void)
{
	connect_for(IBV_WR_SEND);
	post_receive(&pair.b, 1, 0, 64);
	assert_false(post(pair.a.qp, &request.wr));
	wait_completion(pair.a.send_cq);
}

static void destroy_cq(void)
{
	assert_false(ibv_req_notify_cq(pair.b.recv_cq, 0));
	receive_one();
	assert_false(ibv_get_cq_event(pair.b.channel, &cq, &unused));
	assert_false(ibv_destroy_qp(pair.b.qp));
	ibv_destroy_cq(cq); /* destroy_cq */
	abort();
}

static void destroy_qp(void)
{
	struct ibv_async_event event;

	connect_for(IBV_WR_RDMA_WRITE);
	request.wr.wr.rdma.rkey = BAD_KEY;
	assert_false(post(pair.a.qp, &request.wr));
	assert_false(ibv_get_async_event(pair.b.context, &event));
	ibv_destroy_qp(pair.b.qp); /* destroy_qp */
	abort();
}

static void destroy_id(void)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_event *event;
	struct addrinfo *peer;
	struct rdma_cm_id *id;

	assert_false(getaddrinfo("h2", NULL, NULL, &peer));
	assert_false(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
	assert_false(rdma_resolve_addr(id, NULL, peer->ai_addr, 1000));
	assert_false(rdma_get_cm_event(channel, &event));
	rdma_destroy_id(id); /* destroy_id */
	abort();
}

static void no_receive(void)
{
	pair.a.attr.rnr_retry = 7;
	pair.b.attr.min_rnr_timer = 0;
	connect_for(IBV_WR_SEND);
	assert_false(ibv_post_send(pair.a.qp, &request.wr, &bad)); /* no_receive */
}

static void no_timeout(void)
{
	pair.a.attr.timeout = 0;
	connect_for(IBV_WR_RDMA_WRITE);
	assert_false(ibv_destroy_qp(pair.b.qp));
	assert_false(ibv_post_send(pair.a.qp, &request.wr, &bad)); /* no_timeout */
}

static void unpolled(void)
{
	connect_for(IBV_WR_RDMA_WRITE);
	while (!ibv_post_send(pair.a.qp, &request.wr, &bad)) /* unpolled */
		;
}

static void unsignalled(void)
{
	connect_for(IBV_WR_RDMA_WRITE);
	request.wr.send_flags = 0;
	while (!ibv_post_send(pair.a.qp, &request.wr, &bad)) /* unsignalled */
		;
}

static void not_armed(void)
{
	receive_one();
	assert_false(ibv_get_cq_event(pair.b.channel, &cq, &unused)); /* not_armed */
}

static void never_armed(void)
{
	assert_non_null(ibv_create_cq(pair.b.context, 1, NULL, pair.b.channel, 0));
	assert_false(ibv_get_cq_event(pair.b.channel, &cq, &unused)); /* never_armed */
}

static void unsolicited(void)
{
	assert_false(ibv_req_notify_cq(pair.b.recv_cq, 1));
	receive_one();
	assert_false(ibv_get_cq_event(pair.b.channel, &cq, &unused)); /* unsolicited */
}

static void in_poll(void)
{
	receive_one();
	is_readable(pair.b.channel->fd, -1);
}

/* No mistake: nothing has been sent. */
static void idle(void)
{
	assert_false(ibv_req_notify_cq(pair.b.recv_cq, 0));
	assert_false(ibv_get_cq_event(pair.b.channel, &cq, &unused)); /* idle */
}

int main(int count, char **arguments)
{
	static const struct {
		const char *name;
		void (*make)(void);
	} kinds[] = {
		{ "destroy_cq", destroy_cq },	{ "destroy_qp", destroy_qp },
		{ "destroy_id", destroy_id },	{ "no_receive", no_receive },
		{ "no_timeout", no_timeout },	{ "unpolled", unpolled },
		{ "unsignalled", unsignalled }, { "not_armed", not_armed },
		{ "never_armed", never_armed }, { "unsolicited", unsolicited },
		{ "in_poll", in_poll },		{ "idle", idle },
	};

	setenv("CMOCKA_TEST_ABORT", "1", 1);
	pair_open(&pair, IBV_QPT_RC);
	for (size_t i = 0; count > 1 && i < sizeof(kinds) / sizeof(kinds[0]); i++)
		if (!strcmp(arguments[1], kinds[i].name)) {
			kinds[i].make();
			pause();
		}
	return 2;
}
