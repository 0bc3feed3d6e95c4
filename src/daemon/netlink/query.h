/* One request, and the messages that answer it. */
#pragma once

#include <errno.h>
#include <libmnl/libmnl.h>
#include <rdma/rdma_netlink.h>

#include "daemon/netlink/requests.h"

struct query {
	struct host *host;
	const struct nlmsghdr *request;
	bool dump; /* it asks for all of a kind, and not for one */
	const struct nlattr *attributes[RDMA_NLDEV_ATTR_MAX];
	struct device *device; /* that it names, or NULL */
	struct port *port;     /* likewise */

	uint32_t port_id;
	GQueue *answers;
	union {
		struct nlmsghdr answer;
		char room[NETLINK_DATAGRAM_SIZE];
	};
};

/* Fills in what the request's attributes say. 0 or a negative errno. */
int query_parse(struct query *query);
/* False if the request has no such attribute of 32 bits. */
bool query_number(const struct query *query, enum rdma_nldev_attr type, uint32_t *number);

/* Calls `send` for every device in a dump, and else for the one named. 0 or a negative errno. */
int query_each_device(struct query *query,
		      void (*send)(struct query *query, const struct device *device));

/* Begins a message, which names the device unless that is NULL. Add attributes, then send it. */
struct nlmsghdr *query_begin(struct query *query, const struct device *device);
/* Ends what mnl_attr_nest_start() began in that message. */
void query_end_nest(struct query *query, struct nlattr *nest);
void query_send(struct query *query);
/* Sends the message that ends a dump. */
void query_end_dump(struct query *query);
/* Sends an error, or with 0 an acknowledgement. */
void query_acknowledge(struct query *query, int err);
