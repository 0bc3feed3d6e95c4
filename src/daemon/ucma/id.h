/* The life of an id. */
#pragma once

#include "daemon/ucma/state.h"

/* NULL if the host has too many. */
struct ucma_id *ucma_id_create(struct ucma_file *file, uint16_t port_space,
			       enum ibv_qp_type qp_type);
/* Ends all that the id does on the network. */
void ucma_id_detach(struct ucma_id *id);
void ucma_id_destroy(struct ucma_id *id);
/* Moves the id to another file, with its events and the requests that they announce. */
void ucma_id_migrate(struct ucma_id *id, struct ucma_file *file);
