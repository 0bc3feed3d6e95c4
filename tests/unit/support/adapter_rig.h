/*
 * A fabric inside the test's own process, on a clock that the test turns. The test plays two
 * programs: it sends their verbs, and writes their queues as the library would.
 */
#pragma once

/* cmocka.h needs these first. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "daemon/adapter/objects/cq.h"
#include "daemon/adapter/objects/qp.h"

enum {
	RIG_BUFFER = 4096,
	RIG_TIMEOUT = 10, /* 4.2 ms */
	RIG_RETRIES = 2,
};

/* A process with one RC QP. Its objects are the daemon's own. */
struct program {
	struct adapter_rig *rig;
	int socket;
	struct process *process;
	uint32_t context, pd, region; /* object ids */
	uint32_t key;
	struct cq *cq;
	struct qp *qp;
	uint32_t receives, polled;
	uint8_t buffer[RIG_BUFFER];
};

struct adapter_rig {
	struct clock clock;
	uint64_t time;
	struct fabric *fabric;
	struct program a, b; /* on h1 and h2 */
};

/* Fixtures. The QPs are in RESET. */
int adapter_rig_set_up(void **state);
int adapter_rig_tear_down(void **state);
#define RIG_TEST(test)                                                                             \
	cmocka_unit_test_setup_teardown(test, adapter_rig_set_up, adapter_rig_tear_down)

/* Lets time pass, in steps of 100 us. With 0 the daemon only does what it has been asked. */
void rig_pass(struct adapter_rig *rig, uint64_t time);
void rig_fault(struct adapter_rig *rig, const char *spec);

/* Returns the verb's status. `fd` is sent along unless it is negative, and `reply` may be NULL. */
int program_call(struct program *program, struct verbs_request request, int fd,
		 struct verbs_reply *reply);
/* The same for one that must succeed. */
struct verbs_reply program_verb(struct program *program, struct verbs_request request);
void program_modify(struct program *program, struct ibv_qp_attr attr, int mask);
/* Takes the QP to RTS, towards the peer's. */
void program_connect(struct program *program, const struct program *peer, uint32_t receive_psn);
/* Connects both, and returns the rig. */
struct adapter_rig *rig_connected(void **state);

/* A receive for the whole buffer. */
void program_post_receive(struct program *program);
/* Queues a signalled request for the engine, between the starts of the two buffers. */
void program_post(struct program *program, enum ibv_wr_opcode opcode, const struct program *peer,
		  uint32_t length);
/* The next entry, or NULL. */
const struct cqe *program_poll(struct program *program);
