#include "support/rig.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum {
	PATIENCE_MS = 50 * 1000
};

struct ibv_context *open_device(void)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	struct ibv_context *context = list && list[0] ? ibv_open_device(list[0]) : NULL;

	assert_non_null(context);
	ibv_free_device_list(list);
	return context;
}

struct ibv_ah_attr port_address(struct ibv_context *context, uint8_t number)
{
	struct ibv_ah_attr av = { .port_num = number, .grh.hop_limit = 64 };
	struct ibv_port_attr port;

	assert_int_equal(ibv_query_port(context, number, &port), 0);
	av.dlid = port.lid;
	av.is_global = port.link_layer == IBV_LINK_LAYER_ETHERNET;
	av.grh.sgid_index = av.is_global && number == 1; /* IPv4 there, and link-local elsewhere */
	assert_int_equal(ibv_query_gid(context, number, av.grh.sgid_index, &av.grh.dgid), 0);
	return av;
}

struct ibv_ah_attr own_address(struct ibv_context *context)
{
	return port_address(context, 1);
}

bool is_roce(struct ibv_context *context)
{
	return own_address(context).is_global;
}

uint64_t now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

void end_open(struct end *end)
{
	end_open_in(end, open_device());
}

void end_open_in(struct end *end, struct ibv_context *context)
{
	end->context = context;
	end->pd = ibv_alloc_pd(end->context);
	end->channel = ibv_create_comp_channel(end->context);
	end->send_cq = ibv_create_cq(end->context, 255, end, NULL, 0);
	end->recv_cq = ibv_create_cq(end->context, 255, end, end->channel, 0);
	end->buffer =
		mmap(NULL, BUFFER_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	assert_true(end->pd && end->channel && end->send_cq && end->recv_cq);
	end->mr = ibv_reg_mr(end->pd, end->buffer, BUFFER_SIZE, ALL_ACCESS);
	assert_non_null(end->mr);
	end->attr = (struct ibv_qp_attr){
		.path_mtu = IBV_MTU_1024,
		.qkey = QKEY,
		.rq_psn = FIRST_PSN,
		.sq_psn = FIRST_PSN,
		.qp_access_flags = REMOTE,
		.max_rd_atomic = 4,
		.max_dest_rd_atomic = 4,
		.min_rnr_timer = 1,
		.port_num = 1,
		.timeout = 8,
		.retry_cnt = 2,
	};
}

struct ibv_qp *end_new_qp(const struct end *end, enum ibv_qp_type type)
{
	struct ibv_qp_init_attr_ex init = {
		.send_cq = end->send_cq,
		.recv_cq = end->recv_cq,
		.srq = end->xrcd ? NULL : end->srq,
		.cap = { 64, 64, 4, 4, 128 },
		.qp_type = type,
		.comp_mask = type == IBV_QPT_XRC_RECV ? IBV_QP_INIT_ATTR_XRCD : IBV_QP_INIT_ATTR_PD,
		.pd = end->pd,
		.xrcd = end->xrcd,
	};
	struct ibv_qp *qp = ibv_create_qp_ex(end->context, &init);

	assert_non_null(qp);
	return qp;
}

void end_open_xrcd(struct end *end, int file)
{
	struct ibv_xrcd_init_attr attr = { IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, file,
					   O_CREAT };

	end->xrcd = ibv_open_xrcd(end->context, &attr);
	assert_non_null(end->xrcd);
}

void end_add_srq(struct end *end, uint32_t depth)
{
	struct ibv_srq_init_attr_ex xrc = {
		.attr = { depth, 4 },
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
			     IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
		.srq_type = IBV_SRQT_XRC,
		.pd = end->pd,
		.xrcd = end->xrcd,
		.cq = end->recv_cq,
	};

	end->srq = end->xrcd ? ibv_create_srq_ex(end->context, &xrc)
			     : ibv_create_srq(end->pd,
					      &(struct ibv_srq_init_attr){ .attr = xrc.attr });
	assert_non_null(end->srq);
	if (end->qp && !end->xrcd) {
		enum ibv_qp_type type = end->qp->qp_type;

		assert_int_equal(ibv_destroy_qp(end->qp), 0);
		end->qp = end_new_qp(end, type);
	}
}

struct card end_card(const struct end *end)
{
	struct card card = { own_address(end->context), end->qp->qp_num,
			     end->mr ? end->mr->rkey : 0, (uintptr_t)end->buffer };

	assert_false(end->xrcd && end->srq && ibv_get_srq_num(end->srq, &card.srqn));
	return card;
}

static int mask_for(enum ibv_qp_type type, enum ibv_qp_state state)
{
	bool datagram = type == IBV_QPT_UD;
	bool reliable = !datagram && type != IBV_QPT_UC;

	if (state == IBV_QPS_INIT)
		return IBV_QP_PKEY_INDEX | IBV_QP_PORT |
		       (datagram ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
	if (state == IBV_QPS_RTR)
		return (datagram ? 0
				 : IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN) |
		       (reliable ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0);
	return IBV_QP_SQ_PSN | (reliable ? IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
						   IBV_QP_MAX_QP_RD_ATOMIC
					 : 0);
}

void end_connect(struct end *end, const struct card *peer, enum ibv_qp_state state)
{
	end->attr.ah_attr = peer->av;
	end->attr.dest_qp_num = peer->qpn;
	while (end->qp->state < state) {
		end->attr.qp_state = end->qp->state + 1;
		assert_int_equal(ibv_modify_qp(end->qp, &end->attr,
					       IBV_QP_STATE | mask_for(end->qp->qp_type,
								       end->attr.qp_state)),
				 0);
	}
	if (end->qp->qp_type == IBV_QPT_UD && !end->ah) {
		end->ah = ibv_create_ah(end->pd, &end->attr.ah_attr);
		assert_non_null(end->ah);
	}
}

void end_close(struct end *end)
{
	if (!end->context)
		return;
	assert_false(end->qp && ibv_destroy_qp(end->qp));
	assert_false(end->srq && ibv_destroy_srq(end->srq));
	assert_false(end->xrcd && ibv_close_xrcd(end->xrcd));
	assert_false(end->ah && ibv_destroy_ah(end->ah));
	assert_false(end->mr && ibv_dereg_mr(end->mr));
	assert_false(ibv_destroy_cq(end->send_cq) || ibv_destroy_cq(end->recv_cq));
	assert_false(ibv_destroy_comp_channel(end->channel) || ibv_dealloc_pd(end->pd));
	assert_int_equal(ibv_close_device(end->context), 0);
	munmap(end->buffer, BUFFER_SIZE);
	memset(end, 0, sizeof(*end));
}

void pair_open(struct pair *pair, enum ibv_qp_type type)
{
	end_open(&pair->a);
	end_open(&pair->b);
	if (type == IBV_QPT_XRC_SEND) {
		end_open_xrcd(&pair->b, -1);
		end_add_srq(&pair->b, 64);
	}
	pair->a.qp = end_new_qp(&pair->a, type);
	pair->b.qp = end_new_qp(&pair->b, pair->b.xrcd ? IBV_QPT_XRC_RECV : type);
	for (size_t i = 0; i < 1 << 17; i++)
		pair->a.buffer[i] = 1 + i % 251;
}

void pair_connect(struct pair *pair)
{
	struct card a = end_card(&pair->a);
	struct card b = end_card(&pair->b);

	end_connect(&pair->a, &b, IBV_QPS_RTS);
	end_connect(&pair->b, &a, IBV_QPS_RTS);
}

int pair_set_up(void **state)
{
	*state = calloc(1, sizeof(struct pair));
	return !*state;
}

int pair_tear_down(void **state)
{
	struct pair *pair = *state;

	end_close(&pair->a);
	end_close(&pair->b);
	free(pair);
	return 0;
}

struct pair *connected(void **state, enum ibv_qp_type type)
{
	pair_open(*state, type);
	pair_connect(*state);
	return *state;
}

void request_init(struct request *request, const struct end *from, const struct card *to,
		  enum ibv_wr_opcode opcode, uint32_t length)
{
	struct ibv_send_wr *wr = &request->wr;

	request->sge = (struct ibv_sge){ (uintptr_t)from->buffer, length, from->mr->lkey };
	*wr =
		(struct ibv_send_wr){ 1,	 NULL, &request->sge, 1, opcode, IBV_SEND_SIGNALED,
				      { 0xabcd } };
	wr->qp_type.xrc.remote_srqn = to->srqn;
	if (from->qp->qp_type == IBV_QPT_UD) {
		wr->wr.ud.ah = from->ah;
		wr->wr.ud.remote_qpn = to->qpn;
		wr->wr.ud.remote_qkey = QKEY;
	} else if (opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		wr->wr.atomic.remote_addr = to->address;
		wr->wr.atomic.rkey = to->rkey;
		wr->wr.atomic.compare_add = opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
		wr->wr.atomic.swap = 77;
	} else {
		wr->wr.rdma.remote_addr = to->address;
		wr->wr.rdma.rkey = to->rkey;
	}
}

int post(struct ibv_qp *qp, struct ibv_send_wr *wr)
{
	struct ibv_send_wr *bad;

	return ibv_post_send(qp, wr, &bad);
}

void post_simple(struct pair *pair, enum ibv_wr_opcode opcode, uint32_t length, uint64_t wr_id)
{
	struct card card = end_card(&pair->b);
	struct request request;

	request_init(&request, &pair->a, &card, opcode, length);
	request.wr.wr_id = wr_id;
	assert_int_equal(post(pair->a.qp, &request.wr), 0);
}

int post_receive_sge(const struct end *end, uint64_t wr_id, struct ibv_sge sge)
{
	struct ibv_recv_wr wr = { wr_id, NULL, &sge, 1 };
	struct ibv_recv_wr *bad;

	return end->srq ? ibv_post_srq_recv(end->srq, &wr, &bad)
			: ibv_post_recv(end->qp, &wr, &bad);
}

void post_receive(const struct end *end, uint64_t wr_id, size_t offset, uint32_t length)
{
	struct ibv_sge sge = { (uintptr_t)end->buffer + offset, length, end->mr->lkey };

	assert_int_equal(post_receive_sge(end, wr_id, sge), 0);
}

struct ibv_wc wait_completion(struct ibv_cq *cq)
{
	uint64_t start = now_ns();
	struct ibv_wc wc;
	int count;

	while (!(count = ibv_poll_cq(cq, 1, &wc))) {
		assert_true(now_ns() - start < PATIENCE_MS * UINT64_C(1000000));
		if (now_ns() - start > 200000)
			usleep(100);
	}
	assert_int_equal(count, 1);
	return wc;
}

struct ibv_wc expect_completion(struct ibv_cq *cq, uint64_t wr_id, enum ibv_wc_status status)
{
	struct ibv_wc wc = wait_completion(cq);

	assert_string_equal(ibv_wc_status_str(wc.status), ibv_wc_status_str(status));
	assert_int_equal(wc.wr_id, wr_id);
	return wc;
}

/* Each query is a turn of the daemon's loop, and work that a turn finds is done in the next. */
void await_adapter(void)
{
	int (*barrier)(void) = dlsym(RTLD_DEFAULT, "weft_barrier");

	assert_true(barrier && barrier() == 0);
}

void expect_no_completion(struct ibv_cq *cq)
{
	struct ibv_wc wc;

	await_adapter();
	assert_int_equal(ibv_poll_cq(cq, 1, &wc), 0);
}

bool is_readable(int fd, int timeout_ms)
{
	return poll(&(struct pollfd){ fd, POLLIN }, 1, timeout_ms < 0 ? PATIENCE_MS : timeout_ms) ==
	       1;
}

void *expect_event(struct ibv_context *context, enum ibv_event_type type)
{
	struct ibv_async_event event;

	assert_true(is_readable(context->async_fd, -1));
	assert_int_equal(ibv_get_async_event(context, &event), 0);
	ibv_ack_async_event(&event);
	assert_string_equal(ibv_event_type_str(event.event_type), ibv_event_type_str(type));
	return event.element.qp;
}

void expect_no_event(struct ibv_context *context)
{
	await_adapter();
	assert_false(is_readable(context->async_fd, 0));
}

struct ibv_qp_attr attributes_of(struct ibv_qp *qp)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	assert_int_equal(ibv_query_qp(qp, &attr, IBV_QP_STATE, &init), 0);
	return attr;
}

enum ibv_qp_state state_of(struct ibv_qp *qp)
{
	return attributes_of(qp).qp_state;
}

int move_to(struct ibv_qp *qp, enum ibv_qp_state state)
{
	return ibv_modify_qp(qp, &(struct ibv_qp_attr){ .qp_state = state }, IBV_QP_STATE);
}

bool all_zero(const uint8_t *bytes, size_t length)
{
	return !length || (!bytes[0] && !memcmp(bytes, bytes + 1, length - 1));
}

uint32_t next_random(uint64_t *state)
{
	*state = *state * 6364136223846793005U + 1442695040888963407U;
	return *state >> 33;
}

static void start_programs_on(const char *host)
{
	void (*adopt)(void) = dlsym(RTLD_DEFAULT, "weft_adopt_environment");

	assert_true(adopt && !setenv("WEFT_HOST", host, true));
	adopt();
}

/* As `weft run --host` does it, but with no process between, since tests reap the child. */
pid_t spawn_on(const char *host, char *const arguments[])
{
	char own[64];
	pid_t pid;

	snprintf(own, sizeof(own), "%s", getenv("WEFT_HOST"));
	start_programs_on(host);
	assert_int_equal(posix_spawn(&pid, "/proc/self/exe", NULL, NULL, arguments, environ), 0);
	start_programs_on(own);
	return pid;
}

pid_t spawn_until_stopped(const char *host, char *const arguments[])
{
	pid_t pid = spawn_on(host, arguments);
	int status;

	assert_true(waitpid(pid, &status, WUNTRACED) == pid && WIFSTOPPED(status));
	return pid;
}

void expect_exit(pid_t pid)
{
	int status;

	assert_int_equal(waitpid(pid, &status, 0), pid);
	assert_int_equal(status, 0);
}

void *share_memory(size_t size, bool create)
{
	void *memory;

	if (create) {
		int fd = memfd_create("shared", 0);

		assert_true(dup2(fd, SHARED_FD) == SHARED_FD && !close(fd));
		assert_int_equal(ftruncate(SHARED_FD, size), 0);
	}
	memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, SHARED_FD, 0);
	assert_true(memory != MAP_FAILED);
	return memory;
}
