/* What the files of wire/ share. */
#pragma once

#include <ev.h>
#include <net/if.h>
#include <netinet/in.h>

#include "daemon/wire/wire.h"

union wire_address {
	struct sockaddr any;
	struct sockaddr_in in;
	struct sockaddr_in6 in6;
};

struct wire {
	struct subnet_port *port; /* NULL without --wire */
	int fd;
	int requests_fd; /* takes connection requests, so that a flood fills only its buffer */
	union wire_address local;
	struct gid gid;
	char interface[IF_NAMESIZE];
	uint64_t last_traffic; /* by clock_now() */
	int receive_buffer;    /* bytes, as the kernel counts them */
};

extern struct wire wire;

enum wire_drop {
	WIRE_TRUNCATED,
	WIRE_BAD_HEADER,
	WIRE_BAD_LENGTH,
	WIRE_BAD_ICRC,
	WIRE_BAD_SOURCE,
	WIRE_PORT_DOWN,
	WIRE_RECEIVE_OVERFLOW,
	WIRE_SEND_OVERFLOW,
	WIRE_SEND_FAILED,
	WIRE_DROPS,
};

/* Counts packets that were lost, and logs why. `peer` and `detail` may be NULL. */
void wire_drop(enum wire_drop cause, unsigned int packets, const union wire_address *peer,
	       const char *detail);

/* address.c */

/* Sets wire.local and wire.interface from an address or the name of an interface. */
bool wire_find_local(const char *text, GString *error);
struct gid wire_gid(const union wire_address *address);
/* UDP port 4791 at a GID that is of the local address's family. */
union wire_address wire_peer(const struct gid *gid);
/* Whether the GID stands for an address of the local address's family. */
bool wire_has_family_of(const struct gid *gid);
/* For a GID of that family. */
bool wire_is_multicast(const struct gid *gid);
const char *wire_format(const union wire_address *address, char text[INET6_ADDRSTRLEN]);

static inline bool wire_is_ipv4(void)
{
	return wire.local.any.sa_family == AF_INET;
}

/* socket.c */

/* Sets the descriptors and wire.receive_buffer. */
bool wire_open_sockets(GString *error);
/* One that has joined the group on our interface, or a negative errno. */
int wire_open_group_socket(const struct gid *group);

/* send.c and receive.c */

void wire_send_start(void);
/* Sends what it can of the queue. */
void wire_send_stop(void);
void wire_receive_start(void);
/* Closes both sockets. */
void wire_receive_stop(void);

/* Passes on what arrives at one socket. */
struct wire_reader {
	ev_io readable;
	struct gid destination; /* what the socket is bound to */
	uint32_t overflows_seen;
};

/* Takes over the socket, which wire_reader_free() closes. */
struct wire_reader *wire_reader_new(int fd, const struct gid *destination);
void wire_reader_free(struct wire_reader *reader);
