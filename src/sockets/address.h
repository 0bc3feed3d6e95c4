/* Socket addresses as rdma_cm wants them, and what we remember about reaching each host. */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>

#include "sockets/process.h"

/* An IPv4-mapped address is always held as IPv4. The port is at `v4.sin_port` in both families. */
union address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

enum {
	ADDRESS_TEXT_SIZE = INET6_ADDRSTRLEN + sizeof("[]:65535")
};

/* False if it is not an Internet address. */
bool address_from(union address *address, const struct sockaddr *given, socklen_t length);
bool address_of_socket(union address *address, int fd);
bool address_of_peer(union address *address, int fd);
/* Binds a TCP socket of `family`, mapping the address if need be. */
int address_bind(int fd, int family, const union address *address);

bool address_same_host(const union address *a, const union address *b);
bool address_is_wildcard(const union address *address);
/* 127.0.0.1 or ::1, which name whichever host uses them. */
bool address_is_this_host(const union address *address);
const char *address_text(const union address *address, char text[ADDRESS_TEXT_SIZE]);

/* Finds the local address from which RDMA reaches `peer`. May give up the lock for seconds. */
bool route_find_source(const union address *peer, union address *source);
