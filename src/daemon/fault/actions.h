/* The faults that happen at one moment: to hosts, switches, cables, addresses and adapters. */
#pragma once

#include "daemon/fault/spec.h"

/* Whether the fault stops or kills a host's processes. */
bool fault_halts_host(const struct fault_spec *spec);
/* The same, or kills some of them while the host lives. */
bool fault_signals_processes(const struct fault_spec *spec);

/* NULL, or why the fault cannot strike as things stand. To be freed. */
char *fault_check(const struct fault_spec *spec);
/* Does what the fault says. Returns how many things it struck. */
unsigned int fault_strike(struct fabric *fabric, const struct fault_spec *spec);
/*
 * For a fault that has struck nothing: why that is a failure, to be freed. NULL if it asks for a
 * state, such as a link that is down, and things were in that state already.
 */
char *fault_explain_miss(const struct fault_spec *spec);
