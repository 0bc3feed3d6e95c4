/* Service resolution: a destination from the SA's service records, by id or by name. */
#pragma once

#include "daemon/ucma/call.h"

int ucma_resolve_service(const struct ucma_call *call);
int ucma_respond_with_services(const struct ucma_call *call);
