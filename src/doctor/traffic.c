/*
 * What `weft doctor` runs on an InfiniBand fabric: an ordinary verbs program, whose two processes
 * WRITE, READ and SEND to each other and compare the bytes. If something fails it says what in one
 * line, and exits with 1. Its exit frees what it has made.
 */
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum {
	PORT = 1,
	SIZE = 64 << 10, /* long enough for the ways that only long messages take */
	PATIENCE_SECONDS = 30,
	ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ,
};

/* All of it is registered. */
struct memory {
	uint8_t own[SIZE];
	uint8_t written[SIZE];
	uint8_t read[SIZE];
	uint8_t received[SIZE];
};

/* What a process tells its peer. After the fork both have their memory at the same address. */
struct address {
	uint32_t lid;
	uint32_t qp_number;
	uint32_t rkey;
};

struct end {
	int socket; /* to the peer */
	struct memory *memory;
	struct ibv_mr *mr;
	struct ibv_qp *qp;
	struct address peer;
};

__attribute__((format(printf, 1, 2))) static _Noreturn void give_up(const char *format, ...)
{
	char line[256];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(line, sizeof(line), format, arguments);
	va_end(arguments);
	fprintf(stderr, "%s\n", line);
	exit(EXIT_FAILURE);
}

static void check(int error, const char *call)
{
	if (error)
		give_up("%s fails: %s", call, strerror(error));
}

static void *made(void *object, const char *call)
{
	if (!object)
		give_up("%s fails: %s", call, strerror(errno));
	return object;
}

/* Returns when the peer has come as far. */
static void exchange(struct end *end, const struct address *own)
{
	if (send(end->socket, own, sizeof(*own), MSG_NOSIGNAL) != sizeof(*own) ||
	    recv(end->socket, &end->peer, sizeof(*own), MSG_WAITALL) != sizeof(*own))
		give_up("one of the test's two processes has ended");
}

static struct address open_end(struct end *end)
{
	struct ibv_device **devices = made(ibv_get_device_list(NULL), "ibv_get_device_list");

	if (!*devices)
		give_up("ibv_get_device_list finds no device");

	struct ibv_context *context = made(ibv_open_device(*devices), "ibv_open_device");
	struct ibv_pd *pd = made(ibv_alloc_pd(context), "ibv_alloc_pd");
	struct ibv_qp_init_attr wanted = {
		.send_cq = made(ibv_create_cq(context, 1, NULL, NULL, 0), "ibv_create_cq"),
		.recv_cq = made(ibv_create_cq(context, 1, NULL, NULL, 0), "ibv_create_cq"),
		.cap = { .max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1 },
		.qp_type = IBV_QPT_RC,
		.sq_sig_all = 1,
	};
	struct ibv_port_attr port;

	ibv_free_device_list(devices);
	check(ibv_query_port(context, PORT, &port), "ibv_query_port");
	if (port.state != IBV_PORT_ACTIVE)
		give_up("its port did not come up; `weft run -- weft events` may say why");
	end->mr = made(ibv_reg_mr(pd, end->memory, sizeof(*end->memory), ACCESS), "ibv_reg_mr");
	end->qp = made(ibv_create_qp(pd, &wanted), "ibv_create_qp");
	return (struct address){ port.lid, end->qp->qp_num, end->mr->rkey };
}

static void move_qp(struct end *end, enum ibv_qp_state state, int mask)
{
	struct ibv_qp_attr attributes = {
		.qp_state = state,
		.port_num = PORT,
		.qp_access_flags = ACCESS,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = end->peer.qp_number,
		.ah_attr = { .dlid = end->peer.lid, .port_num = PORT },
		.max_dest_rd_atomic = 1,
		.max_rd_atomic = 1,
		.timeout = 16,
		.retry_cnt = 7,
	};

	check(ibv_modify_qp(end->qp, &attributes, IBV_QP_STATE | mask), "ibv_modify_qp");
}

static void connect_end(struct end *end)
{
	struct ibv_sge room = { (uintptr_t)end->memory->received, SIZE, end->mr->lkey };
	struct ibv_recv_wr receive = { .sg_list = &room, .num_sge = 1 };
	struct ibv_recv_wr *bad;

	move_qp(end, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
	check(ibv_post_recv(end->qp, &receive, &bad), "ibv_post_recv");
	move_qp(end, IBV_QPS_RTR,
		IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
			IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
	move_qp(end, IBV_QPS_RTS,
		IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
			IBV_QP_MAX_QP_RD_ATOMIC);
}

static void await_completion(struct ibv_cq *cq, const char *what)
{
	time_t limit = time(NULL) + PATIENCE_SECONDS;
	struct ibv_wc completion;
	int count;

	while (!(count = ibv_poll_cq(cq, 1, &completion)) && time(NULL) < limit)
		usleep(100);
	if (count != 1)
		give_up("a %s does not complete", what);
	if (completion.status != IBV_WC_SUCCESS)
		give_up("a %s fails: %s", what, ibv_wc_status_str(completion.status));
}

static void perform(struct end *end, enum ibv_wr_opcode opcode, const char *what, void *local,
		    void *remote)
{
	struct ibv_sge piece = { (uintptr_t)local, SIZE, end->mr->lkey };
	struct ibv_send_wr request = { .sg_list = &piece,
				       .num_sge = 1,
				       .opcode = opcode,
				       .wr.rdma = { (uintptr_t)remote, end->peer.rkey } };
	struct ibv_send_wr *bad;

	check(ibv_post_send(end->qp, &request, &bad), "ibv_post_send");
	await_completion(end->qp->send_cq, what);
}

static uint8_t pattern(bool of_child, size_t offset)
{
	return offset % 251 + 1 + of_child;
}

static void compare(const uint8_t *bytes, bool of_child, const char *what)
{
	for (size_t i = 0; i < SIZE; i++)
		if (bytes[i] != pattern(of_child, i))
			give_up("a %s succeeds, but its byte %zu does not arrive", what, i);
}

static void take_part(int socket, bool is_child)
{
	static struct memory memory;
	struct end end = { socket, &memory };
	struct address own = open_end(&end);

	for (size_t i = 0; i < SIZE; i++)
		memory.own[i] = pattern(is_child, i);
	exchange(&end, &own);
	connect_end(&end);
	exchange(&end, &own);
	perform(&end, IBV_WR_RDMA_WRITE, "WRITE", memory.own, memory.written);
	perform(&end, IBV_WR_RDMA_READ, "READ", memory.read, memory.own);
	perform(&end, IBV_WR_SEND, "SEND", memory.own, NULL);
	exchange(&end, &own);
	await_completion(end.qp->recv_cq, "receive");
	compare(memory.written, !is_child, "WRITE");
	compare(memory.read, !is_child, "READ");
	compare(memory.received, !is_child, "SEND");
}

int main(void)
{
	int sockets[2];
	int status = 0;

	check(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) ? errno : 0, "socketpair");

	pid_t child = fork();

	check(child < 0 ? errno : 0, "fork");
	close(sockets[!!child]);
	take_part(sockets[!child], !child);
	if (child)
		waitpid(child, &status, 0);
	return status ? EXIT_FAILURE : 0;
}
