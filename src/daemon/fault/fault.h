/* Faults, as the adapter and the wire meet them. */
#pragma once

#include "daemon/client.h"
#include "proto/packet.h"

/*
 * For a packet that has been routed and is about to be delivered. Either port is NULL if it is on
 * another machine. True if a fault has dropped the packet, or keeps a copy to deliver later.
 */
bool faults_take_packet(struct subnet_port *source, struct subnet_port *destination,
			const struct packet *packet);

/* Whether a fault must see the packets between two hosts. NULL is a host on another machine. */
bool faults_touch_route(const struct host *a, const struct host *b);

/* 0, or the negative errno with which a fault fails this call of a verb, such as "ibv_reg_mr". */
int faults_fail_call(const struct client *client, const char *verb);
/* Whether a fault waits for a verb that does not come to the daemon by itself. */
bool faults_watch_fast_calls(const struct host *host);
