/* The runs that have asked to hear about their processes: by --explain, --check or --require-*. */
#pragma once

#include "daemon/adapter/trace.h"
#include "daemon/model/module.h"

extern const struct module observers_module;
extern const struct trace_hooks observers_hooks;

/* Whether the process is under a run with --explain; with --check. */
bool observers_explain(const struct client *client);
bool observers_check(const struct client *client);
/* Whether one of these runs, as in ENV_OBSERVERS, still goes on and has --require-faults. */
bool observers_require_faults(const struct fabric *fabric, const uint32_t ids[MAX_OBSERVERS]);
