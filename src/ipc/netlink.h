/*
 * RDMA netlink. Where a program asks for such a socket, it gets one end of a SEQPACKET pair, and
 * the daemon answers at the other. Datagrams pass unchanged, so hooks need only mend addresses.
 *
 * Both ends have abstract names, which end with a nonce. That of the daemon's end marks the pair.
 * The program's end has none until it is bound, and then one that holds its port id.
 */
#pragma once

#include <stdint.h>

/* Short enough to arrive whole in the room of a struct sockaddr_nl. */
#define NETLINK_DAEMON_PREFIX "weft-nl:"
#define NETLINK_PROGRAM_PREFIX "weft-nl-port:"

/* Gives the socket the name PREFIX NUMBER:NONCE. 0 or a negative errno. */
int netlink_name_socket(int socket, const char *prefix, uint32_t number);

enum netlink_end {
	NETLINK_THIS_END,
	NETLINK_OTHER_END,
};

/* The number in the name of one end of the socket; -1 unless that name has the prefix. */
int64_t netlink_number_in_name(int socket, enum netlink_end end, const char *prefix);
