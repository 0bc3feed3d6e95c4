/*
 * The network between the adapters: ports, links, switches and their management.
 *
 * This is an engine, with no I/O and no clock. Calls into it only change state and queue work;
 * MADs move, and agents are called, inside subnet_run() alone. The owner calls subnet_run()
 * whenever subnet_deadline() has come, and asks for the deadline again before it sleeps.
 *
 * Others may read the fields of the structs below. Only subnet/ writes them.
 */
#pragma once

#include <infiniband/verbs.h>

#include "proto/address.h"
#include "subnet/topology.h"

#define SUBNET_NEVER UINT64_MAX

enum {
	SUBNET_GIDS = 16,  /* entries in a GID table of RoCE; InfiniBand's has one */
	SUBNET_PKEYS = 32, /* entries in a P_Key table */
	LID_MULTICAST_FIRST = 0xc000,
	LID_PERMISSIVE = 0xffff,
	PKEY_DEFAULT = 0xffff,
	PKEY_FULL_MEMBER = 0x8000,
};

enum subnet_link {
	SUBNET_INFINIBAND,
	SUBNET_ROCE,
};

enum port_physical_state {
	PHYSICAL_POLLING = 2,
	PHYSICAL_DISABLED = 3,
	PHYSICAL_LINK_UP = 5,
};

enum port_counter {
	COUNTER_XMIT_BYTES, /* the PMA and sysfs report these two in words of 4 bytes */
	COUNTER_RCV_BYTES,
	COUNTER_XMIT_PACKETS,
	COUNTER_RCV_PACKETS,
	COUNTER_UNICAST_XMIT_PACKETS,
	COUNTER_UNICAST_RCV_PACKETS,
	COUNTER_MULTICAST_XMIT_PACKETS,
	COUNTER_MULTICAST_RCV_PACKETS,
	COUNTER_LINK_DOWNED,
	COUNTER_RCV_ERRORS,
	COUNTER_RCV_SWITCH_RELAY_ERRORS,
	COUNTER_XMIT_DISCARDS,
	COUNTER_XMIT_CONSTRAINT_ERRORS,
	COUNTER_RCV_CONSTRAINT_ERRORS,
	COUNTER_PKEY_VIOLATIONS,
	COUNTER_QKEY_VIOLATIONS,
	COUNTER_COUNT,
};

struct subnet_port {
	struct subnet_node *node;
	struct subnet_port *peer; /* the cable's other end, even while the link is down */
	uint8_t number;
	uint64_t guid;

	enum ibv_port_state state;
	enum port_physical_state physical_state;
	struct link_rate rate;
	enum ibv_mtu mtu; /* the active one; the largest is IBV_MTU_4096 */
	uint16_t lid;
	uint8_t lmc;
	uint16_t sm_lid;
	uint8_t sm_sl;
	uint8_t subnet_timeout;
	uint32_t capabilities; /* enum ibv_port_cap_flags */
	uint16_t capabilities2;
	unsigned int gid_count;	      /* the length of the table */
	struct gid gids[SUBNET_GIDS]; /* an empty entry is all zero */
	uint32_t v1_gids;	      /* a bit for each entry that is of RoCE version 1 */
	struct gid address;	      /* RoCE: the GID of its IP address; zero until it has one */
	uint16_t pkeys[SUBNET_PKEYS];
	uint64_t counters[COUNTER_COUNT];

	struct port_private *private;
};

struct subnet_node {
	struct subnet *subnet;
	const struct topology_node *info; /* name, number, GUIDs, port count */
	struct subnet_port *ports;	  /* 0 to info->port_count; a host has no port 0 */
	bool powered;
	bool cpu_stopped;
	void *owner; /* the one member that the subnet's owner may write; NULL until it does */

	struct switch_state *switch_state;
};

enum port_change {
	PORT_CHANGED_STATE = 1 << 0, /* logical or physical */
	PORT_BECAME_ACTIVE = 1 << 1, /* IBV_EVENT_PORT_ACTIVE */
	PORT_LEFT_ACTIVE = 1 << 2,   /* IBV_EVENT_PORT_ERR */
	PORT_CHANGED_LID = 1 << 3,   /* or LMC */
	PORT_CHANGED_PKEYS = 1 << 4,
	PORT_CHANGED_GID = 1 << 5,
	PORT_CHANGED_SM = 1 << 6,
	PORT_CLIENT_REREGISTER = 1 << 7,
	PORT_CHANGED_OTHER = 1 << 8, /* capabilities, MTU, subnet timeout: no async event */
};

enum drop_cause {
	DROP_NONE,
	DROP_PORT_NOT_ACTIVE, /* the link is up, but no SM has activated the port */
	DROP_LINK_DOWN,
	DROP_NO_ROUTE,	    /* the switch has no entry for the destination */
	DROP_WRONG_ADDRESS, /* it reached a port that does not have the address */
	DROP_PARTITION,	    /* a switch port that enforces partitions lacks the P_Key */
	DROP_LOOP,
	DROP_UNKNOWN_GID,   /* RoCE: no host of this fabric has the GID */
	DROP_NO_SOURCE_GID, /* RoCE: the sender's entry of the GID table is empty */
	DROP_TOO_LONG,	    /* for the MTU of a link */
	DROP_NOT_ROUTABLE,  /* routed RoCE: its GIDs are link-local, or of version 1 */
	DROP_HOP_LIMIT,
};

struct subnet_route {
	enum drop_cause drop;
	/* The destination, or else the port where the packet died (port 0: inside a switch). */
	struct subnet_port *port;
};

/* What to add to the counters of each port crossed. Bytes include the headers. */
struct subnet_traffic {
	uint64_t packets;
	uint64_t bytes;
	uint32_t payload; /* of the longest packet, which each link must take; may be 0 */
};

struct mad_packet;

/* Any may be NULL. They may route, count and send MADs, but not change links or power. */
struct subnet_callbacks {
	/* After a host's port has changed; `changes` is a set of enum port_change. */
	void (*port_changed)(void *context, struct subnet_port *port, unsigned int changes);
	/* Some port's count of P_Key or Q_Key violations may be another. */
	void (*violations_changed)(void *context);
	/*
	 * Just before a change that may alter an answer of subnet_route() or a P_Key table. The
	 * old routes still hold during the call, so traffic can be counted on them; ask for the
	 * new ones after it has returned. Not called again until some route has been asked for.
	 */
	void (*routes_changing)(void *context);
	/* Before the PMA reads or resets counters: the time to count traffic not yet counted. */
	void (*harvest_counters)(void *context);
	/*
	 * A MAD, other than a directed SMP, is leaving `source`, which may be a switch's port 0.
	 * Return true to keep it from the network; a copy can go to mad_packet_forward() later.
	 */
	bool (*intercept_mad)(void *context, struct subnet_port *source,
			      const struct mad_packet *packet);
	/* A directed SMP is leaving the port that made it. */
	void (*observe_smp)(void *context, struct subnet_port *source,
			    const struct mad_packet *packet);
	/* A line for the event log. `kind` is one word, such as "link", "sm" or "trap". */
	void (*log)(void *context, const struct subnet_node *node, const char *kind,
		    const char *text);
};

struct subnet_config {
	enum subnet_link link;
	bool embedded_sm; /* ignored on RoCE */
	bool v1_gids; /* RoCE: each address has an entry of version 1 before that of version 2 */
	bool routed;  /* RoCE: each switch is a router to the hosts of the others */
	struct subnet_callbacks callbacks;
	void *context;
};

/* Takes over the topology. No callback is called before the first subnet_run(). */
struct subnet *subnet_create(struct topology *topology, const struct subnet_config *config);
/* Every agent must have been unregistered. */
void subnet_destroy(struct subnet *subnet);

/* Does what is due. Times are in nanoseconds and never go back. */
void subnet_run(struct subnet *subnet, uint64_t now);
/* When subnet_run() is next needed: 0 for at once, or SUBNET_NEVER. Cheap. */
uint64_t subnet_deadline(const struct subnet *subnet);
/* Whether the embedded SM's first sweep is over. True from the start if there is none. */
bool subnet_ready(const struct subnet *subnet);
/* Whether routes will stay as they are: no program is an SM, and the embedded ones are done. */
bool subnet_at_rest(const struct subnet *subnet);

const struct topology *subnet_topology(const struct subnet *subnet);
/* By topology_node.index. */
struct subnet_node *subnet_node(struct subnet *subnet, unsigned int index);
/* The host port that has this GID, or NULL. */
struct subnet_port *subnet_find_gid(struct subnet *subnet, const struct gid *gid);

/*
 * Follows a unicast data packet from a host's port: by DLID on InfiniBand, by DGID on RoCE. The
 * source's own address loops back. With no traffic it only looks. The destination's P_Key table
 * is not consulted: that is the receiving adapter's check.
 */
struct subnet_route subnet_route(struct subnet_port *source, const struct address *address,
				 uint16_t pkey, struct subnet_traffic traffic);

/*
 * The same for multicast: calls `deliver` for each host port reached. The source is never among
 * them, since looping back is the adapter's work.
 */
void subnet_route_multicast(struct subnet_port *source, const struct address *address,
			    uint16_t pkey, struct subnet_traffic traffic,
			    void (*deliver)(void *context, struct subnet_port *port),
			    void *context);

/* Words for the log, such as "the link is down". */
const char *drop_cause_text(enum drop_cause cause);

/* Two P_Keys match if they name the same valid partition and one at least is a full member. */
static inline bool pkey_match(uint16_t a, uint16_t b)
{
	return (a & 0x7fff) && (a & 0x7fff) == (b & 0x7fff) && ((a | b) & PKEY_FULL_MEMBER);
}

/* The index of an entry in the port's table that matches a packet's P_Key, or -ENOENT. */
int subnet_port_match_pkey(const struct subnet_port *port, uint16_t pkey);

/* For what only the adapter sees: P_Key and Q_Key violations, and packets with a bad CRC. */
void subnet_port_count(struct subnet_port *port, enum port_counter counter);

/* RoCE: the port starts or stops listening to a group. Calls nest. Ignored on InfiniBand. */
void subnet_port_join(struct subnet_port *port, const struct gid *group);
void subnet_port_leave(struct subnet_port *port, const struct gid *group);

/* RoCE: gives the port its IP address, in place of any other. A new port has none. */
void subnet_port_set_address(struct subnet_port *port, const struct gid *gid);
/*
 * RoCE: the IP address goes and returns. It gets none of the entries that have a bit in `held`.
 * False, with nothing changed, if too few others are left.
 */
bool subnet_port_renew_address(struct subnet_port *port, uint32_t held);
/* The index of the GID, or -ENOENT. On RoCE it is the first entry of version 2. */
int subnet_port_find_gid(const struct subnet_port *port, const struct gid *gid);
/* Whether the entry is an "IB/RoCE v1" one, as all are on InfiniBand. */
bool subnet_port_gid_is_v1(const struct subnet_port *port, unsigned int index);

static inline bool subnet_port_has_gid(const struct subnet_port *port, unsigned int index)
{
	return index < port->gid_count && !gid_is_zero(&port->gids[index]);
}

/* That of the IP address on RoCE, and else GID 0. */
static inline struct gid subnet_port_main_gid(const struct subnet_port *port)
{
	return gid_is_zero(&port->address) ? port->gids[0] : port->address;
}

/* Has the embedded SM route to the port by a LID that is new. False if no such SM manages it. */
bool subnet_port_change_lid(struct subnet_port *port);
/*
 * The port takes no longer packets from now on, whatever its power. On InfiniBand the other end of
 * its link learns of that. False if it has that limit already.
 */
bool subnet_port_limit_mtu(struct subnet_port *port, enum ibv_mtu mtu);
/* The longest payload that the port's link carries. It must have a cable. */
uint32_t subnet_link_mtu(const struct subnet_port *port);
/* RoCE: sets the active MTU, which then outlasts power cycles. */
void subnet_port_set_mtu(struct subnet_port *port, enum ibv_mtu mtu);
/* Counts a packet that the port sent to, or received from, somewhere outside the fabric. */
void subnet_port_count_outside(struct subnet_port *port, bool sent, uint64_t bytes);

/* Pulls or plugs the cable at this port; either end names the same cable. */
void subnet_set_link(struct subnet_port *port, bool up);
/* Whether the cable has been pulled. */
bool subnet_link_is_cut(const struct subnet_port *port);
/* Off: the node's links drop, and it forgets its counters and all that an SM set. */
void subnet_set_power(struct subnet_node *node, bool on);
/* While stopped, the host's agents send and receive nothing. Its SMA and PMA still answer. */
void subnet_set_cpu_stopped(struct subnet_node *host, bool stopped);
/* Sets or clears IsSM in the capability mask, and tells the SM with trap 144. */
void subnet_port_set_is_sm(struct subnet_port *port, bool is_sm);

/* As topology_print(), with the present LIDs, and a note on each link that is down. */
void subnet_print(const struct subnet *subnet, GString *out);
/* Appends a Graphviz picture of the fabric with the state of each link. */
void subnet_print_dot(const struct subnet *subnet, GString *out);
