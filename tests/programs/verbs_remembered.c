/*
 * verbs_remembered DAEMON_PID TEST_PATTERN
 *
 * Queries and address handles, which the library serves from what the daemon has told it before.
 * Each test first makes sure that there is something to remember. The fabric's profile is connectx,
 * or strict for the device's limit.
 */
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <unistd.h>

#include "support/rig.h"

enum {
	MANY = 40, /* fewer than the first allowance */
	USUAL_GID = 3,
};

static pid_t daemon_pid;

static void fault(const char *spec)
{
	char *arguments[] = { "sh", "-c", "weft fault $0", (char *)spec, NULL };
	pid_t pid;

	assert_int_equal(posix_spawnp(&pid, "sh", NULL, NULL, arguments, environ), 0);
	expect_exit(pid);
}

static void await_event(struct ibv_context *context, enum ibv_event_type type)
{
	struct ibv_async_event event;

	do {
		assert_int_equal(ibv_get_async_event(context, &event), 0);
		ibv_ack_async_event(&event);
	} while (event.event_type != type);
}

static struct ibv_port_attr port_of(struct ibv_context *context)
{
	struct ibv_port_attr port = { 0 };

	assert_int_equal(ibv_query_port(context, 1, &port), 0);
	return port;
}

static struct ibv_ah_attr usual_address(struct ibv_context *context)
{
	struct ibv_ah_attr av = own_address(context);

	av.grh.sgid_index = av.is_global ? USUAL_GID : 0;
	assert_int_equal(ibv_query_gid(context, 1, av.grh.sgid_index, &av.grh.dgid), 0);
	return av;
}

/* A handle that the library has made alone, and the only one that is left. */
static struct ibv_ah *second_handle(struct ibv_pd *pd, struct ibv_ah_attr *av)
{
	struct ibv_ah *first = ibv_create_ah(pd, av);
	struct ibv_ah *second = ibv_create_ah(pd, av);

	assert_true(first && second && first->handle != second->handle);
	assert_int_equal(ibv_destroy_ah(first), 0);
	return second;
}

static void assert_refused(struct ibv_pd *pd, struct ibv_ah_attr av, int error)
{
	assert_null(ibv_create_ah(pd, &av));
	assert_int_equal(errno, error);
}

static struct end *opened(void **state)
{
	struct pair *pair = *state;

	end_open(&pair->a);
	return &pair->a;
}

/* A call that needed the daemon would never return. */
static void any_link_needs_no_daemon(void **state)
{
	struct end *end = opened(state);
	struct ibv_ah_attr av = usual_address(end->context);
	struct ibv_port_attr port = port_of(end->context);
	struct ibv_device_attr before, after;
	struct ibv_ah *handles[MANY];
	__be16 pkey;

	assert_int_equal(ibv_query_device(end->context, &before), 0);
	assert_int_equal(ibv_destroy_ah(second_handle(end->pd, &av)), 0);
	kill(daemon_pid, SIGSTOP);
	assert_int_equal(ibv_query_device(end->context, &after), 0);
	assert_memory_equal(&after, &before, sizeof(before));
	assert_true(port_of(end->context).lid == port.lid && port.state == IBV_PORT_ACTIVE);
	assert_true(!ibv_query_pkey(end->context, 1, 0, &pkey) && pkey == 0xffff);
	for (int round = 0; round < 100; round++) {
		for (int i = 0; i < MANY; i++) {
			av = usual_address(end->context);
			av.dlid += i;
			assert_non_null(handles[i] = ibv_create_ah(end->pd, &av));
		}
		for (int i = 0; i < MANY; i++)
			assert_int_equal(ibv_destroy_ah(handles[i]), 0);
	}
	kill(daemon_pid, SIGCONT);
}

static void any_link_refuses_bad_arguments(void **state)
{
	struct end *end = opened(state);
	struct ibv_ah_attr good = usual_address(end->context), bad[] = { good, good, good };
	struct ibv_device_attr device;
	struct ibv_port_attr port;

	assert_int_equal(ibv_destroy_ah(second_handle(end->pd, &good)), 0);
	bad[0].port_num = 2;
	bad[1].sl = 16;
	bad[2].is_global = 1;
	bad[2].grh.sgid_index = 16;
	for (int i = 0; i < 6; i++)
		assert_refused(end->pd, bad[i / 2], EINVAL);
	assert_int_equal(ibv_query_device(end->context, &device), 0);
	for (int number = 0; number < 256; number++)
		assert_int_equal(ibv_query_port(end->context, number, &port),
				 number == 1 ? 0 : EINVAL);
}

static void any_link_keeps_a_pd_busy(void **state)
{
	struct end *end = opened(state);
	struct ibv_ah_attr av = usual_address(end->context);

	/* More PDs than a process has allowances, first in turn and then all at once. */
	for (int together = 1; together <= 300; together += 299)
		for (int done = 0; done < 300; done += together) {
			struct ibv_ah *handles[300];

			for (int i = 0; i < together; i++)
				handles[i] = second_handle(ibv_alloc_pd(end->context), &av);
			for (int i = 0; i < together; i++) {
				struct ibv_pd *pd = handles[i]->pd;

				assert_int_equal(ibv_dealloc_pd(pd), EBUSY);
				assert_int_equal(ibv_destroy_ah(handles[i]), 0);
				assert_int_equal(ibv_dealloc_pd(pd), 0);
			}
		}
}

static void any_link_counts_violations(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_UD);
	uint32_t before = port_of(pair->b.context).qkey_viol_cntr;
	struct card card = end_card(&pair->b);
	struct request request;

	post_receive(&pair->b, 1, 0, 100);
	request_init(&request, &pair->a, &card, IBV_WR_SEND, 8);
	request.wr.wr.ud.remote_qkey++;
	assert_int_equal(post(pair->a.qp, &request.wr), 0);
	await_adapter();
	assert_int_equal(port_of(pair->b.context).qkey_viol_cntr, before + 1);
}

static void any_link_fails_calls_on_command(void **state)
{
	struct end *end = opened(state);
	struct ibv_ah_attr av = usual_address(end->context);
	struct ibv_ah *ah = second_handle(end->pd, &av);
	struct ibv_device_attr device;
	struct ibv_port_attr port;

	assert_int_equal(ibv_query_device(end->context, &device), 0);
	fault("fail h1 call=ibv_query_device nth=2 errno=EPERM");
	for (int i = 1; i <= 3; i++)
		assert_int_equal(ibv_query_device(end->context, &device), i == 2 ? EPERM : 0);
	fault("fail h1 call=ibv_query_port nth=1 errno=EPERM");
	assert_int_equal(ibv_query_port(end->context, 1, &port), EPERM);
	fault("fail h1 call=ibv_create_ah nth=1 errno=EPERM");
	assert_refused(end->pd, av, EPERM);
	fault("fail h1 call=ibv_destroy_ah nth=1 errno=EPERM");
	assert_int_equal(ibv_destroy_ah(ah), EPERM);
	assert_int_equal(ibv_destroy_ah(ah), 0);
}

static void any_link_follows_the_port(void **state)
{
	struct end *end = opened(state);

	assert_int_equal(port_of(end->context).state, IBV_PORT_ACTIVE);
	fault("link-down h1");
	await_event(end->context, IBV_EVENT_PORT_ERR);
	assert_int_equal(port_of(end->context).state, IBV_PORT_DOWN);
	fault("link-up h1");
	await_event(end->context, IBV_EVENT_PORT_ACTIVE);
	assert_int_equal(port_of(end->context).state, IBV_PORT_ACTIVE);
	fault("mtu h1 size=1024");
	assert_int_equal(port_of(end->context).active_mtu, IBV_MTU_1024);
}

static void any_link_fails_with_the_device(void **state)
{
	struct end *end = opened(state);
	struct ibv_ah_attr av = usual_address(end->context);
	struct ibv_ah *ah = second_handle(end->pd, &av);
	struct ibv_device_attr device;
	struct ibv_port_attr port;

	assert_int_equal(ibv_query_device(end->context, &device), 0);
	fault("device-fatal h1");
	await_event(end->context, IBV_EVENT_DEVICE_FATAL);
	assert_int_equal(ibv_query_device(end->context, &device), EIO);
	assert_int_equal(ibv_query_port(end->context, 1, &port), EIO);
	assert_refused(end->pd, av, EIO);
	assert_int_equal(ibv_destroy_ah(ah), 0);
}

static void roce_holds_the_gid_of_a_handle(void **state)
{
	struct end *end = opened(state);
	struct ibv_ah_attr av = usual_address(end->context);
	struct ibv_gid_entry entry;
	struct ibv_ah *ah;

	assert_int_equal(ibv_destroy_ah(second_handle(end->pd, &av)), 0);
	fault("gid-move h1");
	await_event(end->context, IBV_EVENT_GID_CHANGE);
	assert_int_equal(ibv_query_gid_ex(end->context, 1, USUAL_GID, &entry, 0), 0);
	ah = second_handle(end->pd, &av);
	fault("gid-move h1");
	await_event(end->context, IBV_EVENT_GID_CHANGE);
	assert_int_equal(ibv_query_gid_ex(end->context, 1, USUAL_GID, &entry, 0), ENODATA);
	assert_int_equal(ibv_destroy_ah(ah), 0);
	assert_refused(end->pd, av, ENODATA);
	fault("gid-move h1");
}

static void roce_resolves_each_destination(void **state)
{
	struct end *end = opened(state);
	struct ibv_ah_attr av = usual_address(end->context);

	av.grh.dgid.raw[15] = 2;
	assert_int_equal(ibv_destroy_ah(second_handle(end->pd, &av)), 0);
	av.grh.dgid.raw[15] = 99;
	assert_refused(end->pd, av, ETIMEDOUT);
	av.grh.dgid.raw[15] = 2;
	fault("link-down h2");
	assert_refused(end->pd, av, ETIMEDOUT);
}

/* Returns how many handles could be made. */
static int fill(struct ibv_pd *pd, struct ibv_ah_attr *av)
{
	int count = 0;

	while (ibv_create_ah(pd, av))
		count++;
	return errno == ENOMEM ? count : -1;
}

/* A child's PD is the parent's made again, so it must forget the parent's allowance. */
static void limit_is_shared_by_processes(void **state)
{
	struct ibv_context *context = open_device();
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_ah_attr av = usual_address(context);
	struct ibv_ah *ah = second_handle(pd, &av);
	struct ibv_device_attr device;
	pid_t child;

	assert_int_equal(ibv_query_device(context, &device), 0);
	child = fork();
	if (!child)
		_exit(ibv_destroy_ah(ah) != EIO || fill(pd, &av) != device.max_ah - 1);
	expect_exit(child);
	await_adapter();
	assert_int_equal(fill(pd, &av), device.max_ah - 1);
	assert_int_equal(ibv_destroy_ah(ah), 0);
	assert_int_equal(fill(ibv_alloc_pd(context), &av), 1);
	assert_int_equal(ibv_close_device(context), 0);
	assert_int_equal(fill(ibv_alloc_pd(open_device()), &av), device.max_ah);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		PAIR_TEST(any_link_needs_no_daemon),
		PAIR_TEST(any_link_refuses_bad_arguments),
		PAIR_TEST(any_link_keeps_a_pd_busy),
		PAIR_TEST(any_link_counts_violations),
		PAIR_TEST(any_link_fails_calls_on_command),
		PAIR_TEST(any_link_follows_the_port),
		PAIR_TEST(any_link_fails_with_the_device),
		PAIR_TEST(roce_holds_the_gid_of_a_handle),
		PAIR_TEST(roce_resolves_each_destination),
		cmocka_unit_test(limit_is_shared_by_processes),
	};

	if (argc != 3)
		return 2;
	daemon_pid = (pid_t)strtol(argv[1], NULL, 10);
	cmocka_set_test_filter(argv[2]);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
