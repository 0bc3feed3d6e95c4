/* When the daemon lets a poster take the shortcut, and how it accounts for what that carried. */
#include "daemon/adapter/shortcut/gate.h"
#include "support/adapter_rig.h"

/* As the poster reads it. */
static uint32_t generation_of(const struct program *program)
{
	return program->qp->rings.shared->gate.generation;
}

/* As a poster asks, when it finds that its gate has changed. */
static bool opens(struct program *program)
{
	struct destination_info info =
		program_verb(program,
			     (struct verbs_request){ VERBS_DESTINATION, program->qp->object.id })
			.destination;

	assert_int_equal(info.generation, generation_of(program));
	assert_int_equal(info.peer != 0, info.generation & 1);
	return info.peer;
}

static void a_gate_opens_once_both_ends_are_ready(void **state)
{
	struct adapter_rig *rig = *state;

	assert_false(opens(&rig->a));
	program_connect(&rig->a, &rig->b, 0);
	assert_false(opens(&rig->a));
	program_connect(&rig->b, &rig->a, 0);
	assert_true(generation_of(&rig->a) & generation_of(&rig->b) & 1);
}

static void a_gate_stays_closed_while_the_psns_differ(void **state)
{
	struct adapter_rig *rig = *state;

	program_connect(&rig->a, &rig->b, 0);
	program_connect(&rig->b, &rig->a, 5);
	assert_false(opens(&rig->a));
	assert_true(opens(&rig->b));
}

static void any_change_to_the_peer_makes_a_poster_ask_again(void **state)
{
	struct adapter_rig *rig = rig_connected(state);
	uint32_t before = generation_of(&rig->a);

	program_modify(&rig->b, (struct ibv_qp_attr){ 0 }, IBV_QP_ACCESS_FLAGS);
	assert_int_not_equal(generation_of(&rig->a), before);
	assert_true(opens(&rig->a));
	program_modify(&rig->b, (struct ibv_qp_attr){ IBV_QPS_ERR }, IBV_QP_STATE);
	assert_false((generation_of(&rig->a) | generation_of(&rig->b)) & 1);
	assert_false(opens(&rig->a));
}

static void a_fault_on_the_way_keeps_the_gate_closed_while_it_lasts(void **state)
{
	static const char *const faults[] = { "lossy h2 delay=1ms", "partition h1 h2",
					      "link-down h2", "crash h1 after=5msgs" };
	struct adapter_rig *rig = rig_connected(state);

	for (size_t i = 0; i < G_N_ELEMENTS(faults); i++) {
		rig_fault(rig, faults[i]);
		assert_false(generation_of(&rig->a) & 1);
		assert_false(opens(&rig->a));
		rig_fault(rig, "clear");
		rig_pass(rig, SECOND);
		assert_true(opens(&rig->a));
	}
}

static void a_gate_is_closed_while_the_engine_retries(void **state)
{
	struct adapter_rig *rig = rig_connected(state);

	rig_fault(rig, "drop h1 opcode=WRITE nth=1");
	program_post(&rig->a, IBV_WR_RDMA_WRITE, &rig->b, 8);
	assert_false(opens(&rig->a));
	rig_pass(rig, 5 * MILLISECOND);
	assert_int_equal(program_poll(&rig->a)->status, IBV_WC_SUCCESS);
	assert_true(generation_of(&rig->a) & 1);
}

static void what_a_poster_has_counted_moves_the_psns_of_both_ends(void **state)
{
	struct adapter_rig *rig = rig_connected(state);
	struct tally *tally = &rig->a.qp->rings.shared->gate.pushed;

	tally->psns = 7;
	tally->messages = 3;
	program_post(&rig->a, IBV_WR_RDMA_WRITE, &rig->b, 2048);
	assert_int_equal(program_poll(&rig->a)->status, IBV_WC_SUCCESS);
	assert_memory_equal(rig->b.buffer, rig->a.buffer, 2048);
	assert_int_equal(transport_send_psn(&rig->a.qp->transport), 9);
	assert_int_equal(transport_expected_psn(&rig->b.qp->transport), 9);
	assert_int_equal(qp_port(rig->a.qp)->counters[HW_SHORTCUT_MESSAGES], 3);
	assert_true(gate_is_open(gate_of(rig->a.qp)));
}

static void a_harvest_between_a_posters_counts_loses_no_bytes(void **state)
{
	struct adapter_rig *rig = rig_connected(state);
	struct tally *tally = &rig->a.qp->rings.shared->gate.pushed;
	const uint64_t *sent = &qp_port(rig->a.qp)->subnet->counters[COUNTER_XMIT_BYTES];
	uint64_t headers;

	tally->psns = tally->messages = 1;
	gates_harvest(rig->a.qp);
	headers = *sent;
	tally->bytes = 1000;
	gates_harvest(rig->a.qp);
	assert_int_equal(*sent, headers + 1000);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(a_gate_opens_once_both_ends_are_ready),
		RIG_TEST(a_gate_stays_closed_while_the_psns_differ),
		RIG_TEST(any_change_to_the_peer_makes_a_poster_ask_again),
		RIG_TEST(a_fault_on_the_way_keeps_the_gate_closed_while_it_lasts),
		RIG_TEST(a_gate_is_closed_while_the_engine_retries),
		RIG_TEST(what_a_poster_has_counted_moves_the_psns_of_both_ends),
		RIG_TEST(a_harvest_between_a_posters_counts_loses_no_bytes),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
