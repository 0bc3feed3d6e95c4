/* What a fault can do to the adapters. */
#pragma once

#include "daemon/fabric.h"
#include "proto/packet.h"

/* The answers of daemon/fault/fault.h may have changed. May be called from inside any of them. */
void adapter_faults_changed(void);

/* Delivers a packet that faults_take_packet() kept, if it can still get there. */
void adapter_deliver_late(struct subnet_port *source, struct subnet_port *destination,
			  const struct packet *packet);
/* A fault has dropped the packet, which may be why a request times out. */
void adapter_note_fault_drop(struct subnet_port *source, struct subnet_port *destination,
			     const struct packet *packet, const char *fault);

/* The numbers of the host's QPs or CQs, as uint32_t. */
GArray *adapter_list_qps(const struct host *host);
GArray *adapter_list_cqs(const struct host *host);
/* These strike the one numbered, or with 0 all of the host's, and return how many they did. */
unsigned int adapter_fail_qps(struct host *host, uint32_t qpn);
unsigned int adapter_overrun_cqs(struct host *host, uint32_t number);
/* Each open context gets DEVICE_FATAL and fails from then on. Returns how many there were. */
unsigned int adapter_fail_device(struct host *host);
