/* Faults: `weft fault` and `weft run --fault`. */
#pragma once

#include "daemon/model/module.h"

extern const struct module fault_module;
