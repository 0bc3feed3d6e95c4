/*
 * The two ends of one rdma_cm connection, for tests in which they are on different machines.
 *
 *	remote_peer serve|reject ADDRESS
 *	remote_peer connect ADDRESS STEP...
 *
 * The server offers a region and posts no receive. The client takes its steps, printing the status
 * of each: write, read, add, bad-rkey, send, or pause, which waits for a line of input.
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

enum {
	WORDS = 20001,
	ACK_TIMEOUT = 16,
	RETRIES = 2,
};

struct offer {
	uint64_t address;
	uint32_t rkey;
};

static uint64_t memory[WORDS];

static void check(int failed, const char *what)
{
	if (failed)
		err(1, "%s", what);
}

static struct rdma_cm_id *endpoint(const char *address, int flags)
{
	struct rdma_addrinfo *info, hints = { .ai_flags = flags, .ai_port_space = RDMA_PS_TCP };
	struct ibv_qp_init_attr attr = { .cap = { 4, 4, 1, 1 }, .sq_sig_all = 1 };
	struct rdma_cm_id *id;

	check(rdma_getaddrinfo(address, "7480", &hints, &info), "rdma_getaddrinfo");
	check(rdma_create_ep(&id, info, NULL, &attr), "rdma_create_ep");
	rdma_freeaddrinfo(info);
	return id;
}

static struct ibv_mr *register_memory(struct rdma_cm_id *id)
{
	struct ibv_mr *mr = ibv_reg_mr(id->pd, memory, sizeof(memory),
				       IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
					       IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC);

	check(!mr, "ibv_reg_mr");
	return mr;
}

static int serve(const char *address, int rejects)
{
	struct rdma_cm_id *id, *listener = endpoint(address, RAI_PASSIVE);
	struct ibv_async_event async;
	struct rdma_cm_event *event;

	check(rdma_listen(listener, 1), "rdma_listen");
	puts("listening");
	check(rdma_get_request(listener, &id), "rdma_get_request");
	if (rejects)
		return rdma_reject(id, "sorry", sizeof("sorry"));

	struct offer offer = { (uintptr_t)memory, register_memory(id)->rkey };
	struct rdma_conn_param param = {
		.private_data = &offer,
		.private_data_len = sizeof(offer),
		.responder_resources = 1,
		.rnr_retry_count = 1,
	};

	check(rdma_accept(id, &param), "rdma_accept");
	printf("accepted qpn=%u rkey=%u address=%ju\n", id->qp->qp_num, offer.rkey,
	       (uintmax_t)offer.address);
	check(rdma_get_cm_event(id->channel, &event), "rdma_get_cm_event");
	printf("%s, first word %ju\n", rdma_event_str(event->event), (uintmax_t)memory[0]);
	fcntl(id->verbs->async_fd, F_SETFL, O_NONBLOCK);
	while (!ibv_get_async_event(id->verbs, &async)) {
		printf("event: %s\n", ibv_event_type_str(async.event_type));
		ibv_ack_async_event(&async);
	}
	return 0;
}

static double seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec + now.tv_nsec / 1e9;
}

/* Word N is written as N + 1. A read checks all but the first, which `add` changes. */
static void take_step(struct rdma_cm_id *id, const struct ibv_mr *mr, const struct offer *offer,
		      const char *step)
{
	struct ibv_sge sge = { (uintptr_t)memory, sizeof(memory), mr->lkey };
	struct ibv_send_wr *bad, wr = { .sg_list = &sge,
					.num_sge = 1,
					.opcode = IBV_WR_RDMA_WRITE,
					.wr.rdma = { offer->address, offer->rkey } };
	double start = seconds();
	struct ibv_wc wc;

	if (!strcmp(step, "read")) {
		wr.opcode = IBV_WR_RDMA_READ;
	} else if (!strcmp(step, "add")) {
		sge.length = sizeof(*memory);
		wr.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD;
		wr.wr.atomic.remote_addr = offer->address;
		wr.wr.atomic.compare_add = 100;
		wr.wr.atomic.rkey = offer->rkey;
	} else if (!strcmp(step, "send")) {
		sge.length = 1;
		wr.opcode = IBV_WR_SEND;
	} else if (!strcmp(step, "bad-rkey")) {
		wr.wr.rdma.rkey ^= 1;
	}
	for (int i = 0; i < WORDS; i++)
		memory[i] = wr.opcode == IBV_WR_RDMA_WRITE ? i + 1 : 0;
	check(errno = ibv_post_send(id->qp, &wr, &bad), "ibv_post_send");
	check(rdma_get_send_comp(id, &wc) != 1, "rdma_get_send_comp");
	for (uint64_t i = 1; wr.opcode == IBV_WR_RDMA_READ && !wc.status && i < WORDS; i++)
		if (memory[i] != i + 1)
			errx(1, "word %ju is wrong", (uintmax_t)i);
	printf("%s: %s, first word %ju, %.3f s\n", step, ibv_wc_status_str(wc.status),
	       (uintmax_t)memory[0], seconds() - start);
}

static int connect_and_work(const char *address, char **steps)
{
	struct rdma_cm_id *id = endpoint(address, 0);
	struct rdma_conn_param param = { .initiator_depth = 1, .retry_count = RETRIES };
	struct ibv_mr *mr = register_memory(id);
	uint8_t timeout = ACK_TIMEOUT;
	struct offer offer;
	char line[8];

	check(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, 1),
	      "rdma_set_option");
	if (rdma_connect(id, &param)) {
		check(!id->event || !id->event->param.conn.private_data, "rdma_connect");
		printf("%s, status %d: %.8s\n", rdma_event_str(id->event->event), id->event->status,
		       (const char *)id->event->param.conn.private_data);
		return 0;
	}
	memcpy(&offer, id->event->param.conn.private_data, sizeof(offer));
	for (; *steps; steps++) {
		if (strcmp(*steps, "pause") != 0)
			take_step(id, mr, &offer, *steps);
		else if (puts("paused") < 0 || !fgets(line, sizeof(line), stdin))
			return 1;
	}
	return rdma_disconnect(id);
}

int main(int argc, char **argv)
{
	setlinebuf(stdout);
	if (argc < 3)
		errx(2, "usage: remote_peer serve|reject|connect ADDRESS [STEP...]");
	if (!strcmp(argv[1], "connect"))
		return connect_and_work(argv[2], argv + 3);
	return serve(argv[2], !strcmp(argv[1], "reject"));
}
