/* ibv_start_poll() and its kin, over the ordinary poll. */
#pragma once

#include "preload/objects/cq.h"

void cq_set_extended_ops(struct cq *cq, const struct profile *profile);
