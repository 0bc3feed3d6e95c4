/* Multicast joins: through the SA on InfiniBand; on RoCE the group's address says it all. */
#pragma once

#include "daemon/ucma/call.h"

int ucma_join_ip_multicast(const struct ucma_call *call);
int ucma_join_multicast(const struct ucma_call *call);
int ucma_leave_multicast(const struct ucma_call *call);
void ucma_group_destroy(struct ucma_group *group);
/* The SM no longer knows the port's memberships. */
void ucma_groups_lost(struct ucma_port *port);
