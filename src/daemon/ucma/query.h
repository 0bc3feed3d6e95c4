/* What a program may ask about an id, and set on it. */
#pragma once

#include "daemon/ucma/call.h"

int ucma_query_route(const struct ucma_call *call);
int ucma_query(const struct ucma_call *call);
int ucma_init_qp_attr(const struct ucma_call *call);
int ucma_set_option(const struct ucma_call *call);
