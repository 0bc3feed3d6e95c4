/* The most that weft can do. A profile may set less: see ipc/profile.h. Counts are per device. */
#pragma once

#include <stdint.h>

enum {
	LIMIT_QP = 1 << 16,
	LIMIT_QP_WR = 1 << 15,
	LIMIT_SGE = 32,
	LIMIT_INLINE = 1024,
	LIMIT_CQ = 1 << 16,
	LIMIT_CQE = (1 << 20) - 1,
	LIMIT_MR = 1 << 17,
	LIMIT_MW = 1 << 16,
	LIMIT_PD = 1 << 16,
	LIMIT_AH = 1 << 17,
	LIMIT_SRQ = 1 << 12,
	LIMIT_SRQ_WR = 1 << 15,
	LIMIT_RD_ATOMIC = 16,
	LIMIT_MCAST_GROUPS = 1024,
	LIMIT_MCAST_QPS = 256,
	LIMIT_DEVICE_MEMORY = 1 << 20,
	LIMIT_OBJECTS = 1 << 20, /* objects of all kinds in one process */
	LOCAL_CA_ACK_DELAY = 15,
};

#define LIMIT_MESSAGE (UINT64_C(1) << 31)
#define LIMIT_MR_SIZE (UINT64_C(1) << 47)
