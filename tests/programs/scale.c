/*
 * `scale qps|regions|mib|hosts COUNT DAEMON_PID` makes that many, uses them, and destroys them. It
 * prints the seconds taken, and the KiB that its processes and the daemon had gained at the peak.
 */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/rig.h"

enum {
	MAX_HOSTS = 4096
};

static struct pair pair;
static pid_t daemon_pid;
static long peak;
static uint64_t measuring;

/* Shared pages count once in all, since each process that maps them has its share. */
static long resident(pid_t pid)
{
	uint64_t start = now_ns();
	char text[64];
	long size = 0;
	FILE *file;

	snprintf(text, sizeof(text), "/proc/%d/smaps_rollup", pid);
	file = fopen(text, "r");
	assert_non_null(file);
	while (fgets(text, sizeof(text), file))
		if (!strncmp(text, "Pss_Anon:", 9) || !strncmp(text, "Pss_Shmem:", 10))
			size += strtol(strchr(text, ':') + 1, NULL, 10);
	fclose(file);
	measuring += now_ns() - start;
	return size;
}

static long in_use(void)
{
	return resident(getpid()) + resident(daemon_pid);
}

static void write_to(struct end *from, const struct card *card)
{
	struct request request;

	request_init(&request, from, card, IBV_WR_RDMA_WRITE, 8);
	assert_int_equal(post(from->qp, &request.wr), 0);
	expect_completion(from->send_cq, 1, IBV_WC_SUCCESS);
}

/* Connected in pairs, each with its receive queue full, and each having sent. */
static void many_qps(long count)
{
	struct ibv_qp **qps = calloc(count, sizeof(struct ibv_qp *));
	struct pair each = pair;

	for (long i = 0; i < count; i++) {
		if (i % 2 == 0) {
			each.a.qp = qps[i] = end_new_qp(&each.a, IBV_QPT_RC);
			each.b.qp = qps[i + 1] = end_new_qp(&each.b, IBV_QPT_RC);
			pair_connect(&each);
		}
		for (int n = 0; n < 64; n++)
			post_receive(&each.b, n, 0, 8);
		post_simple(&each, IBV_WR_SEND, 8, 1);
		expect_completion(each.a.send_cq, 1, IBV_WC_SUCCESS);
		expect_completion(each.b.recv_cq, 0, IBV_WC_SUCCESS);
		each = (struct pair){ each.b, each.a };
	}
	peak = in_use();
	for (long i = 0; i < count; i++)
		assert_int_equal(ibv_destroy_qp(qps[i]), 0);
	free(qps);
}

static void many_regions(long count)
{
	struct ibv_mr **mrs = calloc(count, sizeof(struct ibv_mr *));

	for (long i = 0; i < count; i++) {
		uint8_t *place = pair.b.buffer + i % 512 * 8;

		mrs[i] = ibv_reg_mr(pair.b.pd, place, 8, ALL_ACCESS);
		assert_non_null(mrs[i]);
		write_to(&pair.a,
			 &(struct card){ .rkey = mrs[i]->rkey, .address = (uintptr_t)place });
	}
	peak = in_use();
	for (long i = 0; i < count; i++)
		assert_int_equal(ibv_dereg_mr(mrs[i]), 0);
	free(mrs);
}

static void large_region(long mib)
{
	size_t size = (size_t)mib << 20;
	uint8_t *memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
			       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	struct ibv_mr *mr = ibv_reg_mr(pair.b.pd, memory, size, ALL_ACCESS);

	assert_non_null(mr);
	write_to(&pair.a,
		 &(struct card){ .rkey = mr->rkey, .address = (uintptr_t)memory + size - 8 });
	assert_memory_equal(memory + size - 8, pair.a.buffer, 8);
	peak = in_use();
	assert_int_equal(ibv_dereg_mr(mr), 0);
}

/* Each sends its number to the host opposite. They stop themselves between the steps. */
static int be_host(long index, long count)
{
	struct card *cards = share_memory(MAX_HOSTS * sizeof(*cards), false);
	long other = (index + count / 2) % count;
	struct end end = { 0 };
	struct request request;

	end_open(&end);
	end.qp = end_new_qp(&end, IBV_QPT_RC);
	cards[index] = end_card(&end);
	raise(SIGSTOP);
	end_connect(&end, &cards[other], IBV_QPS_RTS);
	post_receive(&end, 5, 8, 8);
	raise(SIGSTOP);
	*(long *)end.buffer = index;
	request_init(&request, &end, &cards[other], IBV_WR_SEND, 8);
	assert_int_equal(post(end.qp, &request.wr), 0);
	expect_completion(end.send_cq, 1, IBV_WC_SUCCESS);
	raise(SIGSTOP);
	expect_completion(end.recv_cq, 5, IBV_WC_SUCCESS);
	return ((long *)end.buffer)[1] != other;
}

static void many_hosts(long count)
{
	static pid_t pids[MAX_HOSTS];
	char host[24], index[24], total[24];
	int status;

	snprintf(total, sizeof(total), "%ld", count);
	for (long i = 0; i < count; i++) {
		snprintf(host, sizeof(host), "h%ld", i + 1);
		snprintf(index, sizeof(index), "%ld", i);
		pids[i] = spawn_on(host, (char *[]){ "scale", "host", index, total, NULL });
	}
	for (int step = 0; step < 4; step++) {
		for (long i = 0; i < count; i++)
			assert_true(waitpid(pids[i], &status, WUNTRACED) > 0 &&
				    (step < 3 ? WIFSTOPPED(status) : !status));
		for (long i = 0; step == 2 && i <= count; i++)
			peak += i < count ? resident(pids[i]) : in_use();
		for (long i = 0; step < 3 && i < count; i++)
			kill(pids[i], SIGCONT);
	}
}

int main(int count, char **arguments)
{
	long number, before;
	uint64_t start;

	setenv("CMOCKA_TEST_ABORT", "1", 1);
	assert_int_equal(count, 4);
	number = strtol(arguments[2], NULL, 10);
	daemon_pid = (pid_t)strtol(arguments[3], NULL, 10);
	if (!strcmp(arguments[1], "host"))
		return be_host(number, daemon_pid);
	share_memory(MAX_HOSTS * sizeof(struct card), true);
	pair_open(&pair, IBV_QPT_RC);
	pair_connect(&pair);
	before = in_use();
	measuring = 0;
	start = now_ns();
	if (!strcmp(arguments[1], "qps"))
		many_qps(number);
	else if (!strcmp(arguments[1], "regions"))
		many_regions(number);
	else if (!strcmp(arguments[1], "mib"))
		large_region(number);
	else
		many_hosts(number);
	printf("%f %ld\n", (double)(now_ns() - start - measuring) / 1e9, peak - before);
	return 0;
}
