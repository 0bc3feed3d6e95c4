/* /dev/infiniband/rdma_cm. state.h says what it is made of. */
#pragma once

#include "daemon/model/module.h"

extern const struct module ucma_module;
