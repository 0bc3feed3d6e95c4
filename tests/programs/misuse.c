/*
 * `misuse KIND [right]` makes one mistake that hardware lets pass, or with `right` avoids it. The
 * lines that --check should name end in a comment with the kind.
 */
#include <fcntl.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support/rig.h"

static struct pair pair;
static bool right;

static void prepare(struct request *request, enum ibv_wr_opcode opcode)
{
	struct card card = end_card(&pair.b);

	request_init(request, &pair.a, &card, opcode, 64);
}

static void buffer_changed(void)
{
	struct ibv_send_wr *bad;
	struct request request;

	prepare(&request, IBV_WR_RDMA_WRITE);
	for (int i = 0; i < 20; i++) {
		assert_false(ibv_post_send(pair.a.qp, &request.wr, &bad)); /* buffer_changed */
		pair.a.buffer[5] += !right;
		expect_completion(pair.a.send_cq, 1, IBV_WC_SUCCESS);
		pair.a.buffer[5]++;
	}
}

static void region_in_use(void)
{
	post_receive(&pair.b, 5, 0, 64);
	if (right)
		assert_false(move_to(pair.b.qp, IBV_QPS_ERR));
	assert_false(ibv_dereg_mr(pair.b.mr)); /* region_in_use */
}

/* What a registration cache does when it misses an munmap(). */
static void region_unmapped(void)
{
	const int flags = MAP_PRIVATE | MAP_ANONYMOUS;
	const size_t page = getpagesize(), size = 2 * page;
	uint8_t *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, -1, 0);
	struct ibv_mr *mr = ibv_reg_mr(pair.b.pd, memory, size, ALL_ACCESS); /* region_unmapped */
	struct request request;

	prepare(&request, IBV_WR_RDMA_WRITE);
	request.wr.wr.rdma.rkey = mr->rkey;
	request.wr.wr.rdma.remote_addr = (uintptr_t)memory + page;
	munmap(memory + (right ? 0 : page), page);
	assert_true(mmap(memory + (right ? 0 : page), page, PROT_WRITE, flags | MAP_FIXED, -1, 0));
	assert_false(post(pair.a.qp, &request.wr));
	expect_completion(pair.a.send_cq, 1, IBV_WC_SUCCESS);
	assert_memory_equal(memory + page, pair.a.buffer, 64);
}

static void write_to(const struct ibv_mr *mr, size_t offset)
{
	struct request request;

	prepare(&request, IBV_WR_RDMA_WRITE);
	request.wr.wr.rdma.rkey = mr->rkey;
	request.wr.wr.rdma.remote_addr = (uintptr_t)mr->addr + offset;
	assert_false(post(pair.a.qp, &request.wr));
	expect_completion(pair.a.send_cq, 1, IBV_WC_SUCCESS);
}

static struct ibv_mr *new_region(size_t length, int sharing)
{
	void *memory = mmap(NULL, length, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);

	return ibv_reg_mr(pair.b.pd, memory, length, ALL_ACCESS);
}

/* What a cache does when an allocator gives pages back. A shared mapping keeps its own. */
static void region_discarded(void)
{
	size_t page = getpagesize();
	struct ibv_mr *shared = new_region(page, MAP_SHARED);
	struct ibv_mr *mr = new_region(2 * page, MAP_PRIVATE);

	assert_false(madvise(shared->addr, page, MADV_DONTNEED));
	write_to(shared, 0);
	assert_false(madvise(mr->addr, page, MADV_DONTNEED)); /* region_discarded */
	write_to(mr, right ? page : 0);
}

/* No mistake: a program may give any advice on memory that it has registered. */
static void advised(void)
{
	static const int advice[] = { MADV_NORMAL, MADV_SEQUENTIAL, MADV_HUGEPAGE };
	struct ibv_mr *mr;

	for (size_t i = 0; i < 9; i++) {
		mr = new_region(4096, MAP_PRIVATE);
		assert_false(madvise(mr->addr, 4096, advice[i / 3]));
		assert_false(madvise(mr->addr, 4096, advice[i % 3]));
		write_to(mr, 0);
	}
	assert_false(posix_madvise(mr->addr, 4096, POSIX_MADV_NORMAL));
	write_to(mr, 0);
}

/* Each READ is answered before the next is posted, but the program does not know that. */
static void too_many_reads(void)
{
	struct ibv_send_wr *bad;
	struct request request;

	assert_false(move_to(pair.b.qp, IBV_QPS_RESET) || move_to(pair.a.qp, IBV_QPS_RESET));
	pair.b.attr.max_dest_rd_atomic = 2;
	pair_connect(&pair);
	prepare(&request, IBV_WR_RDMA_READ);
	for (int i = 0; i < 3; i++) {
		if (right && i == 2)
			expect_completion(pair.a.send_cq, 1, IBV_WC_SUCCESS);
		assert_false(ibv_post_send(pair.a.qp, &request.wr, &bad)); /* too_many_reads */
		await_adapter();
	}
}

static void inherited_channel(void)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_id *id;
	pid_t child = fork();

	if (child) {
		expect_exit(child);
		return;
	}
	if (right)
		channel = rdma_create_event_channel();
	_exit(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP)); /* inherited_channel */
}

/* No finding, but an error that --check must leave as it is. */
static void late_receive(void)
{
	post_simple(&pair, IBV_WR_SEND, 64, 1);
	post_receive(&pair.b, 1, 0, 64);
	expect_completion(pair.a.send_cq, 1, IBV_WC_RNR_RETRY_EXC_ERR);
}

static void cq_too_small(void)
{
	struct end end = pair.b;

	end.recv_cq = ibv_create_cq(end.context, 15, NULL, NULL, 0); /* cq_too_small */
	end.qp = end_new_qp(&end, IBV_QPT_RC);
	end_connect(&end, &(struct card){ 0 }, IBV_QPS_INIT);
	for (int i = right; i < 16; i++)
		post_receive(&end, i, 0, 8);
}

static void unsignalled(void)
{
	struct ibv_send_wr *bad;
	struct request request;

	prepare(&request, IBV_WR_RDMA_WRITE);
	for (int i = 0; i < 64; i++) {
		request.wr.send_flags = right && i == 63 ? IBV_SEND_SIGNALED : 0;
		assert_false(ibv_post_send(pair.a.qp, &request.wr, &bad)); /* unsignalled */
	}
}

static void unread_event(void)
{
	struct request request;

	prepare(&request, IBV_WR_RDMA_WRITE);
	request.wr.wr.rdma.rkey = BAD_KEY;
	assert_false(post(pair.a.qp, &request.wr));
	expect_completion(pair.a.send_cq, 1, IBV_WC_REM_ACCESS_ERR);
	if (right)
		expect_event(pair.b.context, IBV_EVENT_QP_ACCESS_ERR);
}

static void send_one(void)
{
	post_receive(&pair.b, 1, 0, 64);
	post_simple(&pair, IBV_WR_SEND, 64, 1);
	expect_completion(pair.a.send_cq, 1, IBV_WC_SUCCESS);
}

static void get_cq_event(void)
{
	struct ibv_cq *cq;
	void *unused;

	assert_false(ibv_get_cq_event(pair.b.channel, &cq, &unused));
}

/* The race is lost: a message comes before the arming. */
static void armed_unpolled(void)
{
	send_one();
	assert_false(ibv_req_notify_cq(pair.b.recv_cq, 0)); /* armed_unpolled */
	if (right) {
		expect_completion(pair.b.recv_cq, 1, IBV_WC_SUCCESS);
		send_one();
	}
	get_cq_event();
}

/* The CQ is drained while a message is on its way. The wait is in poll(). */
static void armed_unpolled_by_a_loop(void)
{
	struct ibv_cq *cq = pair.b.recv_cq;
	struct ibv_wc wc;

	assert_false(fcntl(pair.b.channel->fd, F_SETFL, O_NONBLOCK));
	for (int i = 0; i < 50; i++) {
		post_receive(&pair.b, 1, 0, 64);
		post_simple(&pair, IBV_WR_SEND, 64, 1);
		while (!ibv_poll_cq(cq, 1, &wc)) {
			assert_false(ibv_req_notify_cq(cq, 0)); /* armed_unpolled_by_a_loop */
			if (right && ibv_poll_cq(cq, 1, &wc))
				break;
			assert_true(is_readable(pair.b.channel->fd, -1));
			get_cq_event();
		}
		expect_completion(pair.a.send_cq, 1, IBV_WC_SUCCESS);
	}
}

static void *flush_when_told(void *told)
{
	assert_true(is_readable(*(int *)told, -1));
	assert_false(move_to(pair.b.qp, IBV_QPS_ERR));
	return NULL;
}

/* No mistake: the completion that it waits for comes only once it has asked, through a pipe. */
static void arm_and_tell(void)
{
	pthread_t peer;
	int ends[2];

	post_receive(&pair.b, 2, 0, 64);
	assert_false(pipe(ends));
	assert_false(pthread_create(&peer, NULL, flush_when_told, ends));
	assert_false(ibv_req_notify_cq(pair.b.recv_cq, 0));
	close(ends[1]);
	get_cq_event();
	assert_false(pthread_join(peer, NULL));
}

static void told_after_draining(void)
{
	send_one();
	expect_completion(pair.b.recv_cq, 1, IBV_WC_SUCCESS);
	expect_no_completion(pair.b.recv_cq);
	arm_and_tell();
}

static void told_over_an_old_entry(void)
{
	send_one();
	arm_and_tell();
}

int main(int count, char **arguments)
{
	static const struct {
		const char *name;
		void (*make)(void);
	} kinds[] = {
		{ "buffer_changed", buffer_changed },
		{ "region_in_use", region_in_use },
		{ "region_unmapped", region_unmapped },
		{ "cq_too_small", cq_too_small },
		{ "unsignalled", unsignalled },
		{ "unread_event", unread_event },
		{ "armed_unpolled", armed_unpolled },
		{ "armed_unpolled_by_a_loop", armed_unpolled_by_a_loop },
		{ "told_after_draining", told_after_draining },
		{ "told_over_an_old_entry", told_over_an_old_entry },
		{ "region_discarded", region_discarded },
		{ "too_many_reads", too_many_reads },
		{ "late_receive", late_receive },
		{ "inherited_channel", inherited_channel },
		{ "advised", advised },
	};

	setenv("CMOCKA_TEST_ABORT", "1", 1);
	right = count > 2;
	pair_open(&pair, IBV_QPT_RC);
	pair_connect(&pair);
	for (size_t i = 0; count > 1 && i < sizeof(kinds) / sizeof(kinds[0]); i++)
		if (!strcmp(arguments[1], kinds[i].name)) {
			kinds[i].make();
			return 0;
		}
	return 2;
}
