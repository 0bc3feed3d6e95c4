/* What the files of hosts/net/ share. Functions that return int give 0 or a negative errno. */
#pragma once

#include <net/ethernet.h>

#include "daemon/link/link.h"

/*
 * A network namespace, held by two netlink sockets that were opened in it. Nothing else holds it
 * but the processes inside, so it cannot outlive them and the daemon.
 */
struct namespace
{
	struct mnl_socket *routing;
	struct mnl_socket *sockets; /* sock_diag */
};

/* The indexes of interfaces are chosen here, so that none has to be looked up. */
enum {
	IFINDEX_LOOPBACK = 1,
	IFINDEX_HOST_FIRST = 100, /* in a host; above those that the kernel may have made there */
	IFINDEX_DIVERT = 200,	  /* in the hub: where diverted packets are routed */
	IFINDEX_RELAY,		  /* its peer, where the relay reads them */
	IFINDEX_HUB_FIRST,
};

struct net_port {
	struct port *port;
	struct namespace *host;
	int host_ifindex;
	int hub_ifindex;
	char hub_name[IFNAMSIZ];
	uint8_t mac[ETH_ALEN]; /* of both ends */
	bool has_carrier;
	bool diverted;
};

struct net {
	struct fabric *fabric;
	struct namespace hub;
	struct namespace *hosts; /* host N's is hosts[N - 1] */
	unsigned int port_count;
	struct net_port *ports; /* of all hosts, in the order of their hub_ifindex */
	struct link_listener listener;
	struct timer review;
	ev_io relay; /* a packet socket in the hub */
};

static inline bool net_port_is_active(const struct net_port *own)
{
	return own->port->subnet->state == IBV_PORT_ACTIVE;
}

/* namespaces.c */

/* Makes the hub's and the hosts', and the relay's socket. False, with words for the user. */
bool namespaces_create(struct net *net, GString *error);
void namespaces_close(struct net *net);
/* A new descriptor for the namespace itself, or a negative errno. */
int namespace_open(const struct namespace *namespace);

/* interfaces.c */

/* Fills the new namespaces. No port has a carrier yet. False, with words for the user. */
bool interfaces_create(struct net *net, GString *error);
int interface_set_carrier(struct net *net, struct net_port *port, bool on);
/* The kernel puts an interface to work a little after it has got its carrier. */
int interface_wait_until_running(const struct net_port *port);
int interface_set_diverted(struct net *net, struct net_port *port, bool diverted);

/* connections.c */

/* Destroys the host's TCP connections to other hosts, as a loss of power does. */
int connections_forget(const struct namespace *host);

/* relay.c */

int relay_start(struct net *net);
/* Takes in all that is waiting. */
void relay_drain(struct net *net);
/* Gives an IP frame to its destination's interface. */
void relay_deliver(struct net *net, const struct frame *frame);

/* gaps.c */

/* Sets more of the flags, one for each of net->ports, until each gap has an end that is set. */
void gaps_cover(const struct net *net, bool *diverted);

/* review.c */

/* Makes carriers and diversions agree with the fabric as it is now. */
void review_ports(struct net *net);
/* These do one step of that early, for a change that must hold before any program hears of it. */
void review_drop_carrier(struct net *net, struct net_port *port);
void review_divert(struct net *net, struct net_port *port);
