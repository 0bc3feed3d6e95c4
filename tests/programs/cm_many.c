/*
 * cm_many server|client ADDRESS PORT COUNT
 *
 * The client opens COUNT connections, one after another, and has a number echoed on each. With all
 * of them open it uses each once more, and then closes them. It prints what each thousand cost.
 */
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <poll.h>
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
	BATCH = 1000,
	TIMEOUT_MS = 30000,
};

struct connection {
	struct rdma_cm_id *id;
	uint32_t inbox;
};

static struct rdma_event_channel *channel;
static struct ibv_comp_channel *completions;
static struct ibv_cq *cq;
static struct ibv_pd *pd;
static struct ibv_mr *mr;
static struct connection *connections;
static uint32_t count;

#define TRY(call)                                                                                  \
	do {                                                                                       \
		if (call)                                                                          \
			err(1, "%s", #call);                                                       \
	} while (0)

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

static void post_receive(struct connection *connection)
{
	TRY(rdma_post_recv(connection->id, connection, &connection->inbox, sizeof(uint32_t), mr));
}

static void post_send(struct connection *connection, uint32_t value)
{
	TRY(rdma_post_send(connection->id, NULL, &value, sizeof(value), NULL, IBV_SEND_INLINE));
}

static void create_qp(struct connection *connection)
{
	struct ibv_context *device = connection->id->verbs;

	if (!cq) {
		TRY(!(pd = ibv_alloc_pd(device)));
		TRY(!(mr = ibv_reg_mr(pd, connections, count * sizeof(*connections),
				      IBV_ACCESS_LOCAL_WRITE)));
		TRY(!(completions = ibv_create_comp_channel(device)));
		TRY(!(cq = ibv_create_cq(device, count + 16, NULL, completions, 0)));
		TRY(ibv_req_notify_cq(cq, 0));
	}

	struct ibv_qp_init_attr attr = { .send_cq = cq,
					 .recv_cq = cq,
					 .cap = { 4, 1, 1, 1, sizeof(uint32_t) },
					 .qp_type = IBV_QPT_RC };

	TRY(rdma_create_qp(connection->id, pd, &attr));
	post_receive(connection);
}

static void destroy(struct rdma_cm_id *id)
{
	rdma_destroy_qp(id);
	TRY(rdma_destroy_id(id));
}

static void rearm(void)
{
	void *context;

	TRY(ibv_get_cq_event(completions, &cq, &context));
	ibv_ack_cq_events(cq, 1);
	TRY(ibv_req_notify_cq(cq, 0));
}

static void expect(enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;

	TRY(rdma_get_cm_event(channel, &event));
	if (event->event != type || event->status)
		errx(1, "%s, status %d", rdma_event_str(event->event), event->status);
	rdma_ack_cm_event(event);
}

static void ping(struct connection *connection, uint32_t value)
{
	struct ibv_wc wc;

	post_send(connection, value);
	while (!ibv_poll_cq(cq, 1, &wc))
		rearm();
	if (wc.status || wc.wr_id != (uintptr_t)connection || connection->inbox != value + 1)
		errx(1, "wrong answer to %u: %s", value, ibv_wc_status_str(wc.status));
}

static void run_client(struct sockaddr *address)
{
	double start = now(), batch_start = start;

	for (uint32_t i = 0; i < count; i++) {
		struct connection *connection = &connections[i];

		TRY(rdma_create_id(channel, &connection->id, NULL, RDMA_PS_TCP));
		TRY(rdma_resolve_addr(connection->id, NULL, address, TIMEOUT_MS));
		expect(RDMA_CM_EVENT_ADDR_RESOLVED);
		TRY(rdma_resolve_route(connection->id, TIMEOUT_MS));
		expect(RDMA_CM_EVENT_ROUTE_RESOLVED);
		create_qp(connection);
		TRY(rdma_connect(connection->id, NULL));
		expect(RDMA_CM_EVENT_ESTABLISHED);
		ping(connection, i);
		post_receive(connection);
		if ((i + 1) % BATCH == 0) {
			printf("up to %u: %.0f connections/s\n", i + 1,
			       BATCH / (now() - batch_start));
			batch_start = now();
		}
	}
	printf("opened %u: %.0f connections/s\n", count, count / (now() - start));
	for (uint32_t i = 0; i < count; i++)
		ping(&connections[i], count + i);
	start = now();
	for (uint32_t i = 0; i < count; i++) {
		TRY(rdma_disconnect(connections[i].id));
		expect(RDMA_CM_EVENT_DISCONNECTED);
		destroy(connections[i].id);
		if ((i + 1) % BATCH == 0)
			printf("%u are left\n", count - i - 1);
	}
	printf("closed %u: %.0f connections/s\n", count, count / (now() - start));
}

/* Returns how many connections the event has ended. */
static int serve_event(void)
{
	static uint32_t accepted;
	struct rdma_cm_event *event;

	TRY(rdma_get_cm_event(channel, &event));

	struct rdma_cm_event copy = *event;

	rdma_ack_cm_event(event);
	if (copy.event == RDMA_CM_EVENT_CONNECT_REQUEST && accepted < count) {
		connections[accepted].id = copy.id;
		create_qp(&connections[accepted++]);
		TRY(rdma_accept(copy.id, NULL));
	} else if (copy.event == RDMA_CM_EVENT_DISCONNECTED) {
		destroy(copy.id);
	} else if (copy.event != RDMA_CM_EVENT_ESTABLISHED) {
		errx(1, "%s, status %d", rdma_event_str(copy.event), copy.status);
	}
	return copy.event == RDMA_CM_EVENT_DISCONNECTED;
}

static void echo(void)
{
	struct ibv_wc wc;

	rearm();
	while (ibv_poll_cq(cq, 1, &wc) == 1) {
		struct connection *connection = (struct connection *)(uintptr_t)wc.wr_id;
		uint32_t value = connection->inbox;

		if (wc.status)
			errx(1, "%s", ibv_wc_status_str(wc.status));
		if (value < count)
			post_receive(connection);
		post_send(connection, value + 1);
	}
}

static void run_server(struct sockaddr *address)
{
	struct rdma_cm_id *listener;

	TRY(rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP));
	TRY(rdma_bind_addr(listener, address));
	TRY(rdma_listen(listener, 0));
	printf("listening\n");
	for (uint32_t closed = 0; closed < count;) {
		struct pollfd fds[] = { { .fd = channel->fd, .events = POLLIN },
					{ .fd = cq ? completions->fd : -1, .events = POLLIN } };

		if (poll(fds, 2, TIMEOUT_MS) <= 0)
			errx(1, "the client has fallen silent");
		if (fds[1].revents)
			echo();
		if (fds[0].revents)
			closed += serve_event();
	}
	printf("served %u\n", count);
}

int main(int argc, char **argv)
{
	struct sockaddr_in address = { .sin_family = AF_INET };

	if (argc != 5 || !inet_pton(AF_INET, argv[2], &address.sin_addr))
		errx(2, "usage: cm_many server|client ADDRESS PORT COUNT");
	address.sin_port = htons(strtoul(argv[3], NULL, 10));
	count = strtoul(argv[4], NULL, 10);
	setlinebuf(stdout);
	TRY(!(connections = calloc(count, sizeof(*connections))));
	TRY(!(channel = rdma_create_event_channel()));
	(strcmp(argv[1], "server") ? run_client : run_server)((struct sockaddr *)&address);
	return 0;
}
