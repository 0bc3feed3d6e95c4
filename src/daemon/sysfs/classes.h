/* What a host has in /sys/class and /dev/infiniband: adapters, their files and their interfaces. */
#pragma once

#include "daemon/sysfs/files.h"

/* All but the ports' counters. */
void put_classes(const struct host *host);
