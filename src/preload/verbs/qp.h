/* Making and destroying QPs. */
#pragma once

#include "preload/verbs/context.h"

/* The daemon has destroyed what was left in a closed context: takes that off our lists. */
void context_forget_queues(struct context *context);
void set_qp_ops(struct verbs_context *verbs);
