/* The hosts' adapters as a module of the daemon. */
#pragma once

#include "daemon/model/module.h"

extern const struct module adapter_module;
