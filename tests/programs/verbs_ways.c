/*
 * `verbs_ways all|no-pid|neither`: each way into a peer's memory gives the same results. The
 * argument says which ways the test expects to see in use.
 */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/memory.h"
#include "support/rig.h"

enum {
	SIZE = 3 << 20,
	WARM = 100, /* accesses, after which a region has an alias if it can */
	LIST = 50,
	RESULTS = 2 << 20, /* where in a's buffer READs and atomics put theirs */
};

static bool by_alias, by_pid;

static void perform(struct pair *pair, const struct ibv_mr *mr, enum ibv_wr_opcode opcode,
		    size_t offset, uint32_t length, enum ibv_wc_status status)
{
	struct card card = { .rkey = mr->rkey, .address = (uintptr_t)mr->addr + offset };
	struct request request;

	request_init(&request, &pair->a, &card, opcode, length);
	request.sge.addr += opcode == IBV_WR_RDMA_WRITE ? 0 : RESULTS;
	assert_int_equal(post(pair->a.qp, &request.wr), 0);
	expect_completion(pair->a.send_cq, 1, status);
}

static struct ibv_mr *warmed(struct pair *pair, struct ibv_mr *mr)
{
	assert_non_null(mr);
	for (int i = 0; i < WARM; i++)
		perform(pair, mr, IBV_WR_RDMA_READ, 0, 8, IBV_WC_SUCCESS);
	return mr;
}

static struct ibv_mr *warm_region(struct pair *pair, void *address, size_t length)
{
	return warmed(pair, ibv_reg_mr(pair->b.pd, address, length, ALL_ACCESS));
}

/* A mem_fd is written by write(), which the kernel counts. No other way is. */
static long writes_so_far(void)
{
	FILE *file = fopen("/proc/thread-self/io", "re");
	long count;

	assert_non_null(file);
	assert_int_equal(fscanf(file, "rchar: %*d wchar: %*d syscr: %*d syscw: %ld", &count), 1);
	fclose(file);
	return count;
}

static void check_accesses(struct pair *pair, const struct ibv_mr *mr)
{
	static const uint32_t lengths[] = { 1, 3, 4, 5, 7, 8, 9, 64, 4097, 300000, (1 << 20) + 11 };
	uint64_t *word = (uint64_t *)mr->addr + 1, *result = (uint64_t *)(pair->a.buffer + RESULTS);
	uint8_t *bytes = mr->addr;

	for (size_t i = 0; i < 1 << 21; i++)
		pair->a.buffer[i] = 1 + i % 251;
	for (size_t i = 0; i < sizeof(lengths) / sizeof(*lengths); i++)
		for (size_t offset = 8; offset < 16; offset += 1 + i / 8 * 4) {
			perform(pair, mr, IBV_WR_RDMA_WRITE, offset, lengths[i], IBV_WC_SUCCESS);
			assert_false(memcmp(bytes + offset, pair->a.buffer, lengths[i]));
			assert_true(!bytes[offset - 1] && !bytes[offset + lengths[i]]);
			perform(pair, mr, IBV_WR_RDMA_READ, offset, lengths[i], IBV_WC_SUCCESS);
			assert_false(memcmp(result, pair->a.buffer, lengths[i]));
			memset(result, 0, lengths[i]);
			memset(bytes + offset, 0, lengths[i]);
		}
	perform(pair, mr, IBV_WR_ATOMIC_CMP_AND_SWP, 8, 8, IBV_WC_SUCCESS);
	perform(pair, mr, IBV_WR_ATOMIC_FETCH_AND_ADD, 8, 8, IBV_WC_SUCCESS);
	assert_true(*result == 77 && *word == 78);
	perform(pair, mr, IBV_WR_ATOMIC_CMP_AND_SWP, 8, 8, IBV_WC_SUCCESS);
	assert_true(*result == 78 && *word == 78);
}

static void each_kind_of_memory_holds_the_same_bytes(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_RC);

	for (enum memory_kind kind = MEMORY_PRIVATE; kind <= MEMORY_NAMELESS; kind++) {
		struct memory memory = memory_new(kind, SIZE);
		struct ibv_mr *mr = warm_region(pair, memory.bytes + 40, SIZE - 40);
		bool aliased = by_alias && kind != MEMORY_PRIVATE && kind != MEMORY_NAMELESS;
		long writes = writes_so_far();

		check_accesses(pair, mr);
		assert_true(!aliased || writes_so_far() == writes);
		assert_true(kind == MEMORY_PRIVATE || other_mappings_of(memory.bytes) == aliased);
		assert_int_equal(ibv_dereg_mr(mr), 0);
		post_simple(pair, IBV_WR_RDMA_WRITE, 8, 2);
		expect_completion(pair->a.send_cq, 2, IBV_WC_SUCCESS);
		assert_true(kind == MEMORY_PRIVATE || !other_mappings_of(memory.bytes));
		memory_free(&memory);
	}
}

static void a_send_lands_in_shared_memory_before_it_is_polled(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_RC);
	struct memory memory = memory_new(MEMORY_MEMFD, SIZE);
	struct ibv_mr *mr = ibv_reg_mr(pair->b.pd, memory.bytes, SIZE, IBV_ACCESS_LOCAL_WRITE);

	for (size_t i = 0; i < WARM; i++) {
		struct ibv_sge sge = { (uintptr_t)memory.bytes + i * 1000, 1000, mr->lkey };

		assert_int_equal(post_receive_sge(&pair->b, i, sge), 0);
		post_simple(pair, IBV_WR_SEND, 900 + i, 1);
		expect_completion(pair->a.send_cq, 1, IBV_WC_SUCCESS);
		assert_memory_equal(memory.bytes + i * 1000, pair->a.buffer, 900 + i);
		expect_completion(pair->b.recv_cq, i, IBV_WC_SUCCESS);
	}
	assert_int_equal(other_mappings_of(memory.bytes), by_alias);
	assert_int_equal(ibv_dereg_mr(mr), 0);
	memory_free(&memory);
}

/* The two halves are neighbours here, but not in the file. */
static void a_region_may_span_mappings(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_RC);
	struct memory memory = memory_new(MEMORY_MEMFD, SIZE);
	struct ibv_mr *mr;

	assert_true(mmap(memory.bytes + (1 << 16), 1 << 16, PROT_READ | PROT_WRITE,
			 MAP_SHARED | MAP_FIXED, memory.fd, 5 << 19) != MAP_FAILED);
	mr = warm_region(pair, memory.bytes, SIZE / 2);
	check_accesses(pair, mr);
	assert_int_equal(ibv_dereg_mr(mr), 0);
	memory_free(&memory);
}

/* Pinned pages are written whatever their protection has become. */
static void a_later_protection_stops_no_write(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_RC);

	assert_int_equal(mprotect(pair->b.buffer + (1 << 16), 1 << 16, PROT_READ), 0);
	post_simple(pair, IBV_WR_RDMA_WRITE, 1 << 17, 1);
	expect_completion(pair->a.send_cq, 1, IBV_WC_SUCCESS);
	assert_memory_equal(pair->b.buffer, pair->a.buffer, 1 << 17);
}

static void shortening_the_file_is_an_error_and_no_signal(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_RC);
	struct memory memory = memory_new(MEMORY_MEMFD, SIZE);
	struct ibv_mr *mr = warm_region(pair, memory.bytes, SIZE);

	assert_int_equal(ftruncate(memory.fd, 0), 0);
	perform(pair, mr, IBV_WR_RDMA_READ, 0, 8, IBV_WC_REM_ACCESS_ERR);
	assert_int_equal(ibv_dereg_mr(mr), 0);
	memory_free(&memory);
}

static void a_buffer_of_the_librarys_is_copied_at_a_fork(void **state)
{
	void *(*alloc_buf)(struct ibv_pd *, size_t, void **) = dlsym(RTLD_DEFAULT, "ibv_alloc_buf");
	void (*free_buf)(void *) = dlsym(RTLD_DEFAULT, "ibv_free_buf");
	struct pair *pair = connected(state, IBV_QPT_RC);
	void *buffer;
	uint8_t *bytes = alloc_buf(pair->b.pd, SIZE, &buffer);
	struct ibv_mr *mr = warm_region(pair, bytes, SIZE);
	int gate[2];
	pid_t child;
	char byte;

	check_accesses(pair, mr);
	assert_int_equal(other_mappings_of(bytes), by_alias);
	bytes[0] = 1;
	assert_int_equal(pipe(gate), 0);
	child = fork();
	if (!child) {
		bool same = read(gate[0], &byte, 1) == 1 && bytes[0] == 1;

		bytes[1] = 3;
		free_buf(buffer);
		_exit(!same);
	}
	bytes[0] = 2;
	assert_int_equal(write(gate[1], "", 1), 1);
	expect_exit(child);
	assert_true(bytes[0] == 2 && bytes[1] == 0);
	assert_false(close(gate[0]) || close(gate[1]) || ibv_dereg_mr(mr));
	free_buf(buffer);
}

static struct pair *forking;

static void *use_device_memory(void *unused)
{
	struct ibv_dm *dm = ibv_alloc_dm(forking->b.context, &(struct ibv_alloc_dm_attr){ 4096 });

	return dm && !ibv_free_dm(dm) ? forking : NULL;
}

static void await_a_user_of_device_memory(void)
{
	pthread_t thread;

	if (forking && !pthread_create(&thread, NULL, use_device_memory, NULL))
		pthread_join(thread, (void **)&forking);
}

/* This is before the library's constructors, so the handler runs after the library's. */
static void add_fork_handler(void)
{
	pthread_atfork(await_a_user_of_device_memory, NULL, NULL);
}

__attribute__((section(".preinit_array"),
	       used)) static void (*const first)(void) = add_fork_handler;

static void a_fork_handler_may_wait_for_a_thread_that_allocates(void **state)
{
	pid_t child;

	forking = connected(state, IBV_QPT_RC);
	child = fork();
	if (!child)
		_exit(0);
	expect_exit(child);
	assert_non_null(forking);
	forking = NULL;
}

static void device_memory_has_an_alias(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_RC);
	struct ibv_dm *dm = ibv_alloc_dm(pair->b.context, &(struct ibv_alloc_dm_attr){ 4096 });
	struct ibv_mr *mr = warmed(
		pair, ibv_reg_dm_mr(pair->b.pd, dm, 64, 1024, ALL_ACCESS | IBV_ACCESS_ZERO_BASED));
	long writes = writes_so_far();
	uint8_t copy[8];

	perform(pair, mr, IBV_WR_RDMA_WRITE, 16, 8, IBV_WC_SUCCESS);
	assert_true(!by_alias || writes_so_far() == writes);
	assert_int_equal(ibv_memcpy_from_dm(copy, dm, 80, sizeof(copy)), 0);
	assert_memory_equal(copy, pair->a.buffer, sizeof(copy));
	assert_false(ibv_dereg_mr(mr) || ibv_free_dm(dm));
}

/* Each overlaps the one before, so the bytes show their order. */
static void make_list(struct pair *pair, struct request *list, enum ibv_wr_opcode opcode)
{
	struct card card = end_card(&pair->b);

	for (size_t i = 0; i < LIST; i++) {
		request_init(&list[i], &pair->a, &card, opcode, 24);
		list[i].sge.addr += opcode == IBV_WR_RDMA_READ ? RESULTS + 16 * i : 7 * i;
		list[i].wr.wr.rdma.remote_addr += 16 * i;
		list[i].wr.wr_id = i;
		list[i].wr.next = i + 1 < LIST ? &list[i + 1].wr : NULL;
	}
}

static void check_list(struct pair *pair)
{
	for (size_t i = 0; i < LIST; i++) {
		expect_completion(pair->a.send_cq, i, IBV_WC_SUCCESS);
		assert_memory_equal(pair->b.buffer + 16 * i, pair->a.buffer + 7 * i, 16);
	}
}

static void a_list_lands_in_order(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_RC);
	struct request list[LIST];
	long writes;

	warmed(pair, pair->b.mr);
	/* That closes the way by pid, but only for as long as it may succeed. */
	assert_true(execl("/nowhere", "", NULL) && errno == ENOENT);
	writes = writes_so_far();
	make_list(pair, list, IBV_WR_RDMA_WRITE);
	assert_int_equal(post(pair->a.qp, &list->wr), 0);
	check_list(pair);
	assert_int_equal(writes_so_far() == writes, by_pid);
	make_list(pair, list, IBV_WR_RDMA_READ);
	assert_int_equal(post(pair->a.qp, &list->wr), 0);
	check_list(pair);
	assert_memory_equal(pair->a.buffer + RESULTS, pair->b.buffer, 16 * LIST);
}

/* Most go on where the one before ended, but every fifth leaves out a byte, which must stay. */
static void a_list_of_adjoining_requests_moves_only_their_bytes(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_RC);
	struct card card = end_card(&pair->b);
	uint8_t expected[LIST * (LIST + 1)];
	struct request list[LIST];
	size_t at = 0;

	warmed(pair, pair->b.mr);
	memcpy(expected, pair->b.buffer, sizeof(expected));
	for (size_t i = 0; i < LIST; at += i + 1 + (i % 5 == 0), i++) {
		request_init(&list[i], &pair->a, &card, IBV_WR_RDMA_WRITE, i + 1);
		list[i].sge.addr += 3 * i;
		list[i].wr.wr.rdma.remote_addr += at;
		list[i].wr.wr_id = i;
		list[i].wr.next = i + 1 < LIST ? &list[i + 1].wr : NULL;
		memcpy(expected + at, pair->a.buffer + 3 * i, i + 1);
	}
	assert_int_equal(post(pair->a.qp, &list->wr), 0);
	for (size_t i = 0; i < LIST; i++)
		expect_completion(pair->a.send_cq, i, IBV_WC_SUCCESS);
	assert_memory_equal(pair->b.buffer, expected, sizeof(expected));
}

static void a_batch_lands_in_order(void **state)
{
	struct pair *pair = *state;
	struct ibv_qp_init_attr_ex init = { .cap = { 64, 1, 1, 1, 64 },
					    .qp_type = IBV_QPT_RC,
					    .comp_mask = IBV_QP_INIT_ATTR_PD |
							 IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
					    .send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE };
	struct ibv_qp_ex *qp;
	long writes;

	pair_open(pair, IBV_QPT_RC);
	assert_int_equal(ibv_destroy_qp(pair->a.qp), 0);
	init.pd = pair->a.pd;
	init.send_cq = init.recv_cq = pair->a.send_cq;
	pair->a.qp = ibv_create_qp_ex(pair->a.context, &init);
	qp = ibv_qp_to_qp_ex(pair->a.qp);
	pair_connect(pair);
	warmed(pair, pair->b.mr);
	writes = writes_so_far();
	ibv_wr_start(qp);
	for (size_t i = 0; i < LIST; i++) {
		qp->wr_id = i;
		qp->wr_flags = IBV_SEND_SIGNALED;
		ibv_wr_rdma_write(qp, pair->b.mr->rkey, (uintptr_t)pair->b.buffer + 16 * i);
		if (i % 2)
			ibv_wr_set_inline_data(qp, pair->a.buffer + 7 * i, 24);
		else
			ibv_wr_set_sge(qp, pair->a.mr->lkey, (uintptr_t)pair->a.buffer + 7 * i, 24);
	}
	assert_int_equal(ibv_wr_complete(qp), 0);
	check_list(pair);
	assert_int_equal(writes_so_far() == writes, by_pid);
}

/* The CQ has room for some of the list's completions, so the daemon is left with several. */
static void a_list_that_overruns_its_cq_is_an_overrun(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_RC);
	struct request list[LIST];

	warmed(pair, pair->b.mr);
	assert_int_equal(ibv_resize_cq(pair->a.send_cq, 7), 0);
	warmed(pair, pair->b.mr);
	make_list(pair, list, IBV_WR_RDMA_WRITE);
	assert_int_equal(post(pair->a.qp, &list->wr), 0);
	assert_ptr_equal(expect_event(pair->a.context, IBV_EVENT_CQ_ERR), pair->a.send_cq);
}

int main(int count, char **arguments)
{
	const struct CMUnitTest tests[] = {
		PAIR_TEST(each_kind_of_memory_holds_the_same_bytes),
		PAIR_TEST(a_send_lands_in_shared_memory_before_it_is_polled),
		PAIR_TEST(a_region_may_span_mappings),
		PAIR_TEST(a_later_protection_stops_no_write),
		PAIR_TEST(a_buffer_of_the_librarys_is_copied_at_a_fork),
		PAIR_TEST(a_fork_handler_may_wait_for_a_thread_that_allocates),
		PAIR_TEST(device_memory_has_an_alias),
		PAIR_TEST(a_list_lands_in_order),
		PAIR_TEST(a_list_of_adjoining_requests_moves_only_their_bytes),
		PAIR_TEST(a_batch_lands_in_order),
		PAIR_TEST(a_list_that_overruns_its_cq_is_an_overrun),
		/* After this one the process's regions have no aliases. */
		PAIR_TEST(shortening_the_file_is_an_error_and_no_signal),
	};

	by_pid = !strcmp(arguments[1], "all");
#ifdef __x86_64__ /* no other architecture has aliases */
	by_alias = by_pid || !strcmp(arguments[1], "no-pid");
#endif
	return cmocka_run_group_tests(tests, NULL, NULL);
}
