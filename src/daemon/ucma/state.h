/*
 * What /dev/infiniband/rdma_cm keeps: the objects of Linux's ucma driver, which librdmacm talks to.
 * An open file is an event channel. It has ids (struct rdma_cm_id) and a queue of their events.
 * Each port has a connection manager (cm/), which makes the ids' connections with MADs.
 */
#pragma once

#include <errno.h>
#include <rdma/rdma_cma.h>
#include <rdma/rdma_cma_abi.h>

#include "cm/cm.h"
#include "daemon/ucma/abi.h"
#include "daemon/ucma/address.h"
#include "subnet/agent.h"

enum {
	UCMA_MAX_IDS = 1 << 18,	     /* of a host */
	UCMA_MAX_MEMBERSHIPS = 4096, /* of a port */
	UCMA_MAX_BACKLOG = 1024,
	UCMA_MAX_WRITTEN_EVENTS = 1 << 18, /* with so many unread, a program can write no more */
	UCMA_ROCE_HOP_LIMIT = 64,
};

struct ucma_host {
	GHashTable *ids;	/* by number */
	GHashTable *groups;	/* struct ucma_group by number */
	GHashTable *bindings;	/* a GQueue of ids for each port space << 16 | port */
	GHashTable *neighbours; /* until when a struct port needs no asking: uint64_t */
	uint32_t last_number;
	struct client *foreseen_for; /* the one that may hold answers about an id, or NULL */
};

struct ucma_port {
	struct host *host;
	struct device *device;
	struct subnet_port *subnet;
	struct cm *cm;
	struct mad_agent *cm_agent;
	struct mad_agent *sa_agent;
	uint32_t last_tid;
	struct timer timer; /* for cm_run() */
	GQueue groups;
	GQueue early; /* requests that wait for a listener */
};

/* An open rdma_cm file: an event channel. */
struct ucma_file {
	struct device_file *device_file;
	GQueue ids;
	GQueue events;

	/* disconnect.c's, while an event is held. */
	struct timer review;
	struct task release;
	uint64_t hold_deadline;
	uint64_t cpu_time; /* the process's, when the newest of them came */
};

struct ucma_sa_answer {
	int error;	 /* 0, -ETIMEDOUT, or -EINVAL */
	uint16_t status; /* the MAD's, with -EINVAL */
	const void *records;
	size_t length; /* of all the records of a table */
	size_t stride; /* from one of those to the next */
};

/* A question to the SA, embedded in whatever asks it. */
struct ucma_sa_query {
	void (*done)(struct ucma_sa_query *query, const struct ucma_sa_answer *answer);
	struct ucma_port *port; /* while it waits */
};

enum ucma_state {
	UCMA_IDLE,
	UCMA_BOUND,
	UCMA_LISTENING,
	UCMA_SERVICE_QUERY,
	UCMA_ADDRESS_QUERY,
	UCMA_ADDRESS_RESOLVED,
	UCMA_ROUTE_QUERY,
	UCMA_ROUTE_RESOLVED,
	UCMA_CONNECTING, /* from here on `connection` has the state */
	UCMA_REMOVED,
};

struct ucma_id {
	struct fabric *fabric;
	struct host *host;
	struct ucma_file *file;
	GList file_link;
	uint32_t number; /* by which the program names it */
	uint64_t uid;	 /* librdmacm's pointer; a passive id has none until it accepts */
	GQueue events;
	uint32_t events_reported;

	bool unannounced; /* its CONNECT_REQUEST has not been fetched */
	enum ucma_state state;
	uint16_t port_space;
	enum ibv_qp_type qp_type; /* 0 on a listener for any type */
	union ucma_address source, destination;
	uint32_t binding; /* its key in ucma_host.bindings, or 0 */
	GList binding_link;
	unsigned int backlog; /* how many more requests may wait unfetched */

	bool port_refused; /* its last binding failed for the port, and not for the address */
	bool reuse_address;
	bool family_only, family_only_set;
	uint8_t tos;
	int ack_timeout;

	struct ucma_port *port; /* NULL until it is bound to the device */
	struct cm_path path; /* the GIDs and P_Key come with the address, the rest with the route */
	bool has_route;
	struct timer address_timer;
	uint64_t address_deadline;
	struct ucma_sa_query query; /* for a service, or for the route */
	GByteArray *services;	    /* the service records that the SA gave, or NULL */

	struct cm_id *connection;
	uint32_t qkey;
	GQueue groups;
};

/* An id's membership of a multicast group. */
struct ucma_group {
	struct ucma_id *id;
	GList id_link, port_link;
	uint32_t number;
	uint64_t uid;
	uint32_t events_reported;
	struct gid mgid;
	uint8_t join_state;
	bool member; /* the SA may have a record of it */
	struct ucma_sa_query query;
};

struct ucma_event {
	struct ucma_id *id;
	struct ucma_id *request;  /* the new id of a CONNECT_REQUEST */
	struct ucma_group *group; /* of a multicast event */
	bool held;		  /* the program cannot read it yet, nor the events behind it */
	GList file_link, id_link;
	struct ucma_abi_event_resp response;
};
