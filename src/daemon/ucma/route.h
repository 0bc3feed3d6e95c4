/* Route resolution: a path from the SA, from the program, or on RoCE from the addresses alone. */
#pragma once

#include "daemon/ucma/call.h"

int ucma_resolve_route(const struct ucma_call *call);
int ucma_set_route(struct ucma_id *id, const struct ibv_path_record *record);
void ucma_pack_route(const struct ucma_id *id, const struct cm_path *path,
		     struct ibv_path_record *record);
