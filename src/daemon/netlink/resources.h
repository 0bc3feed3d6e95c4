/* What `rdma resource` asks: the objects that programs have made. 0 or a negative errno. */
#pragma once

#include "daemon/netlink/query.h"

int answer_resource_counts(struct query *query);
/* -EINVAL if the command asks for no kind of resource. */
int answer_resources(struct query *query, unsigned int command);
