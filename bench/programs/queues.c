/*
 * `queues MODE COUNT ROUNDS` times SENDs of 8 bytes in patterns that perftest does not have,
 * between this process and a child, each on a CPU of its own. It prints microseconds for each
 * message.
 *
 * - rc: a ping-pong on COUNT RC QPs in turn, each with a CQ of its own.
 * - srq: the same, but the QPs of a process all take their receives from one SRQ.
 * - ud: a stream from one UD QP to COUNT others in turn, which share a CQ.
 */
#include <err.h>
#include <infiniband/verbs.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum {
	MAX_QPS = 1 << 15,
	DEPTH = 16,   /* of each receive queue */
	WINDOW = 256, /* of datagrams that have not been received */
	SIGNAL_EVERY = 32,
	MESSAGE = 8,
	BUFFER = 64,
	QKEY = 1,
};

/* What one process tells the other. */
static struct side {
	_Alignas(128) _Atomic long received;
	_Atomic int steps;
	uint16_t lid;
	uint32_t qpns[MAX_QPS];
} * me, *peer;

static struct ibv_pd *pd;
static struct ibv_mr *mr;
static struct ibv_srq *srq;
static struct ibv_ah *ah;
static struct ibv_cq *send_cq;
static struct ibv_qp *qps[MAX_QPS];

static void *made(void *object, const char *what)
{
	if (!object)
		err(1, "%s", what);
	return object;
}

static double microseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

static void meet_peer(void)
{
	for (int step = ++me->steps; peer->steps < step;)
		usleep(100);
}

/* The parent gets the first of the CPUs, and the child the last. */
static void pin(bool child)
{
	cpu_set_t cpus;
	int chosen = -1;

	sched_getaffinity(0, sizeof(cpus), &cpus);
	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
		if (CPU_ISSET(cpu, &cpus) && (child || chosen < 0))
			chosen = cpu;
	CPU_ZERO(&cpus);
	CPU_SET(chosen, &cpus);
	sched_setaffinity(0, sizeof(cpus), &cpus);
}

static struct ibv_cq *new_cq(void)
{
	return made(ibv_create_cq(pd->context, 2 * WINDOW, NULL, NULL, 0), "ibv_create_cq");
}

static void open_device(bool with_srq)
{
	static char buffer[BUFFER];
	struct ibv_device **devices = made(ibv_get_device_list(NULL), "ibv_get_device_list");
	struct ibv_srq_init_attr init = { .attr = { WINDOW, 1 } };
	struct ibv_port_attr port;

	pd = made(ibv_alloc_pd(made(ibv_open_device(made(devices[0], "a device")), "its context")),
		  "ibv_alloc_pd");
	ibv_free_device_list(devices);
	if (ibv_query_port(pd->context, 1, &port))
		err(1, "ibv_query_port");
	me->lid = port.lid;
	mr = made(ibv_reg_mr(pd, buffer, BUFFER, IBV_ACCESS_LOCAL_WRITE), "ibv_reg_mr");
	send_cq = new_cq();
	srq = with_srq ? made(ibv_create_srq(pd, &init), "ibv_create_srq") : NULL;
}

static void create_qps(enum ibv_qp_type type, int count)
{
	struct ibv_qp_init_attr init = { .send_cq = send_cq,
					 .srq = srq,
					 .cap = { 2 * SIGNAL_EVERY, DEPTH, 1, 1, MESSAGE },
					 .qp_type = type };

	for (int i = 0; i < count; i++) {
		if (!i || type == IBV_QPT_RC)
			init.recv_cq = new_cq();
		qps[i] = made(ibv_create_qp(pd, &init), "ibv_create_qp");
		me->qpns[i] = qps[i]->qp_num;
	}
}

static void post_receive(uint64_t index)
{
	struct ibv_sge sge = { (uintptr_t)mr->addr, BUFFER, mr->lkey };
	struct ibv_recv_wr wr = { index, NULL, &sge, 1 }, *bad;

	if (srq ? ibv_post_srq_recv(srq, &wr, &bad) : ibv_post_recv(qps[index], &wr, &bad))
		err(1, "posting a receive");
}

static void connect_qp(int index)
{
	static const int masks[][IBV_QPS_RTS + 1] = {
		{ 0, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		  IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
			  IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		  IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
			  IBV_QP_MAX_QP_RD_ATOMIC },
		{ 0, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY, 0, IBV_QP_SQ_PSN },
	};
	const int *mask = masks[qps[index]->qp_type == IBV_QPT_UD];
	struct ibv_qp_attr attr = { .path_mtu = IBV_MTU_1024,
				    .qkey = QKEY,
				    .dest_qp_num = peer->qpns[index],
				    .ah_attr = { .dlid = peer->lid, .port_num = 1 },
				    .port_num = 1,
				    .timeout = 14,
				    .retry_cnt = 7,
				    .rnr_retry = 7 };

	while (attr.qp_state++ < IBV_QPS_RTS)
		if (ibv_modify_qp(qps[index], &attr, IBV_QP_STATE | mask[attr.qp_state]))
			err(1, "ibv_modify_qp");
	for (int i = 0; i < DEPTH; i++)
		post_receive(index);
	if (!ah)
		ah = made(ibv_create_ah(pd, &attr.ah_attr), "ibv_create_ah");
}

static int poll_some(struct ibv_cq *cq, int most, struct ibv_wc *wc)
{
	int count;

	while (!(count = ibv_poll_cq(cq, most, wc)))
		;
	if (count < 0 || wc[count - 1].status)
		errx(1, "a request failed");
	return count;
}

/* `ordinal` counts the QP's requests. */
static void send_to(struct ibv_qp *qp, uint32_t qpn, long ordinal)
{
	struct ibv_sge sge = { (uintptr_t)mr->addr, MESSAGE, mr->lkey };
	struct ibv_send_wr wr, *bad;
	struct ibv_wc wc;

	wr.wr_id = 0;
	wr.next = NULL;
	wr.sg_list = &sge;
	wr.num_sge = 1;
	wr.opcode = IBV_WR_SEND;
	wr.send_flags = IBV_SEND_INLINE | (ordinal % SIGNAL_EVERY ? 0 : IBV_SEND_SIGNALED);
	wr.wr.ud.ah = ah;
	wr.wr.ud.remote_qpn = qpn;
	wr.wr.ud.remote_qkey = QKEY;
	if (ibv_post_send(qp, &wr, &bad))
		err(1, "ibv_post_send");
	if (wr.send_flags & IBV_SEND_SIGNALED)
		poll_some(send_cq, 1, &wc);
}

/* Each of these makes rounds `first` up to `end`, of `count` messages, and returns how many ways.
 */
static int ping_pong(bool child, int count, long first, long end)
{
	struct ibv_wc wc;

	for (long round = first; round < end; round++)
		for (int i = 0; i < count; i++) {
			if (child)
				poll_some(qps[i]->recv_cq, 1, &wc);
			send_to(qps[i], 0, round);
			if (!child)
				poll_some(qps[i]->recv_cq, 1, &wc);
			post_receive(i);
		}
	return 2;
}

static int stream(bool child, int count, long first, long end)
{
	long window = count * DEPTH < WINDOW ? count * DEPTH : WINDOW;
	long number = first * count, allowed = 0;
	struct ibv_wc wcs[16];

	while (child && number < end * count) {
		int taken = poll_some(qps[0]->recv_cq, 16, wcs);

		for (int i = 0; i < taken; i++)
			post_receive(wcs[i].wr_id);
		atomic_store_explicit(&me->received, number += taken, memory_order_release);
	}
	for (long round = first; !child && round < end; round++)
		for (int i = 0; i < count; i++) {
			while (number >= allowed)
				allowed = peer->received + window;
			send_to(qps[0], peer->qpns[i], number++);
		}
	while (!child && peer->received < number)
		;
	return 1;
}

int main(int argc, char **argv)
{
	int count = argc == 4 ? (int)strtol(argv[2], NULL, 10) : 0;
	long rounds = argc == 4 ? strtol(argv[3], NULL, 10) : 0;

	if (count < 1 || count > MAX_QPS || rounds < 1)
		errx(2, "usage: queues rc|srq|ud COUNT ROUNDS");

	bool datagrams = !strcmp(argv[1], "ud");
	int (*run)(bool, int, long, long) = datagrams ? stream : ping_pong;
	struct side *sides = mmap(NULL, 2 * sizeof(*sides), PROT_READ | PROT_WRITE,
				  MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	long warm_up = 1 + rounds / 10;
	pid_t pid = fork();
	bool child = !pid;
	int status;

	if (sides == MAP_FAILED || pid < 0)
		err(1, "starting the child");
	prctl(PR_SET_PDEATHSIG, child ? SIGKILL : 0);
	pin(child);
	me = &sides[child];
	peer = &sides[!child];
	open_device(!strcmp(argv[1], "srq"));
	create_qps(datagrams ? IBV_QPT_UD : IBV_QPT_RC, datagrams && !child ? 1 : count);
	meet_peer();
	for (int i = 0; i < count && qps[i]; i++)
		connect_qp(i);
	meet_peer();
	run(child, count, 0, warm_up);

	double start = microseconds();
	int ways = run(child, count, warm_up, warm_up + rounds);

	if (!child)
		printf("%f\n", (microseconds() - start) / (double)(ways * count * rounds));
	meet_peer();
	return !child && (waitpid(pid, &status, 0) != pid || status);
}
