/*
 * `verbs_random SEED STEPS` makes a seeded series of calls, valid and invalid, and prints every
 * result, completion, event and a digest of memory. Both paths must print the same.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "support/rig.h"

/* Receives, and what is sent or read and written remotely, keep to separate parts of a buffer. */
enum {
	PART = 1 << 17,
	RECEIVE_PART = PART,
	LIST = 6,
	ENTRIES = 3,
	PAIRS = 4,
};

static uint64_t seed;
static uint64_t last_id;

static uint32_t below(uint32_t limit)
{
	return next_random(&seed) % limit;
}

static bool one_in(uint32_t odds)
{
	return !below(odds);
}

static uint32_t some_length(void)
{
	static const uint32_t limits[] = { 1, 30, 30, 200, 1400, 1400, 12000 };

	return below(limits[below(sizeof(limits) / sizeof(limits[0]))]);
}

static void post_receives(const struct end *end)
{
	for (int count = 1 + below(LIST); count; count--) {
		struct ibv_sge sges[ENTRIES];
		struct ibv_recv_wr wr = { ++last_id, NULL, sges, 1 + below(ENTRIES) }, *bad;

		/* Outstanding receives never overlap: each id has a place of its own. */
		for (int i = 0; i < wr.num_sge; i++)
			sges[i] = (struct ibv_sge){ (uintptr_t)end->buffer + RECEIVE_PART +
							    (last_id % 64 * ENTRIES + i) * 20000,
						    one_in(12) ? some_length() : 20000,
						    one_in(150) ? BAD_KEY : end->mr->lkey };
		printf("receive %d\n", end->srq ? ibv_post_srq_recv(end->srq, &wr, &bad)
						: ibv_post_recv(end->qp, &wr, &bad));
	}
}

/*
 * What hardware does after a local error depends on timing, so only a list's last request has one.
 */
static void make_request(const struct pair *pair, struct ibv_send_wr *wr, struct ibv_sge *sges,
			 bool last)
{
	int opcodes = (int[]){
		[IBV_QPT_RC] = 7, [IBV_QPT_UC] = 4, [IBV_QPT_UD] = 2
	}[pair->a.qp->qp_type];
	int opcode =
		(last && one_in(40) ? (int)below(7) : (int)below(opcodes) + (opcodes == 2 ? 2 : 0));
	bool atomic = opcode >= IBV_WR_ATOMIC_CMP_AND_SWP;
	struct card card = { .qpn = pair->b.qp->qp_num, .rkey = pair->b.mr->rkey };
	struct request request;

	card.address = (uintptr_t)pair->b.buffer + (atomic ? 8 * below(4) : below(PART - 40000));
	card.address += one_in(100) ? (one_in(2) ? BUFFER_SIZE : 1) : 0;
	card.rkey = one_in(100) ? BAD_KEY : card.rkey;
	request_init(&request, &pair->a, &card, opcode, 0);
	*wr = request.wr;
	wr->wr_id = ++last_id;
	wr->imm_data = next_random(&seed);
	wr->send_flags = below(8) | (last ? IBV_SEND_SIGNALED : 0);
	wr->sg_list = sges;
	wr->num_sge = atomic ? 1 : below(ENTRIES + 1);
	for (int i = 0; i < wr->num_sge; i++)
		sges[i] = (struct ibv_sge){ (uintptr_t)pair->a.buffer + below(PART - 12000),
					    atomic ? 8
						   : some_length() % (opcodes == 2 ? 1365 : 12000),
					    last && one_in(60) ? BAD_KEY : pair->a.mr->lkey };
	if (opcodes == 2 && one_in(20))
		wr->wr.ud.remote_qkey = one_in(2) ? 0x80000000 : 1;
}

static void print_completion(const char *queue, const struct ibv_wc *wc)
{
	printf("%s %" PRIu64 " %s", queue, wc->wr_id, ibv_wc_status_str(wc->status));
	if (!wc->status)
		printf(" %d %u %x %x %x %u", wc->opcode, wc->byte_len, wc->wc_flags,
		       wc->wc_flags & IBV_WC_WITH_IMM ? wc->imm_data : 0, wc->src_qp, wc->slid);
	putchar('\n');
}

static void post_sends(const struct pair *pair)
{
	struct ibv_sge sges[LIST][ENTRIES];
	struct ibv_send_wr list[LIST], *bad;
	int count = 1 + below(LIST);
	struct ibv_wc wc;

	for (int i = 0; i < count; i++) {
		make_request(pair, &list[i], sges[i], i == count - 1);
		list[i].next = i < count - 1 ? &list[i + 1] : NULL;
	}
	/* Inline data is read at the post, so it must not wait for a READ before it. */
	if (list[0].opcode < IBV_WR_RDMA_READ && list[0].num_sge == 1 && sges[0][0].length <= 128)
		list[0].send_flags |= IBV_SEND_INLINE;
	assert_int_equal(ibv_post_send(pair->a.qp, list, &bad), 0);
	do {
		wc = wait_completion(pair->a.send_cq);
		print_completion("send", &wc);
	} while (wc.wr_id != last_id);
}

static void print_end(const struct end *end, bool memory)
{
	struct ibv_async_event event;
	uint64_t digest = 0;
	struct ibv_wc wc;

	printf("state %d\n", state_of(end->qp));
	while (ibv_poll_cq(end->recv_cq, 1, &wc))
		print_completion("receive", &wc);
	while (is_readable(end->context->async_fd, 0) &&
	       !ibv_get_async_event(end->context, &event)) {
		printf("event %s\n", ibv_event_type_str(event.event_type));
		ibv_ack_async_event(&event);
	}
	for (size_t i = 0; memory && i < BUFFER_SIZE / 8; i++)
		digest = (digest ^ ((const uint64_t *)end->buffer)[i]) * 0x100000001b3;
	if (memory)
		printf("memory %" PRIx64 "\n", digest);
}

static void disturb(struct pair *pair)
{
	struct end *end = &pair->b;
	struct ibv_qp_attr attr = { .qp_access_flags = one_in(2) ? REMOTE : 2 * below(8) };

	switch (below(5)) {
	case 0:
		printf("error %d\n", move_to(end->qp, IBV_QPS_ERR));
		break;
	case 1:
		printf("access %d\n", ibv_modify_qp(end->qp, &attr, IBV_QP_ACCESS_FLAGS));
		break;
	case 2:
		assert_int_equal(ibv_dereg_mr(end->mr), 0);
		end->mr = ibv_reg_mr(end->pd, end->buffer, BUFFER_SIZE, ALL_ACCESS);
		break;
	case 3:
		printf("resize %d\n", ibv_resize_cq(end->recv_cq, 200 + below(500)));
		break;
	default:
		if (end->srq)
			printf("limit %d\n",
			       ibv_modify_srq(end->srq,
					      &(struct ibv_srq_attr){ .srq_limit = below(20) },
					      IBV_SRQ_LIMIT));
	}
}

static void step(struct pair *forward)
{
	struct pair pair = one_in(3) ? (struct pair){ forward->b, forward->a } : *forward;
	uint32_t choice = below(30);

	if (choice < 13)
		post_receives(&pair.b);
	else if (choice < 29)
		post_sends(&pair);
	else
		disturb(forward);
	settle(forward->a.context);
	print_end(&forward->a, one_in(100));
	print_end(&forward->b, one_in(100));
	if ((forward->a.qp->state != IBV_QPS_RTS || forward->b.qp->state != IBV_QPS_RTS) &&
	    one_in(2)) {
		assert_false(move_to(forward->a.qp, IBV_QPS_RESET) ||
			     move_to(forward->b.qp, IBV_QPS_RESET));
		pair_connect(forward);
	}
}

int main(int count, char **arguments)
{
	static const enum ibv_qp_type types[PAIRS] = { IBV_QPT_RC, IBV_QPT_RC, IBV_QPT_UC,
						       IBV_QPT_UD };
	static struct pair pairs[PAIRS];

	setenv("CMOCKA_TEST_ABORT", "1", 1);
	assert_int_equal(count, 3);
	seed = strtoull(arguments[1], NULL, 10);
	for (int i = 0; i < PAIRS; i++) {
		pair_open(&pairs[i], types[i]);
		if (i == 1)
			end_add_srq(&pairs[i].b, 32);
		pairs[i].a.attr.retry_cnt = pairs[i].b.attr.retry_cnt = 0;
		pair_connect(&pairs[i]);
	}
	for (long left = strtol(arguments[2], NULL, 10); left; left--)
		step(&pairs[below(PAIRS)]);
	for (int i = 0; i < PAIRS; i++) {
		print_end(&pairs[i].a, true);
		print_end(&pairs[i].b, true);
	}
	return 0;
}
