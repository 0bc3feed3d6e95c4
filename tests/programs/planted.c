/*
 * A small transfer with bugs planted on its failure paths, for `weft explore` to find:
 *
 *	planted buggy|mended [SERVER]
 *
 * The client says hello and learns of a buffer, writes a record there, commits it, and hears that
 *it is done. The line at which each bug shows ends in a comment with its outcome and its kind of
 *fault. Every other failure is a clean exit.
 */
#include <err.h>
#include <errno.h>
#include <netdb.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
	RECORD_SIZE = 16384,
	RECEIVES = 2,
	PATIENCE_MS = 2000,
};

struct note {
	uint64_t address;
	uint32_t rkey;
};

static struct {
	char record[RECORD_SIZE];
	struct note in, out;
	char spare[RECORD_SIZE];
} memory;

static bool buggy;
static const char *server; /* NULL in the server itself */
static struct rdma_cm_id *id;
static struct ibv_comp_channel *channel;
static struct ibv_cq *cq;
static struct ibv_mr *mr;
static bool connected, has_failed;
static int received, outstanding;
static volatile int *volatile nothing;

static void check(bool failed, const char *what)
{
	if (failed)
		err(1, "%s", what);
}

static void register_memory(void)
{
	int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;

	mr = ibv_reg_mr(id->pd, &memory, sizeof(memory), access);
	if (mr)
		return;
	mr = ibv_reg_mr(id->pd, &memory, sizeof(memory) - sizeof(memory.spare), access);
	check(!mr && !buggy, "ibv_reg_mr");
	memory.out.rkey = mr->rkey; /* crashed: call call */
}

static void make_queues(void)
{
	struct ibv_qp_init_attr init = { .cap = { 4, RECEIVES, 1, 1 }, .qp_type = IBV_QPT_RC };
	struct ibv_recv_wr *bad;

	channel = ibv_create_comp_channel(id->verbs);
	check(!channel, "ibv_create_comp_channel");
	init.send_cq = init.recv_cq = cq = ibv_create_cq(id->verbs, 8, NULL, channel, 0);
	check(!cq && !buggy, "ibv_create_cq");
	check(cq->cqe < 8, "too small a CQ"); /* crashed: call */
	check(rdma_create_qp(id, NULL, &init), "rdma_create_qp");
	register_memory();
	for (int i = 0; i < RECEIVES; i++) {
		struct ibv_sge sge = { (uintptr_t)&memory.in, sizeof(memory.in), mr->lkey };

		check(ibv_post_recv(id->qp, &(struct ibv_recv_wr){ 0, NULL, &sge, 1 }, &bad),
		      "ibv_post_recv");
	}
	check(ibv_req_notify_cq(cq, 0), "ibv_req_notify_cq");
}

static void post(enum ibv_wr_opcode opcode, void *data, uint32_t length)
{
	struct ibv_sge sge = { (uintptr_t)data, length, mr->lkey };
	struct ibv_send_wr wr = { 1, NULL, &sge, 1, opcode, IBV_SEND_SIGNALED }, *bad;

	wr.wr.rdma.remote_addr = memory.in.address;
	wr.wr.rdma.rkey = memory.in.rkey;
	check(ibv_post_send(id->qp, &wr, &bad), "ibv_post_send");
	outstanding++;
}

static void on_async_event(void)
{
	struct ibv_async_event event;
	void *context;

	check(ibv_get_async_event(id->verbs, &event), "ibv_get_async_event");
	ibv_ack_async_event(&event);
	if (event.event_type == IBV_EVENT_COMM_EST && !has_failed)
		return;
	if (buggy && event.event_type == IBV_EVENT_QP_FATAL)
		++*(volatile int *)event.element.qp->qp_context; /* crashed: qp-error */
	if (buggy && event.event_type == IBV_EVENT_DEVICE_FATAL)
		abort(); /* crashed: device-fatal */
	if (buggy && event.event_type == IBV_EVENT_PORT_ERR)
		*nothing = event.element.port_num; /* crashed: rail */
	/* It means to drain the CQ, which will never give another entry. */
	while (buggy && event.event_type == IBV_EVENT_CQ_ERR)
		ibv_get_cq_event(channel, &cq, &context); /* hung: cq-overrun */
	errx(1, "%s", ibv_event_type_str(event.event_type));
}

/* The query lets the adapter finish with the failure, so that an event that explains it is there.
 */
static bool has_async_event(void)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attributes;

	has_failed = true;
	ibv_query_qp(id->qp, &attributes, IBV_QP_STATE, &init);
	return poll(&(struct pollfd){ id->verbs->async_fd, POLLIN }, 1, 0) > 0;
}

static void on_message(void)
{
	memory.out = (struct note){ (uintptr_t)memory.record, mr->rkey };
	if (++received == 1 && server) {
		memset(memory.record, 1, RECORD_SIZE);
		post(IBV_WR_RDMA_WRITE, memory.record, RECORD_SIZE);
	}
	if (received == 1 || !server)
		post(IBV_WR_SEND, &memory.out, sizeof(memory.out));
	else
		exit(rdma_disconnect(id) != 0);
}

static void on_completion(const struct ibv_wc *wc)
{
	if (wc->status) {
		if (has_async_event())
			return;
		if (buggy && !server && wc->status == IBV_WC_RETRY_EXC_ERR && received == 1)
			*nothing = (int)wc->wr_id; /* crashed: request-lost */
		errx(1, "%s", ibv_wc_status_str(wc->status));
	}
	if (wc->wr_id)
		outstanding--;
	else
		on_message();
}

static void on_cq_event(void)
{
	struct ibv_wc wc;
	void *context;
	int count;

	check(ibv_get_cq_event(channel, &cq, &context), "ibv_get_cq_event");
	ibv_ack_cq_events(cq, 1);
	check(ibv_req_notify_cq(cq, 0), "ibv_req_notify_cq");
	while ((count = ibv_poll_cq(cq, 1, &wc)) > 0)
		on_completion(&wc);
	check(count < 0, "ibv_poll_cq");
}

static void on_bad_cm_event(enum rdma_cm_event_type type)
{
	if (cq && has_async_event())
		return;
	if (buggy && server && type == RDMA_CM_EVENT_UNREACHABLE)
		abort(); /* crashed: cm-lost */
	if (!server && received == RECEIVES)
		exit(0);
	/* It means to wait for its receives to be flushed, which nothing has asked for. */
	while (buggy && !server && type == RDMA_CM_EVENT_DISCONNECTED)
		pause(); /* hung: kill */
	errx(1, "%s", rdma_event_str(type));
}

static void on_cm_event(struct rdma_event_channel *events)
{
	struct rdma_conn_param parameters = { .retry_count = 7, .rnr_retry_count = 7 };
	struct rdma_cm_event *event;
	enum rdma_cm_event_type type;

	check(rdma_get_cm_event(events, &event), "rdma_get_cm_event");
	type = event->event;
	id = event->id->verbs ? event->id : id;
	rdma_ack_cm_event(event);
	if (type == RDMA_CM_EVENT_ADDR_RESOLVED) {
		check(rdma_resolve_route(id, PATIENCE_MS), "rdma_resolve_route");
	} else if (type == RDMA_CM_EVENT_ROUTE_RESOLVED || type == RDMA_CM_EVENT_CONNECT_REQUEST) {
		make_queues();
		check((server ? rdma_connect : rdma_accept)(id, &parameters), "connecting");
	} else if (type == RDMA_CM_EVENT_ESTABLISHED) {
		connected = true;
		if (server)
			post(IBV_WR_SEND, &memory.out, sizeof(memory.out));
	} else {
		on_bad_cm_event(type);
	}
}

static void on_silence(struct pollfd *waits, int count)
{
	/* It takes a record that has begun for a whole one. */
	if (buggy && !server && memory.record[0] && !memory.record[RECORD_SIZE - 1])
		abort(); /* crashed: cut */
	if (!buggy || !server || received != 1)
		errx(1, "the peer is silent");
	poll(waits, count, -1); /* hung: power-off */
}

static struct rdma_event_channel *begin(void)
{
	struct rdma_event_channel *events = rdma_create_event_channel();
	struct addrinfo hints = { .ai_family = AF_INET, .ai_flags = server ? 0 : AI_PASSIVE };
	struct addrinfo *address;

	check(!events || rdma_create_id(events, &id, NULL, RDMA_PS_TCP), "rdma_create_id");
	check(getaddrinfo(server, "7471", &hints, &address), "getaddrinfo");
	if (server)
		check(rdma_resolve_addr(id, NULL, address->ai_addr, PATIENCE_MS), "resolving");
	else
		check(rdma_bind_addr(id, address->ai_addr) || rdma_listen(id, 1), "listening");
	freeaddrinfo(address);
	return events;
}

int main(int argc, char **argv)
{
	buggy = argc > 1 && !strcmp(argv[1], "buggy");
	server = argc > 2 ? argv[2] : NULL;

	struct rdma_event_channel *events = begin();

	/* Connecting and each request end by themselves, well or badly. */
	for (;;) {
		struct pollfd waits[] = { { cq ? id->verbs->async_fd : -1, POLLIN },
					  { cq ? channel->fd : -1, POLLIN },
					  { events->fd, POLLIN } };

		if (!poll(waits, 3, connected && !outstanding ? PATIENCE_MS : -1))
			on_silence(waits, 3);
		else if (waits[0].revents)
			on_async_event();
		else if (waits[1].revents)
			on_cq_event();
		else
			on_cm_event(events);
	}
}
