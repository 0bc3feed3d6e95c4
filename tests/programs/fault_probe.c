/*
 * One QP, worked by lines of input, to show what each end sees of a fault.
 *
 *	fault_probe rc|uc [DEVICE_NUMBER]
 *
 * It first prints what the peer's `connect` needs. Each command then prints one line.
 */
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <inttypes.h>
#include <poll.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
	PORT = 1,
	DEPTH = 512,
	MAX_WORDS = 8,
	BULK = 1 << 20,
	ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
		 IBV_ACCESS_REMOTE_ATOMIC,
};

/* Each request carries its ordinal, from 1. */
static struct {
	uint64_t word; /* the target of the peer's writes, reads and atomics */
	uint64_t sent[DEPTH];
	uint64_t received[DEPTH];
	uint8_t bulk[BULK];
} memory;

static struct ibv_context *context;
static struct ibv_qp *qp;
static struct ibv_mr *mr;
static struct ibv_mr *pinned;
static int gid_index, hop_limit = 1;
static uint64_t peer_address, requests, receives;
static uint32_t peer_rkey;
static char *words[MAX_WORDS];

static void *made(void *object, const char *what)
{
	if (!object)
		err(1, "%s", what);
	return object;
}

static uint64_t argument(int index, uint64_t otherwise)
{
	return words[index] ? strtoull(words[index], NULL, 0) : otherwise;
}

static void set_up(enum ibv_qp_type type, int device)
{
	struct ibv_device **devices = made(ibv_get_device_list(NULL), "ibv_get_device_list");

	errno = ENODEV;
	context = made(ibv_open_device(made(devices[device], "the device")), "ibv_open_device");
	ibv_free_device_list(devices);
	fcntl(context->async_fd, F_SETFL, O_NONBLOCK);

	struct ibv_pd *pd = made(ibv_alloc_pd(context), "ibv_alloc_pd");
	struct ibv_cq *cq = made(ibv_create_cq(context, 2 * DEPTH, NULL, NULL, 0), "ibv_create_cq");
	struct ibv_qp_init_attr init = { NULL, cq, cq, NULL, { DEPTH, DEPTH, 1, 1 }, type, 1 };
	struct ibv_port_attr port;
	char text[INET6_ADDRSTRLEN];
	union ibv_gid gid;

	mr = made(ibv_reg_mr(pd, &memory, sizeof(memory), ACCESS), "ibv_reg_mr");
	qp = made(ibv_create_qp(pd, &init), "ibv_create_qp");
	if (ibv_query_port(context, PORT, &port))
		errx(1, "ibv_query_port");
	gid_index = port.link_layer == IBV_LINK_LAYER_ETHERNET;
	ibv_query_gid(context, PORT, gid_index, &gid);
	printf("%u %u %s %" PRIuPTR " %u\n", qp->qp_num, port.lid,
	       inet_ntop(AF_INET6, &gid, text, sizeof(text)), (uintptr_t)&memory, mr->rkey);
}

/* connect QPN LID GID ADDRESS RKEY TIMEOUT RETRIES */
static int connect_qp(void)
{
	bool reliable = qp->qp_type == IBV_QPT_RC;
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT,
		.port_num = PORT,
		.qp_access_flags = ACCESS,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = argument(1, 0),
		.ah_attr = { .grh = { .sgid_index = gid_index, .hop_limit = hop_limit },
			     .dlid = argument(2, 0),
			     .is_global = 1,
			     .port_num = PORT },
		.max_rd_atomic = 1,
		.max_dest_rd_atomic = 1,
		.min_rnr_timer = 1,
		.rnr_retry = 2,
		.timeout = argument(6, 0),
		.retry_cnt = argument(7, 0),
	};
	const int masks[] = {
		IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
			(reliable ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0),
		IBV_QP_SQ_PSN | (reliable ? IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_TIMEOUT |
						    IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY
					  : 0),
	};
	int error = 0;

	inet_pton(AF_INET6, words[3], &attr.ah_attr.grh.dgid);
	peer_address = argument(4, 0);
	peer_rkey = argument(5, 0);
	for (int step = 0; step < 3 && !error; step++, attr.qp_state++)
		error = ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[step]);
	return error;
}

static int post_send(enum ibv_wr_opcode opcode)
{
	uint64_t *slot = &memory.sent[++requests % DEPTH];
	struct ibv_sge sge = { (uintptr_t)slot, sizeof(*slot), mr->lkey };
	struct ibv_send_wr wr = {
		(uintptr_t)slot, NULL, &sge, 1, opcode, .wr.rdma = { peer_address, peer_rkey }
	};
	struct ibv_send_wr *bad;

	*slot = requests;
	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		wr.wr.atomic.compare_add = 100;
		wr.wr.atomic.rkey = peer_rkey;
	}
	return ibv_post_send(qp, &wr, &bad);
}

/* Writes the request's ordinal to so many bytes of the peer's `bulk`. */
static int post_bulk(uint32_t length)
{
	uint64_t *slot = &memory.sent[++requests % DEPTH];
	struct ibv_sge sge = { (uintptr_t)memory.bulk, length, mr->lkey };
	struct ibv_send_wr wr = { (uintptr_t)slot, NULL, &sge, 1, IBV_WR_RDMA_WRITE };
	struct ibv_send_wr *bad;

	wr.wr.rdma.remote_addr = peer_address + offsetof(__typeof__(memory), bulk);
	wr.wr.rdma.rkey = peer_rkey;
	*slot = requests;
	memset(memory.bulk, (int)requests, length);
	return ibv_post_send(qp, &wr, &bad);
}

static int post_receive(void)
{
	uint64_t *slot = &memory.received[++receives % DEPTH];
	struct ibv_sge sge = { (uintptr_t)slot, sizeof(*slot), mr->lkey };
	struct ibv_recv_wr *bad;

	return ibv_post_recv(qp, &(struct ibv_recv_wr){ (uintptr_t)slot, NULL, &sge, 1 }, &bad);
}

/* Prints the value in each good completion's buffer, and "!" and the status for a bad one. */
static void print_completions(uint64_t at_least)
{
	struct ibv_wc wc;

	for (uint64_t count = 0;;) {
		int got = ibv_poll_cq(qp->send_cq, 1, &wc);

		if (got < 0 || (!got && count >= at_least))
			return;
		if (!got)
			usleep(200);
		else if (wc.status)
			printf("!%d ", wc.status);
		else
			printf("%" PRIu64 " ", *(uint64_t *)(uintptr_t)wc.wr_id);
		count += got;
	}
}

static void print_events(uint64_t at_least)
{
	struct ibv_async_event event;

	for (uint64_t count = 0;; count++) {
		if (count < at_least)
			poll(&(struct pollfd){ context->async_fd, POLLIN }, 1, -1);
		if (ibv_get_async_event(context, &event))
			return;
		printf("%d ", event.event_type);
		ibv_ack_async_event(&event);
	}
}

static int register_more(void)
{
	return ibv_reg_mr(qp->pd, &memory, sizeof(memory), ACCESS) ? 0 : errno;
}

/* pin BYTES, in place of what the last `pin` registered */
static int pin(void)
{
	if (pinned)
		ibv_dereg_mr(pinned);
	pinned = ibv_reg_mr(qp->pd, memory.bulk, argument(1, 0), ACCESS);
	return pinned ? 0 : errno;
}

/* Prints the errno of making a CQ, a QP and an SRQ of so many entries, one at a time. */
static void try_queues(uint32_t entries)
{
	struct ibv_qp_init_attr init = {
		NULL, qp->send_cq, qp->send_cq, NULL, { entries, entries, 1, 1 }, IBV_QPT_RC
	};
	struct ibv_cq *cq = ibv_create_cq(context, (int)entries, NULL, NULL, 0);

	printf("%d ", cq ? ibv_destroy_cq(cq) : errno);

	struct ibv_qp *another = ibv_create_qp(qp->pd, &init);

	printf("%d ", another ? ibv_destroy_qp(another) : errno);

	struct ibv_srq *srq =
		ibv_create_srq(qp->pd, &(struct ibv_srq_init_attr){ .attr = { entries, 4 } });

	printf("%d", srq ? ibv_destroy_srq(srq) : errno);
}

/* Prints the index, the version of RoCE and the GID of each entry. */
static void print_gids(void)
{
	struct ibv_gid_entry entries[16];
	ssize_t count = ibv_query_gid_table(context, entries, 16, 0);
	char text[INET6_ADDRSTRLEN];

	for (ssize_t i = 0; i < count; i++)
		printf("%u v%d %s ", entries[i].gid_index,
		       entries[i].gid_type == IBV_GID_TYPE_ROCE_V2 ? 2 : 1,
		       inet_ntop(AF_INET6, &entries[i].gid, text, sizeof(text)));
}

/* use GID_INDEX HOP_LIMIT, for `connect`. Prints the GID. */
static void use_gid(void)
{
	char text[INET6_ADDRSTRLEN];
	union ibv_gid gid;

	gid_index = (int)argument(1, 0);
	hop_limit = (int)argument(2, 1);
	if (ibv_query_gid(context, PORT, gid_index, &gid))
		err(1, "ibv_query_gid");
	printf("%s", inet_ntop(AF_INET6, &gid, text, sizeof(text)));
}

static void print_port(void)
{
	struct ibv_port_attr port;

	if (ibv_query_port(context, PORT, &port))
		errx(1, "ibv_query_port");
	printf("%u %u", port.lid, 128U << port.active_mtu);
}

static bool is(const char *command)
{
	return !strcmp(words[0], command);
}

/* These take a count, and print each call's errno. */
static int call(void)
{
	if (is("send"))
		return post_send(IBV_WR_SEND);
	if (is("write"))
		return post_send(IBV_WR_RDMA_WRITE);
	if (is("read"))
		return post_send(IBV_WR_RDMA_READ);
	if (is("add"))
		return post_send(IBV_WR_ATOMIC_FETCH_AND_ADD);
	if (is("receive"))
		return post_receive();
	if (is("register"))
		return register_more();
	errx(2, "unknown command %s", words[0]);
}

static void obey(void)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	if (is("connect"))
		printf("%d", connect_qp());
	else if (is("completions"))
		print_completions(argument(1, 0));
	else if (is("events"))
		print_events(argument(1, 0));
	else if (is("use"))
		use_gid();
	else if (is("gids"))
		print_gids();
	else if (is("port"))
		print_port();
	else if (is("pin"))
		printf("%d", pin());
	else if (is("queues"))
		try_queues(argument(1, 1));
	else if (is("bulk"))
		printf("%d", post_bulk(argument(1, BULK)));
	else if (is("byte"))
		printf("%u", memory.bulk[argument(1, BULK - 1)]);
	else if (is("word"))
		printf("%" PRIu64, memory.word);
	else if (is("state"))
		printf("%d",
		       ibv_query_qp(qp, &attr, IBV_QP_STATE, &init) ? -1 : (int)attr.qp_state);
	else
		for (uint64_t count = argument(1, 1); count; count--)
			printf("%d ", call());
	printf("\n");
}

int main(int argc, char **argv)
{
	char line[256];

	setlinebuf(stdout);
	set_up(argc > 1 && !strcmp(argv[1], "uc") ? IBV_QPT_UC : IBV_QPT_RC,
	       argc > 2 ? (int)strtol(argv[2], NULL, 10) : 0);
	while (fgets(line, sizeof(line), stdin)) {
		for (int i = 0; i < MAX_WORDS; i++)
			words[i] = strtok(i ? NULL : line, " \n");
		obey();
	}
	return 0;
}
