/* Moving hosts and devices between their states. Not for use inside a subnet callback. */
#pragma once

#include "daemon/model/fabric.h"

/*
 * Moves a host to a state and does all that follows from it.
 *
 * HOST_CRASHED stops its clients with SIGSTOP and its MAD agents, and holds back requests, new
 * clients and the clean-up after dead ones. HOST_RUNNING undoes that, or powers the host on.
 * HOST_OFF stops its clients, drops its links, calls host_reset, then ends the clients and closes
 * its device files. A reboot is HOST_OFF and then HOST_RUNNING.
 *
 * Killing, and all that concerns its other processes, follows in later turns: see hosts/wardens.h.
 */
void host_set_state(struct host *host, enum host_state state);
/* Names the processes that its next crash or loss of power leaves alone. Takes NULL. */
void host_spare(struct host *host, const struct spared *spared);
void fabric_power_off_crashed_hosts(struct fabric *fabric);

/*
 * Pulls a device out of a host that has power, or puts it back. Its links drop, and its files
 * leave /sys and /dev. A loss of power puts it back.
 */
void device_set_removed(struct device *device, bool removed);
/* What lacks power at either end of the port's cable, in words to be freed; or NULL. */
char *port_why_unpowered(const struct subnet_port *port);
