/* Regions that the library registers by itself behave as those that the daemon has made. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "support/rig.h"

static struct ibv_mr *region(struct end *end)
{
	return ibv_reg_mr(end->pd, end->buffer, 4096, ALL_ACCESS);
}

/* A context that keeps deregistering is given a lease. */
static struct pair *lease(struct pair *pair)
{
	for (int i = 0; i < 20; i++)
		assert_false(ibv_dereg_mr(region(&pair->a)) || ibv_dereg_mr(region(&pair->b)));
	return pair;
}

static struct pair *with_leases(void **state)
{
	return lease(connected(state, IBV_QPT_RC));
}

static void write_to(struct pair *pair, uint32_t rkey, enum ibv_wc_status status)
{
	struct card card = { .rkey = rkey, .address = (uintptr_t)pair->b.buffer };
	struct request request;

	memset(pair->b.buffer, 0, 64);
	request_init(&request, &pair->a, &card, IBV_WR_RDMA_WRITE, 64);
	assert_int_equal(post(pair->a.qp, &request.wr), 0);
	expect_completion(pair->a.send_cq, 1, status);
	assert_int_equal(all_zero(pair->b.buffer, 64), status != IBV_WC_SUCCESS);
}

static void a_key_serves_until_it_is_deregistered(void **state)
{
	struct pair *pair = with_leases(state);
	uint32_t key = 0;

	for (int i = 0; i < 200; i++) {
		struct ibv_mr *mr = region(&pair->b);

		key = mr->rkey;
		write_to(pair, key, IBV_WC_SUCCESS);
		assert_int_equal(ibv_dereg_mr(mr), 0);
	}
	write_to(pair, key, IBV_WC_REM_ACCESS_ERR);
}

static void a_receive_does_not_outlast_its_region(void **state)
{
	struct pair *pair = with_leases(state);
	struct ibv_mr *mr = region(&pair->b);

	assert_false(post_receive_sge(&pair->b, 5,
				      (struct ibv_sge){ (uintptr_t)mr->addr, 64, mr->lkey }));
	assert_int_equal(ibv_dereg_mr(mr), 0);
	post_simple(pair, IBV_WR_SEND, 8, 1);
	expect_completion(pair->b.recv_cq, 5, IBV_WC_LOC_PROT_ERR);
	assert_true(all_zero(pair->b.buffer, 64));
}

/* An adapter would have sent it long before the call took effect. */
static void a_request_that_is_posted_goes_first(void **state)
{
	struct pair *pair = with_leases(state);
	struct card card = end_card(&pair->b);
	struct request request;

	for (int i = 0; i < 100; i++) {
		struct ibv_mr *mr = region(&pair->a);

		request_init(&request, &pair->a, &card, IBV_WR_RDMA_WRITE, 64);
		request.sge.lkey = mr->lkey;
		assert_false(post(pair->a.qp, &request.wr) || ibv_dereg_mr(mr));
		expect_completion(pair->a.send_cq, 1, IBV_WC_SUCCESS);
	}
}

static void a_region_keeps_its_pd_busy(void **state)
{
	struct pair *pair = with_leases(state);
	struct ibv_pd *pd = ibv_alloc_pd(pair->b.context);
	struct ibv_mr *mr = ibv_reg_mr(pd, pair->b.buffer, 4096, ALL_ACCESS);

	assert_int_equal(ibv_dealloc_pd(pd), EBUSY);
	write_to(pair, mr->rkey, IBV_WC_REM_ACCESS_ERR);
	assert_false(ibv_dereg_mr(mr) || ibv_dealloc_pd(pd));
}

static void a_window_keeps_its_region_busy(void **state)
{
	struct pair *pair = with_leases(state);
	struct ibv_mr *mr = region(&pair->b);
	struct ibv_mw *window = ibv_alloc_mw(pair->b.pd, IBV_MW_TYPE_1);
	struct ibv_mw_bind bind = { 7, IBV_SEND_SIGNALED, { mr, (uintptr_t)mr->addr, 64, REMOTE } };

	assert_int_equal(ibv_bind_mw(pair->b.qp, window, &bind), 0);
	expect_completion(pair->b.send_cq, 7, IBV_WC_SUCCESS);
	await_adapter();
	assert_int_equal(ibv_dereg_mr(mr), EBUSY);
	write_to(pair, window->rkey, IBV_WC_SUCCESS);
	assert_false(ibv_dealloc_mw(window) || ibv_dereg_mr(mr));
}

static void a_region_can_be_registered_anew(void **state)
{
	struct pair *pair = with_leases(state);
	struct ibv_mr *mr = region(&pair->b);

	assert_int_equal(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, 0), 0);
	write_to(pair, mr->rkey, IBV_WC_REM_ACCESS_ERR);
	assert_int_equal(ibv_dereg_mr(mr), 0);
	assert_true(!ibv_reg_mr(pair->b.pd, pair->b.buffer, 8, REMOTE) && errno == EINVAL);
	assert_true(!ibv_reg_mr(pair->b.pd, (void *)4096, 8, 0) && errno == EFAULT);
}

/* The other context's lease must give way, and its region must count. */
static void the_limit_is_exact(void **state)
{
	struct pair *pair = *state;
	struct ibv_mr *other, **regions;
	struct ibv_device_attr attr;
	int count = 0;

	end_open(&pair->a);
	end_open(&pair->b);
	other = region(&lease(pair)->b);
	assert_int_equal(ibv_query_device(pair->a.context, &attr), 0);
	regions = calloc(attr.max_mr, sizeof(void *));
	while (count < attr.max_mr && (regions[count] = region(&pair->a)))
		count++;
	assert_true(count == attr.max_mr - 3 && errno == ENOMEM && !region(&pair->b));
	while (count)
		assert_int_equal(ibv_dereg_mr(regions[--count]), 0);
	assert_int_equal(ibv_dereg_mr(other), 0);
	free(regions);
}

/* Says how registration goes once the test has stopped the daemon, or given a fault. */
static int report(void)
{
	struct pair both = { 0 }, *pair = with_leases(&(void *){ &both });
	struct ibv_mr *kept = region(&pair->a);
	sigset_t go;
	int done = 0, signal;

	sigemptyset(&go);
	sigaddset(&go, SIGUSR1);
	sigprocmask(SIG_BLOCK, &go, NULL);
	printf("ready %d\n", getpid());
	fflush(stdout);
	sigwait(&go, &signal);
	for (struct ibv_mr *mr; done < 1000 && (mr = region(&pair->a)) && !ibv_dereg_mr(mr);)
		done++;
	printf("%d done, %s\n", done, done < 1000 ? strerror(errno) : "no error");
	return !kept;
}

int main(int count, char **arguments)
{
	const struct CMUnitTest tests[] = {
		PAIR_TEST(a_key_serves_until_it_is_deregistered),
		PAIR_TEST(a_receive_does_not_outlast_its_region),
		PAIR_TEST(a_request_that_is_posted_goes_first),
		PAIR_TEST(a_region_keeps_its_pd_busy),
		PAIR_TEST(a_window_keeps_its_region_busy),
		PAIR_TEST(a_region_can_be_registered_anew),
	};
	const struct CMUnitTest limit[] = { PAIR_TEST(the_limit_is_exact) };

	if (count == 1)
		return cmocka_run_group_tests(tests, NULL, NULL);
	return strcmp(arguments[1], "limit") ? report() : cmocka_run_group_tests(limit, NULL, NULL);
}
