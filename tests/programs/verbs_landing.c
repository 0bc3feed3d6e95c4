/*
 * A SEND that has completed is in the receiver's memory, whether or not the receiver has polled.
 * Each test first sends a stream, since only then does the shortcut leave payloads in the CQ.
 */
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "ipc/cq.h"
#include "support/rig.h"

enum {
	STREAM = 80,
	MESSAGE = 64,		      /* where in a's buffer the SEND under test comes from */
	LATER = 128,		      /* and a later request */
	SINK = 3 << 20,		      /* where a's READs and atomics put their results */
	ELSEWHERE = 3 << 20,	      /* where in b's buffer the stream goes */
	LONG = CQ_MAX_PAYLOAD + 4096, /* too long to wait in a CQ */
};

static const struct variant {
	uint32_t length;
	bool srq;
} variants[] = { { 16 }, { 1000 }, { 16, true }, { 1000, true } };

static void perform(struct pair *pair, enum ibv_wr_opcode opcode, size_t offset, uint32_t length)
{
	struct card card = { .qpn = pair->b.qp->qp_num,
			     .rkey = pair->b.mr->rkey,
			     .address = (uintptr_t)pair->b.buffer };
	struct request request;

	request_init(&request, &pair->a, &card, opcode, length);
	request.sge.addr += offset;
	assert_int_equal(post(pair->a.qp, &request.wr), 0);
	expect_completion(pair->a.send_cq, 1, IBV_WC_SUCCESS);
}

/* Leaves a message for the start of b's buffer acknowledged, and not polled. */
static void send_after_a_stream(struct pair *pair, uint32_t length)
{
	for (int i = 0; i < STREAM; i++) {
		post_receive(&pair->b, i, ELSEWHERE, length);
		perform(pair, IBV_WR_SEND, 0, length);
		expect_completion(pair->b.recv_cq, i, IBV_WC_SUCCESS);
	}
	post_receive(&pair->b, 1, 0, length);
	perform(pair, IBV_WR_SEND, MESSAGE, length);
}

static void on_each_variant(void **state, void (*check)(struct pair *pair, uint32_t length))
{
	struct pair *pair = *state;

	for (size_t i = 0; i < sizeof(variants) / sizeof(*variants); i++) {
		pair_open(pair, IBV_QPT_RC);
		if (variants[i].srq)
			end_add_srq(&pair->b, 8);
		pair_connect(pair);
		send_after_a_stream(pair, variants[i].length);
		check(pair, variants[i].length);
		end_close(&pair->a);
		end_close(&pair->b);
	}
}

/* Defines a test that is given the pair just after send_after_a_stream(). */
#define AFTER_A_SEND(name)                                                                         \
	static void check_##name(struct pair *pair, uint32_t length);                              \
	static void name(void **state)                                                             \
	{                                                                                          \
		on_each_variant(state, check_##name);                                              \
	}                                                                                          \
	static void check_##name(struct pair *pair, uint32_t length)

static void expect_message(const struct pair *pair, size_t from, size_t length)
{
	assert_memory_equal(pair->b.buffer + from, pair->a.buffer + MESSAGE + from, length - from);
}

AFTER_A_SEND(a_later_write_stays)
{
	perform(pair, IBV_WR_RDMA_WRITE, LATER, 8);
	expect_completion(pair->b.recv_cq, 1, IBV_WC_SUCCESS);
	assert_memory_equal(pair->b.buffer, pair->a.buffer + LATER, 8);
	expect_message(pair, 8, length);
}

AFTER_A_SEND(a_later_longer_send_stays)
{
	post_receive(&pair->b, 2, 0, LONG);
	perform(pair, IBV_WR_SEND, LATER, LONG);
	expect_completion(pair->b.recv_cq, 1, IBV_WC_SUCCESS);
	expect_completion(pair->b.recv_cq, 2, IBV_WC_SUCCESS);
	assert_memory_equal(pair->b.buffer, pair->a.buffer + LATER, LONG);
}

AFTER_A_SEND(a_read_sees_it)
{
	perform(pair, IBV_WR_RDMA_READ, SINK, length);
	assert_memory_equal(pair->a.buffer + SINK, pair->a.buffer + MESSAGE, length);
}

AFTER_A_SEND(an_atomic_sees_it_and_its_sum_stays)
{
	uint64_t sent = *(uint64_t *)(pair->a.buffer + MESSAGE);

	perform(pair, IBV_WR_ATOMIC_FETCH_AND_ADD, SINK, 8);
	assert_int_equal(*(uint64_t *)(pair->a.buffer + SINK), sent);
	expect_completion(pair->b.recv_cq, 1, IBV_WC_SUCCESS);
	assert_int_equal(*(uint64_t *)pair->b.buffer, sent + 1);
}

/* Only the engine fills a receive whose addresses are translated. */
AFTER_A_SEND(a_later_send_through_the_engine_stays)
{
	struct ibv_mr *mr = ibv_reg_mr_iova(pair->b.pd, pair->b.buffer, 8, 4096, ALL_ACCESS);

	expect_completion(pair->b.recv_cq, 1, IBV_WC_SUCCESS);
	send_after_a_stream(pair, length);
	assert_int_equal(post_receive_sge(&pair->b, 2, (struct ibv_sge){ 4096, 8, mr->lkey }), 0);
	perform(pair, IBV_WR_SEND, LATER, 8);
	expect_completion(pair->b.recv_cq, 1, IBV_WC_SUCCESS);
	expect_completion(pair->b.recv_cq, 2, IBV_WC_SUCCESS);
	assert_memory_equal(pair->b.buffer, pair->a.buffer + LATER, 8);
	assert_int_equal(ibv_dereg_mr(mr), 0);
}

AFTER_A_SEND(it_lands_though_nobody_polls)
{
	for (uint64_t start = now_ns();
	     memcmp(pair->b.buffer, pair->a.buffer + MESSAGE, length) != 0; usleep(100))
		assert_true(now_ns() - start < 50 * UINT64_C(1000000000));
	memset(pair->b.buffer, 0, length);
	expect_completion(pair->b.recv_cq, 1, IBV_WC_SUCCESS);
	assert_true(all_zero(pair->b.buffer, length));
}

AFTER_A_SEND(it_has_landed_when_its_qp_is_destroyed)
{
	assert_int_equal(ibv_destroy_qp(pair->b.qp), 0);
	pair->b.qp = NULL;
	expect_message(pair, 0, length);
}

AFTER_A_SEND(it_has_landed_when_its_qp_is_reset)
{
	assert_int_equal(move_to(pair->b.qp, IBV_QPS_RESET), 0);
	expect_message(pair, 0, length);
}

AFTER_A_SEND(it_has_landed_when_its_qp_is_in_error)
{
	assert_int_equal(move_to(pair->b.qp, IBV_QPS_ERR), 0);
	expect_message(pair, 0, length);
}

AFTER_A_SEND(it_has_landed_when_its_region_has_gone)
{
	assert_int_equal(ibv_dereg_mr(pair->b.mr), 0);
	pair->b.mr = NULL;
	expect_message(pair, 0, length);
	assert_int_equal(mprotect(pair->b.buffer, BUFFER_SIZE, PROT_NONE), 0);
	expect_completion(pair->b.recv_cq, 1, IBV_WC_SUCCESS);
}

AFTER_A_SEND(it_outlasts_a_resize)
{
	assert_int_equal(ibv_resize_cq(pair->b.recv_cq, 2000), 0);
	expect_completion(pair->b.recv_cq, 1, IBV_WC_SUCCESS);
	expect_message(pair, 0, length);
}

/* Others can see such memory, and it outlasts the receiver. */
AFTER_A_SEND(a_shared_mapping_is_filled_before_the_sender_completes)
{
	uint8_t *shared =
		mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	struct ibv_mr *mr = ibv_reg_mr(pair->b.pd, shared, 4096, ALL_ACCESS);
	struct ibv_sge sge = { (uintptr_t)shared, length, mr->lkey };

	expect_completion(pair->b.recv_cq, 1, IBV_WC_SUCCESS);
	for (size_t i = 0; i < 2 * (size_t)STREAM; i++) {
		assert_int_equal(post_receive_sge(&pair->b, i, sge), 0);
		perform(pair, IBV_WR_SEND, i, length);
		assert_memory_equal(shared, pair->a.buffer + i, length);
		expect_completion(pair->b.recv_cq, i, IBV_WC_SUCCESS);
	}
	assert_false(ibv_dereg_mr(mr) || munmap(shared, 4096));
}

static struct pair *volatile stalled_pair;

static void write_add_and_read(struct pair *pair, bool copy_goes_on)
{
	perform(pair, IBV_WR_RDMA_WRITE, LATER, 8);
	perform(pair, IBV_WR_ATOMIC_FETCH_AND_ADD, SINK, 8);
	if (copy_goes_on)
		memcpy(pair->b.buffer, pair->a.buffer + MESSAGE, 8);
	perform(pair, IBV_WR_RDMA_READ, SINK, 16);
}

/* The receiver's poll is held up in the middle of its copy, which may go on at any moment. */
static void act_during_the_copy(int signal)
{
	struct pair *pair = stalled_pair;

	stalled_pair = NULL;
	assert_int_equal(mprotect(pair->b.buffer, 4096, PROT_READ | PROT_WRITE), 0);
	write_add_and_read(pair, true);
}

/* A write to the protected buffer raises the signal. If none comes, the payload had landed. */
AFTER_A_SEND(a_poll_that_is_held_up_undoes_nothing)
{
	uint64_t sum = *(uint64_t *)(pair->a.buffer + LATER) + 1;
	struct sigaction old;

	sigaction(SIGSEGV, &(struct sigaction){ .sa_handler = act_during_the_copy }, &old);
	stalled_pair = pair;
	for (int i = 0; i < 20 && stalled_pair; i++) {
		if (i)
			send_after_a_stream(pair, length);
		assert_int_equal(mprotect(pair->b.buffer, 4096, PROT_READ), 0);
		expect_completion(pair->b.recv_cq, 1, IBV_WC_SUCCESS);
		assert_int_equal(mprotect(pair->b.buffer, 4096, PROT_READ | PROT_WRITE), 0);
	}
	sigaction(SIGSEGV, &old, NULL);
	if (stalled_pair)
		write_add_and_read(pair, false);
	assert_int_equal(*(uint64_t *)pair->b.buffer, sum);
	expect_message(pair, 8, length);
	assert_int_equal(*(uint64_t *)(pair->a.buffer + SINK), sum);
	assert_memory_equal(pair->a.buffer + SINK + 8, pair->a.buffer + MESSAGE + 8, 8);
}

/* Of the long SENDs: how many there are, how many receives, and how far apart those lie. */
enum {
	LONG_SENDS = 200,
	LONG_RECEIVES = 8,
	LONG_ROOM = LONG + 1,
};

/* From a few KiB up to LONG, and seldom a multiple of anything. */
static uint32_t length_of(uint64_t number)
{
	uint32_t halvings = number / 8 % 11;

	return (LONG - next_random(&number) % (LONG / 2)) >> halvings;
}

static void *send_long_ones(void *argument)
{
	for (int i = 0; i < LONG_SENDS; i++)
		perform(argument, IBV_WR_SEND, i, length_of(i));
	return NULL;
}

/* The sender refills the byte ring while the receiver copies, and tries each kind of store. */
static void a_stream_of_long_sends_arrives_whole(void **state)
{
	static uint8_t rooms[LONG_RECEIVES][LONG_ROOM];
	struct pair *pair = *state;
	struct ibv_wc wcs[LONG_RECEIVES];
	int posted = 0, received = 0;
	uint64_t seed = 1;
	struct ibv_mr *mr;
	pthread_t sender;

	pair_open(pair, IBV_QPT_RC);
	pair->a.attr.rnr_retry = 7;
	pair_connect(pair);
	for (int i = 0; i < LONG + LONG_SENDS; i++)
		pair->a.buffer[i] = next_random(&seed);
	mr = ibv_reg_mr(pair->b.pd, rooms, sizeof(rooms), IBV_ACCESS_LOCAL_WRITE);
	pthread_create(&sender, NULL, send_long_ones, pair);
	while (received < LONG_SENDS) {
		for (; posted < received + LONG_RECEIVES; posted++) {
			uint8_t *room = rooms[posted % LONG_RECEIVES];
			struct ibv_sge sge = { (uintptr_t)room, LONG, mr->lkey };

			room[length_of(posted)] = 0x5a;
			assert_int_equal(post_receive_sge(&pair->b, posted, sge), 0);
		}
		wcs[0] = wait_completion(pair->b.recv_cq);
		for (int count = 1 + ibv_poll_cq(pair->b.recv_cq, LONG_RECEIVES - 1, wcs + 1),
			 i = 0;
		     i < count; i++, received++) {
			const uint8_t *room = rooms[received % LONG_RECEIVES];

			assert_int_equal(wcs[i].byte_len, length_of(received));
			assert_false(memcmp(room, pair->a.buffer + received, wcs[i].byte_len));
			assert_int_equal(room[wcs[i].byte_len], 0x5a);
		}
	}
	pthread_join(sender, NULL);
	assert_int_equal(ibv_dereg_mr(mr), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		PAIR_TEST(a_stream_of_long_sends_arrives_whole),
		PAIR_TEST(a_later_write_stays),
		PAIR_TEST(a_later_longer_send_stays),
		PAIR_TEST(a_read_sees_it),
		PAIR_TEST(an_atomic_sees_it_and_its_sum_stays),
		PAIR_TEST(a_later_send_through_the_engine_stays),
		PAIR_TEST(it_lands_though_nobody_polls),
		PAIR_TEST(it_has_landed_when_its_qp_is_destroyed),
		PAIR_TEST(it_has_landed_when_its_qp_is_reset),
		PAIR_TEST(it_has_landed_when_its_qp_is_in_error),
		PAIR_TEST(it_has_landed_when_its_region_has_gone),
		PAIR_TEST(it_outlasts_a_resize),
		PAIR_TEST(a_shared_mapping_is_filled_before_the_sender_completes),
		PAIR_TEST(a_poll_that_is_held_up_undoes_nothing),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
