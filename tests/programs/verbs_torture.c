/*
 * `verbs_torture SEED ROUNDS QUEUES`: senders on another host stream numbered messages to this
 * process, and add to one counter. In each round one is stopped, or killed and replaced, at a
 * random moment, and the others must get on. Both ends keep pushing their QPs from one path to the
 * other.
 *
 * QUEUES is `rq` or `srq`, which complete into one CQ; `cqs`, an SRQ that feeds several; or `xrc`,
 * two SRQs on one CQ, between which each sender changes.
 */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/events.h"

enum {
	SENDERS = 3,
	MAX_LIVES = 4096,
	SLOT = 72 << 10, /* the longest message; a few are that long */
	MEDIUM = 8192,
	DEPTH = 64,
	WINDOW = 32,
	COUNTER = BUFFER_SIZE - 8,
};

/* One sender process, in shared memory. */
struct life {
	struct card sender, receiver;
	_Atomic int phase; /* 1: the sender's card is there; 2: the receiver's */
	_Atomic uint64_t completed, adds_posted, adds_completed, received;
	_Atomic bool finish;
	uint32_t srqns[2]; /* 0 unless on XRC */
	pid_t pid;
};

static struct life *lives;
static struct ibv_qp *_Atomic qps[MAX_LIVES];
static uint8_t *buffers[MAX_LIVES];
static struct ibv_mr *regions[MAX_LIVES];
static struct end home;
static struct ibv_srq *srqs[2];
static struct ibv_cq *cqs[SENDERS];
static int cq_count = 1;

static uint32_t length_of(uint64_t number)
{
	if (number % 256 == 128)
		return SLOT;
	return number % 16 ? 8 + number % 3 * 8 : 8 + number * 8 % (MEDIUM - 8);
}

static uint64_t word_of(int life, uint64_t number, uint32_t index)
{
	return (uint64_t)life << 52 | (uint64_t)index << 40 | number;
}

static void change_path(struct ibv_qp *qp)
{
	assert_int_equal(ibv_modify_qp(qp, &(struct ibv_qp_attr){ .min_rnr_timer = 1 },
				       IBV_QP_MIN_RNR_TIMER),
			 0);
}

/*
 * Now and then a message is preceded by an atomic, or by a request that only the engine performs.
 */
static void send_message(struct end *end, int index, uint64_t number, struct ibv_mw *window)
{
	struct life *life = &lives[index];
	uint64_t *words = (uint64_t *)(end->buffer + number % WINDOW * SLOT);
	struct request message, extra;

	for (uint32_t i = 0; i < length_of(number) / 8; i++)
		words[i] = word_of(index, number, i);
	request_init(&message, end, &life->receiver, IBV_WR_SEND, length_of(number));
	message.sge.addr = (uintptr_t)words;
	message.wr.wr_id = number;
	message.wr.qp_type.xrc.remote_srqn = life->srqns[number / 3 % 2];
	request_init(&extra, end, &life->receiver, IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
	extra.sge.addr += COUNTER;
	extra.wr.wr.atomic.remote_addr += COUNTER;
	extra.wr.send_flags = 0;
	extra.wr.next = &message.wr;
	life->adds_posted += number % 256 == 0;
	if (number % 4096 == 1) {
		extra.wr.opcode = IBV_WR_LOCAL_INV;
		extra.wr.invalidate_rkey = window->rkey;
	}
	assert_int_equal(
		post(end->qp, number % 256 == 0 || number % 4096 == 1 ? &extra.wr : &message.wr),
		0);
	if (number % 4096 == 2000)
		change_path(end->qp);
}

static int be_sender(int index)
{
	struct life *life = &lives[index];
	struct end end = { 0 };
	struct ibv_mw *window;
	uint64_t sent = 0;

	end_open(&end);
	end.qp = end_new_qp(&end, life->srqns[0] ? IBV_QPT_XRC_SEND : IBV_QPT_RC);
	end.attr.rnr_retry = end.attr.retry_cnt = 7;
	end.attr.timeout = 12;
	window = ibv_alloc_mw(end.pd, IBV_MW_TYPE_2);
	life->sender = end_card(&end);
	life->phase = 1;
	AWAIT(life->phase == 2);
	end_connect(&end, &life->receiver, IBV_QPS_RTS);
	while (!life->finish || life->completed < sent) {
		while (!life->finish && sent - life->completed < WINDOW)
			send_message(&end, index, sent++, window);
		expect_completion(end.send_cq, life->completed, IBV_WC_SUCCESS);
		life->adds_completed += life->completed % 256 == 0;
		life->completed++;
	}
	return 0;
}

/* The buffers of an owner are those of that SRQ, or with none of that life's QP. */
static void repost(int owner, uint64_t slot)
{
	struct end end = { .qp = qps[owner], .srq = home.srq ? srqs[owner] : NULL };
	struct ibv_sge sge = { (uintptr_t)buffers[owner] + slot * SLOT, SLOT,
			       regions[owner]->lkey };

	assert_int_equal(post_receive_sge(&end, (uint64_t)owner << 32 | slot, sge), 0);
}

static void post_all(int owner)
{
	buffers[owner] = calloc(DEPTH, SLOT);
	regions[owner] = ibv_reg_mr(home.pd, buffers[owner], DEPTH * SLOT, ALL_ACCESS);
	for (int slot = 0; slot < DEPTH; slot++)
		repost(owner, slot);
}

static void take(const struct ibv_wc *wc)
{
	const uint64_t *words = (uint64_t *)(buffers[wc->wr_id >> 32] + (uint32_t)wc->wr_id * SLOT);
	int index = words[0] >> 52;
	uint64_t number;

	assert_int_equal(wc->status, IBV_WC_SUCCESS);
	assert_int_equal(wc->qp_num, qps[index]->qp_num);
	number = lives[index].received;
	assert_int_equal(wc->byte_len, length_of(number));
	for (uint32_t i = 0; i < wc->byte_len / 8; i++)
		if (words[i] != word_of(index, number, i))
			assert_int_equal(words[i], word_of(index, number, i));
	lives[index].received++;
	repost((int)(wc->wr_id >> 32), (uint32_t)wc->wr_id);
}

static bool take_some(void)
{
	struct ibv_wc wcs[16];
	bool found = false;

	for (int i = 0; i < cq_count; i++) {
		int count = ibv_poll_cq(cqs[i], 16, wcs);

		for (int j = 0; j < count; j++)
			take(&wcs[j]);
		found |= count > 0;
	}
	return found;
}

/* Sleeps whenever the CQs are empty, so a lost wake-up would stop everything. */
static void *receive(void *argument)
{
	bool armed = false;
	struct ibv_cq *cq;
	void *context;

	for (;;) {
		if (take_some())
			continue;
		if (armed) {
			assert_int_equal(ibv_get_cq_event(home.channel, &cq, &context), 0);
			ibv_ack_cq_events(cq, 1);
		}
		for (int i = 0; !armed && i < cq_count; i++)
			assert_int_equal(ibv_req_notify_cq(cqs[i], 0), 0);
		armed = !armed;
	}
	return NULL;
}

static void open_queues(const char *queues)
{
	bool xrc = !strcmp(queues, "xrc");

	end_open(&home);
	assert_int_equal(ibv_resize_cq(home.recv_cq, 400), 0);
	cqs[0] = home.recv_cq;
	while (!strcmp(queues, "cqs") && cq_count < SENDERS)
		cqs[cq_count++] = ibv_create_cq(home.context, 400, NULL, home.channel, 0);
	if (xrc)
		end_open_xrcd(&home, -1);
	for (int i = 0; strcmp(queues, "rq") != 0 && i <= xrc; i++) {
		end_add_srq(&home, DEPTH);
		srqs[i] = home.srq;
		post_all(i);
	}
}

static void begin_life(int index)
{
	struct life *life = &lives[index];
	struct end end = home;
	char number[16];

	for (int i = 0; home.xrcd && i < 2; i++)
		assert_int_equal(ibv_get_srq_num(srqs[i], &life->srqns[i]), 0);
	snprintf(number, sizeof(number), "%d", index);
	life->pid = spawn_on("h2", (char *[]){ "verbs_torture", number, NULL });
	end.recv_cq = cqs[index % cq_count];
	end.qp = end_new_qp(&end, home.xrcd ? IBV_QPT_XRC_RECV : IBV_QPT_RC);
	qps[index] = end.qp;
	AWAIT(life->phase == 1);
	end.attr.path_mtu = IBV_MTU_1024;
	end_connect(&end, &life->sender, IBV_QPS_RTS);
	if (!home.srq)
		post_all(index);
	life->receiver = end_card(&end);
	life->phase = 2;
}

static void expect_progress(int index)
{
	uint64_t goal = lives[index].received + 2 * DEPTH;

	AWAIT(lives[index].received >= goal);
}

static int torture(uint64_t seed, int rounds)
{
	int living[SENDERS];
	int born = 0;

	for (; born < SENDERS; born++)
		begin_life(living[born] = born);
	for (int round = 0; round < rounds && born < MAX_LIVES; round++) {
		int victim = next_random(&seed) % SENDERS;
		pid_t pid = lives[living[victim]].pid;
		bool kills = next_random(&seed) % 16 == 0;
		int status;

		usleep(next_random(&seed) % 200);
		kill(pid, kills && round % 2 ? SIGKILL : SIGSTOP);
		assert_true(waitpid(pid, &status, WUNTRACED) == pid &&
			    (WIFSTOPPED(status) || WTERMSIG(status) == SIGKILL));
		if (round % 5 == 0)
			change_path(qps[living[next_random(&seed) % SENDERS]]);
		if (round % 23 == 0)
			assert_int_equal(ibv_resize_cq(home.recv_cq, 400 + round % 2 * 400), 0);
		expect_progress(living[(victim + 1) % SENDERS]);
		if (WIFSTOPPED(status))
			kill(pid, kills ? SIGKILL : SIGCONT);
		if (kills) {
			waitpid(pid, NULL, 0);
			begin_life(living[victim] = born++);
		}
		expect_progress(living[victim]);
	}
	for (int i = 0; i < SENDERS; i++) {
		struct life *life = &lives[living[i]];

		life->finish = true;
		expect_exit(life->pid);
	}
	return born;
}

int main(int count, char **arguments)
{
	uint64_t messages = 0, least = 0, most = 0;
	pthread_t receiver;
	int born;

	setenv("CMOCKA_TEST_ABORT", "1", 1);
	lives = share_memory(MAX_LIVES * sizeof(*lives), count == 4);
	if (count == 2)
		return be_sender((int)strtol(arguments[1], NULL, 10));
	open_queues(arguments[3]);
	pthread_create(&receiver, NULL, receive, NULL);
	born = torture(strtoull(arguments[1], NULL, 10), (int)strtol(arguments[2], NULL, 10));
	for (struct life *life = lives; life < lives + born; life++) {
		AWAIT(life->received >= life->completed);
		assert_true(life->received <= life->completed + (life->finish ? 0 : WINDOW));
		messages += life->received;
		least += life->adds_completed;
		most += life->adds_posted;
	}
	assert_in_range(*(uint64_t *)(home.buffer + COUNTER), least, most);
	expect_no_event(home.context);
	printf("%d senders, %lu messages\n", born, messages);
	return 0;
}
