/*
 * Requests that come just before their listener.
 *
 * Programs such as perftest agree to connect, and only then does the server call rdma_listen().
 * It wins that race on hardware, where it has a CPU and the client has a QP to make, but not on a
 * busy machine. So on a host where rdma_cm is in use, a REQ that would be rejected for want of a
 * listener first waits a little, as if the network had been slow.
 */
#pragma once

#include "daemon/ucma/state.h"

/* Sees each MAD before the CM does. True if it has kept it, to hand it on later. */
bool ucma_hold_if_early(struct ucma_port *port, const struct cm_path *sender, const void *mad);
void ucma_release_early(const struct ucma_id *listener);
void ucma_discard_early(struct ucma_port *port);
/* When the first of the requests that wait is rejected, or NEVER. */
uint64_t ucma_first_early_deadline(const struct ucma_port *port);
