/* What all verbs objects have in common. Each struct of a kind begins with a struct object. */
#pragma once

#include "daemon/adapter/objects/event_socket.h"
#include "daemon/adapter/objects/process.h"

enum {
	MAX_HOLDS = 4
};

struct object {
	enum object_kind kind;
	uint32_t id;	 /* unique in its process */
	uint32_t serial; /* unique among those of its kind on its adapter */
	struct process *owner;
	struct context *context;
	struct adapter *adapter; /* its context's */
	uint64_t cookie;
	uint64_t site;	 /* where it was made; while it is taken down, where it was destroyed */
	uint64_t pinned; /* the bytes that an adapter would pin for it, in whole pages */
	unsigned int users;
	struct object *holds[MAX_HOLDS]; /* it is a user of each */
	struct event_source async;
	GList link;
	struct object_notes *notes; /* diagnose/'s */
};

/* Every object of a kind on an adapter, which may be NULL. The caller frees the array. */
GPtrArray *adapter_objects(const struct adapter *adapter, enum object_kind kind);
/* `used` cannot be destroyed while `user` exists. Takes NULL for `used`. */
void object_hold(struct object *user, void *used);
void object_release(struct object *user, void *used);
/* The bytes of the pages that a range touches. */
uint64_t pages_spanned(uint64_t address, uint64_t length);
/* Whether some module may refuse to let the host's processes pin memory. */
bool host_limits_pinning(const struct host *host);
/* Counts so many bytes, in place of the earlier figure, as pinned by the object's process. */
void object_pin(struct object *object, uint64_t bytes);
/* Sends an async event to the object's context. */
void object_raise(struct object *object, enum ibv_event_type type);
/* Gives a new object, whose other members are set, its id and its place in the lists. */
void object_add(struct object *object);
/* Frees an object that its own code has not set up, or has taken down. */
void object_free(struct object *object);

struct object_kind_info {
	const char *name;
	const char *destroy_verb;
};

extern const struct object_kind_info object_kinds[OBJECT_KINDS];

/* The process's object with that id if it is of that kind, or NULL. */
static inline void *object_of_kind(const struct process *owner, uint32_t id, enum object_kind kind)
{
	struct object *object = object_at(owner, id);

	return object && object->kind == kind ? object : NULL;
}
