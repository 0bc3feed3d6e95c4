/* What the files of the rdma_cm device share. */
#pragma once

#include <errno.h>
#include <rdma/rdma_cma.h>
#include <rdma/rdma_cma_abi.h>

#include "cm/cm.h"
#include "daemon/device.h"
#include "daemon/loop.h"
#include "daemon/ucma/abi.h"
#include "daemon/ucma/address.h"
#include "subnet/agent.h"

enum {
	UCMA_MAX_IDS = 1 << 18, /* of a host */
	UCMA_MAX_BACKLOG = 1024,
	UCMA_MAX_WRITTEN_EVENTS = 1 << 18, /* with so many unread, a program can write no more */
	UCMA_ROCE_HOP_LIMIT = 64,
};

struct cm_host {
	GHashTable *ids;	/* by handle */
	GHashTable *groups;	/* struct ucma_group by handle */
	GHashTable *bindings;	/* a GQueue of ids for each port space << 16 | port */
	GHashTable *neighbours; /* until when a struct subnet_port needs no asking: uint64_t */
	uint32_t last_handle;
	struct ucma_port *ports; /* by port number */
};

struct ucma_port {
	struct subnet_port *subnet;
	struct cm *cm;
	struct mad_agent *cm_agent;
	struct mad_agent *sa_agent;
	uint32_t last_tid;
	struct timer timer;
	GQueue groups;
	GQueue early; /* requests that wait for a listener */
};

/* An open rdma_cm file: an event channel. */
struct ucma_file {
	struct device_file *device;
	GQueue ids;
	GQueue events;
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
	struct host *host;
	struct ucma_file *file;
	GList file_link;
	uint32_t handle;
	uint64_t uid; /* librdmacm's pointer; a passive id has none until it accepts */
	GQueue events;
	uint32_t events_reported;

	bool unannounced; /* its CONNECT_REQUEST has not been fetched */
	enum ucma_state state;
	uint16_t port_space;
	enum ibv_qp_type qp_type; /* 0 on a listener for any type */
	union ucma_address source, destination;
	uint32_t binding; /* its key in cm_host.bindings, or 0 */
	GList binding_link;
	unsigned int backlog; /* how many more requests may wait unfetched */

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
	uint32_t handle;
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
	GList file_link, id_link;
	struct ucma_abi_event_resp response;
};

/* A command whose size has been checked. `id` is the one it names, if it names one. */
struct ucma_call {
	struct device_call *device;
	struct ucma_file *file;
	struct ucma_id *id;
	const void *command;
};

static inline bool ucma_is_roce(void)
{
	return fabric.options.link == SUBNET_ROCE;
}

/* module.c */
struct ucma_port *ucma_port_of(const struct subnet_port *port);
/* To be called after anything that may have started one of the CM's timers. */
void ucma_port_schedule(struct ucma_port *port);
/* The index of the port's entry for the P_Key's partition, or -ENOENT. */
int ucma_pkey_index(const struct ucma_port *port, uint16_t pkey);

/* id.c */
uint32_t ucma_new_handle(struct cm_host *host, GHashTable *table);
/* NULL if the host has too many. */
struct ucma_id *ucma_id_create(struct ucma_file *file, uint16_t port_space,
			       enum ibv_qp_type qp_type);
/* Ends all that the id does on the network. */
void ucma_id_detach(struct ucma_id *id);
void ucma_id_destroy(struct ucma_id *id);
void ucma_id_migrate(struct ucma_id *id, struct ucma_file *file);
/* Queues an event, which the caller may then fill in. */
struct ucma_event *ucma_event_add(struct ucma_id *id, enum rdma_cm_event_type type, int status);
void ucma_event_remove(struct ucma_event *event);

/* commands.c */
int ucma_respond(const struct ucma_call *call, uint64_t address, const void *response, size_t size);

/* bind.c */
/* Binds to the device, with the P_Key and source GID that go with the id's source address. */
void ucma_attach(struct ucma_id *id, struct subnet_port *port);
int ucma_bind(struct ucma_id *id, const union ucma_address *address);
void ucma_unbind(struct ucma_id *id);
uint64_t ucma_service_id(const struct ucma_id *id, const union ucma_address *address);
/* The ids that are bound to the service id's port, or NULL. */
const GQueue *ucma_bound_to(const struct host *host, uint64_t service_id);
int ucma_bind_ip(const struct ucma_call *call);
int ucma_bind_address(const struct ucma_call *call);
int ucma_listen(const struct ucma_call *call);

/* early.c */
/* Sees each MAD before the CM does. True if it has kept it, to hand it on later. */
bool ucma_hold_if_early(struct ucma_port *port, const struct cm_path *sender, const void *mad);
void ucma_release_early(const struct ucma_id *listener);
void ucma_discard_early(struct ucma_port *port);

/* resolve.c */
int ucma_resolve_ip(const struct ucma_call *call);
int ucma_resolve_address(const struct ucma_call *call);
/* Why packets from the port do not reach the CPU behind the other; NULL if they do. */
char *ucma_why_unreachable(struct subnet_port *from, struct subnet_port *to, uint16_t pkey);

/* service.c */
int ucma_resolve_service(const struct ucma_call *call);
int ucma_respond_with_services(const struct ucma_call *call);

/* route.c */
int ucma_resolve_route(const struct ucma_call *call);
int ucma_set_route(struct ucma_id *id, const struct ibv_path_record *record);
void ucma_pack_route(const struct ucma_id *id, struct ibv_path_record *record);
int ucma_describe_path(const struct ucma_port *port, const struct cm_path *path,
		       struct ib_uverbs_ah_attr *attributes);

/* sa.c */
struct ucma_sa_request {
	uint8_t method;
	uint16_t attribute;
	uint64_t components;
	const void *record;
	size_t size;
	uint32_t timeout_ms;
};

int ucma_sa_start(struct ucma_port *port);
/* `query` is NULL if the answer is of no interest. */
void ucma_sa_send(struct ucma_port *port, const struct ucma_sa_request *request,
		  struct ucma_sa_query *query);
void ucma_sa_cancel(struct ucma_sa_query *query);

/* connect.c */
uint32_t ucma_qkey(struct ucma_id *id);
int ucma_connect(const struct ucma_call *call);
int ucma_accept(const struct ucma_call *call);
int ucma_reject(const struct ucma_call *call);
int ucma_disconnect(const struct ucma_call *call);
int ucma_notify(const struct ucma_call *call);
int ucma_on_request(void *context, struct cm_id *connection, const struct cm_message *message);
void ucma_on_event(void *context, struct cm_id *connection, enum rdma_cm_event_type type,
		   int status, const struct cm_message *message);

/* query.c */
int ucma_query_route(const struct ucma_call *call);
int ucma_query(const struct ucma_call *call);
int ucma_init_qp_attr(const struct ucma_call *call);
int ucma_set_option(const struct ucma_call *call);

/* multicast.c */
int ucma_join_ip_multicast(const struct ucma_call *call);
int ucma_join_multicast(const struct ucma_call *call);
int ucma_leave_multicast(const struct ucma_call *call);
void ucma_group_destroy(struct ucma_group *group);
/* The SM no longer knows the port's memberships. */
void ucma_groups_lost(struct ucma_port *port);

/* report.c */
/* Logs that something which the id tried has failed. */
void ucma_log(const struct ucma_id *id, const char *cause, const char *format, ...)
	G_GNUC_PRINTF(3, 4);
/* Logs the event, if it means failure. */
void ucma_log_event(const struct ucma_id *id, enum rdma_cm_event_type type, int status);
void ucma_on_refused(void *context, const struct cm_path *sender, const char *reason);
void ucma_host_status(struct host *host, json_t *status);
