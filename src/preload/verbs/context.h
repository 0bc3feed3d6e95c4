/* Contexts and domains. These outlast a fork: a child makes them again when it first uses them. */
#pragma once

#include "preload/verbs/event_socket.h"
#include "preload/verbs/keys.h"

struct context {
	struct object object;
	struct keys keys;
	struct event_socket async;
	bool told_fatal;
	void *stock; /* a context of the stock library, whose table of missing verbs we borrow */
	struct verbs_context verbs;
};

struct td {
	struct ibv_td ibv;
	atomic_uint users;
};

struct pd {
	struct ibv_pd ibv;
	struct object object;
	uint32_t number;
	struct keys keys; /* of the context in which it was made; a parent domain has its base's */
	struct pd *base;  /* of a parent domain */
	struct td *td;
};

struct xrcd {
	struct ibv_xrcd ibv;
	struct object object;
};

static inline struct context *context_of(struct ibv_context *context)
{
	return container_of(context, struct context, verbs.context);
}

static inline struct pd *pd_of(struct ibv_pd *pd)
{
	return container_of(pd, struct pd, ibv);
}

static inline struct xrcd *xrcd_of(struct ibv_xrcd *xrcd)
{
	return container_of(xrcd, struct xrcd, ibv);
}

/* The process in which the object is now good, or NULL with errno set. */
struct process *context_ready(struct context *context);
struct process *pd_ready(struct pd *pd, const char *verb, uintptr_t site);
/* As object_check(). */
int xrcd_check(struct ibv_xrcd *xrcd, const char *verb, uintptr_t site);

/* Each file fills in the context's pointers to its own verbs. */
void set_query_ops(struct verbs_context *verbs);
void set_domain_ops(struct verbs_context *verbs);
void set_mr_ops(struct verbs_context *verbs);
void set_device_memory_ops(struct verbs_context *verbs);
void set_cq_ops(struct verbs_context *verbs);
void set_poll_ops(struct verbs_context *verbs);
void set_srq_ops(struct verbs_context *verbs);
void set_qp_ops(struct verbs_context *verbs);
void set_send_ops(struct verbs_context *verbs);
void set_receive_ops(struct verbs_context *verbs);

/* A port as the daemon has it now. Returns 0 or an errno. */
int port_fetch(struct ibv_context *context, unsigned int port, struct verbs_reply *reply);
/* The daemon has destroyed what was left in a closed context: takes that off our lists. */
void context_forget_queues(struct context *context);
