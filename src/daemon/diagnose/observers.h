/* The runs that have asked, with --explain or --check, to hear about their processes. */
#pragma once

#include "daemon/model/module.h"

extern const struct module observers_module;

/* Whether the process is under a run with --check. */
bool observers_check(const struct client *client);
