/* Protection, parent, thread and XRC domains. */
#pragma once

#include "preload/verbs/context.h"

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
	struct good_address *good_addresses; /* ah.c's; NULL until it has made a handle */
};

struct xrcd {
	struct ibv_xrcd ibv;
	struct object object;
};

static inline struct pd *pd_of(struct ibv_pd *pd)
{
	return container_of(pd, struct pd, ibv);
}

static inline struct xrcd *xrcd_of(struct ibv_xrcd *xrcd)
{
	return container_of(xrcd, struct xrcd, ibv);
}

/* As context_ready(). It also fails as object_check_intact() does. */
struct process *pd_ready(struct pd *pd, const char *verb, uintptr_t site);
/* As object_check(). */
int xrcd_check(struct ibv_xrcd *xrcd, const char *verb, uintptr_t site);
void set_domain_ops(struct verbs_context *verbs);
