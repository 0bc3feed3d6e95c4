/* What the rest of the daemon may ask of the hosts' adapters. */
#pragma once

#include "daemon/client.h"
#include "proto/packet.h"

/*
 * Hands a packet to the adapter at `port`, past the faults. `source` is NULL if
 * it came from outside the fabric.
 */
void adapter_receive(struct subnet_port *port, const struct packet *packet,
		     struct subnet_port *source);
/*
 * Logs and counts a packet that was lost on its way from `source`, and remembers it for timeouts.
 */
void adapter_note_loss(struct subnet_port *source, const struct packet *packet, const char *cause,
		       const char *text);

/* Closes every gate. Each opens again at its next request, if it may. */
void adapter_close_gates(void);

/* --check: makes its last findings on processes that have ended, ahead of their clean-up. */
void adapter_check_ended_processes(void);

/* The QPs take no turn while wire_is_full(). This lets them go on. */
void adapter_resume(void);
