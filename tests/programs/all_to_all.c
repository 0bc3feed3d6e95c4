/*
 * `all_to_all COUNT` connects each of so many processes to every one, and prints "round 0". For
 * each line of input, every process adds 1 to every process's counter, and checks its own.
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "support/rig.h"

enum {
	MOST = 32,
	COUNTER = 64, /* its offset in the buffer, clear of where the atomics' results go */
};

struct meeting_place {
	pthread_barrier_t barrier;
	bool finished;
	struct card cards[MOST][MOST];
};

static struct meeting_place *shared;

static void meet(void)
{
	pthread_barrier_wait(&shared->barrier);
}

static void add_one(struct end *end, struct card peer)
{
	struct request request;

	peer.address += COUNTER;
	request_init(&request, end, &peer, IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
	assert_int_equal(post(end->qp, &request.wr), 0);
	expect_completion(end->send_cq, 1, IBV_WC_SUCCESS);
}

static void take_part(long self, long count)
{
	struct end ends[MOST] = { 0 };

	end_open(&ends[0]);
	for (long peer = 0; peer < count; peer++) {
		ends[peer] = ends[0];
		ends[peer].qp = end_new_qp(&ends[peer], IBV_QPT_RC);
		shared->cards[self][peer] = end_card(&ends[peer]);
	}
	meet();
	for (long peer = 0; peer < count; peer++)
		end_connect(&ends[peer], &shared->cards[peer][self], IBV_QPS_RTS);
	meet();
	for (long round = 1; meet(), !shared->finished; round++) {
		for (long peer = 0; peer < count; peer++)
			add_one(&ends[peer], shared->cards[peer][self]);
		meet();
		assert_int_equal(*(uint64_t *)(ends[0].buffer + COUNTER), round * count);
		meet();
	}
	_exit(0);
}

int main(int argc, char **argv)
{
	long count = argc == 2 ? strtol(argv[1], NULL, 10) : 0;
	pthread_barrierattr_t attr;
	pid_t pids[MOST] = { 0 };
	char line[16];

	setenv("CMOCKA_TEST_ABORT", "1", 1);
	setlinebuf(stdout);
	assert_in_range(count, 1, MOST);
	shared = share_memory(sizeof(*shared), true);
	pthread_barrierattr_init(&attr);
	pthread_barrierattr_setpshared(&attr, PTHREAD_PROCESS_SHARED);
	pthread_barrier_init(&shared->barrier, &attr, count + 1);
	for (long i = 0; i < count; i++)
		if (!(pids[i] = fork()))
			take_part(i, count);
	for (int round = 0; !shared->finished; round++) {
		meet();
		meet();
		printf("round %d\n", round);
		shared->finished = !fgets(line, sizeof(line), stdin);
		meet();
	}
	for (long i = 0; i < count; i++)
		expect_exit(pids[i]);
	return 0;
}
