/* What a --profile changes. The argument is a group of main(). */
#include <fcntl.h>
#include <linux/magic.h>
#include <rdma/rdma_cma.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/rig.h"

enum {
	TO_RTS = IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
		 IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
	STALE = 0x11, /* in a completion before the poll */
};

/* Leaves in `cap` what the QP got. */
static struct ibv_qp *create_qp(const struct end *end, enum ibv_qp_type type,
				struct ibv_qp_cap *cap)
{
	struct ibv_qp_init_attr init = { NULL, end->send_cq, end->recv_cq, NULL, *cap, type };
	struct ibv_qp *qp = ibv_create_qp(end->pd, &init);

	*cap = init.cap;
	return qp;
}

static bool is_possible(const struct end *end, enum ibv_qp_type type, struct ibv_qp_cap cap)
{
	struct ibv_qp *qp = create_qp(end, type, &cap);

	assert_true(qp ? !ibv_destroy_qp(qp) : errno == EINVAL);
	return qp;
}

/* Two ends in RESET, with QPs that any profile allows: 5 requests each way, of 2 entries. */
static struct pair *opened(void **state, enum ibv_qp_type type)
{
	struct pair *pair = *state;

	for (struct end *end = &pair->a; end <= &pair->b; end++) {
		end_open(end);
		end->qp = create_qp(end, type, &(struct ibv_qp_cap){ 5, 5, 2, 2, 16 });
		end->attr.timeout = 14;
		assert_non_null(end->qp);
	}
	return pair;
}

static struct pair *joined(void **state)
{
	pair_connect(opened(state, IBV_QPT_RC));
	return *state;
}

static struct ibv_wc poll_into_stale(struct ibv_cq *cq)
{
	struct ibv_wc wc;

	memset(&wc, STALE, sizeof(wc));
	await_adapter();
	assert_int_equal(ibv_poll_cq(cq, 1, &wc), 1);
	return wc;
}

/* Posts a request of a's with so many entries, each of which has `length` bytes. */
static int post_pieces(struct pair *pair, enum ibv_wr_opcode opcode, int count, uint32_t length,
		       unsigned int flags)
{
	struct card card = end_card(&pair->b);
	struct request request;
	struct ibv_sge list[3];

	request_init(&request, &pair->a, &card, opcode, length);
	list[0] = list[1] = list[2] = request.sge;
	request.wr.sg_list = list;
	request.wr.num_sge = count;
	request.wr.send_flags |= flags;
	return post(pair->a.qp, &request.wr);
}

/* Returns whether arming the receiver's CQ, with a completion in it, raised an event. */
static bool arms_with_an_event(struct pair *pair, int timeout_ms)
{
	post_receive(&pair->b, 1, 0, 8);
	post_simple(pair, IBV_WR_SEND, 8, 2);
	expect_completion(pair->a.send_cq, 2, IBV_WC_SUCCESS);
	assert_int_equal(ibv_req_notify_cq(pair->b.recv_cq, 0), 0);
	await_adapter();
	return is_readable(pair->b.channel->fd, timeout_ms);
}

static void an_old_entry_raises_an_event(void **state)
{
	assert_true(arms_with_an_event(joined(state), -1));
}

static void a_bad_post_gives_enomem(void **state)
{
	struct pair *pair = opened(state, IBV_QPT_RC);
	struct card card = end_card(&pair->b);

	end_connect(&pair->a, &card, IBV_QPS_RTR);
	assert_int_equal(post_pieces(pair, IBV_WR_RDMA_WRITE, 1, 8, 0), ENOMEM);
	pair_connect(pair);
	assert_int_equal(post_pieces(pair, IBV_WR_RDMA_WRITE, 3, 1, 0), ENOMEM);
	assert_int_equal(post_pieces(pair, IBV_WR_RDMA_WRITE, 3, 1, IBV_SEND_INLINE), ENOMEM);
	assert_int_equal(post_pieces(pair, IBV_WR_RDMA_WRITE, 1, 61, IBV_SEND_INLINE), ENOMEM);
	assert_int_equal(post_pieces(pair, IBV_WR_RDMA_WRITE, 2, 30, IBV_SEND_INLINE), 0);
	expect_completion(pair->a.send_cq, 1, IBV_WC_SUCCESS);
}

static void an_atomic_takes_8_bytes_whatever_its_length(void **state)
{
	struct pair *pair = joined(state);
	const uint64_t *fetched = (uint64_t *)pair->a.buffer;

	for (uint32_t length = 4, round = 0; length <= 64; length *= 4, round++) {
		memset(pair->a.buffer, 0xff, 2 * sizeof(*fetched));
		post_simple(pair, IBV_WR_ATOMIC_FETCH_AND_ADD, length, 1);
		assert_int_equal(expect_completion(pair->a.send_cq, 1, IBV_WC_SUCCESS).byte_len, 8);
		assert_true(fetched[0] == round && fetched[1] == UINT64_MAX);
	}
}

static void retry_counts_are_cut_to_three_bits(void **state)
{
	struct pair *pair = opened(state, IBV_QPT_RC);
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	pair->a.attr.retry_cnt = 10;
	pair->a.attr.rnr_retry = 8;
	pair_connect(pair);
	assert_int_equal(ibv_query_qp(pair->a.qp, &attr, TO_RTS, &init), 0);
	assert_true(attr.retry_cnt == 2 && attr.rnr_retry == 0);
}

/* `left` is the byte that each undefined field must be made of. */
static void expect_undefined_fields(struct pair *pair, uint8_t left)
{
	uint32_t word = left * 0x01010101U;
	struct ibv_wc wc;

	post_receive(&pair->b, 1, 0, 64);
	post_receive(&pair->b, 2, 0, 64);
	post_simple(pair, IBV_WR_SEND, 40, 3);
	wc = poll_into_stale(pair->a.send_cq);
	assert_true(wc.wr_id == 3 && !wc.status && wc.opcode == IBV_WC_SEND && wc.byte_len == word);
	wc = poll_into_stale(pair->b.recv_cq);
	assert_true(wc.opcode == IBV_WC_RECV && wc.byte_len == 40 && wc.imm_data == word);
	post_simple(pair, IBV_WR_RDMA_READ, 24, 4);
	assert_int_equal(poll_into_stale(pair->a.send_cq).byte_len, 24);
	assert_int_equal(move_to(pair->b.qp, IBV_QPS_ERR), 0);
	wc = poll_into_stale(pair->b.recv_cq);
	assert_true(wc.wr_id == 2 && wc.status == IBV_WC_WR_FLUSH_ERR);
	assert_true(wc.qp_num == pair->b.qp->qp_num && wc.opcode == word && wc.byte_len == word);
}

static void undefined_fields_are_left_alone(void **state)
{
	expect_undefined_fields(joined(state), STALE);
}

static void undefined_fields_are_poisoned(void **state)
{
	expect_undefined_fields(joined(state), 0x5a);
}

static void one_poll_takes_as_many_as_it_is_asked_for(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_RC);
	struct ibv_wc wc[50];

	for (int i = 0; i < 60; i++)
		post_simple(pair, IBV_WR_RDMA_WRITE, 8, i);
	await_adapter();
	assert_int_equal(ibv_poll_cq(pair->a.send_cq, 50, wc), 50);
	assert_true(wc[31].wr_id == 31 && wc[32].wr_id == 32 && wc[49].wr_id == 49);
	assert_int_equal(ibv_poll_cq(pair->a.send_cq, 50, wc), 10);
}

static void expect_vendor_error(struct pair *pair, enum ibv_wc_status status, uint32_t number)
{
	assert_int_equal(expect_completion(pair->a.send_cq, 1, status).vendor_err, number);
	post_simple(pair, IBV_WR_SEND, 8, 2);
	assert_int_equal(expect_completion(pair->a.send_cq, 2, IBV_WC_WR_FLUSH_ERR).vendor_err,
			 0xf5);
	end_close(&pair->a);
	end_close(&pair->b);
}

static void vendor_errors(void **state)
{
	struct pair *pair = joined(state);

	post_simple(pair, IBV_WR_SEND, 8, 1);
	expect_vendor_error(pair, IBV_WC_RNR_RETRY_EXC_ERR, 0x87);
	post_receive(&joined(state)->b, 1, 0, 4);
	post_simple(pair, IBV_WR_SEND, 8, 1);
	expect_vendor_error(pair, IBV_WC_REM_INV_REQ_ERR, 0x8a);
	joined(state)->b.mr->rkey = BAD_KEY;
	post_simple(pair, IBV_WR_RDMA_WRITE, 8, 1);
	expect_vendor_error(pair, IBV_WC_REM_ACCESS_ERR, 0x88);
	opened(state, IBV_QPT_RC)->a.attr.retry_cnt = 0;
	pair_connect(pair);
	assert_int_equal(move_to(pair->b.qp, IBV_QPS_ERR), 0);
	post_simple(pair, IBV_WR_RDMA_WRITE, 8, 1);
	expect_vendor_error(pair, IBV_WC_RETRY_EXC_ERR, 0x81);
}

/* 0, or the errno. */
static int try_region(const struct end *end, void *address, size_t length, uint64_t iova,
		      int access)
{
	struct ibv_mr *mr = ibv_reg_mr_iova(end->pd, address, length, iova, access);

	return mr ? ibv_dereg_mr(mr) : errno;
}

static void regions_need_pages_at_the_iovas_offset(void **state)
{
	const struct end *end = &opened(state, IBV_QPT_RC)->a;

	assert_int_equal(try_region(end, end->buffer + 16, 64, 0, ALL_ACCESS), EINVAL);
	assert_int_equal(try_region(end, end->buffer + 16, 64, 16, ALL_ACCESS), 0);
	assert_int_equal(try_region(end, NULL, 0, 0, ALL_ACCESS), EINVAL);
}

/* Takes over the descriptor. */
static int try_file(const struct end *end, int fd, int flags, int access)
{
	size_t size = getpagesize();
	void *memory;
	int result;

	assert_int_equal(ftruncate(fd, (off_t)size), 0);
	memory = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, fd, 0);
	result = try_region(end, memory, size, (uintptr_t)memory, access);
	munmap(memory, size);
	close(fd);
	return result;
}

static int temporary_file(const char *directory)
{
	return open(directory, O_TMPFILE | O_RDWR, 0600);
}

static void a_file_on_disk_is_not_pinned_for_writing(void **state)
{
	const struct end *end = &opened(state, IBV_QPT_RC)->a;
	struct statfs disk;

	assert_true(!statfs("/var/tmp", &disk) && disk.f_type != TMPFS_MAGIC);
	assert_int_equal(try_file(end, temporary_file("/var/tmp"), MAP_SHARED, ALL_ACCESS), EFAULT);
	assert_int_equal(try_file(end, temporary_file("/var/tmp"), MAP_PRIVATE, ALL_ACCESS), 0);
	assert_int_equal(
		try_file(end, temporary_file("/var/tmp"), MAP_SHARED, IBV_ACCESS_REMOTE_READ), 0);
	assert_int_equal(try_file(end, temporary_file("/dev/shm"), MAP_SHARED, ALL_ACCESS), 0);
	assert_int_equal(try_file(end, memfd_create("pages", 0), MAP_SHARED, ALL_ACCESS), 0);
}

static void a_send_queue_is_a_number_of_bytes(void **state)
{
	const struct end *end = &opened(state, IBV_QPT_RC)->a;
	struct ibv_qp_cap cap = { 100, 1, 1, 1, 100 };

	assert_true(is_possible(end, IBV_QPT_RC, (struct ibv_qp_cap){ 8192, 1, 1, 1 }));
	assert_false(is_possible(end, IBV_QPT_RC, (struct ibv_qp_cap){ 8193, 1, 1, 1 }));
	assert_true(is_possible(end, IBV_QPT_RC, (struct ibv_qp_cap){ 1, 1, 1, 1, 828 }));
	assert_false(is_possible(end, IBV_QPT_RC, (struct ibv_qp_cap){ 1, 1, 1, 1, 829 }));
	assert_true(is_possible(end, IBV_QPT_UD, (struct ibv_qp_cap){ 1, 1, 1, 1, 956 }));
	assert_false(is_possible(end, IBV_QPT_UD, (struct ibv_qp_cap){ 1, 1, 1, 1, 957 }));
	/* Requests of 320 bytes, in a queue of 32 KiB. */
	assert_int_equal(ibv_destroy_qp(create_qp(end, IBV_QPT_RC, &cap)), 0);
	assert_true(cap.max_send_wr == 102 && cap.max_inline_data == 124);
}

static int try_id(struct rdma_event_channel *channel)
{
	struct rdma_cm_id *id;

	return rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) ? errno : rdma_destroy_id(id);
}

static void rdma_cm_refuses_a_forked_child(void **state)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	pid_t child = fork();

	if (!child)
		_exit(try_id(channel) != EACCES || try_id(rdma_create_event_channel()));
	expect_exit(child);
	assert_int_equal(try_id(channel), 0);
	rdma_destroy_event_channel(channel);
}

/* With no privilege, the way to become another user is to enter a user namespace. */
static bool become_another_user(void)
{
	uid_t user = geteuid();
	int map = unshare(CLONE_NEWUSER) ? -1 : open("/proc/self/uid_map", O_WRONLY);

	return dprintf(map, "%u %u 1", user + 1, user) > 0;
}

static void rdma_cm_refuses_a_process_that_has_changed_its_user(void **state)
{
#ifdef __SANITIZE_THREAD__
	skip(); /* it starts a thread in each process, which then cannot enter a user namespace */
#endif
	pid_t child = fork();

	if (!child) {
		struct rdma_event_channel *channel = rdma_create_event_channel();

		_exit(try_id(channel) || !become_another_user() || try_id(channel) != EACCES);
	}
	expect_exit(child);
}

static void an_old_entry_raises_no_event(void **state)
{
	struct pair *pair = joined(state);

	/* Where there is such an event, it comes within 2 ms unless the machine is busy. */
	assert_false(arms_with_an_event(pair, 50));
	post_receive(&pair->b, 3, 0, 8);
	post_simple(pair, IBV_WR_SEND, 8, 4);
	assert_true(is_readable(pair->b.channel->fd, -1));
}

static void queues_hold_just_what_was_asked_for(void **state)
{
	struct pair *pair = joined(state);
	struct ibv_cq *cq = ibv_create_cq(pair->a.context, 5, NULL, NULL, 0);

	assert_int_equal(cq->cqe, 5);
	assert_int_equal(ibv_destroy_cq(cq), 0);
	assert_int_equal(post_pieces(pair, IBV_WR_RDMA_WRITE, 1, 17, IBV_SEND_INLINE), ENOMEM);
	for (int lap = 0; lap < 4; lap++) {
		for (int i = 0; i < 5; i++) {
			post_receive(&pair->b, i, (size_t)i * 8, 8);
			memset(pair->a.buffer, 5 * lap + i + 1, 8);
			assert_int_equal(post_pieces(pair, IBV_WR_SEND, 1, 8, IBV_SEND_INLINE), 0);
		}
		assert_int_equal(post_receive_sge(&pair->b, 9, (struct ibv_sge){ 0 }), ENOMEM);
		assert_int_equal(post_pieces(pair, IBV_WR_SEND, 1, 8, 0), ENOMEM);
		for (int i = 0; i < 5; i++) {
			expect_completion(pair->a.send_cq, 1, IBV_WC_SUCCESS);
			expect_completion(pair->b.recv_cq, i, IBV_WC_SUCCESS);
			assert_int_equal(pair->b.buffer[(size_t)i * 8], 5 * lap + i + 1);
		}
	}
}

static void an_atomic_write_needs_no_inline_data(void **state)
{
	struct pair *pair = opened(state, IBV_QPT_RC);
	uint64_t word = 0x1122334455667788;
	struct ibv_qp_init_attr_ex attr = {
		.send_cq = pair->a.send_cq,
		.recv_cq = pair->a.recv_cq,
		.cap = { 1, 1, 1, 1, 0 },
		.qp_type = IBV_QPT_RC,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = pair->a.pd,
		.send_ops_flags = IBV_QP_EX_WITH_ATOMIC_WRITE,
	};

	assert_int_equal(ibv_destroy_qp(pair->a.qp), 0);
	pair->a.qp = ibv_create_qp_ex(pair->a.context, &attr);
	assert_int_equal(attr.cap.max_inline_data, 0);
	pair_connect(pair);

	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(pair->a.qp);

	ibv_wr_start(qp);
	qp->wr_id = 1;
	qp->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_atomic_write(qp, pair->b.mr->rkey, (uintptr_t)pair->b.buffer, &word);
	assert_int_equal(ibv_wr_complete(qp), 0);
	expect_completion(pair->a.send_cq, 1, IBV_WC_SUCCESS);
	assert_memory_equal(pair->b.buffer, &word, sizeof(word));
}

static struct ibv_device_attr_ex attributes(const struct end *end)
{
	struct ibv_device_attr_ex device;

	assert_int_equal(ibv_query_device_ex(end->context, NULL, &device), 0);
	return device;
}

static void sizes_are_as_reported(void **state)
{
	struct pair *pair = joined(state);
	const struct end *end = &pair->a;
	struct ibv_device_attr device = attributes(end).orig_attr;
	struct ibv_qp_cap most = { device.max_qp_wr, device.max_qp_wr, device.max_sge,
				   device.max_sge };
	struct ibv_cq *cq = ibv_create_cq(end->context, device.max_cqe, NULL, NULL,
					  end->context->num_comp_vectors - 1);

	assert_true(is_possible(end, IBV_QPT_RC, most));
	for (size_t field = 0; field < 4; field++) {
		struct ibv_qp_cap cap = most;

		((uint32_t *)&cap)[field]++;
		assert_false(is_possible(end, IBV_QPT_RC, cap));
	}
	assert_true(cq && cq->cqe == device.max_cqe && !ibv_destroy_cq(cq));
	assert_true(!ibv_create_cq(end->context, device.max_cqe + 1, NULL, NULL, 0) &&
		    errno == EINVAL);
	assert_true(!ibv_create_cq(end->context, 1, NULL, NULL, end->context->num_comp_vectors) &&
		    errno == EINVAL);
	assert_int_equal(try_region(end, NULL, device.max_mr_size + 1, 0, IBV_ACCESS_ON_DEMAND),
			 EINVAL);
	assert_int_equal(post_pieces(pair, IBV_WR_RDMA_READ, 2, 8, 0),
			 device.max_sge_rd < 2 ? EINVAL : 0);
}

static void a_message_is_no_longer_than_reported(void **state)
{
	struct pair *pair = joined(state);
	struct ibv_port_attr port;

	assert_int_equal(ibv_query_port(pair->a.context, 1, &port), 0);
	post_simple(pair, IBV_WR_RDMA_WRITE, port.max_msg_sz + 1, 1);
	expect_completion(pair->a.send_cq, 1, IBV_WC_LOC_LEN_ERR);
}

/* `error` is that of trying the feature. */
static void expect_feature(bool reported, int error)
{
	assert_int_equal(error, reported ? 0 : EOPNOTSUPP);
}

static void a_feature_works_only_if_it_is_reported(void **state)
{
	struct pair *pair = joined(state);
	const struct end *end = &pair->a;
	struct ibv_device_attr_ex device = attributes(end);
	unsigned int flags = device.orig_attr.device_cap_flags;
	struct ibv_xrcd_init_attr domain = { IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1,
					     O_CREAT };
	struct ibv_cq_init_attr_ex stamped = { 1, .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP };
	struct ibv_srq *srq =
		ibv_create_srq(end->pd, &(struct ibv_srq_init_attr){ .attr = { 1, 1 } });
	struct ibv_xrcd *xrcd;
	struct ibv_cq_ex *cq;
	struct ibv_mw *mw;
	struct ibv_dm *dm;

	if (srq)
		assert_int_equal(ibv_modify_srq(srq, &(struct ibv_srq_attr){ 8 }, IBV_SRQ_MAX_WR),
				 flags & IBV_DEVICE_SRQ_RESIZE ? 0 : EINVAL);
	expect_feature(device.orig_attr.max_srq, srq ? ibv_destroy_srq(srq) : errno);
	mw = ibv_alloc_mw(end->pd, IBV_MW_TYPE_1);
	expect_feature(device.orig_attr.max_mw, mw ? ibv_dealloc_mw(mw) : errno);
	xrcd = ibv_open_xrcd(end->context, &domain);
	expect_feature(flags & IBV_DEVICE_XRC, xrcd ? ibv_close_xrcd(xrcd) : errno);
	dm = ibv_alloc_dm(end->context, &(struct ibv_alloc_dm_attr){ 64 });
	expect_feature(device.max_dm_size, dm ? ibv_free_dm(dm) : errno);
	cq = ibv_create_cq_ex(end->context, &stamped);
	expect_feature(device.completion_timestamp_mask,
		       cq ? ibv_destroy_cq(ibv_cq_ex_to_cq(cq)) : errno);
	expect_feature(
		device.odp_caps.general_caps & IBV_ODP_SUPPORT,
		try_region(end, end->buffer, 8, (uintptr_t)end->buffer, IBV_ACCESS_ON_DEMAND));
	expect_feature(device.orig_attr.atomic_cap != IBV_ATOMIC_NONE,
		       post_pieces(pair, IBV_WR_ATOMIC_FETCH_AND_ADD, 1, 8, 0));
}

int main(int count, char **arguments)
{
	const struct CMUnitTest connectx[] = {
		PAIR_TEST(an_old_entry_raises_an_event),
		PAIR_TEST(a_bad_post_gives_enomem),
		PAIR_TEST(an_atomic_takes_8_bytes_whatever_its_length),
		PAIR_TEST(retry_counts_are_cut_to_three_bits),
		PAIR_TEST(undefined_fields_are_left_alone),
		PAIR_TEST(one_poll_takes_as_many_as_it_is_asked_for),
		PAIR_TEST(vendor_errors),
		PAIR_TEST(regions_need_pages_at_the_iovas_offset),
		PAIR_TEST(a_file_on_disk_is_not_pinned_for_writing),
		PAIR_TEST(a_send_queue_is_a_number_of_bytes),
		PAIR_TEST(a_message_is_no_longer_than_reported),
		PAIR_TEST(a_feature_works_only_if_it_is_reported),
		cmocka_unit_test(rdma_cm_refuses_a_forked_child),
		cmocka_unit_test(rdma_cm_refuses_a_process_that_has_changed_its_user),
	};
	const struct CMUnitTest strict[] = {
		PAIR_TEST(an_old_entry_raises_no_event),
		PAIR_TEST(undefined_fields_are_poisoned),
		PAIR_TEST(queues_hold_just_what_was_asked_for),
		PAIR_TEST(an_atomic_write_needs_no_inline_data),
		PAIR_TEST(regions_need_pages_at_the_iovas_offset),
	};
	const struct CMUnitTest reported[] = {
		PAIR_TEST(sizes_are_as_reported),
		PAIR_TEST(a_message_is_no_longer_than_reported),
		PAIR_TEST(a_feature_works_only_if_it_is_reported),
	};
	const char *group = count > 1 ? arguments[1] : "";

	if (!strcmp(group, "connectx"))
		return cmocka_run_group_tests(connectx, NULL, NULL);
	if (!strcmp(group, "strict"))
		return cmocka_run_group_tests(strict, NULL, NULL);
	return strcmp(group, "reported") ? 2 : cmocka_run_group_tests(reported, NULL, NULL);
}
