/* A host's adapter, the processes that use it, and what all their verbs objects have in common. */
#pragma once

#include <stdlib.h>

#include "daemon/adapter/adapter.h"
#include "daemon/adapter/shm.h"
#include "daemon/loop.h"
#include "ipc/keys.h"
#include "ipc/pages.h"

/* In the order in which a closing context destroys them. */
enum object_kind {
	OBJECT_QP,
	OBJECT_XRC_QP, /* one process's handle on an XRC receive QP */
	OBJECT_SRQ,
	OBJECT_MW,
	OBJECT_MR,
	OBJECT_AH,
	OBJECT_DM,
	OBJECT_CQ,
	OBJECT_CHANNEL,
	OBJECT_XRCD,
	OBJECT_PD,
	OBJECT_CONTEXT,
	OBJECT_KINDS,
};

struct adapter {
	struct host *host;
	struct segment *keys;
	struct segment *locks;
	unsigned int counts[OBJECT_KINDS];
	uint64_t device_memory;

	GHashTable *qps; /* by number */
	uint32_t last_qpn;
	GHashTable *xrc_srqs; /* by number */
	uint32_t last_srqn;
	uint32_t last_cqn;
	GList *xrc_domains;
	GHashTable *groups; /* multicast groups by GID */

	GHashTable *key_records; /* by index */
	GQueue spare_keys;	 /* the longest unused comes first */
};

/* landing.c's. */
struct deferral {
	uint32_t word; /* as in the process's page, where others can change it */
	struct timer tick;
	unsigned int quiet_ticks;
	GSList *shadows; /* one for each consumer that is overtaken */
};

struct adapter_client {
	struct client *client;
	struct adapter *adapter;
	struct arena *arena;
	struct block *page_block;
	struct process_page *page;
	ev_io doorbell;
	struct deferral deferral;
	struct timer arming_tick;
	int maps; /* its /proc/PID/maps, or -1 */

	GPtrArray *objects; /* by handle */
	GArray *spare_handles;
	GQueue contexts;
	GHashTable *sites; /* see site_describe() */

	GHashTable
		*handles; /* on this process's memory, by the id of the process that may use each */
	GHashTable *reaches; /* the set of processes that hold a handle for this one to use */
	struct process_checks *checks; /* NULL without --check */
	bool missed_handle;	       /* it has asked for one that had not been given */
	bool handle_only;	       /* process_vm_readv() is forbidden */
	bool dying;		       /* its memory has gone, and the news is on its way */
	uint64_t marked_time;	       /* when its `alive` mutex was first seen marked, or 0 */
};

/* The events of one object on one socket. */
struct event_source {
	uint32_t sent; /* those still waiting for room in the socket included */
};

enum {
	MAX_HOLDS = 4
};

struct object {
	enum object_kind kind;
	uint32_t handle;
	struct adapter_client *owner;
	struct context *context;
	uint64_t cookie;
	uint64_t site; /* where it was made; while it is taken down, where it was destroyed */
	unsigned int users;
	struct object *holds[MAX_HOLDS]; /* it is a user of each */
	struct event_source async;
	uint32_t fatal_events; /* under --check, a bit for each type that it has had */
	GList link;
};

struct context {
	struct object object;
	struct event_socket *events;
	bool failed;
	GQueue objects[OBJECT_CONTEXT];
};

struct channel {
	struct object object;
	struct event_socket *events;
};

struct pd {
	struct object object;
	uint32_t number; /* a parent domain has that of its PD */
};

/* A request being served. Handlers return 0 or a negative errno. */
struct verb {
	struct client *client;
	struct adapter_client *owner;
	struct message *message;
	const char *name;
	struct verbs_request request;
	struct object *object; /* that the request's handle names, if the verb takes one */
	struct verbs_reply reply;
	int fd; /* to send with the reply, or -1; it stays the handler's */
	bool replies_later;
};

/* Logs why the verb fails, and returns -error. */
int verb_refuse(struct verb *verb, int error, const char *format, ...) G_GNUC_PRINTF(3, 4);

/* An object of the kind, in the same context as the verb's; or NULL. */
void *verb_find(const struct verb *verb, uint32_t handle, enum object_kind kind);

/*
 * A zeroed struct of `size` that begins with an object, in the context of the verb's object, and
 * named in the reply. NULL, with the reason logged, at the host's limit: that is -ENOMEM.
 */
void *object_new(struct verb *verb, enum object_kind kind, size_t size);
/* Shared memory in the process's arena. NULL, with the reason logged, is -ENOMEM. */
struct block *verb_new_block(struct verb *verb, enum block_kind kind, size_t size);
/* Every object of a kind on a host. The caller frees the array. */
GPtrArray *host_objects(const struct host *host, enum object_kind kind);
/* `used` cannot be destroyed while `user` exists. Takes NULL for `used`. */
void object_hold(struct object *user, void *used);
void object_release(struct object *user, void *used);
/* Sends an async event to the object's context. */
void object_raise(struct object *object, enum ibv_event_type type);
/* Frees an object that its own code has not set up, or has taken down. */
void object_free(struct object *object);
/* Takes it down and frees it, whoever uses it. */
void object_destroy(struct object *object);
const char *object_kind_name(enum object_kind kind);
const char *object_destroy_verb(enum object_kind kind);

static inline struct object *object_at(const struct adapter_client *owner, uint32_t handle)
{
	return handle < owner->objects->len ? owner->objects->pdata[handle] : NULL;
}

static inline struct key_table *adapter_keys(const struct adapter *adapter)
{
	return (struct key_table *)adapter->keys->base;
}

static inline bool fabric_is_roce(void)
{
	return fabric.options.link == SUBNET_ROCE;
}

/* A number to start a search for a free one: unpredictable on the wire, else `next`. */
static inline uint32_t number_to_try(uint32_t next)
{
	return fabric.options.wire ? arc4random() : next;
}

/* Whether a memory handle's process has exited or called exec. */
bool memory_is_gone(int handle);
/* False once the process is known to have died, though its objects may not yet have gone. */
bool client_lives(struct adapter_client *client);
struct adapter_client *client_by_id(uint32_t id);
