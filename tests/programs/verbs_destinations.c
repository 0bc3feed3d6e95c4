/* A UD QP with many destinations. Prints how many messages it has sent. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "ipc/qp.h"
#include "ipc/shm_ref.h"
#include "support/rig.h"

static int sent;

static void send_on(struct end *from, struct ibv_ah *ah, uint32_t qpn)
{
	struct request request;

	request_init(&request, from, &(struct card){ .qpn = qpn }, IBV_WR_SEND, 8);
	request.wr.wr.ud.ah = ah;
	assert_int_equal(post(from->qp, &request.wr), 0);
	expect_completion(from->send_cq, 1, IBV_WC_SUCCESS);
	sent++;
}

/* The destinations differ in their flow labels, which the receiver finds in the GRH. */
static void it_reaches_more_than_it_has_gates(void **state)
{
	enum {
		NAMES = MAX_GATES + 500
	};
	struct pair *pair = connected(state, IBV_QPT_UD);
	struct ibv_ah_attr av = own_address(pair->a.context);
	const struct ibv_grh *grh = (struct ibv_grh *)pair->b.buffer;
	static struct ibv_ah *handles[NAMES];

	av.is_global = 1;
	for (int i = 0; i < 2 * NAMES; i++) {
		av.grh.flow_label = i % NAMES;
		if (i < NAMES)
			handles[i] = ibv_create_ah(pair->a.pd, &av);
		post_receive(&pair->b, i, 0, 100);
		send_on(&pair->a, handles[i % NAMES], pair->b.qp->qp_num);
		expect_completion(pair->b.recv_cq, i, IBV_WC_SUCCESS);
		assert_int_equal(be32toh(grh->version_tclass_flow) & 0xfffff, i % NAMES);
	}
	for (int i = 0; i < NAMES; i++)
		assert_int_equal(ibv_destroy_ah(handles[i]), 0);
}

static struct end new_receiver(const struct pair *pair)
{
	struct card card = end_card(&pair->a);
	struct end end = pair->b;

	end.recv_cq = ibv_create_cq(end.context, 4, NULL, end.channel, 0);
	end.qp = end_new_qp(&end, IBV_QPT_UD);
	end_connect(&end, &card, IBV_QPS_RTS);
	return end;
}

static void free_receiver(const struct end *end)
{
	assert_false(ibv_destroy_qp(end->qp) || ibv_destroy_cq(end->recv_cq));
}

/* One receiver sleeps, and the sender goes on to more or fewer others than its log holds. */
static void each_of_its_destinations_is_woken(void **state)
{
	enum {
		RECEIVERS = GATE_LOG_SIZE + 44
	};
	struct pair *pair = connected(state, IBV_QPT_UD);
	static struct end ends[RECEIVERS];
	struct ibv_cq *cq;
	void *context;

	for (int i = 0; i < RECEIVERS; i++)
		ends[i] = new_receiver(pair);
	for (int count = RECEIVERS; count > 0; count -= 13) {
		const struct end *sleeper = &ends[count / 2];

		assert_int_equal(ibv_req_notify_cq(sleeper->recv_cq, 0), 0);
		for (int i = 0; i < count; i++) {
			post_receive(&ends[i], i, 0, 100);
			send_on(&pair->a, pair->a.ah, ends[i].qp->qp_num);
		}
		assert_true(is_readable(pair->b.channel->fd, -1));
		assert_int_equal(ibv_get_cq_event(pair->b.channel, &cq, &context), 0);
		assert_ptr_equal(cq, sleeper->recv_cq);
		ibv_ack_cq_events(cq, 1);
		for (int i = 0; i < count; i++)
			expect_completion(ends[i].recv_cq, i, IBV_WC_SUCCESS);
	}
	for (int i = 0; i < RECEIVERS; i++)
		free_receiver(&ends[i]);
}

static int be_receiver(void)
{
	_Atomic uint32_t *qpn = share_memory(sizeof(*qpn), false);
	struct end end = { 0 };
	struct card own;

	end_open(&end);
	end.qp = end_new_qp(&end, IBV_QPT_UD);
	own = end_card(&end);
	end_connect(&end, &own, IBV_QPS_RTS);
	post_receive(&end, 1, 0, 100);
	*qpn = own.qpn;
	raise(SIGSTOP);
	expect_completion(end.recv_cq, 1, IBV_WC_SUCCESS);
	return 0;
}

static int count_segments(void)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	char line[512];
	int count = 0;

	while (fgets(line, sizeof(line), maps))
		count += strstr(line, "memfd:" SEGMENT_NAME " ") != NULL;
	fclose(maps);
	return count;
}

static void it_lets_go_of_peers_that_have_ended(void **state)
{
	enum {
		PEERS = 60
	};
	_Atomic uint32_t *qpn = share_memory(sizeof(*qpn), true);
	struct pair *pair = connected(state, IBV_QPT_UD);
	int before = count_segments();

	for (int i = 0; i < PEERS; i++) {
		pid_t pid = spawn_until_stopped("h1", (char *[]){ "verbs_destinations", "", NULL });

		send_on(&pair->a, pair->a.ah, *qpn);
		kill(pid, SIGCONT);
		expect_exit(pid);
	}
	assert_in_range(count_segments(), before + 1, before + PEERS / 2);
}

int main(int count, char **arguments)
{
	const struct CMUnitTest tests[] = {
		PAIR_TEST(it_reaches_more_than_it_has_gates),
		PAIR_TEST(each_of_its_destinations_is_woken),
		PAIR_TEST(it_lets_go_of_peers_that_have_ended),
	};
	int failed = count > 1 ? be_receiver() : cmocka_run_group_tests(tests, NULL, NULL);

	if (count == 1)
		printf("sent %d\n", sent);
	return failed;
}
