/* What the daemon and `weft run` share about --net own. */
#pragma once

/* Where the kernel lists the interfaces of a host. */
#define SYSFS_VIRTUAL_INTERFACES "/sys/devices/virtual/net"

/* The classes of a host's tree that are mounted in its /sys. NULL ends the list. */
extern const char *const sysfs_roots[];

/* What to tell the user when a namespace or a mount in one is refused with this negative errno. */
const char *advice_on_namespaces(int err);
