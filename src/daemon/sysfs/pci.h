/*
 * Each adapter is function 00.0 of a PCI bus of its own, below a root port of its own:
 *
 *	/sys/devices/pcifff0:00/fff0:00:01.0/fff0:01:00.0
 *
 * NCCL takes functions of one bus for one adapter, and hwloc gives one NUMA node to a whole root.
 */
#pragma once

#include "daemon/sysfs/files.h"

/* Of a removed adapter, only the root port stays. */
void put_pci(const struct device *device);
/* The directory of the adapter's function. */
struct place enter_pci_function(const struct device *device);
/* That of NAME in a class, such as infiniband, which lies in the function and is listed in
 * /sys/class. */
struct place enter_class_device(const struct device *device, const char *class, const char *name);
