/* The tables that all of a host's ids share. */
#pragma once

#include "daemon/ucma/state.h"

struct ucma_host *ucma_host_new(void);
/* It must have no ids left. */
void ucma_host_free(struct ucma_host *host);
/* A number for an id or a group that is not yet a key of `table`. */
uint32_t ucma_new_number(struct ucma_host *host, GHashTable *table);
/* The ids that are bound to the service id's port, or NULL. */
const GQueue *ucma_bound_to(const struct host *host, uint64_t service_id);

/* One of the host's ids may change, so what ucma_foresee() has said holds no longer. */
void ucma_withdraw_foresight(struct host *host);
