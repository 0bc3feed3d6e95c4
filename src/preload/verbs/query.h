/* What the device and its ports say about themselves. */
#pragma once

#include "preload/verbs/context.h"

/* A port as the daemon has it now. Returns 0 or an errno. */
int port_fetch(struct ibv_context *context, unsigned int port, struct verbs_reply *reply);
void set_query_ops(struct verbs_context *verbs);
