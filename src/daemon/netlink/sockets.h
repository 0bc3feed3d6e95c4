/* The daemon's end of each RDMA netlink socket; see ipc/netlink.h. */
#pragma once

#include "daemon/model/module.h"

extern const struct module netlink_module;

/* The program's end of a new socket, which the caller closes; or a negative errno. */
int netlink_socket_new(struct host *host);
