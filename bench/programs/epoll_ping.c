/*
 * `epoll_ping verbs|tcp ROUNDS CPU CPU TIMEOUT`: two processes, each on its CPU and asleep in
 * epoll_wait() until a message of 8 bytes comes, as event-driven servers are. Prints the
 * microseconds one way.
 */
#include <err.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum {
	WARM_UP = 200,
	DEPTH = 64,
};

struct side {
	int socket;
	int fd; /* to wait for */
	uint64_t messages[2];
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	void (*send)(struct side *side, bool signalled);
	bool (*receive)(struct side *side); /* when `fd` is readable; true if a message has come */
};

#define MUST(condition) ((condition) ? (void)0 : err(1, "%s", #condition))

static void tcp_send(struct side *side, bool signalled)
{
	MUST(write(side->socket, &side->messages[0], 8) == 8);
}

static bool tcp_receive(struct side *side)
{
	MUST(read(side->socket, &side->messages[1], 8) == 8);
	return true;
}

static void post_receive(struct side *side)
{
	struct ibv_sge sge = { (uintptr_t)&side->messages[1], 8, side->mr->lkey };
	struct ibv_recv_wr wr = { .sg_list = &sge, .num_sge = 1 }, *bad;

	MUST(!ibv_post_recv(side->qp, &wr, &bad));
}

static void verbs_send(struct side *side, bool signalled)
{
	struct ibv_sge sge = { (uintptr_t)&side->messages[0], 8, side->mr->lkey };
	struct ibv_send_wr *bad, wr = { .sg_list = &sge,
					.num_sge = 1,
					.opcode = IBV_WR_SEND,
					.send_flags = signalled ? IBV_SEND_SIGNALED : 0 };

	MUST(!ibv_post_send(side->qp, &wr, &bad));
}

static bool verbs_receive(struct side *side)
{
	bool received = false;
	struct ibv_cq *cq;
	struct ibv_wc wc;
	void *context;

	MUST(!ibv_get_cq_event(side->cq->channel, &cq, &context) && !ibv_req_notify_cq(cq, 0));
	ibv_ack_cq_events(cq, 1);
	while (ibv_poll_cq(cq, 1, &wc) > 0) {
		MUST(wc.status == IBV_WC_SUCCESS);
		received |= wc.opcode == IBV_WC_RECV;
	}
	if (received)
		post_receive(side);
	return received;
}

/* Tells the peer two numbers, and returns its own in their place. */
static void exchange(struct side *side, uint32_t numbers[2])
{
	MUST(write(side->socket, numbers, 8) == 8 && read(side->socket, numbers, 8) == 8);
}

static void connect_qp(struct side *side)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = 1 };
	struct ibv_port_attr port;
	uint32_t peer[2];

	MUST(!ibv_query_port(side->qp->context, 1, &port) &&
	     !ibv_modify_qp(side->qp, &attr,
			    IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	post_receive(side);
	peer[0] = port.lid;
	peer[1] = side->qp->qp_num;
	exchange(side, peer);
	attr = (struct ibv_qp_attr){ .qp_state = IBV_QPS_RTR,
				     .path_mtu = IBV_MTU_1024,
				     .dest_qp_num = peer[1],
				     .ah_attr = { .dlid = peer[0], .port_num = 1 },
				     .timeout = 14,
				     .retry_cnt = 7 };
	MUST(!ibv_modify_qp(side->qp, &attr,
			    IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
				    IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
				    IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	MUST(!ibv_modify_qp(side->qp, &attr,
			    IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				    IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC));
	exchange(side, peer);
}

static void use_verbs(struct side *side)
{
	struct ibv_qp_init_attr init = { .cap = { DEPTH, DEPTH, 1, 1 }, .qp_type = IBV_QPT_RC };
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_comp_channel *channel;
	struct ibv_context *context;
	struct ibv_pd *pd;

	MUST(devices && devices[0] && (context = ibv_open_device(devices[0])) &&
	     (pd = ibv_alloc_pd(context)) && (channel = ibv_create_comp_channel(context)));
	side->mr = ibv_reg_mr(pd, side->messages, sizeof(side->messages), IBV_ACCESS_LOCAL_WRITE);
	side->cq = init.send_cq = init.recv_cq = ibv_create_cq(context, DEPTH, NULL, channel, 0);
	MUST(side->mr && side->cq && (side->qp = ibv_create_qp(pd, &init)) &&
	     !fcntl(channel->fd, F_SETFL, O_NONBLOCK) && !ibv_req_notify_cq(side->cq, 0));
	connect_qp(side);
	side->fd = channel->fd;
	side->send = verbs_send;
	side->receive = verbs_receive;
}

/* Two ends of a TCP connection on the loopback interface. */
static void connect_sockets(int sockets[2])
{
	struct sockaddr_in address = { AF_INET, 0, { htonl(INADDR_LOOPBACK) } };
	socklen_t length = sizeof(address);
	int listener = socket(AF_INET, SOCK_STREAM, 0);

	MUST(!bind(listener, (void *)&address, length) && !listen(listener, 1) &&
	     !getsockname(listener, (void *)&address, &length));
	sockets[0] = socket(AF_INET, SOCK_STREAM, 0);
	MUST(!connect(sockets[0], (void *)&address, length));
	sockets[1] = accept(listener, NULL, NULL);
	for (int i = 0; i < 2; i++)
		MUST(!setsockopt(sockets[i], IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int)));
}

/* Returns the microseconds that the rounds after the first few took. */
static double play(struct side *side, bool begins, long rounds, int timeout)
{
	struct epoll_event event = { EPOLLIN };
	struct timespec start = { 0 }, end;
	int set = epoll_create1(0);

	MUST(!epoll_ctl(set, EPOLL_CTL_ADD, side->fd, &event));
	for (long round = -WARM_UP; round < rounds; round++) {
		bool signalled = round % (DEPTH / 2) == 0;

		if (!round)
			clock_gettime(CLOCK_MONOTONIC, &start);
		side->messages[0] = round;
		if (begins)
			side->send(side, signalled);
		do
			MUST(epoll_wait(set, &event, 1, timeout) == 1);
		while (!side->receive(side));
		MUST(side->messages[1] == side->messages[0]);
		if (!begins)
			side->send(side, signalled);
	}
	clock_gettime(CLOCK_MONOTONIC, &end);
	return (end.tv_sec - start.tv_sec) * 1e6 + (end.tv_nsec - start.tv_nsec) / 1e3;
}

int main(int count, char **arguments)
{
	struct side side = { .send = tcp_send, .receive = tcp_receive };
	int sockets[2];
	cpu_set_t cpus;
	double micros;
	long rounds;
	pid_t child;

	if (count != 6)
		errx(2, "usage: epoll_ping verbs|tcp ROUNDS CPU CPU TIMEOUT");
	rounds = strtol(arguments[2], NULL, 10);
	connect_sockets(sockets);
	MUST((child = fork()) >= 0);
	if (!child)
		prctl(PR_SET_PDEATHSIG, SIGKILL);
	CPU_ZERO(&cpus);
	CPU_SET(strtol(arguments[3 + !child], NULL, 10), &cpus);
	MUST(!sched_setaffinity(0, sizeof(cpus), &cpus));
	side.socket = side.fd = sockets[!child];
	if (!strcmp(arguments[1], "verbs"))
		use_verbs(&side);
	micros = play(&side, child, rounds, (int)strtol(arguments[5], NULL, 10));
	exchange(&side, (uint32_t[2]){ 0 });
	if (child && waitpid(child, NULL, 0) == child)
		printf("%f\n", micros / rounds / 2);
	return 0;
}
