/* The two halves of a QP. Private to transport/; here so that an owner can embed them. */
#pragma once

#include "ipc/wqe.h"
#include "transport/cause.h"

struct requester {
	uint64_t head;
};

struct responder {
	uint32_t psn;
};
