/* The way into a peer's memory that is always there. Each returns whether the transfer is done. */
#pragma once

#include "preload/datapath/transfer.h"

bool read_by_mem_fd(struct transfer *transfer);
bool write_by_mem_fd(struct transfer *transfer);
