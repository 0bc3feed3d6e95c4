/*
 * Checked traffic both ways between this host and h2, which have two ports each. After a migration,
 * each end makes the port that it has left its alternate path, and says when it is armed again.
 * On standard input, "m" orders a migration and "q" ends the run.
 */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "support/rig.h"

/* The parts of each end's buffer. */
enum {
	LONGEST = 100000,
	SOURCE = 0,
	WRITTEN = 1 << 17,
	READ_BACK = 2 << 17,
	RECEIVED = 3 << 17, /* two buffers, used in turn */
	COUNTER = 5 << 17,
	FETCHED = COUNTER + 8,
};

struct side {
	struct card card;
	struct ibv_ah_attr ports[2];
};

struct meeting {
	struct side sides[2];
	_Atomic uint64_t last_round;
};

static void introduce(const struct end *end, struct side *side)
{
	side->card = end_card(end);
	for (int i = 0; i < 2; i++)
		side->ports[i] = port_address(end->context, i + 1);
}

static void rearm(const struct end *end, const struct side *peer)
{
	uint8_t other = 3 - attributes_of(end->qp).port_num;
	struct ibv_qp_attr attr = { .path_mig_state = IBV_MIG_REARM,
				    .alt_ah_attr = peer->ports[other - 1],
				    .alt_port_num = other,
				    .alt_timeout = end->attr.timeout };

	assert_int_equal(ibv_modify_qp(end->qp, &attr, IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE), 0);
}

static bool has_migrated(const struct end *end)
{
	struct ibv_async_event event;

	while (is_readable(end->context->async_fd, 0)) {
		assert_int_equal(ibv_get_async_event(end->context, &event), 0);
		ibv_ack_async_event(&event);
		if (event.event_type == IBV_EVENT_PATH_MIG)
			return true;
		assert_int_not_equal(event.event_type, IBV_EVENT_PATH_MIG_ERR);
	}
	return false;
}

static void post_part(const struct end *end, struct card peer, enum ibv_wr_opcode opcode,
		      size_t local, size_t remote, uint32_t length)
{
	struct request request;

	peer.address += remote;
	request_init(&request, end, &peer, opcode, length);
	request.sge.addr += local;
	assert_int_equal(post(end->qp, &request.wr), 0);
}

/* Both ends make the same bytes in a round, and so know what is to come. */
static void run_round(const struct end *end, const struct side *peer, uint64_t round)
{
	uint64_t random = round;
	uint32_t length = 1 + next_random(&random) % LONGEST;

	for (uint32_t i = 0; i < length; i++)
		end->buffer[SOURCE + i] = round + i % 251;
	post_receive(end, round + 1, RECEIVED + (round + 1) % 2 * LONGEST, LONGEST);
	post_part(end, peer->card, IBV_WR_RDMA_WRITE, SOURCE, WRITTEN, length);
	post_part(end, peer->card, IBV_WR_RDMA_READ, READ_BACK, WRITTEN, length);
	post_part(end, peer->card, IBV_WR_ATOMIC_FETCH_AND_ADD, FETCHED, COUNTER, 8);
	post_part(end, peer->card, IBV_WR_SEND, SOURCE, 0, length);
	for (int i = 0; i < 4; i++)
		expect_completion(end->send_cq, 1, IBV_WC_SUCCESS);
	assert_int_equal(expect_completion(end->recv_cq, round, IBV_WC_SUCCESS).byte_len, length);
	assert_memory_equal(end->buffer + FETCHED, &round, 8);
	assert_false(memcmp(end->buffer + READ_BACK, end->buffer + SOURCE, length));
	assert_false(memcmp(end->buffer + RECEIVED + round % 2 * LONGEST, end->buffer, length));
}

/* The peer may be one round ahead, but cannot finish it alone. */
static void obey(const struct end *end, struct meeting *meeting, uint64_t round)
{
	struct ibv_qp_attr attr = { .path_mig_state = IBV_MIG_MIGRATED };
	char order;

	if (!is_readable(STDIN_FILENO, 0))
		return;
	if (read(STDIN_FILENO, &order, 1) != 1 || order == 'q')
		meeting->last_round = round;
	else if (order == 'm')
		assert_int_equal(ibv_modify_qp(end->qp, &attr, IBV_QP_PATH_MIG_STATE), 0);
}

static void run(const struct end *end, struct meeting *meeting, bool first)
{
	const struct side *peer = &meeting->sides[first];
	bool armed = false;

	for (uint64_t round = 0; round <= meeting->last_round; round++) {
		if (first)
			obey(end, meeting, round);
		run_round(end, peer, round);
		if (round == 0 || has_migrated(end)) {
			rearm(end, peer);
			armed = false;
		} else if (!armed) {
			struct ibv_qp_attr attr = attributes_of(end->qp);

			armed = attr.path_mig_state == IBV_MIG_ARMED;
			if (armed)
				dprintf(STDOUT_FILENO, "armed on port %u\n", attr.port_num);
		}
	}
}

int main(int argc, char **argv)
{
	bool first = argc == 1;
	struct meeting *meeting = share_memory(sizeof(*meeting), first);
	struct end end = { 0 };
	pid_t child = 0;

	end_open(&end);
	end.qp = end_new_qp(&end, IBV_QPT_RC);
	end.attr.timeout = 12;
	introduce(&end, &meeting->sides[!first]);
	meeting->last_round = UINT64_MAX;
	if (first)
		child = spawn_until_stopped("h2", (char *[]){ argv[0], "peer", NULL });
	end_connect(&end, &meeting->sides[first].card, IBV_QPS_RTS);
	post_receive(&end, 0, RECEIVED, LONGEST);
	assert_int_equal(first ? kill(child, SIGCONT) : raise(SIGSTOP), 0);
	run(&end, meeting, first);
	if (first)
		expect_exit(child);
	return 0;
}
