/* A verb is a request of the library's that is being served. */
#pragma once

#include "daemon/adapter/objects/context.h"

/* Handlers return 0 or a negative errno. */
struct verb {
	struct adapters *adapters;
	struct client *client;
	struct process *owner; /* NULL until the client has joined */
	struct message *message;
	const char *name;
	struct verbs_request request;
	struct object *object; /* that the request names, if the verb takes one */
	struct verbs_reply reply;
	bool past_limit;    /* see verb_past_limit() */
	bool replies_later; /* the handler will call client_reply() itself */
	int fd;		    /* to send with the reply, or -1; it stays the handler's */
};

/* Says why the verb fails, and returns -error. */
int verb_refuse(struct verb *verb, int error, const char *format, ...) G_GNUC_PRINTF(3, 4);

/* For verb_refuse(): the verb asks for more than the device has, as programs do to learn how much.
 */
static inline struct verb *verb_past_limit(struct verb *verb)
{
	verb->past_limit = true;
	return verb;
}

/* An object of the kind, in the same context as the verb's; or NULL. */
void *verb_find(const struct verb *verb, uint32_t id, enum object_kind kind);

/*
 * A zeroed struct of `size` that begins with an object, in the context of the verb's object, and
 * named in the reply. NULL, with the reason given, at the adapter's limit: that is -ENOMEM.
 */
void *verb_new_object(struct verb *verb, enum object_kind kind, size_t size);
/* The same for a context, which is in no other. */
struct context *verb_new_context(struct verb *verb, struct adapter *adapter);
/* Shared memory in the process's arena. NULL, with the reason given, is -ENOMEM. */
struct block *verb_new_block(struct verb *verb, enum block_kind kind, size_t size);

/* 0, or verb_refuse() if a fault keeps the process from pinning so many bytes more. */
int verb_check_pinning(struct verb *verb, uint64_t bytes);

static inline const struct profile *verb_profile(const struct verb *verb)
{
	return &verb->adapters->fabric->profile;
}

/* What a queue that asks for `entries` holds: what `round` makes of that, if the profile rounds. */
static inline uint32_t verb_queue_size(const struct verb *verb, uint32_t entries,
				       uint32_t (*round)(uint32_t entries), uint32_t limit)
{
	return verb_profile(verb)->behaviour.rounds_queues_up ? MIN(round(entries), limit)
							      : entries;
}

/* verb_refuse() for a feature that the profile leaves out. */
int verb_lacks(struct verb *verb, const char *feature);
