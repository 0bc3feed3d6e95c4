/* The wire of a fabric that has --wire. */
#pragma once

#include <net/if.h>
#include <netinet/in.h>

#include "daemon/link/link.h"

union wire_address {
	struct sockaddr any;
	struct sockaddr_in in;
	struct sockaddr_in6 in6;
};

struct wire {
	struct link_gateway gateway;
	struct fabric *fabric;
	struct port *port; /* the one that is on the wire */
	union wire_address local;
	struct gid gid; /* of `local` */
	char interface[IF_NAMESIZE];

	int fd;
	int requests_fd;    /* takes connection requests, so that a flood fills only its buffer */
	int receive_buffer; /* bytes, as the kernel counts them */

	struct wire_sender *sender;
	struct wire_receiver *receiver;
	uint64_t last_sent; /* by clock_now() */
	struct task keep_awake;
};

static inline struct wire *wire_of(struct link_gateway *gateway)
{
	return container_of(gateway, struct wire, gateway);
}

static inline bool wire_is_ipv4(const struct wire *wire)
{
	return wire->local.any.sa_family == AF_INET;
}
