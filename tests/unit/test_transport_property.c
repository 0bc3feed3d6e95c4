/*
 * Two engines exchange random requests over a link that drops, duplicates and reorders, across the
 * PSN wrap, and while they migrate from path to path. The result must be that of running each
 * request once, in order. WEFT_SEEDS sets how many seeds are tried.
 */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "support/transport_rig.h"

/* Each end's memory: what its peer works on, then what it sends from, then buffers used once. */
enum {
	REQUESTS = 100,
	LAST_PATH = 31,
	LONGEST = 8000,
	TARGET_SIZE = 2 * LONGEST,
	SOURCE = TARGET_SIZE,
	FRESH = SOURCE + 2 * LONGEST,
};

struct model {
	struct rig_end *end;
	uint8_t memory[RIG_MEMORY];
	uint64_t fresh;
	unsigned int atomics;
	struct rig_completion expected[REQUESTS];
	uint64_t buffers[REQUESTS]; /* of the receives */
	unsigned int receives;
};

static unsigned int seed;
static unsigned int paths_cut, migrations_ordered;

static unsigned int seed_count(void)
{
	const char *text = getenv("WEFT_SEEDS");

	return text ? strtoul(text, NULL, 10) : 150;
}

static uint64_t allocate(struct model *model, uint32_t length)
{
	model->fresh += length;
	return model->fresh - length;
}

/* Cuts one SGE into several, some of them empty. */
static unsigned int split(struct rig *rig, struct ibv_sge *sge)
{
	unsigned int count = 1 + rig_random(rig, 4);

	for (unsigned int i = 1; i < count; i++) {
		uint32_t kept = rig_random(rig, 4) ? rig_random(rig, sge[i - 1].length + 1) : 0;

		sge[i] = (struct ibv_sge){ sge[i - 1].addr + kept, sge[i - 1].length - kept,
					   KEY_ALL };
		sge[i - 1].length = kept;
	}
	return count;
}

static uint32_t random_length(struct rig *rig, uint32_t mtu)
{
	switch (rig_random(rig, 4)) {
	case 0:
		return rig_random(rig, 9);
	case 1:
		return mtu - 1 + rig_random(rig, 3);
	case 2:
		return mtu * rig_random(rig, LONGEST / mtu + 1);
	default:
		return rig_random(rig, LONGEST);
	}
}

static void model_atomic(struct rig *rig, struct send_wqe *wqe, uint8_t *word, uint8_t *result)
{
	uint64_t value;

	memcpy(&value, word, 8);
	memcpy(result, word, 8);
	wqe->remote.swap = rig_random(rig, UINT32_MAX);
	wqe->remote.compare_add = value + rig_random(rig, 2);
	if (wqe->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		value += wqe->remote.compare_add;
	else if (value == wqe->remote.compare_add)
		value = wqe->remote.swap;
	memcpy(word, &value, 8);
}

static void model_receive(struct model *peer, const struct send_wqe *wqe, const uint8_t *data,
			  uint32_t length)
{
	unsigned int traits = wr_info(wqe->opcode)->traits;
	uint64_t buffer = allocate(peer, length);

	if (traits & WR_SENDS)
		memcpy(peer->memory + buffer, data, length);
	peer->buffers[peer->receives] = buffer;
	peer->expected[peer->receives++] = (struct rig_completion){
		.opcode = traits & WR_SENDS ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM,
		.length = length,
		.imm = traits & (WR_IMMEDIATE | WR_INVALIDATES) ? wqe->imm : 0,
	};
}

static void post_random(struct rig *rig, struct model *own, struct model *peer)
{
	enum ibv_wr_opcode opcode;

	do
		opcode = rig_random(rig, WR_OPCODES);
	while (!wr_info(opcode)->name);

	unsigned int traits = wr_info(opcode)->traits;
	bool word = (traits & WR_ATOMIC) || opcode == IBV_WR_ATOMIC_WRITE;
	uint32_t length = word ? 8 : random_length(rig, transport_mtu(&own->end->transport));
	uint64_t remote = word ? 8 * rig_random(rig, 4) : rig_random(rig, LONGEST);
	uint64_t local = traits & (WR_READS | WR_ATOMIC) ? allocate(own, length)
							 : SOURCE + rig_random(rig, LONGEST);
	struct send_wqe *wqe = rig_post(own->end, opcode, local, length, remote);

	wqe->num_sge = split(rig, wqe->sge);
	if (rig->shared.weak_ordering && !(traits & WR_READS))
		wqe->flags |= IBV_SEND_FENCE;
	if (traits & WR_IMMEDIATE)
		wqe->imm = rig_random(rig, UINT32_MAX);
	if ((traits & (WR_SENDS | WR_WRITES)) && length <= LIMIT_INLINE && rig_random(rig, 2)) {
		wqe->flags |= IBV_SEND_INLINE;
		wqe->inline_length = length;
		memcpy(wqe->data, own->memory + local, length);
	}
	if (traits & WR_WRITES)
		memcpy(peer->memory + remote, own->memory + local, length);
	if (traits & WR_READS)
		memcpy(own->memory + local, peer->memory + remote, length);
	if (traits & WR_ATOMIC) {
		model_atomic(rig, wqe, peer->memory + remote, own->memory + local);
		peer->atomics++;
	}
	if (traits & (WR_SENDS | WR_IMMEDIATE))
		model_receive(peer, wqe, own->memory + local, length);
}

/* Receives come late at times, which brings RNR NAKs. */
static bool post_receives(struct rig *rig, struct model *model)
{
	struct rig_end *end = model->end;

	while (end->receives_posted < model->receives && rig_random(rig, 3)) {
		unsigned int n = end->receives_posted;
		struct recv_wqe *wqe =
			rig_post_receive(end, model->buffers[n], model->expected[n].length);

		wqe->num_sge = split(rig, wqe->sge);
	}
	return end->receives_posted < model->receives;
}

static void check_end(const struct model *model)
{
	const struct rig_end *end = model->end;

	for (unsigned int i = 0; i < end->sends_done; i++) {
		if (end->sent[i].status)
			fail_msg("seed %u: request %u: %s", seed, i,
				 transport_cause_text(end->sent[i].cause));
	}
	if (end->sends_done != end->sends_posted || end->receives_done != model->receives)
		fail_msg("seed %u: completions are missing", seed);
	for (unsigned int i = 0; i < model->receives; i++) {
		const struct rig_completion *got = &end->received[i], *want = &model->expected[i];

		if (got->status || got->opcode != want->opcode || got->length != want->length ||
		    got->imm != want->imm)
			fail_msg("seed %u: receive %u is wrong", seed, i);
	}
	if (end->atomics != model->atomics || memcmp(end->memory, model->memory, RIG_MEMORY))
		fail_msg("seed %u: memory differs from the model", seed);
	assert_int_equal(end->event_count, 0);
	assert_true(transport_requester_idle(&end->transport));
	assert_true(transport_responder_idle(&end->transport));
}

static struct rig *random_rig(enum ibv_qp_type type)
{
	struct rig *rig = rig_create(type);
	struct ibv_qp_attr attr = rig_attributes();

	rig->random = seed * 0x9e3779b97f4a7c15U;
	rig->drop = rig_random(rig, 5);
	rig->duplicate = rig_random(rig, 10);
	rig->reorder = rig_random(rig, 10);
	rig->budget = 1 + rig_random(rig, rig_random(rig, 2) ? TRANSPORT_BURST : 3000);
	rig->shared.weak_ordering = !rig_random(rig, 4);
	attr.path_mtu = IBV_MTU_256 + rig_random(rig, 5);
	attr.rq_psn = attr.sq_psn = PSN_MASK - rig_random(rig, REQUESTS / 2);
	attr.max_rd_atomic = attr.max_dest_rd_atomic = 1 + rig_random(rig, LIMIT_RD_ATOMIC);
	attr.min_rnr_timer = 1 + rig_random(rig, 4);
	rig_connect(rig, attr);
	if (rig_random(rig, 2)) {
		transport_set_window(&rig->a.transport, 1 + rig_random(rig, 40));
		transport_set_window(&rig->b.transport, 1 + rig_random(rig, 40));
	}
	return rig;
}

static void start_model(struct rig *rig, struct model *model, struct rig_end *end)
{
	memset(model, 0, sizeof(*model));
	model->end = end;
	model->fresh = FRESH;
	rig_fill(rig, end->memory, FRESH);
	memcpy(model->memory, end->memory, FRESH);
}

static bool is_in(const struct rig_end *end, enum ibv_mig_state state)
{
	return end->transport.attr.path_mig_state == state;
}

/* A late packet from before the QPs were rearmed looks like a request to migrate, and is refused.
 */
static void take_migration_events(struct rig_end *end)
{
	for (; end->event_count; end->event_count--)
		assert_in_range(end->events[end->event_count - 1], IBV_EVENT_PATH_MIG,
				IBV_EVENT_PATH_MIG_ERR);
}

/* Once both QPs are on a path, they are given the next. Once both are armed, they must leave. */
static void change_paths(struct rig *rig)
{
	struct rig_end *end = rig_random(rig, 2) ? &rig->a : &rig->b;
	uint16_t path = end->transport.attr.ah_attr.dlid;
	struct ibv_qp_attr attr = { .path_mig_state = IBV_MIG_MIGRATED };

	if (path != end->peer->transport.attr.ah_attr.dlid || path == LAST_PATH ||
	    rig->cut_paths >> path & 1 || rig_random(rig, 8))
		return;
	if (is_in(end, IBV_MIG_MIGRATED)) {
		rig_rearm(end, path + 1);
	} else if (!is_in(end, IBV_MIG_ARMED) || !is_in(end->peer, IBV_MIG_ARMED)) {
		return;
	} else if (rig_random(rig, 2)) {
		rig->cut_paths |= 1U << path;
		paths_cut++;
	} else {
		assert_int_equal(rig_modify(end, &attr, IBV_QP_PATH_MIG_STATE), 0);
		migrations_ordered++;
	}
}

/* Returns how many retransmissions there were. */
static unsigned int run_reliable(enum ibv_qp_type type, bool migrating)
{
	static struct model a, b;
	struct rig *rig = random_rig(type);
	unsigned int retransmissions = 0;

	start_model(rig, &a, &rig->a);
	start_model(rig, &b, &rig->b);
	for (bool busy = true; busy;) {
		busy = rig->a.sends_posted < REQUESTS;
		while (rig->a.sends_posted < REQUESTS && rig_random(rig, 3)) {
			post_random(rig, &a, &b);
			if (type == IBV_QPT_RC)
				post_random(rig, &b, &a);
		}
		busy |= post_receives(rig, &a);
		busy |= post_receives(rig, &b);
		if (migrating)
			change_paths(rig);
		busy |= rig_step(rig);
		if (migrating) {
			take_migration_events(&rig->a);
			take_migration_events(&rig->b);
		}
	}
	check_end(&a);
	check_end(&b);
	assert_int_equal(transport_send_psn(&rig->a.transport),
			 transport_expected_psn(&rig->b.transport));
	assert_true(transport_send_psn(&rig->a.transport) < PSN_HALF);
	for (int cause = 0; cause < TRANSPORT_CAUSES; cause++)
		retransmissions += rig->a.notes[NOTE_RETRANSMIT][cause];
	rig_destroy(rig);
	return retransmissions;
}

static void reliable_requests_take_effect_once_and_in_order(void **state)
{
	unsigned int retransmissions = 0;

	for (seed = 0; seed < seed_count(); seed++)
		retransmissions += run_reliable(seed % 4 ? IBV_QPT_RC : IBV_QPT_XRC_SEND, false);
	assert_true(retransmissions > seed_count());
}

static void migrations_lose_and_repeat_nothing(void **state)
{
	for (seed = 0; seed < seed_count(); seed++)
		run_reliable(seed % 4 ? IBV_QPT_RC : IBV_QPT_XRC_SEND, true);
	assert_true(paths_cut > seed_count() && migrations_ordered > seed_count());
}

static void uc_messages_arrive_whole_or_not_at_all(void **state)
{
	unsigned int delivered = 0;

	for (seed = 0; seed < seed_count(); seed++) {
		struct rig *rig = random_rig(IBV_QPT_UC);

		rig_fill(rig, rig->a.memory, LONGEST + REQUESTS);
		for (unsigned int i = 0; i < 2 * REQUESTS; i++)
			rig_post_receive(&rig->b, i * LONGEST, LONGEST);
		for (unsigned int i = 0; i < REQUESTS; i++)
			rig_post(&rig->a, IBV_WR_SEND_WITH_IMM, i, rig_random(rig, LONGEST), 0)
				->imm = i;
		rig_run_until_idle(rig);
		assert_int_equal(rig->a.sends_done, REQUESTS);
		for (unsigned int i = 0; i < rig->b.receives_done; i++, delivered++) {
			const struct rig_completion *got = &rig->b.received[i];

			assert_int_equal(got->status, IBV_WC_SUCCESS);
			assert_int_equal(got->length, rig->a.sends[got->imm].sge[0].length);
			assert_memory_equal(rig->b.memory + i * LONGEST, rig->a.memory + got->imm,
					    got->length);
		}
		rig_destroy(rig);
	}
	assert_in_range(delivered, seed_count() * REQUESTS / 4, seed_count() * REQUESTS - 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(reliable_requests_take_effect_once_and_in_order),
		cmocka_unit_test(migrations_lose_and_repeat_nothing),
		cmocka_unit_test(uc_messages_arrive_whole_or_not_at_all),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
