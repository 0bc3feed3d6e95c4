/*
 * Programs act at random while the network loses, repeats, reorders and forges the CM's messages.
 * WEFT_SEEDS asks for a longer run.
 */
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/cm_network.h"

#include <cmocka.h>

enum {
	STEPS = 400,
	MAX_LIVE_USERS = 6,
	FIRST_MESSAGE = UMAD_CM_ATTR_REQ,
	MESSAGE_COUNT = UMAD_CM_ATTR_APR - FIRST_MESSAGE + 1,
};

enum fate {
	LOST,
	REPEATED,
	CROSSED, /* it overtook an earlier message */
	FATE_COUNT,
};

struct run {
	struct cm_network *network;
	GRand *random;
	GArray *history; /* of struct cm_packet: all that ever left the network */
	bool forging;
};

/* What has been tried, over all seeds. */
static unsigned int fates[MESSAGE_COUNT][FATE_COUNT];
static unsigned int arrivals[MESSAGE_COUNT][CM_STATE_COUNT];
static unsigned int migrations;

static unsigned int below(struct run *run, unsigned int limit)
{
	return g_rand_int_range(run->random, 0, limit);
}

static struct cm_user *user_at(const struct run *run, unsigned int index)
{
	return g_ptr_array_index(run->network->users, index);
}

static unsigned int live_count(const struct run *run)
{
	return cm_id_count(run->network->nodes[0].cm) + cm_id_count(run->network->nodes[1].cm);
}

static struct cm_user *pick_user(struct run *run)
{
	unsigned int skip = live_count(run) ? below(run, live_count(run)) : 0;

	for (unsigned int i = 0; i < run->network->users->len; i++)
		if (user_at(run, i)->id && !skip--)
			return user_at(run, i);
	return NULL;
}

static unsigned int kind_of(const struct cm_packet *packet)
{
	struct cm_message message;

	assert_null(cm_decode(packet->mad, &message));
	return message.attribute - FIRST_MESSAGE;
}

static void deliver(struct run *run, const struct cm_packet *packet)
{
	struct cm_message message;

	if (!cm_decode(packet->mad, &message)) {
		for (unsigned int i = 0; i < run->network->users->len; i++) {
			const struct cm_user *user = user_at(run, i);

			if (user->id && user->node == packet->to &&
			    (user->id->local_id == message.remote_id ||
			     (user->id->remote_id && user->id->remote_id == message.local_id)))
				arrivals[message.attribute - FIRST_MESSAGE][user->id->state]++;
		}
	}
	cm_network_deliver(packet);
}

static void move_a_packet(struct run *run)
{
	unsigned int count = run->network->in_flight->len;

	if (!count)
		return;

	unsigned int index = below(run, 3) ? 0 : below(run, count);
	struct cm_packet packet = cm_network_take(run->network, index);

	g_array_append_val(run->history, packet);
	if (!below(run, 5)) {
		fates[kind_of(&packet)][LOST]++;
		return;
	}
	fates[kind_of(&packet)][CROSSED] += index > 0;
	deliver(run, &packet);
}

static void repeat_a_packet(struct run *run)
{
	if (!run->history->len)
		return;

	unsigned int age = below(run, MIN(run->history->len, 12));
	struct cm_packet packet =
		g_array_index(run->history, struct cm_packet, run->history->len - 1 - age);

	fates[kind_of(&packet)][REPEATED]++;
	deliver(run, &packet);
}

/* Any message, with the ids of a live connection and sometimes with a byte changed. */
static void forge_a_packet(struct run *run)
{
	const struct cm_user *user = pick_user(run);

	if (!user || !run->forging)
		return;

	const struct cm_id *id = user->id;
	struct cm_message message = { .attribute = FIRST_MESSAGE + below(run, MESSAGE_COUNT),
				      .local_id = id->remote_id ?: id->local_id,
				      .remote_id = id->local_id,
				      .ca_guid = id->peer_id.guid,
				      .qpn = id->local_qpn,
				      .primary.address = { .slid = 9,
							   .sgid = id->path.address.dgid },
				      .alternate = cm_node_alternate(user->node, below(run, 2)),
				      .mtu = IBV_MTU_1024,
				      .subject = below(run, 4),
				      .reason = below(run, 12) };
	struct cm_packet packet = { .to = user->node };

	/*
	 * A request names no receiver, and reaches an id only if the sender's is the one it knows.
	 */
	cm_encode(&message, packet.mad);
	if (message.attribute == UMAD_CM_ATTR_REQ || message.attribute == UMAD_CM_ATTR_SIDR_REQ)
		arrivals[message.attribute - FIRST_MESSAGE][id->state] += !id->remote_id;
	if (!below(run, 4))
		packet.mad[below(run, 128)] = below(run, 256);
	deliver(run, &packet);
}

/* The engine sends no LAP, so this stands in for a peer that does. */
static void offer_alternate(struct run *run, const struct cm_user *user)
{
	struct cm_message lap = cm_user_lap(user, 1 + below(run, 9));
	struct cm_packet packet = { .to = user->node };

	cm_encode(&lap, packet.mad);
	g_array_append_val(run->network->in_flight, packet);
}

/* Calls come in any state, as a program's may. */
static void act(struct run *run)
{
	struct cm_user *user = pick_user(run);
	uint64_t now = run->network->now;
	unsigned int choice = below(run, 18);

	if (!user)
		return;
	if (choice == 16)
		offer_alternate(run, user);
	else if (choice == 17)
		migrations += !cm_migrate(user->id) && user->id->has_alternate;
	else if (choice < 5)
		cm_user_accept(user);
	else if (choice < 10)
		cm_establish(user->id);
	else if (choice < 11)
		cm_notify(user->id);
	else if (choice < 14)
		cm_disconnect(user->id, now);
	else if (choice < 15 && below(run, 2))
		cm_reject(user->id, CM_REJ_CONSUMER, "no", 2, now);
	else if (user->id->state == CM_IDLE || !below(run, 3))
		cm_user_destroy(user);
}

static void start_a_connection(struct run *run)
{
	static const int verdicts[8] = { CM_REQUEST_IGNORED, CM_REJ_INVALID_SERVICE_ID };
	struct cm_node *node = &run->network->nodes[below(run, 2)];

	node->verdict = verdicts[below(run, G_N_ELEMENTS(verdicts))];
	if (live_count(run) >= MAX_LIVE_USERS)
		return;
	if (node->last_qpn && !below(run, 8))
		node->last_qpn--;
	cm_user_connect(node, below(run, 4) ? IBV_QPT_RC : IBV_QPT_UD);
}

static bool waits_for_its_program(enum cm_state state)
{
	return state == CM_IDLE || state == CM_REQ_RCVD || state == CM_REP_RCVD ||
	       state == CM_ESTABLISHED || state == CM_DREQ_RCVD || state == CM_SIDR_REQ_RCVD;
}

static void check_user(const struct run *run, const struct cm_user *user)
{
	const unsigned int *seen = user->seen;

	for (size_t type = 0; type < G_N_ELEMENTS(user->seen); type++)
		assert_in_range(seen[type], 0, 1);
	assert_in_range(seen[RDMA_CM_EVENT_REJECTED] + seen[RDMA_CM_EVENT_UNREACHABLE] +
				seen[RDMA_CM_EVENT_DISCONNECTED],
			0, 1);
	assert_true(seen[RDMA_CM_EVENT_TIMEWAIT_EXIT] <= seen[RDMA_CM_EVENT_DISCONNECTED]);
	if (!user->id)
		return;
	assert_int_equal(waits_for_its_program(user->id->state),
			 !timer_entry_is_queued(&user->id->timer));

	/* Whoever takes itself for the peer of an id agrees with it about the QPs. */
	for (unsigned int i = 0; !run->forging && i < run->network->users->len; i++) {
		const struct cm_id *a = user->id, *b = user_at(run, i)->id;

		if (!b || a->remote_id != b->local_id || b->remote_id != a->local_id)
			continue;
		assert_int_equal(a->remote_qpn, b->local_qpn);
		assert_int_equal(a->sq_psn, b->rq_psn);
	}
}

static void step(struct run *run)
{
	unsigned int choice = below(run, 32);

	if (choice < 13)
		move_a_packet(run);
	else if (choice < 25)
		act(run);
	else if (choice < 27)
		repeat_a_packet(run);
	else if (choice < 29)
		forge_a_packet(run);
	else if (choice < 31)
		start_a_connection(run);
	else
		cm_network_tick(run->network);
	for (unsigned int i = 0; i < run->network->users->len; i++)
		check_user(run, user_at(run, i));
}

/* On a network that is sound again, or dead, every wait ends; and no trace of an id remains. */
static void finish(struct run *run)
{
	struct cm_network *network = run->network;

	network->cut = below(run, 2);
	cm_network_run_until_idle(network);
	for (unsigned int i = 0; i < network->users->len; i++) {
		struct cm_user *user = user_at(run, i);

		check_user(run, user);
		assert_true(!user->id || waits_for_its_program(user->id->state));
		cm_user_destroy(user);
	}
	cm_network_run_until_idle(network);
	assert_int_equal(live_count(run), 0);

	/* A QP number left in a table would now be rejected as stale. */
	network->cut = false;
	for (int side = 0; side < 2; side++) {
		struct cm_node *node = &network->nodes[side];
		uint32_t used = node->last_qpn;

		network->nodes[!side].verdict = CM_REJ_INVALID_SERVICE_ID;
		for (node->last_qpn = 0; node->last_qpn < used;) {
			struct cm_user *user = cm_user_connect(node, IBV_QPT_RC);

			cm_network_flush(network);
			assert_int_equal(user->status, CM_REJ_INVALID_SERVICE_ID);
		}
	}
}

static void assert_all_was_tried(void)
{
	assert_true(migrations > 0);
	for (unsigned int kind = 0; kind < MESSAGE_COUNT; kind++) {
		const char *name = cm_message_name(FIRST_MESSAGE + kind);

		for (enum fate fate = 0; fate < FATE_COUNT; fate++)
			if (!fates[kind][fate])
				fail_msg("no %s met fate %d", name, fate);
		for (enum cm_state state = 0; state < CM_STATE_COUNT; state++)
			if (!arrivals[kind][state])
				fail_msg("no %s arrived in %s", name, cm_state_name(state));
	}
}

static unsigned int current_seed;

static void no_id_leaks_or_hangs(void **state)
{
	const char *wanted = getenv("WEFT_SEEDS");
	unsigned int seeds = MAX(wanted ? strtoul(wanted, NULL, 10) : 0, 2000);

	for (current_seed = 1; current_seed <= seeds; current_seed++) {
		struct run run = { .network = cm_network_create(current_seed & 1, current_seed),
				   .random = g_rand_new_with_seed(current_seed),
				   .history = g_array_new(false, false, sizeof(struct cm_packet)),
				   .forging = current_seed & 2 };

		for (int i = 0; i < STEPS; i++)
			step(&run);
		finish(&run);
		g_array_unref(run.history);
		g_rand_free(run.random);
		cm_network_destroy(run.network);
	}
	assert_all_was_tried();
}

/*
 * Programs that only ever answer get a connection and end it, whichever fifth of the MADs is lost.
 */
static void every_lost_message_is_made_up_for(void **state)
{
	for (current_seed = 1; current_seed <= 2000; current_seed++) {
		struct cm_network *network = cm_network_create(current_seed & 1, current_seed);
		struct run run = { .network = network,
				   .random = g_rand_new_with_seed(current_seed),
				   .history = g_array_new(false, false, sizeof(struct cm_packet)) };
		struct cm_user *active = cm_user_connect(&network->nodes[0], IBV_QPT_RC);
		struct cm_user *passive = NULL;

		while (network->in_flight->len || cm_network_tick(network)) {
			move_a_packet(&run);
			passive = network->nodes[1].last_request;
			if (passive && passive->id->state == CM_REQ_RCVD)
				cm_user_accept(passive);
			if (active->id->state == CM_REP_RCVD)
				cm_establish(active->id);
			if (passive && passive->seen[RDMA_CM_EVENT_ESTABLISHED])
				cm_disconnect(passive->id, network->now);
			if (active->seen[RDMA_CM_EVENT_DISCONNECTED])
				cm_disconnect(active->id, network->now);
		}
		assert_int_equal(network->users->len, 2);
		assert_int_equal(active->last, RDMA_CM_EVENT_TIMEWAIT_EXIT);
		assert_int_equal(passive->last, RDMA_CM_EVENT_TIMEWAIT_EXIT);
		assert_int_equal(passive->seen[RDMA_CM_EVENT_ESTABLISHED], 1);
		g_array_unref(run.history);
		g_rand_free(run.random);
		cm_network_destroy(network);
	}
}

static int name_last_seed(void **state)
{
	print_message("stopped at seed %u\n", current_seed);
	return 0;
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_teardown(no_id_leaks_or_hangs, name_last_seed),
		cmocka_unit_test_teardown(every_lost_message_is_made_up_for, name_last_seed),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
