/* --capture: a pcap file of every packet, as it leaves its port or comes in from the wire. */
#pragma once

#include "proto/packet.h"

/* Does nothing unless a capture is running. */
void capture_packet(const struct packet *packet);
