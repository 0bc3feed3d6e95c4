/* The fault `memlock`: a limit on the memory that a process may pin. */
#pragma once

#include "daemon/fault/state.h"

/* As refuses_pinning in struct module. */
bool faults_limit_pinning(const struct host *host);
bool faults_refuse_pinning(const struct client *client, uint64_t bytes, uint64_t *limit);
