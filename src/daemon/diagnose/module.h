/*
 * Says what went wrong and why, counts it, and under --check finds misuse. It learns all that from
 * adapter/trace.h and the link. The one thing that it changes is when a checked process's requests
 * run: see check_queues.c.
 */
#pragma once

#include "daemon/model/module.h"

extern const struct module diagnose_module;
