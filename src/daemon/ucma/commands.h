/* /dev/infiniband/rdma_cm: checks each command and finds its handler. */
#pragma once

#include "daemon/ucma/state.h"

extern const struct device_driver rdma_cm_driver;
