/* --wire: the default host has a real address, and exchanges RoCEv2 packets on UDP port 4791. */
#pragma once

#include "daemon/fabric.h"
#include "proto/packet.h"

/* Whether packets from this port to this GID go on the wire. */
bool wire_reaches(const struct subnet_port *source, const struct gid *destination);
/* The same for a multicast GID. */
bool wire_carries_group(const struct subnet_port *port, const struct gid *group);
/*
 * The port gets a group's packets from the wire between these calls. They do nothing if the wire
 * does not carry the group. 0 or a negative errno.
 */
int wire_join(const struct subnet_port *port, const struct gid *group);
void wire_leave(const struct subnet_port *port, const struct gid *group);
/* Queues a packet to such a GID. It leaves within a turn of the loop. */
void wire_send(const struct packet *packet);
/* Whether the interface has yet to take what is queued. adapter_resume() follows when it has. */
bool wire_is_full(void);
/* How many packets of this size a QP may have unacknowledged. */
uint32_t wire_window(uint32_t mtu);
