/* What an id needs of the port that it is bound to. */
#pragma once

#include "daemon/ucma/state.h"

/* To be called after each call into the CM, which may have changed an id or started a timer. */
void ucma_port_schedule(struct ucma_port *port);
/* The index of the port's entry for the P_Key's partition, or -ENOENT. */
int ucma_pkey_index(const struct ucma_port *port, uint16_t pkey);
/* The address vector of a path from the port. -ENOENT if the port lacks its source GID. */
int ucma_describe_path(const struct ucma_port *port, const struct cm_path *path,
		       struct ib_uverbs_ah_attr *attributes);
/* Why packets from the port do not reach the CPU behind the other, to be freed; NULL if they do. */
char *ucma_why_unreachable(const struct ucma_port *from, const struct port *to, uint16_t pkey);
