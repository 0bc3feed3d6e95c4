/*
 * `verbs_revoke SEED ROUNDS private|shared`: a writer on another host streams WRITEs of every shape
 * into a region. In each round it is stopped, killed or left running at a random moment, and the
 * region is taken away. From then on no byte may land. Meanwhile every way adds to one counter.
 */
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/memory.h"
#include "support/rig.h"

enum {
	SIZE = 1 << 20,
	LIST = 8,
	ADDERS = 3,
	WARM = 80, /* requests, after which a region has an alias if it can */
};

/* One process on the other host. */
struct worker {
	struct card ours, theirs;
	_Atomic int offered, answered; /* the rounds for which those cards are there */
	_Atomic int failed;	       /* the round in which it last had an error */
	_Atomic uint64_t completed;
	_Atomic int shape;
	_Atomic bool finish;
	pid_t pid;
};

static struct worker *workers; /* the writer, and then the adders */
static struct end home;

#define AWAIT(condition)                                                                           \
	for (uint64_t start_ = now_ns(); !(condition); usleep(50))                                 \
	assert_true(now_ns() - start_ < 50 * UINT64_C(1000000000))

static void connect_to_home(struct worker *worker, struct end *end, int round)
{
	end->qp = end_new_qp(end, IBV_QPT_RC);
	worker->theirs = end_card(end);
	worker->offered = round;
	AWAIT(worker->answered == round || worker->finish);
	end_connect(end, &worker->ours, IBV_QPS_RTS);
}

static bool write_once(struct worker *worker, struct end *end)
{
	static const uint32_t lengths[] = { 8, 100, SIZE, 40 };
	int shape = worker->completed < WARM ? 0 : worker->shape;
	int count = shape == 3 ? LIST : 1;
	struct request list[LIST];

	for (int i = 0; i < count; i++) {
		request_init(&list[i], end, &worker->ours, IBV_WR_RDMA_WRITE, lengths[shape]);
		list[i].wr.wr.rdma.remote_addr += i * 5000UL;
		list[i].wr.send_flags = i + 1 < count ? 0 : IBV_SEND_SIGNALED;
		list[i].wr.next = i + 1 < count ? &list[i + 1].wr : NULL;
	}
	assert_int_equal(post(end->qp, &list->wr), 0);
	return !wait_completion(end->send_cq).status;
}

static int be_writer(struct worker *worker)
{
	struct end end = { 0 };

	end_open(&end);
	memset(end.buffer, 0xff, SIZE);
	end.attr.retry_cnt = 0;
	for (int round = worker->answered + 1; !worker->finish; round++) {
		connect_to_home(worker, &end, round);
		while (!worker->finish && write_once(worker, &end))
			worker->completed++;
		assert_int_equal(ibv_destroy_qp(end.qp), 0);
		worker->failed = round;
	}
	return 0;
}

static int be_adder(struct worker *worker)
{
	struct end end = { 0 };
	struct request request;

	end_open(&end);
	end.attr.timeout = 16;
	connect_to_home(worker, &end, 1);
	request_init(&request, &end, &worker->ours, IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
	while (!worker->finish) {
		assert_int_equal(post(end.qp, &request.wr), 0);
		expect_completion(end.send_cq, 1, IBV_WC_SUCCESS);
		if (++worker->completed % 64 == 0)
			usleep(100);
	}
	return 0;
}

static void spawn(int index)
{
	char number[16];

	snprintf(number, sizeof(number), "%d", index);
	workers[index].pid = spawn_on("h2", (char *[]){ "verbs_revoke", number, NULL });
}

static struct ibv_qp *answer(struct worker *worker, const struct ibv_mr *mr, int round)
{
	struct end end = home;

	AWAIT(worker->offered == round);
	end.qp = end_new_qp(&end, IBV_QPT_RC);
	/* With less than its peer may ask for, a QP leaves atomics to the engine. */
	end.attr.max_dest_rd_atomic = worker == &workers[ADDERS] ? 1 : 4;
	end_connect(&end, &worker->theirs, IBV_QPS_RTS);
	worker->ours = end_card(&end);
	worker->ours.rkey = mr->rkey;
	worker->ours.address = (uintptr_t)mr->addr;
	worker->completed = 0;
	worker->answered = round;
	return end.qp;
}

static void stop(pid_t pid)
{
	int status;

	kill(pid, SIGSTOP);
	assert_true(waitpid(pid, &status, WUNTRACED) == pid && WIFSTOPPED(status));
}

static void await_progress(const struct worker *worker, uint64_t more)
{
	uint64_t goal = worker->completed + more;

	AWAIT(worker->completed >= goal);
}

static void take_away(struct ibv_qp **qp, struct ibv_mr **mr, uint32_t how)
{
	if (how == 0)
		assert_int_equal(move_to(*qp, IBV_QPS_ERR), 0);
	if (how == 1)
		assert_int_equal(ibv_destroy_qp(*qp), 0), *qp = NULL;
	if (how > 1)
		assert_int_equal(ibv_dereg_mr(*mr), 0), *mr = NULL;
}

static void revoke_once(uint64_t *seed, int round, uint8_t *bytes)
{
	struct ibv_mr *mr = ibv_reg_mr(home.pd, bytes, SIZE, ALL_ACCESS);
	struct worker *writer = workers;
	uint32_t fate = next_random(seed) % 16;
	struct ibv_qp *qp;

	writer->shape = (int)(next_random(seed) % 4);
	qp = answer(writer, mr, round);
	await_progress(writer, WARM + 2);
	usleep(next_random(seed) % 200);
	if (fate == 0)
		kill(writer->pid, SIGKILL);
	else if (fate < 9)
		stop(writer->pid);
	take_away(&qp, &mr, next_random(seed) % 4);
	/* From the end, which a copy that is still going on has yet to reach. */
	for (size_t end = SIZE; end; end -= 4096)
		memset(bytes + end - 4096, 0, 4096);
	if (fate == 0) {
		waitpid(writer->pid, NULL, 0);
		spawn(0);
	} else {
		kill(writer->pid, SIGCONT);
		AWAIT(writer->failed == round);
	}
	assert_true(all_zero(bytes, SIZE));
	assert_false((qp && ibv_destroy_qp(qp)) || (mr && ibv_dereg_mr(mr)));
}

/* The first adder can have an alias. The second's region ends in private memory, so it cannot. */
static uint64_t *start_adders(void)
{
	size_t page = getpagesize();
	struct memory memory = memory_new(MEMORY_MEMFD, 2 * page);

	assert_true(mmap(memory.bytes + page, page, PROT_READ | PROT_WRITE,
			 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED);
	for (int i = 1; i <= ADDERS; i++) {
		spawn(i);
		answer(&workers[i],
		       ibv_reg_mr(home.pd, memory.bytes, i == 2 ? 2 * page : page, ALL_ACCESS), 1);
	}
	return (uint64_t *)memory.bytes;
}

int main(int count, char **arguments)
{
	uint64_t seed = strtoull(arguments[1], NULL, 10), added = 0, *counter;
	struct memory memory;

	setenv("CMOCKA_TEST_ABORT", "1", 1);
	workers = share_memory((1 + ADDERS) * sizeof(*workers), count == 4);
	if (count == 2)
		return seed ? be_adder(&workers[seed]) : be_writer(workers);
	end_open(&home);
	memory = memory_new(strcmp(arguments[3], "shared") ? MEMORY_PRIVATE : MEMORY_MEMFD, SIZE);
	counter = start_adders();
	spawn(0);
	for (int round = 1; round <= strtol(arguments[2], NULL, 10); round++) {
		int victim = (int)(next_random(&seed) % ADDERS);

		revoke_once(&seed, round, memory.bytes);
		stop(workers[1 + victim].pid);
		await_progress(&workers[1 + (victim + 1) % ADDERS], 8);
		kill(workers[1 + victim].pid, SIGCONT);
	}
	for (int i = 0; i <= ADDERS; i++) {
		workers[i].finish = true;
		expect_exit(workers[i].pid);
		added += i ? workers[i].completed : 0;
	}
	assert_int_equal(*counter, added);
	printf("%lu additions\n", added);
	return 0;
}
