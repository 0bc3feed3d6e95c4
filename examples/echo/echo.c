#include "echo.h"

#include <errno.h>
#include <rdma/rdma_verbs.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct echo {
	struct rdma_cm_id *id;
	struct ibv_mr *mr;
	uint32_t in, out;
};

static struct rdma_cm_id *endpoint(const char *host, int flags)
{
	struct ibv_qp_init_attr one_each_way = { .cap = { 1, 1, 1, 1 }, .sq_sig_all = 1 };
	struct rdma_addrinfo *address, hints = { .ai_flags = flags, .ai_port_space = RDMA_PS_TCP };
	struct rdma_cm_id *id;

	if (rdma_getaddrinfo(host, "7471", &hints, &address))
		return NULL;

	int failed = rdma_create_ep(&id, address, NULL, &one_each_way);

	rdma_freeaddrinfo(address);
	return failed ? NULL : id;
}

static int post_receive(struct echo *echo)
{
	return rdma_post_recv(echo->id, NULL, &echo->in, sizeof(echo->in), echo->mr);
}

/* `join` is rdma_accept or rdma_connect. */
static struct echo *establish(struct rdma_cm_id *id,
			      int (*join)(struct rdma_cm_id *, struct rdma_conn_param *))
{
	struct echo *echo = calloc(1, sizeof(*echo));

	if (!echo) {
		rdma_destroy_ep(id);
		return NULL;
	}
	echo->id = id;
	echo->mr = rdma_reg_msgs(id, echo, sizeof(*echo));
	if (echo->mr && !post_receive(echo) && !join(id, NULL))
		return echo;

	int error = errno;

	echo_close(echo);
	errno = error;
	return NULL;
}

struct echo *echo_accept(void)
{
	struct rdma_cm_id *listener = endpoint("0.0.0.0", RAI_PASSIVE), *id;

	if (!listener)
		return NULL;

	int failed = rdma_listen(listener, 1) || rdma_get_request(listener, &id);
	struct echo *echo = failed ? NULL : establish(id, rdma_accept);

	rdma_destroy_ep(listener);
	return echo;
}

struct echo *echo_connect(const char *host)
{
	struct rdma_cm_id *id = endpoint(host, 0);

	return id ? establish(id, rdma_connect) : NULL;
}

static const char *complete(struct ibv_cq *cq, int timeout_ms)
{
	struct ibv_wc wc;
	int found;

	while (!(found = ibv_poll_cq(cq, 1, &wc))) {
		if (timeout_ms != ECHO_FOREVER && timeout_ms-- == 0)
			return "no answer in time";
		usleep(1000);
	}
	if (found < 0)
		return "cannot poll";
	return wc.status ? ibv_wc_status_str(wc.status) : NULL;
}

static const char *send_number(struct echo *echo, uint32_t number, int timeout_ms)
{
	echo->out = number;
	if (rdma_post_send(echo->id, NULL, &echo->out, sizeof(echo->out), echo->mr, 0))
		return strerror(errno);
	return complete(echo->id->send_cq, timeout_ms);
}

static const char *receive_number(struct echo *echo, uint32_t *number, int timeout_ms)
{
	const char *failure = complete(echo->id->recv_cq, timeout_ms);

	if (failure)
		return failure;
	*number = echo->in;
	return post_receive(echo) ? strerror(errno) : NULL;
}

const char *echo_answer(struct echo *echo)
{
	uint32_t number;
	const char *failure = receive_number(echo, &number, ECHO_FOREVER);

	return failure ? failure : send_number(echo, number, ECHO_FOREVER);
}

const char *echo_ask(struct echo *echo, uint32_t number, int timeout_ms)
{
	const char *failure = send_number(echo, number, timeout_ms);
	uint32_t answer;

	if (failure || (failure = receive_number(echo, &answer, timeout_ms)))
		return failure;
	return answer == number ? NULL : "wrong answer";
}

void echo_close(struct echo *echo)
{
	rdma_destroy_qp(echo->id);
	if (echo->mr)
		rdma_dereg_mr(echo->mr);
	rdma_destroy_ep(echo->id);
	free(echo);
}
