/* What a connection with an alternate path needs of its adapter's other ports. */
#pragma once

#include "daemon/ucma/state.h"

/* The port of the same adapter that has the path's source GID. If none has, `port` itself. */
struct ucma_port *ucma_port_at_start(struct ucma_port *port, const struct cm_path *path);
/* The port whose CM is to get a MAD that has come to `port`: an id stays where it was made. */
struct ucma_port *ucma_port_addressed(struct ucma_port *port, const void *mad);
/* The CM's callback. */
enum cm_apr_status ucma_on_alternate(void *context, const struct cm_path *path);
/* Fills in the port, the P_Key index and the address of the id's alternate path. */
int ucma_describe_alternate(const struct ucma_id *id, struct ib_uverbs_qp_attr *attributes);
