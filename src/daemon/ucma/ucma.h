/* The rdma_cm device: what Linux does below librdmacm. */
#pragma once

#include "daemon/fabric.h"

/*
 * The host's adapter has been removed, or is back. On removal each id that is bound to it gets
 * DEVICE_REMOVAL and can then only be destroyed, and the host's CM falls silent.
 */
void ucma_set_device_present(struct host *host, bool present);
