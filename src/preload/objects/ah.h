/* An address handle. */
#pragma once

#include "preload/objects/process.h"

struct ah {
	struct ibv_ah ibv;
	struct object object;	 /* its id is its PD's if it was made from an allowance */
	_Atomic uint32_t *spare; /* the count of that allowance, or NULL */
	struct ibv_ah_attr attr; /* with no stray bytes, so that two can be compared */
};
