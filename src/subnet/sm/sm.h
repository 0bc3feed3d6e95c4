/*
 * The embedded subnet manager and administrator. All that it knows of the subnet it learns from
 * MADs, and it changes nothing but by MADs.
 */
#pragma once

#include "subnet/fields.h"
#include "subnet/private.h"

/* The values are SMInfo's. */
enum sm_state {
	SM_NOT_ACTIVE,
	SM_DISCOVERING,
	SM_STANDBY,
	SM_MASTER,
};

enum {
	SM_KEY_DEFAULT = 1,   /* OpenSM's, which ignores an SM with another */
	PACKET_LIFETIME = 18, /* 1.07 s, as OpenSM gives */
};

struct sm_path {
	uint8_t hops;
	uint8_t ports[UMAD_SMP_MAX_HOPS]; /* from 1 */
};

struct sm_port {
	struct sm_node *node;
	struct sm_port *peer;
	uint8_t number;
	bool known; /* `info` has been read */
	uint8_t info[UMAD_LEN_SMP_DATA];

	/* End ports only: a host's ports and a switch's port 0. */
	uint64_t guid;
	struct sm_path *path;
	uint16_t lid;
	uint8_t lmc;
	bool is_new; /* the last sweep did not find it, or its link has been down since */
	uint16_t pkeys[SUBNET_PKEYS];
};

struct sm_node {
	uint64_t guid;
	bool is_switch;
	uint8_t port_count;
	uint8_t info[UMAD_LEN_SMP_DATA];
	uint8_t description[UMAD_LEN_SMP_DATA];

	/* Switches only. */
	unsigned int index; /* in sm_view.switches */
	uint8_t switch_info[UMAD_LEN_SMP_DATA];
	struct sm_port *uplink; /* towards the SM: these links make the multicast tree */
	uint8_t *lft;		/* whole blocks, past sm_view.top_lid */
	GHashTable *blocks;	/* the table blocks that the switch is known to hold */

	struct sm_port ports[];
};

/* What one sweep found. */
struct sm_view {
	GHashTable *nodes;	   /* by GUID */
	GPtrArray *switches;	   /* nearest first */
	GPtrArray *end_ports;	   /* in the order found, so the SM's own is first */
	GHashTable *ports_by_guid; /* end ports */
	GHashTable *ports_by_lid;
	uint16_t top_lid;
};

struct sm {
	struct subnet_port *port;
	struct mad_agent *directed;
	struct mad_agent *lid_routed;
	uint32_t last_tid;
	enum sm_state state;
	uint64_t key;
	bool ready;

	struct sm_view *view; /* of the last sweep; NULL before the first */
	GHashTable *lids;     /* the LID that each port GUID had or wishes for */
	uint64_t prefix;

	/* sweep.c */
	struct sm_view *next_view;
	GQueue queries;
	void (*next_step)(struct sm *sm); /* for when no query is left; NULL between sweeps */
	bool sweep_wanted;
	bool sweep_failed;
	bool taking_over;
	struct subnet_timer sweep_timer;

	/* election.c */
	struct subnet_timer poll_timer;
	unsigned int polls_outstanding;
	struct sm_rival {
		uint64_t guid; /* 0 for none */
		uint16_t lid;
		uint8_t priority;
		enum sm_state state;
		struct sm_path path;
	} rival; /* the best other SM of this round; in standby, the master */

	struct sa *sa;
};

static inline struct timers *sm_timers(struct sm *sm)
{
	return &sm->port->node->subnet->timers;
}

static inline struct sm_port *sm_end_port(struct sm_port *port)
{
	return port->node->is_switch ? port->node->ports : port;
}

static inline struct sm_port *sm_port_by_lid(const struct sm_view *view, unsigned int lid)
{
	return g_hash_table_lookup(view->ports_by_lid, GUINT_TO_POINTER(lid));
}

static inline struct sm_port *sm_port_by_guid(const struct sm_view *view, uint64_t guid)
{
	return g_hash_table_lookup(view->ports_by_guid, &guid);
}

/* An SMP to send: a Set if it has data, directed if it has a path. */
struct sm_request {
	const struct sm_path *path;
	uint16_t lid;
	uint16_t attribute;
	uint32_t modifier;
	const uint8_t *data;
	uint32_t timeout_ms;
	uint32_t retries;
};

/* manager.c. The answer goes to election.c for SMInfo, and otherwise to sweep.c. */
void sm_send(struct sm *sm, const struct sm_request *request, void *token);

/* sweep.c */
typedef void sm_answer_handler(struct sm *sm, struct sm_port *port, const uint8_t *data);

void sweep_init(struct sm *sm);
/* Forgets a sweep under way, and the outstanding queries. */
void sweep_abandon(struct sm *sm);
void sweep_request(struct sm *sm);
/* Asks a node through `port`, unless the request has its own path. `handler` may be NULL. */
void sweep_query(struct sm *sm, struct sm_port *port, struct sm_request request,
		 sm_answer_handler *handler);
/* `smp` is NULL after a timeout. */
void sweep_answered(struct sm *sm, void *token, const struct umad_smp *smp);
/* Writes a block of a switch's table, unless the switch is known to hold it. */
void sweep_write_block(struct sm *sm, struct sm_node *node, uint16_t attribute, uint32_t modifier,
		       const uint8_t *data);
const uint8_t *sweep_known_block(const struct sm_node *node, uint16_t attribute, uint32_t modifier);
/* Ends the election that a sweep waits for when the SM is not master. */
void sweep_elected(struct sm *sm);

/* discovery.c */
void discovery_start(struct sm *sm);
void sm_view_free(struct sm_view *view);

/* routing.c */
void routing_assign_lids(struct sm *sm, struct sm_view *view);
void routing_compute_tables(struct sm_view *view);

/* election.c */
void election_init(struct sm *sm);
/* Asks the other SMs of the view for their state, and acts on it. */
void election_start(struct sm *sm);
void election_cancel(struct sm *sm);
void election_answered(struct sm *sm, const struct umad_smp *smp, bool timed_out);
/* Serves a Get or Set of SMInfo in place. Returns its status. */
uint16_t election_serve(struct sm *sm, struct umad_smp *smp);
void election_describe(const struct sm *sm, uint8_t *sm_info);

/* sa.c */
struct sa *sa_create(struct sm *sm);
void sa_destroy(struct sa *sa);
/* Forgets the groups, subscriptions and services of an earlier term as master. */
void sa_reset(struct sa *sa);
/* Acts on the difference between `old`, which may be NULL, and the SM's view. */
void sa_view_changed(struct sa *sa, const struct sm_view *old);
/* Passes a node's trap on to its subscribers. */
void sa_forward_trap(struct sa *sa, const struct umad_smp *trap, uint16_t source_lid);
