/* --wire: the first host has a real address, and exchanges RoCEv2 packets on UDP port 4791. */
#pragma once

#include "daemon/fabric.h"
#include "proto/packet.h"

/* Whether packets from this port to this GID go on the wire. */
bool wire_reaches(const struct subnet_port *source, const struct gid *destination);
/* Queues a packet to such a GID. It leaves within a turn of the loop. */
void wire_send(const struct packet *packet);
/* Whether the interface has yet to take what is queued. adapter_resume() follows when it has. */
bool wire_is_full(void);
/* How many packets of this size a QP may have unacknowledged. */
uint32_t wire_window(uint32_t mtu);
