/*
 * `verbs_random SEED STEPS` has three worker processes make a seeded series of calls, valid and
 * invalid, and stops and kills them in between. They print every result, completion and event, and
 * digests of memory. Both paths must print the same.
 *
 * A worker's receives, and all that its peers read and write, fall on the same few pages. Only
 * those of an SRQ that feeds two CQs do not overlap, since nothing orders the completions of two
 * CQs. Completions are polled late or never, and a step waits for the adapter only where the last
 * completion promises nothing about the peer: after an error, and on UC and UD.
 */
#include <inttypes.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/rig.h"

enum {
	WORKERS = 3,
	SHARER = 2, /* the worker whose buffer is in a shared mapping */
	DEPTH = 256,
	LIST = 6,
	ENTRIES = 3,
	LONGEST = 12000,    /* of one entry */
	PLACES = 4 * DEPTH, /* for the receives that do not overlap */
	SPREAD = 1024,	    /* receives and remote addresses begin within this of each other */

	/* A buffer's parts. Peers reach the first. Requests gather from one, and scatter to one. */
	TARGET_SIZE = 40 << 10,
	SOURCE = TARGET_SIZE,
	SOURCE_SIZE = 64 << 10,
	SINK = SOURCE + SOURCE_SIZE,
	SIZE = SINK + LIST * ENTRIES * LONGEST,
};

/* Where a link's second end takes its receives from. */
enum queue {
	OWN,
	SRQ,
	SPLIT,	     /* an SRQ that feeds two CQs */
	SPLIT_APART, /* the same, and it completes into the second */
	XRC,	     /* a request may also name the SRQ of the other worker on that host */
	QUEUES,
};

static const struct link {
	enum ibv_qp_type type; /* of the first end */
	int workers[2];
	enum queue queue;
} links[] = {
	{ IBV_QPT_RC, { 0, 1 } },
	{ IBV_QPT_RC, { 0, 1 }, SRQ },
	{ IBV_QPT_RC, { 2, 1 }, SRQ },
	{ IBV_QPT_RC, { 0, 2 } },
	{ IBV_QPT_RC, { 0, 2 }, SRQ },
	{ IBV_QPT_RC, { 1, 1 } },
	{ IBV_QPT_UC, { 0, 1 } },
	{ IBV_QPT_UD, { 0, 1 } },
	{ IBV_QPT_UD, { 1, 2 } },
	{ IBV_QPT_RC, { 0, 1 }, SPLIT },
	{ IBV_QPT_RC, { 2, 1 }, SPLIT_APART },
	{ IBV_QPT_XRC_SEND, { 0, 1 }, XRC },
	{ IBV_QPT_XRC_SEND, { 0, 2 }, XRC },
};

enum {
	LINKS = sizeof(links) / sizeof(links[0])
};

enum action {
	CONNECT,
	RESET,
	POST_RECEIVES,
	POST_SENDS,
	POLL_UNTIL_TOLD,
	DISTURB,
	REPORT,
};

/* One worker at a time draws from the seed, so the series depends on nothing else. */
static struct board {
	uint64_t seed;
	uint64_t last_id;
	struct card cards[LINKS][2];
	struct card targets[WORKERS]; /* their buffers and XRC SRQs */
	bool broken[LINKS];
	struct order {
		sem_t given, done;
		enum action action;
		int link, side;
		int stream; /* plain messages that come before the rest */
		atomic_bool polling;
	} orders[WORKERS];
	_Alignas(8) uint8_t shared_buffer[SIZE];
} * board;

static uint32_t below(uint32_t limit)
{
	return next_random(&board->seed) % limit;
}

static bool one_in(uint32_t odds)
{
	return !below(odds);
}

static uint64_t digest(const uint8_t *bytes, size_t length)
{
	uint64_t sum = 0;

	for (size_t i = 0; i < length; i++)
		sum = (sum ^ bytes[i]) * 0x100000001b3;
	return sum;
}

/* The workers. Their ends share everything but the QP. */

static int me;
static struct end home;
static struct end xrc_home;
static struct ibv_srq *srqs[QUEUES];
static struct ibv_cq *second_cq;
static uint8_t places[PLACES][ENTRIES * LONGEST];
static struct ibv_mr *places_mr;
static struct end ends[LINKS][2];

static uint32_t some_length(void)
{
	static const uint32_t limits[] = { 1, 30, 30, 200, 1400, 1400, LONGEST };

	return below(limits[below(sizeof(limits) / sizeof(limits[0]))]);
}

/* The place's number, from 1, is in the upper half of the receive's id. */
static void give_own_place(struct ibv_recv_wr *wr)
{
	static uint64_t given;
	uint64_t place = given++ % PLACES;

	wr->wr_id |= (place + 1) << 32;
	wr->num_sge = 1;
	wr->sg_list[0] =
		(struct ibv_sge){ (uintptr_t)places[place], sizeof(*places), places_mr->lkey };
}

static void post_receives(const struct order *order, const struct end *end)
{
	bool plain = order->stream;

	for (uint32_t count = order->stream + 1 + below(LIST); count; count--) {
		struct ibv_sge sges[ENTRIES];
		struct ibv_recv_wr wr = { ++board->last_id, NULL, sges, 1 + below(ENTRIES) }, *bad;

		for (int i = 0; i < wr.num_sge; i++) {
			bool small = plain ? i < wr.num_sge - 1 : one_in(12);

			sges[i].addr = (uintptr_t)home.buffer + below(SPREAD);
			sges[i].length = small ? some_length() : ENTRIES * LONGEST;
			sges[i].lkey = !plain && one_in(150) ? BAD_KEY : home.mr->lkey;
		}
		if (end->srq == srqs[SPLIT])
			give_own_place(&wr);
		if (end->srq ? ibv_post_srq_recv(end->srq, &wr, &bad)
			     : ibv_post_recv(end->qp, &wr, &bad))
			printf("no room for receive %" PRIu64 "\n", wr.wr_id);
	}
	printf("state %d\n", state_of(end->qp));
	board->broken[order->link] |= end->qp->state != IBV_QPS_RTS;
}

static void init_request(const struct order *order, struct request *request,
			 enum ibv_wr_opcode opcode, const struct card *card)
{
	struct end end = ends[order->link][order->side];

	end.mr = home.mr;
	request_init(request, &end, card, opcode, 0);
	request->wr.wr_id = ++board->last_id;
	request->wr.imm_data = next_random(&board->seed);
}

static struct card choose_target(const struct order *order, bool plain)
{
	const struct link *link = &links[order->link];
	struct card card = board->cards[order->link][!order->side];
	int worker = link->workers[!order->side];

	if (link->queue == XRC && !plain && one_in(3))
		worker = worker == 1 ? 2 : 1;
	card.address = board->targets[worker].address;
	card.rkey = !plain && one_in(100) ? BAD_KEY : board->targets[worker].rkey;
	card.srqn = !plain && one_in(100) ? BAD_KEY : board->targets[worker].srqn;
	return card;
}

/* What hardware does after a local error depends on timing, so only a list's last has one. */
static void make_request(const struct order *order, struct ibv_send_wr *wr, struct ibv_sge *sges,
			 int index, bool last)
{
	const struct link *link = &links[order->link];
	bool datagram = link->type == IBV_QPT_UD;
	int opcodes = datagram ? 2 : link->type == IBV_QPT_UC ? 4 : 7;
	int opcode = last && one_in(40) ? (int)below(7) : (int)below(opcodes) + (datagram ? 2 : 0);
	bool atomic = opcode >= IBV_WR_ATOMIC_CMP_AND_SWP;
	struct card card = choose_target(order, false);
	struct request request;

	card.address += atomic ? 8 * below(SPREAD / 8) : below(SPREAD);
	card.address += one_in(100) ? (one_in(2) ? BUFFER_SIZE : 1) : 0;
	init_request(order, &request, opcode, &card);
	*wr = request.wr;
	wr->send_flags = below(8) | (last ? IBV_SEND_SIGNALED : 0);
	wr->sg_list = sges;
	wr->num_sge = atomic ? 1 : below(ENTRIES + 1);
	for (int i = 0; i < wr->num_sge; i++) {
		sges[i].addr = (uintptr_t)home.buffer +
			       (opcode >= IBV_WR_RDMA_READ
					? SINK + (index * ENTRIES + i) * (uint32_t)LONGEST
					: SOURCE + below(SOURCE_SIZE - LONGEST));
		sges[i].length = atomic ? 8 : some_length() % (datagram ? 1365 : LONGEST);
		sges[i].lkey = last && one_in(60) ? BAD_KEY : home.mr->lkey;
	}
	if (opcode < IBV_WR_RDMA_READ && wr->num_sge == 1 && sges->length <= 128 && one_in(2))
		wr->send_flags |= IBV_SEND_INLINE;
	if (datagram && one_in(20))
		wr->wr.ud.remote_qkey = one_in(2) ? 0x80000000 : 1;
}

static void print_completion(const char *queue, const struct ibv_wc *wc)
{
	printf("%s %" PRIu64 " %s", queue, wc->wr_id, ibv_wc_status_str(wc->status));
	if (!wc->status)
		printf(" %d %u %x %x %x %u", wc->opcode, wc->byte_len, wc->wc_flags,
		       wc->wc_flags & IBV_WC_WITH_IMM ? wc->imm_data : 0, wc->src_qp, wc->slid);
	if (!wc->status && wc->opcode == IBV_WC_RECV && wc->wr_id >> 32)
		printf(" %" PRIx64, digest(places[(wc->wr_id >> 32) - 1], wc->byte_len));
	putchar('\n');
}

static void send_stream(const struct order *order, struct ibv_qp *qp)
{
	for (int i = 0; i < order->stream; i++) {
		struct card card = choose_target(order, true);
		struct request request;

		init_request(order, &request, IBV_WR_SEND, &card);
		request.sge.addr += SOURCE + below(SOURCE_SIZE - LONGEST);
		request.sge.length = some_length() % (qp->qp_type == IBV_QPT_UD ? 1024 : LONGEST);
		request.wr.send_flags = 0;
		assert_int_equal(post(qp, &request.wr), 0);
	}
}

static void post_sends(const struct order *order, const struct end *end)
{
	struct ibv_sge sges[LIST][ENTRIES];
	struct ibv_send_wr list[LIST];
	int count = 1 + (int)below(LIST);
	struct ibv_wc wc;

	send_stream(order, end->qp);
	for (int i = 0; i < count; i++) {
		make_request(order, &list[i], sges[i], i, i == count - 1);
		list[i].next = i < count - 1 ? &list[i + 1] : NULL;
	}
	assert_int_equal(post(end->qp, list), 0);
	do {
		wc = wait_completion(home.send_cq);
		print_completion("send", &wc);
	} while (wc.wr_id != board->last_id);
	board->broken[order->link] |= wc.status;
	if (wc.status || end->qp->qp_type == IBV_QPT_UC || end->qp->qp_type == IBV_QPT_UD)
		await_adapter();
	for (const struct ibv_send_wr *wr = list; wr && !wc.status; wr = wr->next)
		for (int i = 0; wr->opcode >= IBV_WR_RDMA_READ && i < wr->num_sge; i++)
			printf("read %" PRIx64 "\n",
			       digest((uint8_t *)wr->sg_list[i].addr, wr->sg_list[i].length));
}

static void poll_receives(struct ibv_cq *cq)
{
	struct ibv_wc wcs[4];

	for (int count; (count = ibv_poll_cq(cq, 4, wcs));)
		for (int i = 0; i < count; i++)
			print_completion("receive", &wcs[i]);
}

static void report(void)
{
	struct ibv_async_event event;

	poll_receives(second_cq);
	poll_receives(home.recv_cq);
	printf("memory %" PRIx64 "\n", digest(home.buffer, TARGET_SIZE));
	while (is_readable(home.context->async_fd, 0) &&
	       !ibv_get_async_event(home.context, &event)) {
		printf("event %s\n", ibv_event_type_str(event.event_type));
		ibv_ack_async_event(&event);
	}
}

static void register_buffer(void)
{
	assert_int_equal(ibv_dereg_mr(home.mr), 0);
	home.mr = ibv_reg_mr(home.pd, home.buffer, SIZE, ALL_ACCESS);
	board->targets[me].rkey = home.mr->rkey;
	board->targets[me].address = (uintptr_t)home.buffer;
}

static void replace_xrc_srq(void)
{
	assert_false(xrc_home.srq && ibv_destroy_srq(xrc_home.srq));
	end_add_srq(&xrc_home, DEPTH);
	assert_int_equal(ibv_get_srq_num(xrc_home.srq, &board->targets[me].srqn), 0);
	srqs[XRC] = xrc_home.srq;
}

static void disturb(const struct order *order, const struct end *end)
{
	struct ibv_qp_attr attr = { .qp_access_flags = one_in(2) ? REMOTE : 2 * below(8) };
	struct ibv_srq_attr limit = { .srq_limit = below(20) };

	switch (below(6)) {
	case 0:
		printf("error %d\n", move_to(end->qp, IBV_QPS_ERR));
		board->broken[order->link] = true;
		break;
	case 1:
		printf("access %d\n", ibv_modify_qp(end->qp, &attr, IBV_QP_ACCESS_FLAGS));
		break;
	case 2:
		register_buffer();
		break;
	case 3:
		printf("resize %d\n", ibv_resize_cq(home.recv_cq, (LINKS + 1 + below(20)) * DEPTH));
		break;
	case 4:
		replace_xrc_srq();
		break;
	default:
		printf("limit %d\n", ibv_modify_srq(end->srq ?: srqs[SRQ], &limit, IBV_SRQ_LIMIT));
	}
}

static struct ibv_srq *srq_of(int link, int side)
{
	return side ? srqs[links[link].queue] : NULL;
}

static void obey(struct order *order)
{
	struct end *end = &ends[order->link][order->side];

	end->srq = srq_of(order->link, order->side);
	switch (order->action) {
	case CONNECT:
		end_connect(end, &board->cards[order->link][!order->side], IBV_QPS_RTS);
		break;
	case RESET:
		assert_int_equal(move_to(end->qp, IBV_QPS_RESET), 0);
		break;
	case POST_RECEIVES:
		post_receives(order, end);
		break;
	case POST_SENDS:
		post_sends(order, end);
		break;
	case POLL_UNTIL_TOLD:
		while (order->polling)
			poll_receives(home.recv_cq);
		poll_receives(home.recv_cq);
		break;
	case DISTURB:
		disturb(order, end);
		break;
	case REPORT:
		report();
	}
}

static void open_end(int link, int side)
{
	struct end *end = &ends[link][side];
	struct ibv_qp_init_attr init = {
		.send_cq = home.send_cq,
		.recv_cq = side && links[link].queue == SPLIT_APART ? second_cq : home.recv_cq,
		.srq = srq_of(link, side),
		.cap = { DEPTH, DEPTH, ENTRIES, ENTRIES, 128 },
		.qp_type = links[link].type,
	};

	*end = home;
	end->qp = side && links[link].queue == XRC ? end_new_qp(&xrc_home, IBV_QPT_XRC_RECV)
						   : ibv_create_qp(home.pd, &init);
	end->attr.retry_cnt = 0;
	board->cards[link][side] = end_card(end);
}

static void open_srqs(void)
{
	struct ibv_srq_init_attr init = { .attr = { DEPTH, ENTRIES } };

	srqs[SRQ] = ibv_create_srq(home.pd, &init);
	srqs[SPLIT] = srqs[SPLIT_APART] = ibv_create_srq(home.pd, &init);
	second_cq = ibv_create_cq(home.context, 4 * DEPTH, NULL, NULL, 0);
	places_mr = ibv_reg_mr(home.pd, places, sizeof(places), IBV_ACCESS_LOCAL_WRITE);
	xrc_home = home;
	end_open_xrcd(&xrc_home, SHARED_FD);
	replace_xrc_srq();
}

_Noreturn static void work(void)
{
	static char output[1 << 20]; /* no line comes out before its order is done */
	struct order *order = &board->orders[me];

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	setvbuf(stdout, output, _IOFBF, sizeof(output));
	end_open(&home);
	if (me == SHARER)
		home.buffer = board->shared_buffer;
	for (size_t i = 0; i < SOURCE_SIZE; i++)
		home.buffer[SOURCE + i] = below(256);
	register_buffer();
	assert_false(ibv_resize_cq(home.send_cq, DEPTH) ||
		     ibv_resize_cq(home.recv_cq, (LINKS + 1) * DEPTH));
	open_srqs();
	for (int link = 0; link < LINKS; link++)
		for (int side = 0; side < 2; side++)
			if (links[link].workers[side] == me)
				open_end(link, side);
	for (;;) {
		fflush(stdout);
		sem_post(&order->done);
		while (sem_wait(&order->given))
			;
		obey(order);
	}
}

/* The first process, which gives the orders and opens no device. */

static pid_t pids[WORKERS];
static bool stopped[WORKERS];
static bool busy[WORKERS];

static void await(int worker)
{
	struct timespec deadline = { time(NULL) + 50 };

	if (busy[worker])
		assert_int_equal(sem_timedwait(&board->orders[worker].done, &deadline), 0);
	busy[worker] = false;
}

/* Lets the worker run, and finish polling if it was stopped in that. */
static void resume(int worker)
{
	board->orders[worker].polling = false;
	if (stopped[worker])
		kill(pids[worker], SIGCONT);
	stopped[worker] = false;
	await(worker);
}

static void stop(int worker)
{
	int status;

	if (stopped[worker])
		return;
	kill(pids[worker], SIGSTOP);
	assert_true(waitpid(pids[worker], &status, WUNTRACED) > 0 && WIFSTOPPED(status));
	stopped[worker] = true;
}

static int begin(enum action action, int link, int side, int stream)
{
	int worker = links[link].workers[side];
	struct order *order = &board->orders[worker];

	resume(worker);
	order->action = action;
	order->link = link;
	order->side = side;
	order->stream = stream;
	order->polling = action == POLL_UNTIL_TOLD;
	busy[worker] = true;
	sem_post(&order->given);
	return worker;
}

static void perform(enum action action, int link, int side, int stream)
{
	await(begin(action, link, side, stream));
}

static void reconnect(int link)
{
	for (int i = 0; i < 4; i++)
		perform(i < 2 ? RESET : CONNECT, link, i % 2, 0);
	board->broken[link] = false;
}

static void start(int worker)
{
	char name[] = { (char)('0' + worker), '\0' };

	sem_init(&board->orders[worker].given, true, 0);
	sem_init(&board->orders[worker].done, true, 0);
	pids[worker] = spawn_on(worker ? "h2" : "h1", (char *[]){ "verbs_random", name, NULL });
	busy[worker] = true;
	await(worker);
}

/* Whatever has been acknowledged must be in memory that outlasts the worker. */
static void kill_worker(int worker)
{
	kill(pids[worker], SIGKILL);
	waitpid(pids[worker], NULL, 0);
	stopped[worker] = busy[worker] = false;
	printf("killed %d, leaving %" PRIx64 "\n", worker,
	       digest(board->shared_buffer, TARGET_SIZE));
}

static void replace(int link, int side)
{
	int worker = links[link].workers[side];

	kill_worker(worker);
	if (links[link].workers[!side] != worker)
		perform(POST_SENDS, link, !side, 0);
	start(worker);
	for (int each = 0; each < LINKS; each++)
		if (links[each].workers[0] == worker || links[each].workers[1] == worker)
			reconnect(each);
}

/* The receiver does not poll, or polls meanwhile, or is stopped at some moment while it does. */
static void stream(int link, int side)
{
	int sender = links[link].workers[side];
	int receiver = links[link].workers[!side];
	int count = 70 + (int)below(130);
	uint32_t manner = sender == receiver ? 0 : below(4);
	uint32_t delay = below(300);

	perform(REPORT, link, !side, 0);
	perform(POST_RECEIVES, link, !side, count);
	resume(sender);
	if (manner >= 2)
		begin(POLL_UNTIL_TOLD, link, !side, 0);
	begin(POST_SENDS, link, side, count);
	if (manner == 3) {
		usleep(delay);
		stop(receiver);
	}
	await(sender);
	if (manner == 2)
		resume(receiver);
	if (one_in(8))
		replace(link, !side);
}

static void step(void)
{
	static int link;
	uint32_t choice = below(100);
	int side = one_in(3);

	link = one_in(2) ? link : (int)below(LINKS);
	if (links[link].queue == XRC && choice < 84)
		side = 0;
	if (board->broken[link] && !one_in(3))
		reconnect(link);
	if (choice < 32)
		perform(POST_RECEIVES, link, !side, 0);
	else if (choice < 76)
		perform(POST_SENDS, link, side, 0);
	else if (choice < 84)
		stream(link, side);
	else if (choice < 92)
		perform(REPORT, link, !side, 0);
	else if (choice < 96)
		stop(links[link].workers[!side]);
	else
		perform(DISTURB, link, !side, 0);
}

int main(int count, char **arguments)
{
	setenv("CMOCKA_TEST_ABORT", "1", 1);
	board = share_memory(sizeof(*board), count == 3);
	me = (int)strtol(arguments[1], NULL, 10);
	if (count == 2)
		work();
	setlinebuf(stdout);
	board->seed = strtoull(arguments[1], NULL, 10);
	for (int worker = 0; worker < WORKERS; worker++)
		start(worker);
	for (int link = 0; link < LINKS; link++)
		reconnect(link);
	for (long left = strtol(arguments[2], NULL, 10); left; left--)
		step();
	for (int link = 0; link < LINKS; link++)
		perform(REPORT, link, link % 2, 0);
	for (int worker = 0; worker < WORKERS; worker++)
		kill_worker(worker);
	return 0;
}
