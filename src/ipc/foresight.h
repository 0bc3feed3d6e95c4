/*
 * After most rdma_cm events, librdmacm asks several questions about the event's id: its addresses,
 * its path, and the attributes for each state of its QP. So with the event the daemon leaves the
 * answers in the client's mailbox, and the library gives them in place of a call.
 *
 * The daemon writes answers only while it serves that client, and the library reads them only
 * between calls. At any time the daemon may withdraw them, which it does whenever one of the
 * host's ids may change.
 */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

enum {
	FORESEEN_ANSWERS = 6,
	FORESEEN_ANSWER_SIZE = 320,
};

/* RDMA_USER_CM_CMD_QUERY and RDMA_USER_CM_CMD_INIT_QP_ATTR both have this form. */
struct cm_question {
	uint32_t command;
	uint16_t in, out;
	uint64_t response; /* its address */
	uint32_t id;
	uint32_t option; /* or the QP's state */
};

struct foreseen_answer {
	uint32_t command;
	uint32_t option;
	uint32_t size; /* 0 if the question must be asked, as when it would fail */
	unsigned char response[FORESEEN_ANSWER_SIZE];
};

struct foresight {
	_Atomic uint64_t
		nonce; /* of the id's file, as in ipc/device.h; 0 if there are no answers */
	uint32_t id;
	uint32_t user; /* that fetched the event */
	struct foreseen_answer answers[FORESEEN_ANSWERS];
};
