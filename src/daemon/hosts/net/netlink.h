/* Requests to the kernel, through libmnl. It answers each at once, so they do not block the loop.
 */
#pragma once

#include <libmnl/libmnl.h>

/* Room for the longest request that weft makes. */
struct netlink_request {
	union {
		struct nlmsghdr header;
		char room[512];
	};
};

/* Begins a request with a copy of its fixed part. Add attributes to what this returns. */
struct nlmsghdr *netlink_begin(struct netlink_request *request, uint16_t type, uint16_t flags,
			       const void *fixed, size_t size);

/* Sends it, and gives each answer to `read`, which may be NULL. 0 or a negative errno. */
int netlink_call(struct mnl_socket *socket, const struct nlmsghdr *request, mnl_cb_t read,
		 void *context);
