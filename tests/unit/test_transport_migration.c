/* Automatic path migration between two engines. */
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "support/transport_rig.h"

enum {
	ALTERNATE = 1,
	LENGTH = 5000,
};

static enum ibv_mig_state state_of(const struct rig_end *end)
{
	return end->transport.attr.path_mig_state;
}

static int set_state(struct rig_end *end, enum ibv_mig_state state)
{
	return rig_modify(end, &(struct ibv_qp_attr){ .path_mig_state = state },
			  IBV_QP_PATH_MIG_STATE);
}

static enum ibv_wc_status write_from(struct rig_end *end)
{
	rig_fill(end->rig, end->memory, LENGTH);
	rig_post(end, IBV_WR_RDMA_WRITE, 0, LENGTH, LENGTH);
	rig_run_until_idle(end->rig);
	assert_int_equal(end->sends_done, end->sends_posted);
	return end->sent[end->sends_done - 1].status;
}

static void deliver_from(struct rig_end *end)
{
	assert_int_equal(write_from(end), IBV_WC_SUCCESS);
	assert_memory_equal(end->peer->memory + LENGTH, end->memory, LENGTH);
}

static struct rig *connected(void **state, enum ibv_qp_type type)
{
	*state = rig_create(type);
	rig_connect(*state, rig_attributes());
	return *state;
}

static struct rig *armed(void **state, enum ibv_qp_type type)
{
	struct rig *rig = connected(state, type);

	rig_rearm(&rig->a, ALTERNATE);
	rig_rearm(&rig->b, ALTERNATE);
	deliver_from(&rig->a);
	return rig;
}

static void assert_migrated(const struct rig_end *end)
{
	assert_int_equal(state_of(end), IBV_MIG_MIGRATED);
	assert_int_equal(end->transport.attr.ah_attr.dlid, ALTERNATE);
	assert_int_equal(end->event_count, 1);
	assert_int_equal(end->events[0], IBV_EVENT_PATH_MIG);
}

static void a_qp_is_armed_by_a_packet_from_a_rearmed_peer(void **state)
{
	struct rig *rig = connected(state, IBV_QPT_RC);

	rig_rearm(&rig->a, ALTERNATE);
	deliver_from(&rig->a);
	assert_true(rig->a.last_packet.rearmed);
	assert_false(rig->b.last_packet.rearmed);
	assert_int_equal(state_of(&rig->a), IBV_MIG_REARM);
	assert_int_equal(state_of(&rig->b), IBV_MIG_MIGRATED);
	assert_int_equal(set_state(&rig->a, IBV_MIG_MIGRATED), -EINVAL);

	rig_rearm(&rig->b, ALTERNATE);
	deliver_from(&rig->a);
	assert_int_equal(state_of(&rig->a), IBV_MIG_ARMED);
	assert_int_equal(state_of(&rig->b), IBV_MIG_ARMED);
	assert_int_equal(rig->a.event_count + rig->b.event_count, 0);
	assert_int_equal(set_state(&rig->a, IBV_MIG_REARM), -EINVAL);
	rig_move(&rig->a, IBV_QPS_RESET);
	assert_int_equal(state_of(&rig->a), IBV_MIG_MIGRATED);
}

static void each_path_gets_all_the_retries_and_its_own_timeout(void **state)
{
	struct rig *rig = armed(state, IBV_QPT_RC);
	uint64_t start = rig->now;

	rig->cut_paths = 1 | 1 << ALTERNATE;
	assert_int_equal(write_from(&rig->a), IBV_WC_RETRY_EXC_ERR);
	assert_migrated(&rig->a);
	assert_int_equal(rig->b.event_count, 0);
	assert_int_equal(rig->now - start, 8 * ((UINT64_C(4096) << rig_attributes().timeout) +
						(UINT64_C(4096) << RIG_ALT_TIMEOUT)));
}

static void a_dead_path_costs_no_error(void **state)
{
	struct rig *rig = armed(state, IBV_QPT_XRC_SEND);

	rig->cut_paths = 1;
	deliver_from(&rig->a);
	assert_migrated(&rig->a);
	assert_migrated(&rig->b);
}

static void an_ordered_migration_waits_for_no_timeout(void **state)
{
	struct rig *rig = armed(state, IBV_QPT_RC);
	uint64_t start = rig->now;

	rig->cut_paths = 1;
	rig_post(&rig->a, IBV_WR_RDMA_READ, 0, LENGTH, 0);
	transport_run(&rig->a.transport, rig->now, rig->budget);
	assert_int_equal(set_state(&rig->a, IBV_MIG_MIGRATED), 0);
	deliver_from(&rig->a);
	assert_true(rig->now - start < 1000000);
	assert_migrated(&rig->a);
	assert_migrated(&rig->b);
}

static void rnr_retries_that_run_out_are_no_reason_to_migrate(void **state)
{
	struct rig *rig = armed(state, IBV_QPT_RC);

	rig->a.transport.attr.rnr_retry = 1;
	rig_post(&rig->a, IBV_WR_SEND, 0, 8, 0);
	rig_run_until_idle(rig);
	assert_int_equal(rig->a.sent[1].status, IBV_WC_RNR_RETRY_EXC_ERR);
	assert_int_equal(rig->a.event_count, 0);
}

static void a_request_by_another_path_is_refused_with_one_event(void **state)
{
	struct rig *rig = connected(state, IBV_QPT_RC);

	rig_rearm(&rig->a, ALTERNATE);
	rig_rearm(&rig->b, ALTERNATE + 1);
	deliver_from(&rig->a);
	assert_int_equal(set_state(&rig->a, IBV_MIG_MIGRATED), 0);
	assert_int_equal(write_from(&rig->a), IBV_WC_RETRY_EXC_ERR);
	assert_int_equal(rig->b.event_count, 1);
	assert_int_equal(rig->b.events[0], IBV_EVENT_PATH_MIG_ERR);
	assert_int_equal(state_of(&rig->b), IBV_MIG_ARMED);
	assert_int_equal(rig->b.transport.attr.qp_state, IBV_QPS_RTS);
}

static void a_qp_with_no_alternate_path_is_never_armed(void **state)
{
	struct rig *rig = connected(state, IBV_QPT_RC);

	assert_int_equal(set_state(&rig->a, IBV_MIG_REARM), 0);
	rig_rearm(&rig->b, ALTERNATE);
	deliver_from(&rig->a);
	rig->cut_paths = 1;
	assert_int_equal(write_from(&rig->a), IBV_WC_RETRY_EXC_ERR);
	assert_int_equal(rig->a.event_count, 0);
}

static void uc_needs_a_message_each_way_and_an_order(void **state)
{
	struct rig *rig = armed(state, IBV_QPT_UC);

	assert_int_equal(state_of(&rig->a), IBV_MIG_REARM);
	deliver_from(&rig->b);
	rig->cut_paths = 1;
	assert_int_equal(set_state(&rig->a, IBV_MIG_MIGRATED), 0);
	deliver_from(&rig->a);
	deliver_from(&rig->b);
	assert_migrated(&rig->a);
	assert_migrated(&rig->b);
}

static int tear_down(void **state)
{
	rig_destroy(*state);
	return 0;
}

#define TEST(name) cmocka_unit_test_teardown(name, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_qp_is_armed_by_a_packet_from_a_rearmed_peer),
		TEST(each_path_gets_all_the_retries_and_its_own_timeout),
		TEST(a_dead_path_costs_no_error),
		TEST(an_ordered_migration_waits_for_no_timeout),
		TEST(rnr_retries_that_run_out_are_no_reason_to_migrate),
		TEST(a_request_by_another_path_is_refused_with_one_event),
		TEST(a_qp_with_no_alternate_path_is_never_armed),
		TEST(uc_needs_a_message_each_way_and_an_order),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
