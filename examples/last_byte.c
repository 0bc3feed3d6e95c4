/*
 * Polling memory for the end of an RDMA WRITE: a habit that works on most adapters, and that
 * nothing promises. The program writes to itself, through a QP that is connected to itself.
 *
 *	weft run -- last_byte                            # passes, by luck
 *	weft run --private --ordering weak -- last_byte  # the last byte comes first
 *	weft run --private --ordering weak -- last_byte flag   # so may a later WRITE, if relaxed
 *	weft run --private --ordering weak -- last_byte fixed  # a receive completion is safe
 */
#include <err.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

enum {
	PORT = 1,
	MESSAGES = 10,
	SIZE = 4096,
};

static struct {
	uint8_t source[SIZE];
	uint8_t target[SIZE];
	uint8_t flag;
} memory;

static struct ibv_cq *cq;
static struct ibv_qp *qp;
static struct ibv_mr *mr;

static void check(int error, const char *what)
{
	if (error)
		errx(2, "%s: %s", what, strerror(error));
}

static void *made(void *object, const char *what)
{
	check(object ? 0 : errno, what);
	return object;
}

static void connect_to_itself(struct ibv_context *context)
{
	struct ibv_port_attr port;
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT,
		.port_num = PORT,
		.qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = qp->qp_num,
		.ah_attr = { .is_global = 1, .grh.hop_limit = 1, .port_num = PORT },
		.timeout = 14,
		.retry_cnt = 7,
	};

	check(ibv_query_port(context, PORT, &port), "ibv_query_port");
	check(ibv_query_gid(context, PORT, 0, &attr.ah_attr.grh.dgid) ? errno : 0, "ibv_query_gid");
	attr.ah_attr.dlid = port.lid;
	check(ibv_modify_qp(qp, &attr,
			    IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
	      "to INIT");
	attr.qp_state = IBV_QPS_RTR;
	check(ibv_modify_qp(qp, &attr,
			    IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
				    IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
				    IBV_QP_MIN_RNR_TIMER),
	      "to RTR");
	attr.qp_state = IBV_QPS_RTS;
	check(ibv_modify_qp(qp, &attr,
			    IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
				    IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC),
	      "to RTS");
}

static void set_up(unsigned int access)
{
	struct ibv_device **devices = made(ibv_get_device_list(NULL), "ibv_get_device_list");

	check(devices[0] ? 0 : ENODEV, "ibv_get_device_list");

	struct ibv_context *context = made(ibv_open_device(devices[0]), "ibv_open_device");
	struct ibv_pd *pd = made(ibv_alloc_pd(context), "ibv_alloc_pd");
	struct ibv_qp_init_attr attr = { .cap = { 2, 1, 1, 1 },
					 .qp_type = IBV_QPT_RC,
					 .sq_sig_all = 1 };

	ibv_free_device_list(devices);
	attr.send_cq = attr.recv_cq = cq =
		made(ibv_create_cq(context, 4, NULL, NULL, 0), "ibv_create_cq");
	mr = made(ibv_reg_mr(pd, &memory, sizeof(memory),
			     IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | access),
		  "ibv_reg_mr");
	qp = made(ibv_create_qp(pd, &attr), "ibv_create_qp");
	connect_to_itself(context);
	printf("ibv_query_qp_data_in_order says %d\n",
	       ibv_query_qp_data_in_order(qp, IBV_WR_RDMA_WRITE, 0));
}

static void post_write(enum ibv_wr_opcode opcode, void *to, uint32_t length)
{
	struct ibv_sge sge = { (uintptr_t)memory.source, length, mr->lkey };
	struct ibv_send_wr *bad, wr = { .sg_list = &sge,
					.num_sge = 1,
					.opcode = opcode,
					.wr.rdma = { (uintptr_t)to, mr->rkey } };

	check(ibv_post_send(qp, &wr, &bad), "ibv_post_send");
}

static enum ibv_wc_opcode next_completion(void)
{
	struct ibv_wc wc;
	int count;

	while (!(count = ibv_poll_cq(cq, 1, &wc)))
		;
	if (count < 0 || wc.status)
		errx(2, "a request failed");
	return wc.opcode;
}

static void spin_until(const volatile uint8_t *byte, uint8_t value)
{
	while (*byte != value)
		;
	atomic_thread_fence(memory_order_acquire);
}

/*
 * Each of these three returns once it believes that the message is there, with the number of
 * completions still to come.
 */

/* The bug: the bytes of one WRITE may land in any order. */
static int await_last_byte(uint8_t value)
{
	post_write(IBV_WR_RDMA_WRITE, memory.target, SIZE);
	spin_until(&memory.target[SIZE - 1], value);
	return 1;
}

/* The same bug: in a region with IBV_ACCESS_RELAXED_ORDERING, one WRITE may pass another. */
static int await_flag(uint8_t value)
{
	post_write(IBV_WR_RDMA_WRITE, memory.target, SIZE);
	post_write(IBV_WR_RDMA_WRITE, &memory.flag, 1);
	spin_until(&memory.flag, value);
	return 2;
}

/* The fix: a receive completion vouches for its own data, and for all WRITEs before it. */
static int await_completion(uint8_t value)
{
	struct ibv_recv_wr *bad, receive = { 0 };
	int left = 3;

	check(ibv_post_recv(qp, &receive, &bad), "ibv_post_recv");
	post_write(IBV_WR_RDMA_WRITE, memory.target, SIZE);
	post_write(IBV_WR_RDMA_WRITE_WITH_IMM, NULL, 0);
	do
		left--;
	while (next_completion() != IBV_WC_RECV_RDMA_WITH_IMM);
	return left;
}

int main(int argc, char **argv)
{
	int (*await)(uint8_t value) = await_last_byte;

	if (argc == 2 && !strcmp(argv[1], "flag"))
		await = await_flag;
	else if (argc == 2 && !strcmp(argv[1], "fixed"))
		await = await_completion;
	else if (argc != 1)
		errx(2, "usage: last_byte [flag|fixed]");
	set_up(await == await_last_byte ? 0 : IBV_ACCESS_RELAXED_ORDERING);
	for (int message = 1; message <= MESSAGES; message++) {
		memset(memory.source, message, SIZE);

		int left = await(message);

		if (memcmp(memory.target, memory.source, SIZE) != 0) {
			printf("message %d seemed to be there, but held old data\n", message);
			return 1;
		}
		while (left--)
			next_completion();
	}
	printf("all %d messages were whole\n", MESSAGES);
	return 0;
}
