/* An address handle. */
#pragma once

#include "preload/objects/process.h"

struct ah {
	struct ibv_ah ibv;
	struct object object;
	struct ibv_ah_attr attr; /* with no stray bytes, so that two can be compared */
};
