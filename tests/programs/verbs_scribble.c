/*
 * `verbs_scribble ROUNDS`: a peer writes junk over its own queues while both ends send. It may
 * come to any harm. Here every request must still complete, with whatever status.
 */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/rig.h"

enum {
	SEGMENT = 64 << 20,
	SMALLEST_PAGE = 4096
};

/* Before its first post, the only segment of this size that a process has mapped is its own. */
static uint8_t *find_queues(void)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	char line[512];

	while (fgets(line, sizeof(line), maps)) {
		char *rest;
		uintptr_t start = strtoul(line, &rest, 16);

		if (strstr(line, "memfd:weft") && strtoul(rest + 1, NULL, 16) - start == SEGMENT)
			return (uint8_t *)start;
	}
	abort();
}

/* Keeps to the pages that are in use, and favours the start of a cache line. */
static void scribble(uint8_t *queues, uint64_t *seed)
{
	static unsigned char present[SEGMENT / SMALLEST_PAGE];
	const size_t page_size = getpagesize(), pages = SEGMENT / page_size;
	size_t page = next_random(seed) % pages;
	uint32_t offset = next_random(seed) % (next_random(seed) % 2 ? 512 : page_size - 8);

	mincore(queues, SEGMENT, present);
	for (uint32_t skip = 1 + next_random(seed) % 8; skip; skip -= present[page] & 1)
		page = (page + 1) % pages;
	offset &= next_random(seed) % 2 ? ~63U : ~0U;
	for (uint32_t i = 0, count = 1 + next_random(seed) % 8; i < count; i++)
		queues[page * page_size + offset + i] = next_random(seed);
}

_Noreturn static void be_scribbler(uint64_t seed)
{
	struct card *card = share_memory(sizeof(*card), false);
	struct card peer = *card;
	struct end end = { 0 };
	struct request request;
	struct ibv_wc wc;
	uint8_t *queues;

	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 });
	end_open(&end);
	end.qp = end_new_qp(&end, IBV_QPT_RC);
	end_connect(&end, &peer, IBV_QPS_RTS);
	queues = find_queues();
	*card = end_card(&end);
	for (int i = 0; i < 64; i++)
		post_receive(&end, 0, 0, 4096);
	raise(SIGSTOP);
	for (;;) {
		request_init(&request, &end, &peer, IBV_WR_RDMA_WRITE, next_random(&seed) % 3000);
		post(end.qp, &request.wr);
		post_receive_sge(&end, 0,
				 (struct ibv_sge){ (uintptr_t)end.buffer, 4096, end.mr->lkey });
		ibv_req_notify_cq(end.recv_cq, 0);
		ibv_poll_cq(end.send_cq, 1, &wc);
		ibv_poll_cq(end.recv_cq, 1, &wc);
		scribble(queues, &seed);
	}
}

static void endure(int round, struct card *card)
{
	struct end end = { 0 };
	struct request request;
	char seed[16];
	pid_t pid;

	end_open(&end);
	end.qp = end_new_qp(&end, IBV_QPT_RC);
	end.attr.rnr_retry = 6;
	end.attr.min_rnr_timer = 14;
	*card = end_card(&end);
	snprintf(seed, sizeof(seed), "%d", round);
	pid = spawn_until_stopped("h2", (char *[]){ "verbs_scribble", "peer", seed, NULL });
	end_connect(&end, card, IBV_QPS_RTS);
	kill(pid, SIGCONT);
	for (int i = 0; i < 200; i++) {
		request_init(&request, &end, card, IBV_WR_SEND, i % 2 ? 8 : 2000);
		request.wr.wr_id = i;
		assert_int_equal(post(end.qp, &request.wr), 0);
		assert_int_equal(wait_completion(end.send_cq).wr_id, i);
		usleep(20);
	}
	kill(pid, SIGKILL);
	waitpid(pid, NULL, 0);
	end_close(&end);
}

int main(int count, char **arguments)
{
	struct card *card;

	setenv("CMOCKA_TEST_ABORT", "1", 1);
	if (count == 3)
		be_scribbler(strtoull(arguments[2], NULL, 10));
	card = share_memory(sizeof(*card), true);
	for (int round = 0; round < strtol(arguments[1], NULL, 10); round++)
		endure(round, card);
	return 0;
}
