/*
 * Waiting for completions alone. Some failures give no completion: a CQ that has overrun never
 * gives another, and only an asynchronous event says so. The fix is to wait for those too.
 *
 *	weft run --fault 'cq-overrun h1 after=1s' -- async_events         # waits for ever
 *	weft run --fault 'cq-overrun h1 after=1s' -- async_events fixed   # says what happened
 *
 * It waits for a datagram that nobody sends, until its input ends.
 */
#include <err.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static char buffer[256];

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

static void post_a_receive(struct ibv_context *context, struct ibv_cq *cq)
{
	struct ibv_pd *pd = made(ibv_alloc_pd(context), "ibv_alloc_pd");
	struct ibv_mr *mr =
		made(ibv_reg_mr(pd, buffer, sizeof(buffer), IBV_ACCESS_LOCAL_WRITE), "ibv_reg_mr");
	struct ibv_qp_init_attr init = {
		.send_cq = cq, .recv_cq = cq, .cap = { 1, 1, 1, 1 }, .qp_type = IBV_QPT_UD
	};
	struct ibv_qp *qp = made(ibv_create_qp(pd, &init), "ibv_create_qp");
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = 1 };
	struct ibv_sge sge = { (uintptr_t)buffer, sizeof(buffer), mr->lkey };
	struct ibv_recv_wr *bad;

	check(ibv_modify_qp(qp, &attr,
			    IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY),
	      "INIT");
	attr.qp_state = IBV_QPS_RTR;
	check(ibv_modify_qp(qp, &attr, IBV_QP_STATE), "RTR");
	check(ibv_post_recv(qp, &(struct ibv_recv_wr){ .sg_list = &sge, .num_sge = 1 }, &bad),
	      "ibv_post_recv");
}

int main(int argc, char **argv)
{
	struct ibv_device **devices = made(ibv_get_device_list(NULL), "ibv_get_device_list");

	if (!devices[0])
		errx(2, "there is no RDMA device");

	struct ibv_context *context = made(ibv_open_device(devices[0]), "ibv_open_device");
	struct ibv_comp_channel *channel = made(ibv_create_comp_channel(context), "a channel");
	struct ibv_cq *cq = made(ibv_create_cq(context, 2, NULL, channel, 0), "ibv_create_cq");
	struct pollfd waits[] = { { STDIN_FILENO },
				  { channel->fd, POLLIN },
				  /* The bug is to leave this one out. */
				  { argc > 1 ? context->async_fd : -1, POLLIN } };
	struct ibv_async_event event;

	setlinebuf(stdout);
	ibv_free_device_list(devices);
	post_a_receive(context, cq);
	check(ibv_req_notify_cq(cq, 0), "ibv_req_notify_cq");
	puts("waiting");
	check(poll(waits, 3, -1) < 0 ? errno : 0, "poll");
	if (!waits[2].revents) {
		puts(waits[1].revents ? "a completion has come" : "nothing has happened");
		return 0;
	}
	check(ibv_get_async_event(context, &event) ? errno : 0, "ibv_get_async_event");
	printf("event: %s\n", ibv_event_type_str(event.event_type));
	ibv_ack_async_event(&event);
	return 1;
}
