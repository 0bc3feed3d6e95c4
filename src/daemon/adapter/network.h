/* Data packets between the engines and the subnet. */
#pragma once

#include "daemon/adapter/queues.h"
#include "subnet/agent.h"

/* address.c */

unsigned int port_pkey_count(void);
/* What is wrong with an address vector, or NULL. */
const char *address_fault(const struct host *host, const struct ibv_ah_attr *av);
/* Takes any vector: an index out of range gives a zero GID. */
struct address address_from(const struct subnet_port *port, const struct ibv_ah_attr *av);
/* Whether the port takes a unicast packet that has been routed to it. */
bool address_is_for(const struct address *address, const struct subnet_port *port);
/* Whether a packet comes from where a connected QP sends to. */
bool address_is_peer(const struct qp *qp, const struct address *address);
uint16_t qp_pkey(const struct qp *qp);

/* network.c */

/* The QP that would be handed a packet from `qp` now, or NULL. */
struct qp *network_find(const struct qp *qp, const struct address *address, uint32_t qpn);
/* The same for a connected QP's own destination. */
struct qp *network_peer(const struct qp *qp);
/* The QP that a connected QP names, whether or not packets get there. */
struct qp *network_addressee(const struct qp *qp);

void network_transmit(struct transport *transport, struct packet *packet,
		      const struct ibv_ah_attr *av);
/* Takes a MAD that is for a UD QP, and so travels as data. */
bool network_take_mad(struct subnet_port *source, const struct mad_packet *mad);
/* Copies the payloads that queued packets have borrowed: see memory_lends(). */
void network_keep_payloads(void);
/* Delivers every queued packet, and the answers to them. */
void network_drain(void);
void network_stop(void);

/* ingress.c */

/* `source` is NULL for a packet from outside the fabric. */
void ingress_deliver(struct subnet_port *port, const struct packet *packet,
		     struct subnet_port *source);

/* The QP that made a packet, if it still exists. */
static inline struct qp *sender_of(const struct subnet_port *source, const struct packet *packet)
{
	const struct host *host = host_of_port(source);

	return host ? qp_find(host->adapter, packet->source_qp) : NULL;
}
