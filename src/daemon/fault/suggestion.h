/* The corrections that a refused fault is offered. */
#pragma once

#include "daemon/fault/spec.h"

/*
 * fault_spec_parse() mends one word, and may leave other mistakes. This goes on until the
 * correction that `error` ends with is valid, or else takes it away.
 */
void suggestion_complete(const struct fabric *fabric, GString *error);
