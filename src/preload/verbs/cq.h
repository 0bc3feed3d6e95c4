/* Making, resizing and destroying CQs. */
#pragma once

#include "preload/verbs/context.h"

void set_cq_ops(struct verbs_context *verbs);
