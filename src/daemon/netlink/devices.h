/* What `rdma dev`, `link`, `system` and `statistic` ask. Each returns 0 or a negative errno. */
#pragma once

#include "daemon/netlink/query.h"

int answer_devices(struct query *query);
int answer_ports(struct query *query);
int answer_system(struct query *query);
int answer_counters(struct query *query);
/* Which file of /dev/infiniband to open; librdmacm asks. */
int answer_device_file(struct query *query);
