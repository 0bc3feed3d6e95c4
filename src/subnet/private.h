/* What the files of the subnet engine share. */
#pragma once

#include <string.h>

#include "proto/mad.h"
#include "subnet/agent.h"
#include "subnet/timer.h"
#include "subnet/topology_build.h"

#define GID_PREFIX_DEFAULT 0xfe80000000000000ULL

enum {
	LFT_BLOCK = 64, /* LIDs in a block of a linear forwarding table */
	LFT_NO_ROUTE = 0xff,
	MFT_BLOCK = 32,	     /* MLIDs in a block of a multicast forwarding table */
	MFT_POSITIONS = 16,  /* masks of 16 ports in an entry */
	MFT_CAPACITY = 4096, /* MLIDs */
	VL_ARBITRATION_ENTRIES = 8,
	SPEEDS_BASE = (1 << SPEED_FDR) - 1, /* the others are the extended speeds */
};

/* A trap that the SMA repeats until the SM represses it. */
struct trap {
	struct subnet_port *port;
	uint16_t number;
	uint64_t tid;
	unsigned int tries_left;
	struct subnet_timer timer;
};

/* What an SM has set, beyond the public fields. A host forgets it with its power. */
struct port_settings {
	uint64_t m_key;
	uint16_t m_key_lease; /* seconds */
	uint8_t m_key_protection;
	uint16_t m_key_violations;
	bool disabled;
	bool enforce_inbound;
	bool enforce_outbound;
	uint8_t widths_enabled; /* as LinkWidthEnabled */
	uint8_t speeds_enabled; /* bits of enum link_speed */
	/* PortInfo as last set, for the fields that are only kept. */
	uint8_t kept[UMAD_LEN_SMP_DATA];
	__be16 vl_arbitration[2][VL_ARBITRATION_ENTRIES];
	/* `counters` at the last reset of PortCounters, which PortCountersExtended outlives. */
	uint64_t counters_at_reset[COUNTER_COUNT];
};

struct port_private {
	enum ibv_mtu ethernet_mtu; /* 0 unless subnet_port_set_mtu() gave one */
	enum ibv_mtu mtu_limit;
	bool cut;
	struct port_settings settings;
	uint64_t *sl_to_vl; /* by input port; NULL until set */
	struct subnet_timer m_key_timer;
	struct trap link_trap;
	struct trap local_trap;
	GList *agents;
	GQueue held;   /* packets that wait in the receive queues of a stopped host */
	GArray *joins; /* RoCE: struct gid, once for each join */
};

struct mft_entry {
	uint16_t ports[MFT_POSITIONS];
};

struct switch_state {
	GByteArray *lft; /* by LID; grows as blocks are set */
	uint16_t lft_top;
	GArray *mft; /* struct mft_entry by MLID - LID_MULTICAST_FIRST; grows too */
	bool port_state_change;
	uint8_t kept[UMAD_LEN_SMP_DATA]; /* SwitchInfo as last set */
	uint64_t last_walk;		 /* the last multicast packet that came by */
	uint16_t *distances;		 /* RoCE: hops to here by node index; NULL until needed */
};

struct subnet {
	struct topology *topology;
	struct subnet_config config;
	struct subnet_node *nodes;
	GHashTable *ports_by_guid;    /* of hosts */
	GHashTable *ports_by_address; /* RoCE: by `address` */
	bool started;
	bool routes_in_use;
	uint64_t walks;

	struct timers timers;
	GQueue packets;
	GHashTable *agents; /* by id */
	uint32_t last_agent_id;
	uint64_t last_trap_tid;
	GPtrArray *managers; /* struct sm: one for each part of the cabling */
};

static inline bool subnet_is_roce(const struct subnet *subnet)
{
	return subnet->config.link == SUBNET_ROCE;
}

static inline bool node_is_switch(const struct subnet_node *node)
{
	return node->info->type == NODE_SWITCH;
}

/* The port that has the LID, GID and agents: on a switch, port 0. */
static inline struct subnet_port *end_port(struct subnet_port *port)
{
	return node_is_switch(port->node) ? port->node->ports : port;
}

static inline bool port_has_lid(const struct subnet_port *port, uint16_t lid)
{
	return port->lid && lid >> port->lmc == port->lid >> port->lmc;
}

static inline struct gid gid_make(uint64_t prefix, uint64_t guid)
{
	union {
		__be64 halves[2];
		struct gid gid;
	} value = { { htobe64(prefix), htobe64(guid) } };

	return value.gid;
}

static inline uint64_t gid_half(const void *gid, unsigned int half)
{
	__be64 value;

	memcpy(&value, (const uint8_t *)gid + half * sizeof(value), sizeof(value));
	return be64toh(value);
}

#define gid_prefix(gid) gid_half(gid, 0)
#define gid_guid(gid) gid_half(gid, 1)

/* subnet.c */
void subnet_log(const struct subnet_node *node, const char *kind, const char *format, ...)
	G_GNUC_PRINTF(3, 4);
/* To be called before anything that routes depend on is changed. */
void subnet_routes_changing(struct subnet *subnet);

/* gids.c. Fills in the link-local entries. */
void gids_reset(struct subnet_port *port);

/* port.c */
void port_init(struct subnet_port *port, struct subnet_node *node, unsigned int number);
void port_clear(struct subnet_port *port);
uint8_t port_widths_supported(const struct subnet_port *port);
uint8_t port_speeds_supported(const struct subnet_port *port);
/* Tells the owner how the port differs from `before`, and of `changes`. */
void port_report(struct subnet_port *port, const struct subnet_port *before, unsigned int changes);
/* Brings the link up or down, as its cable, power and settings now allow. */
void link_update(struct subnet_port *port);
/* Takes the link down, and lets it come up again. */
void link_retrain(struct subnet_port *port);

/* route.c */
enum lane {
	LANE_DATA,	 /* needs Active ports, and obeys partitions */
	LANE_MANAGEMENT, /* VL15: needs only a link */
};

/* As subnet_route(), from any end port. A packet for a switch ends at the port it came in by. */
struct subnet_route route_unicast(struct subnet_port *source, const struct address *address,
				  uint16_t pkey, struct subnet_traffic traffic, enum lane lane);
/* Takes an SMP over the port's link. Returns the other end, or NULL. */
struct subnet_port *route_smp_hop(struct subnet_port *port, struct subnet_traffic traffic);
void route_forget_distances(struct subnet *subnet);

/* delivery.c */
void delivery_send(struct subnet_port *source, const struct mad_packet *packet);
/* Turns a request that came to `port` into its GetResp, and sends it. */
void delivery_answer(struct subnet_port *port, struct mad_packet *request, uint16_t status);
/* The same, but the answer makes its way before anything else happens. */
void delivery_answer_now(struct subnet_port *port, struct mad_packet *request, uint16_t status);
/* Moves one queued packet. False if there is none. */
bool delivery_step(struct subnet *subnet);
/* Queues again what a stopped host has not yet received. */
void delivery_release(struct subnet_port *port);

/* agent.c. False if no agent takes the packet. */
bool agents_receive(struct subnet_port *port, const struct mad_packet *packet);
/* Restarts the timers that ran out while the host was stopped. */
void agents_resume(struct subnet_port *port);

/* sma.c and pma.c. False if the packet is left for the agents. */
bool sma_receive(struct subnet_port *arrival, struct mad_packet *packet);
bool pma_receive(struct subnet_port *port, struct mad_packet *packet);

/* port_info.c */
void port_info_get(const struct subnet_port *port, const struct subnet_port *arrival,
		   uint8_t *data);
/* Returns a MAD status. Nothing changes unless it is 0. */
uint16_t port_info_set(struct subnet_port *port, const uint8_t *data);
/* The part of a Set that disables or resets the link, which waits until the answer has left. */
void port_info_set_link(struct subnet_port *port, const uint8_t *data);

/* trap.c */
void trap_init(struct trap *trap, struct subnet_port *port, uint16_t number);
void trap_raise(struct trap *trap);
void trap_repress(struct subnet_port *port, uint64_t tid);
