/* Making, modifying and destroying shared receive queues. */
#pragma once

#include "preload/verbs/context.h"

void set_srq_ops(struct verbs_context *verbs);
