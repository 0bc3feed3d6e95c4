/* QPs and their trimmings, for programs that test verbs. A failed check ends the test. */
#pragma once

/* cmocka.h needs these first. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <string.h>

enum {
	BUFFER_SIZE = 5 << 20,
	QKEY = 0x1234,
	GRH = 40,
	SHARED_FD = 900, /* of share_memory(): inherited, and far above what a test has open */
	FIRST_PSN = 0xfffff0,
	BAD_KEY = 0x7f7f7f,
	REMOTE = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC,
	ALL_ACCESS = IBV_ACCESS_LOCAL_WRITE | REMOTE | IBV_ACCESS_MW_BIND,
};

/* One end of a connection, in a context of its own. */
struct end {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *send_cq;
	struct ibv_cq *recv_cq;
	struct ibv_srq *srq;
	struct ibv_xrcd *xrcd;
	struct ibv_qp *qp;
	struct ibv_ah *ah; /* UD: to the peer */
	uint8_t *buffer;
	struct ibv_mr *mr;
	struct ibv_qp_attr attr; /* what end_connect() uses; a test may change it first */
};

/* What a peer must know of an end. */
struct card {
	struct ibv_ah_attr av;
	uint32_t qpn;
	uint32_t rkey;
	uint64_t address;
	uint32_t srqn; /* XRC */
};

struct pair {
	struct end a; /* the requester */
	struct end b;
};

struct ibv_context *open_device(void);
bool is_roce(struct ibv_context *context);
/* What leads to this port, from the port of the same number on any host. */
struct ibv_ah_attr port_address(struct ibv_context *context, uint8_t number);
struct ibv_ah_attr own_address(struct ibv_context *context);
uint64_t now_ns(void);

/* Everything but the QP, with the buffer zeroed. */
void end_open(struct end *end);
/* The same in a context that it takes over. */
void end_open_in(struct end *end, struct ibv_context *context);
/* With 64 WQEs of 4 entries each way, and with end->srq if there is one. */
struct ibv_qp *end_new_qp(const struct end *end, enum ibv_qp_type type);
/* In the domain of an open file, or with -1 in a new one. */
void end_open_xrcd(struct end *end, int file);
/* An XRC SRQ on end->recv_cq if the end has a domain. */
void end_add_srq(struct end *end, uint32_t depth);
struct card end_card(const struct end *end);
/* Takes end->qp from the state that it is in up to `state`. */
void end_connect(struct end *end, const struct card *peer, enum ibv_qp_state state);
void end_close(struct end *end);

/* Two ends with QPs in RESET. The first buffer holds a pattern. For XRC, b gets an SRQ. */
void pair_open(struct pair *pair, enum ibv_qp_type type);
void pair_connect(struct pair *pair);
/* Fixtures that give a test a zeroed struct pair, and close what it has opened. */
int pair_set_up(void **state);
int pair_tear_down(void **state);
#define PAIR_TEST(test) cmocka_unit_test_setup_teardown(test, pair_set_up, pair_tear_down)
/* Opens and connects the fixture's pair. */
struct pair *connected(void **state, enum ibv_qp_type type);

/* A signalled request from the start of a's buffer to the start of b's. */
struct request {
	struct ibv_send_wr wr;
	struct ibv_sge sge;
};

void request_init(struct request *request, const struct end *from, const struct card *to,
		  enum ibv_wr_opcode opcode, uint32_t length);
int post(struct ibv_qp *qp, struct ibv_send_wr *wr);
/* The same in one step, from a to b. */
void post_simple(struct pair *pair, enum ibv_wr_opcode opcode, uint32_t length, uint64_t wr_id);
int post_receive_sge(const struct end *end, uint64_t wr_id, struct ibv_sge sge);
void post_receive(const struct end *end, uint64_t wr_id, size_t offset, uint32_t length);

struct ibv_wc wait_completion(struct ibv_cq *cq);
struct ibv_wc expect_completion(struct ibv_cq *cq, uint64_t wr_id, enum ibv_wc_status status);
/* Returns once the adapters have done all that any process has asked of them, timers aside. */
void await_adapter(void);
void expect_no_completion(struct ibv_cq *cq);
bool is_readable(int fd, int timeout_ms);
/* Acknowledges the event, and returns its element. */
void *expect_event(struct ibv_context *context, enum ibv_event_type type);
void expect_no_event(struct ibv_context *context);
struct ibv_qp_attr attributes_of(struct ibv_qp *qp);
enum ibv_qp_state state_of(struct ibv_qp *qp);
int move_to(struct ibv_qp *qp, enum ibv_qp_state state);
bool all_zero(const uint8_t *bytes, size_t length);

/* A step of a seeded generator. */
uint32_t next_random(uint64_t *state);
/* Runs this program again on another host, with these arguments. */
pid_t spawn_on(const char *host, char *const arguments[]);
/* The same, for a program that stops itself when it is ready. Returns once it has. */
pid_t spawn_until_stopped(const char *host, char *const arguments[]);
void expect_exit(pid_t pid);
/* Memory that the programs spawned after its creation share with this one. */
void *share_memory(size_t size, bool create);
