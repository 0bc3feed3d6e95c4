/* Regions of every kind, windows, and the extended interfaces. */
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "support/rig.h"

static void *map(size_t length, int protection)
{
	void *memory =
		mmap(NULL, length, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	assert_true(memory != MAP_FAILED);
	return memory;
}

/* Reconnects after a failure, so that a test can go on. */
static void expect_access(struct pair *pair, enum ibv_wr_opcode opcode, uint32_t rkey,
			  uint64_t address, enum ibv_wc_status status)
{
	struct request request;

	request_init(&request, &pair->a, &(struct card){ .rkey = rkey, .address = address }, opcode,
		     64);
	assert_int_equal(post(pair->a.qp, &request.wr), 0);
	expect_completion(pair->a.send_cq, 1, status);
	if (!status)
		return;
	expect_event(pair->b.context, IBV_EVENT_QP_ACCESS_ERR);
	assert_false(move_to(pair->a.qp, IBV_QPS_RESET) || move_to(pair->b.qp, IBV_QPS_RESET));
	pair_connect(pair);
}

static void expect_write(struct pair *pair, uint32_t rkey, uint64_t address, void *lands)
{
	expect_access(pair, IBV_WR_RDMA_WRITE, rkey, address,
		      lands ? IBV_WC_SUCCESS : IBV_WC_REM_ACCESS_ERR);
	if (lands) {
		assert_memory_equal(lands, pair->a.buffer, 64);
		memset(lands, 0, 64);
	}
}

static void registration_checks_what_pinning_would(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_RC);
	const size_t page = getpagesize();
	struct ibv_mr *mr;

	for (size_t size = 4 * page; size <= page << 22; size <<= 10) {
		uint8_t *memory = map(size, PROT_READ);

		assert_true(!ibv_reg_mr(pair->b.pd, memory, size, IBV_ACCESS_LOCAL_WRITE) &&
			    errno == EFAULT);
		mr = ibv_reg_mr(pair->b.pd, memory, size, IBV_ACCESS_REMOTE_READ);
		assert_non_null(mr);
		expect_access(pair, IBV_WR_RDMA_READ, mr->rkey, (uintptr_t)memory + size - 64,
			      IBV_WC_SUCCESS);
		assert_int_equal(ibv_dereg_mr(mr), 0);
		munmap(memory + 2 * page, page);
		assert_true(!ibv_reg_mr(pair->b.pd, memory, size, 0) && errno == EFAULT);
		munmap(memory, size);
	}
	assert_true(!ibv_reg_mr(pair->b.pd, pair->b.buffer, 8, IBV_ACCESS_REMOTE_WRITE) &&
		    errno == EINVAL);
}

static void an_iova_is_translated_for_every_access(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_RC);
	struct ibv_mr *mr = ibv_reg_mr_iova(pair->b.pd, pair->b.buffer, 8192, 0x10000, ALL_ACCESS);

	expect_write(pair, mr->rkey, 0x10000 + 100, pair->b.buffer + 100);
	expect_write(pair, mr->rkey, (uintptr_t)pair->b.buffer, NULL);
	assert_int_equal(post_receive_sge(&pair->b, 5, (struct ibv_sge){ 0x11000, 64, mr->lkey }),
			 0);
	post_simple(pair, IBV_WR_SEND, 64, 1);
	expect_completion(pair->b.recv_cq, 5, IBV_WC_SUCCESS);
	assert_memory_equal(pair->b.buffer + 0x1000, pair->a.buffer, 64);
	assert_int_equal(ibv_dereg_mr(mr), 0);
}

static void reregistration_changes_range_rights_and_pd(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_RC);
	struct ibv_pd *other = ibv_alloc_pd(pair->b.context);
	struct ibv_mr *mr = pair->b.mr;
	uint8_t *part = pair->b.buffer + 8192;

	assert_int_equal(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, part, 4096, 0), 0);
	expect_write(pair, mr->rkey, (uintptr_t)pair->b.buffer, NULL);
	expect_write(pair, mr->rkey, (uintptr_t)part, part);
	assert_int_equal(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_PD, other, NULL, 0, 0), 0);
	expect_write(pair, mr->rkey, (uintptr_t)part, NULL);
	assert_int_equal(ibv_dealloc_pd(other), EBUSY);
	assert_int_equal(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_PD | IBV_REREG_MR_CHANGE_ACCESS,
				      pair->b.pd, NULL, 0, IBV_ACCESS_REMOTE_READ),
			 0);
	expect_write(pair, mr->rkey, (uintptr_t)part, NULL);
	expect_access(pair, IBV_WR_RDMA_READ, mr->rkey, (uintptr_t)part, IBV_WC_SUCCESS);
	assert_int_equal(ibv_dealloc_pd(other), 0);
}

/* The shortcut performs a run of these with one call. */
static void adjacent_writes_each_complete_or_fail(void **state)
{
	enum {
		WRITES = 40,
		SIZE = 50,
		FITTING = 30
	};
	struct pair *pair = connected(state, IBV_QPT_RC);
	struct ibv_mr *mr = ibv_reg_mr(pair->b.pd, pair->b.buffer, FITTING * SIZE,
				       ALL_ACCESS | IBV_ACCESS_RELAXED_ORDERING);
	struct request list[WRITES];

	for (int i = 0; i < WRITES; i++) {
		struct card card = { .rkey = mr->rkey, .address = (uintptr_t)mr->addr + i * SIZE };

		request_init(&list[i], &pair->a, &card, IBV_WR_RDMA_WRITE, SIZE);
		list[i].sge.addr += 7 * i;
		list[i].wr.wr_id = i;
		list[i].wr.send_flags |= i % 3 ? 0 : IBV_SEND_INLINE;
		list[i].wr.next = i + 1 < WRITES ? &list[i + 1].wr : NULL;
	}
	assert_int_equal(post(pair->a.qp, &list[0].wr), 0);
	for (int i = 0; i < FITTING; i++) {
		expect_completion(pair->a.send_cq, i, IBV_WC_SUCCESS);
		assert_memory_equal(pair->b.buffer + i * SIZE, pair->a.buffer + 7 * i, SIZE);
	}
	expect_completion(pair->a.send_cq, FITTING, IBV_WC_REM_ACCESS_ERR);
	assert_true(all_zero(pair->b.buffer + FITTING * SIZE, SIZE));
	assert_int_equal(ibv_dereg_mr(mr), 0);
}

enum {
	SMALL_MESSAGES = 60,
};

/* Posts them in one list, from a's buffer to places in `mr` that are `stride` bytes apart. */
static void post_small_messages(struct pair *pair, enum ibv_wr_opcode opcode, struct ibv_mr *mr,
				size_t stride)
{
	struct request list[SMALL_MESSAGES];

	for (int i = 0; i < SMALL_MESSAGES; i++) {
		struct ibv_sge to = { (uintptr_t)mr->addr + i * stride, 1 + i % 20, mr->lkey };

		if (opcode == IBV_WR_SEND)
			assert_int_equal(post_receive_sge(&pair->b, i, to), 0);
		request_init(&list[i], &pair->a,
			     &(struct card){ .rkey = mr->rkey, .address = to.addr }, opcode,
			     to.length);
		list[i].sge.addr += 101 * i;
		list[i].wr.wr_id = i;
		list[i].wr.next = i + 1 < SMALL_MESSAGES ? &list[i + 1].wr : NULL;
	}
	assert_int_equal(post(pair->a.qp, &list[0].wr), 0);
}

/* The engine reads those of one page together, and writes those for one page together. */
static void small_messages_land_in_order_before_their_completions(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_RC);
	uint8_t expected[SMALL_MESSAGES * 100] = { 0 };

	for (size_t stride = 0; stride < 100; stride += 11) {
		bool sends = stride >= 20 && stride % 2;

		for (size_t i = 0; i < SMALL_MESSAGES * 101; i++)
			pair->a.buffer[i] = i * 7 + stride;
		for (int i = 0; i < SMALL_MESSAGES; i++)
			memcpy(expected + i * stride, pair->a.buffer + 101 * i, 1 + i % 20);
		post_small_messages(pair, sends ? IBV_WR_SEND : IBV_WR_RDMA_WRITE, pair->b.mr,
				    stride);
		for (int i = 0; i < SMALL_MESSAGES; i++) {
			expect_completion(sends ? pair->b.recv_cq : pair->a.send_cq, i,
					  IBV_WC_SUCCESS);
			if (stride >= 20)
				assert_memory_equal(pair->b.buffer + i * stride,
						    expected + i * stride, 1 + i % 20);
		}
		for (int i = 0; sends && i < SMALL_MESSAGES; i++)
			expect_completion(pair->a.send_cq, i, IBV_WC_SUCCESS);
		assert_memory_equal(pair->b.buffer, expected, sizeof(expected));
	}
}

/* Pinned pages stay writable for an adapter, whatever their protection becomes. */
static void small_writes_reach_a_protected_page_and_stop_at_an_unmapped_one(void **state)
{
	enum {
		STRIDE = 32,
		MAPPED = 40
	};
	size_t page = sysconf(_SC_PAGESIZE);
	struct pair *pair = connected(state, IBV_QPT_RC);
	uint8_t *pages = map(2 * page, PROT_READ | PROT_WRITE);
	uint8_t *start = pages + page - MAPPED * STRIDE;
	struct ibv_mr *mr = ibv_reg_mr(pair->b.pd, start, SMALL_MESSAGES * STRIDE, ALL_ACCESS);

	assert_false(mprotect(pages, page, PROT_READ) || munmap(pages + page, page));
	post_small_messages(pair, IBV_WR_RDMA_WRITE, mr, STRIDE);
	for (int i = 0; i < MAPPED; i++) {
		expect_completion(pair->a.send_cq, i, IBV_WC_SUCCESS);
		assert_memory_equal(start + i * STRIDE, pair->a.buffer + 101 * i, 1 + i % 20);
	}
	expect_completion(pair->a.send_cq, MAPPED, IBV_WC_REM_ACCESS_ERR);
	assert_false(ibv_dereg_mr(mr) || munmap(pages, page));
}

/* The poster remembers where it left the mem_fd's position, which a revocation moves. */
static void writes_to_one_place_outlast_other_revocations(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_RC);

	for (int i = 0; i < 12; i++) {
		uint8_t *place = pair->b.buffer + (i < 6 ? 0 : 64 * i);

		expect_write(pair, pair->b.mr->rkey, (uintptr_t)place, place);
		if (i % 3 == 1)
			assert_false(ibv_dereg_mr(ibv_reg_mr(pair->b.pd, place, 8, ALL_ACCESS)));
	}
}

static void on_demand_regions_follow_the_mappings(void **state)
{
	const int access = ALL_ACCESS | IBV_ACCESS_ON_DEMAND;
	struct pair *pair = connected(state, IBV_QPT_RC);
	struct ibv_mr *implicit = ibv_reg_mr(pair->b.pd, NULL, SIZE_MAX, access);
	uint8_t *memory = map(8192, PROT_READ);
	struct ibv_mr *explicit = ibv_reg_mr(pair->b.pd, memory, 8192, access);
	struct ibv_sge sge = { (uintptr_t)memory, 4096, explicit->lkey };
	uint8_t on_stack[64];

	expect_write(pair, implicit->rkey, (uintptr_t)on_stack, on_stack);
	expect_write(pair, implicit->rkey, 4096, NULL);
	expect_write(pair, explicit->rkey, (uintptr_t)memory, NULL);
	assert_int_equal(ibv_advise_mr(pair->b.pd, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE,
				       IBV_ADVISE_MR_FLAG_FLUSH, &sge, 1),
			 EFAULT);
	mprotect(memory, 8192, PROT_READ | PROT_WRITE);
	assert_int_equal(ibv_advise_mr(pair->b.pd, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE,
				       IBV_ADVISE_MR_FLAG_FLUSH, &sge, 1),
			 0);
	expect_write(pair, explicit->rkey, (uintptr_t)memory, memory);
	/* A receive buffer that has gone is an error, not a signal. */
	assert_int_equal(post_receive_sge(&pair->b, 5, sge), 0);
	munmap(memory, 8192);
	post_simple(pair, IBV_WR_SEND, 8, 1);
	expect_completion(pair->b.recv_cq, 5, IBV_WC_LOC_PROT_ERR);
	assert_false(ibv_dereg_mr(implicit) || ibv_dereg_mr(explicit));
}

/* The way that carries a SEND or an atomic would write to a page that is read-only. */
static void sends_and_atomics_heed_an_on_demand_regions_protection(void **state)
{
	for (int round = 0; round < 3; round++) {
		struct pair *pair = *state;
		uint8_t *memory = map(4096, PROT_READ | PROT_WRITE);
		enum ibv_wr_opcode opcode = round ? IBV_WR_SEND : IBV_WR_ATOMIC_FETCH_AND_ADD;
		struct request request;
		struct ibv_mr *mr;

		pair_open(pair, IBV_QPT_RC);
		if (round == 2)
			end_add_srq(&pair->b, 8);
		pair_connect(pair);
		mr = ibv_reg_mr(pair->b.pd, memory, 4096, ALL_ACCESS | IBV_ACCESS_ON_DEMAND);
		request_init(&request, &pair->a,
			     &(struct card){ .rkey = mr->rkey, .address = (uintptr_t)memory },
			     opcode, 8);
		for (int i = 0; i < 3; i++) {
			assert_false(post_receive_sge(
				&pair->b, 5, (struct ibv_sge){ (uintptr_t)memory, 8, mr->lkey }));
			memset(memory, 0, 8);
			assert_false(i == 2 && mprotect(memory, 4096, PROT_READ));
			assert_int_equal(post(pair->a.qp, &request.wr), 0);
			assert_int_equal(wait_completion(pair->a.send_cq).status != 0, i == 2);
			assert_int_equal(all_zero(memory, 8), i == 2);
		}
		assert_int_equal(ibv_dereg_mr(mr), 0);
		end_close(&pair->a);
		end_close(&pair->b);
	}
}

static void device_memory_is_zero_based(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_RC);
	struct ibv_dm *dm = ibv_alloc_dm(pair->b.context, &(struct ibv_alloc_dm_attr){ 1024 });
	struct ibv_mr *mr =
		ibv_reg_dm_mr(pair->b.pd, dm, 512, 256, ALL_ACCESS | IBV_ACCESS_ZERO_BASED);
	uint8_t copy[64];

	expect_access(pair, IBV_WR_RDMA_WRITE, mr->rkey, 64, IBV_WC_SUCCESS);
	assert_int_equal(ibv_memcpy_from_dm(copy, dm, 512 + 64, 64), 0);
	assert_memory_equal(copy, pair->a.buffer, 64);
	expect_write(pair, mr->rkey, 200, NULL);
	assert_int_equal(ibv_free_dm(dm), EBUSY);
	assert_false(ibv_dereg_mr(mr) || ibv_free_dm(dm));
}

static void a_type_1_window_moves_with_each_bind(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_RC);
	struct ibv_mw *mw = ibv_alloc_mw(pair->b.pd, IBV_MW_TYPE_1);
	uint64_t start = (uintptr_t)pair->b.buffer;
	struct ibv_mw_bind bind = { 3, IBV_SEND_SIGNALED, { pair->b.mr, start, 64, REMOTE } };
	uint32_t first;

	expect_write(pair, mw->rkey, start, NULL);
	assert_int_equal(ibv_bind_mw(pair->b.qp, mw, &bind), 0);
	assert_int_equal(expect_completion(pair->b.send_cq, 3, IBV_WC_SUCCESS).opcode,
			 IBV_WC_BIND_MW);
	first = mw->rkey;
	expect_write(pair, first, start, pair->b.buffer);
	expect_write(pair, first, start + 1, NULL);
	assert_int_equal(ibv_dereg_mr(pair->b.mr), EBUSY);
	bind.bind_info.addr += 64;
	assert_int_equal(ibv_bind_mw(pair->b.qp, mw, &bind), 0);
	expect_completion(pair->b.send_cq, 3, IBV_WC_SUCCESS);
	expect_write(pair, first, start + 64, NULL);
	expect_write(pair, mw->rkey, start + 64, pair->b.buffer + 64);
	bind.bind_info.length = BUFFER_SIZE;
	assert_int_equal(ibv_bind_mw(pair->b.qp, mw, &bind), 0);
	expect_completion(pair->b.send_cq, 3, IBV_WC_MW_BIND_ERR);
	assert_int_equal(ibv_dealloc_mw(mw), 0);
}

static uint32_t bind_type_2(struct pair *pair, struct ibv_mw *mw, enum ibv_wc_status status)
{
	struct ibv_send_wr wr = { .wr_id = 3,
				  .opcode = IBV_WR_BIND_MW,
				  .send_flags = IBV_SEND_SIGNALED };

	wr.bind_mw.mw = mw;
	wr.bind_mw.rkey = ibv_inc_rkey(mw->rkey);
	wr.bind_mw.bind_info =
		(struct ibv_mw_bind_info){ pair->b.mr, (uintptr_t)pair->b.buffer + 128, 64,
					   REMOTE | IBV_ACCESS_ZERO_BASED };
	assert_int_equal(post(pair->b.qp, &wr), 0);
	expect_completion(pair->b.send_cq, 3, status);
	return mw->rkey = wr.bind_mw.rkey;
}

static void only_the_qp_that_bound_a_window_invalidates_it(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_RC);
	struct ibv_mw *mw = ibv_alloc_mw(pair->b.pd, IBV_MW_TYPE_2);
	uint32_t rkey = bind_type_2(pair, mw, IBV_WC_SUCCESS);
	struct pair other = *pair;
	struct request request;

	other.a.qp = end_new_qp(&other.a, IBV_QPT_RC);
	other.b.qp = end_new_qp(&other.b, IBV_QPT_RC);
	pair_connect(&other);
	request_init(&request, &other.b, &(struct card){ 0 }, IBV_WR_LOCAL_INV, 0);
	request.wr.invalidate_rkey = rkey;
	assert_int_equal(post(other.b.qp, &request.wr), 0);
	expect_completion(other.b.send_cq, 1, IBV_WC_MW_BIND_ERR);
	expect_write(pair, rkey, 0, pair->b.buffer + 128);
	assert_false(ibv_destroy_qp(other.a.qp) || ibv_destroy_qp(other.b.qp) ||
		     ibv_dealloc_mw(mw));
}

/* Long and short messages, and enough of them to make a stream. */
static void check_srq_in_its_own_pd(struct pair *pair, enum ibv_qp_type type)
{
	uint32_t skip = type == IBV_QPT_UD ? GRH : 0;
	struct end owner;

	pair_open(pair, type);
	owner = pair->b;
	owner.pd = ibv_alloc_pd(owner.context);
	owner.mr = ibv_reg_mr(owner.pd, owner.buffer, BUFFER_SIZE, ALL_ACCESS);
	owner.qp = NULL;
	end_add_srq(&owner, 8);
	pair->b.srq = owner.srq;
	assert_int_equal(ibv_destroy_qp(pair->b.qp), 0);
	pair->b.qp = end_new_qp(&pair->b, type);
	pair_connect(pair);
	for (uint32_t i = 1; i <= 100; i++) {
		uint32_t length = i == 100 && !skip ? BUFFER_SIZE : 10 * i;

		post_receive(&owner, i, 0, BUFFER_SIZE);
		post_simple(pair, IBV_WR_SEND, length, i);
		expect_completion(pair->a.send_cq, i, IBV_WC_SUCCESS);
		expect_completion(pair->b.recv_cq, i, IBV_WC_SUCCESS);
		assert_memory_equal(owner.buffer + skip, pair->a.buffer, length);
	}
	if (!skip) {
		expect_write(pair, pair->b.mr->rkey, (uintptr_t)owner.buffer, owner.buffer);
		expect_write(pair, owner.mr->rkey, (uintptr_t)owner.buffer, NULL);
	}
	post_receive(&pair->b, 7, 0, 1024);
	post_simple(pair, IBV_WR_SEND, 8, 1);
	expect_completion(pair->b.recv_cq, 7, IBV_WC_LOC_PROT_ERR);
	assert_false(ibv_destroy_qp(pair->b.qp) || ibv_destroy_srq(owner.srq) ||
		     ibv_dereg_mr(owner.mr) || ibv_dealloc_pd(owner.pd));
	pair->b.qp = NULL;
	pair->b.srq = NULL;
	end_close(&pair->a);
	end_close(&pair->b);
}

static void an_srqs_receives_are_checked_against_its_own_pd(void **state)
{
	check_srq_in_its_own_pd(*state, IBV_QPT_RC);
	check_srq_in_its_own_pd(*state, IBV_QPT_UD);
}

static void a_type_2_window_serves_one_qp_until_it_is_invalidated(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_RC);
	struct ibv_mw *mw = ibv_alloc_mw(pair->b.pd, IBV_MW_TYPE_2);
	uint32_t rkey = bind_type_2(pair, mw, IBV_WC_SUCCESS);
	struct pair other = *pair;
	struct request request;
	struct ibv_wc wc;

	expect_write(pair, rkey, 0, pair->b.buffer + 128);
	other.a.qp = end_new_qp(&other.a, IBV_QPT_RC);
	other.b.qp = end_new_qp(&other.b, IBV_QPT_RC);
	pair_connect(&other);
	expect_write(&other, rkey, 0, NULL);
	assert_false(ibv_destroy_qp(other.a.qp) || ibv_destroy_qp(other.b.qp));

	post_receive(&pair->b, 5, 0, 64);
	request_init(&request, &pair->a, &(struct card){ 0 }, IBV_WR_SEND_WITH_INV, 8);
	request.wr.invalidate_rkey = rkey;
	assert_int_equal(post(pair->a.qp, &request.wr), 0);
	expect_completion(pair->a.send_cq, 1, IBV_WC_SUCCESS);
	wc = expect_completion(pair->b.recv_cq, 5, IBV_WC_SUCCESS);
	assert_true(wc.wc_flags == IBV_WC_WITH_INV && wc.invalidated_rkey == rkey);
	expect_write(pair, rkey, 0, NULL);

	request_init(&request, &pair->b, &(struct card){ 0 }, IBV_WR_LOCAL_INV, 0);
	request.wr.invalidate_rkey = rkey = bind_type_2(pair, mw, IBV_WC_SUCCESS);
	assert_int_equal(post(pair->b.qp, &request.wr), 0);
	expect_completion(pair->b.send_cq, 1, IBV_WC_SUCCESS);
	expect_write(pair, rkey, 0, NULL);
	bind_type_2(pair, mw, IBV_WC_SUCCESS);
	bind_type_2(pair, mw, IBV_WC_MW_BIND_ERR);
	assert_int_equal(ibv_dealloc_mw(mw), 0);
}

static struct ibv_qp_ex *use_extended_interfaces(struct pair *pair, struct ibv_cq_ex **cq)
{
	struct ibv_cq_init_attr_ex cq_attr = {
		.cqe = 16,
		.wc_flags = IBV_WC_STANDARD_FLAGS | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP,
	};
	struct ibv_qp_init_attr_ex attr = {
		.cap = { 4, 4, 2, 2, 64 },
		.qp_type = IBV_QPT_RC,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.send_ops_flags =
			IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_ATOMIC_WRITE | IBV_QP_EX_WITH_TSO,
	};

	end_open(&pair->a);
	end_open(&pair->b);
	*cq = ibv_create_cq_ex(pair->b.context, &cq_attr);
	assert_int_equal(ibv_destroy_cq(pair->b.recv_cq), 0);
	pair->b.recv_cq = ibv_cq_ex_to_cq(*cq);
	pair->b.qp = end_new_qp(&pair->b, IBV_QPT_RC);
	assert_null(ibv_qp_to_qp_ex(pair->b.qp));
	attr.send_cq = attr.recv_cq = pair->a.send_cq;
	attr.pd = pair->a.pd;
	assert_true(!ibv_create_qp_ex(pair->a.context, &attr) && errno == EOPNOTSUPP);
	attr.send_ops_flags &= ~IBV_QP_EX_WITH_TSO;
	pair->a.qp = ibv_create_qp_ex(pair->a.context, &attr);
	pair_connect(pair);
	return ibv_qp_to_qp_ex(pair->a.qp);
}

static uint64_t adapter_time(struct ibv_context *context)
{
	struct ibv_values_ex values = { IBV_VALUES_MASK_RAW_CLOCK };

	assert_int_equal(ibv_query_rt_values_ex(context, &values), 0);
	return values.raw_clock.tv_sec * 1000000000 + values.raw_clock.tv_nsec;
}

static void a_batch_is_posted_whole_or_not_at_all(void **state)
{
	struct pair *pair = *state;
	struct ibv_cq_ex *cq;
	struct ibv_qp_ex *qp = use_extended_interfaces(pair, &cq);
	uint64_t start = adapter_time(pair->b.context);
	uint64_t word = 0x1122334455667788;

	post_receive(&pair->b, 5, 64, 64);
	for (int count = 6; count; count -= 5) {
		ibv_wr_start(qp);
		qp->wr_flags = 0;
		ibv_wr_atomic_write(qp, pair->b.mr->rkey, (uintptr_t)pair->b.buffer, &word);
		for (int i = 0; i < count; i++) {
			qp->wr_id = count;
			qp->wr_flags = IBV_SEND_SIGNALED;
			ibv_wr_send(qp);
			ibv_wr_set_inline_data(qp, "hello", 6);
		}
		assert_int_equal(ibv_wr_complete(qp), count > 3 ? ENOMEM : 0);
		if (count == 1)
			break;
		expect_no_completion(pair->b.recv_cq);
		assert_true(all_zero(pair->b.buffer, 8));
	}
	expect_completion(pair->a.send_cq, 1, IBV_WC_SUCCESS);
	assert_int_equal(ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 }), 0);
	assert_true(cq->wr_id == 5 && !cq->status && ibv_wc_read_byte_len(cq) == 6);
	assert_in_range(ibv_wc_read_completion_ts(cq), start, adapter_time(pair->b.context));
	assert_int_equal(ibv_next_poll(cq), ENOENT);
	ibv_end_poll(cq);
	assert_memory_equal(pair->b.buffer, &word, 8);
	assert_string_equal((char *)pair->b.buffer + 64, "hello");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		PAIR_TEST(registration_checks_what_pinning_would),
		PAIR_TEST(an_iova_is_translated_for_every_access),
		PAIR_TEST(reregistration_changes_range_rights_and_pd),
		PAIR_TEST(adjacent_writes_each_complete_or_fail),
		PAIR_TEST(small_messages_land_in_order_before_their_completions),
		PAIR_TEST(small_writes_reach_a_protected_page_and_stop_at_an_unmapped_one),
		PAIR_TEST(writes_to_one_place_outlast_other_revocations),
		PAIR_TEST(on_demand_regions_follow_the_mappings),
		PAIR_TEST(sends_and_atomics_heed_an_on_demand_regions_protection),
		PAIR_TEST(device_memory_is_zero_based),
		PAIR_TEST(a_type_1_window_moves_with_each_bind),
		PAIR_TEST(only_the_qp_that_bound_a_window_invalidates_it),
		PAIR_TEST(an_srqs_receives_are_checked_against_its_own_pd),
		PAIR_TEST(a_type_2_window_serves_one_qp_until_it_is_invalidated),
		PAIR_TEST(a_batch_is_posted_whole_or_not_at_all),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
