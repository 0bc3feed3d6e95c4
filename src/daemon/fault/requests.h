/* The requests of `weft fault` and `weft run --fault`. */
#pragma once

#include "daemon/model/module.h"

extern const struct request_type fault_requests[];
