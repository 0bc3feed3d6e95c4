/* What the rest of the daemon may ask of the hosts' adapters. */
#pragma once

#include "daemon/client.h"
#include "proto/packet.h"

/*
 * Hands a packet to the adapter at `port`, past the modules' intercept_packet. `source` is NULL if
 * it came from outside the fabric. Not for use inside intercept_packet.
 */
void adapter_receive(struct subnet_port *port, const struct packet *packet,
		     struct subnet_port *source);
/* Logs and counts a packet that was lost on its way from `source`, and remembers it for timeouts.
 */
void adapter_note_loss(struct subnet_port *source, const struct packet *packet, const char *cause,
		       const char *text);

/* Closes every gate. Each opens again, at its next request, unless blocks_shortcut says no. */
void adapter_close_gates(void);
/* Whether the process must ask, through fail_call, before it posts, polls or arms too. */
void adapter_set_asking(struct client *client, bool asking);

/* These act on the host's QP or CQ of that number, or with 0 on all, and return how many. */
unsigned int adapter_fail_qps(struct host *host, uint32_t qpn);
unsigned int adapter_overrun_cqs(struct host *host, uint32_t number);
/* Each open context gets DEVICE_FATAL, its QPs flush, and its verbs give EIO. Returns how many. */
unsigned int adapter_fail_device(struct host *host);
