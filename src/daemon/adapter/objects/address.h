/* Address vectors, and what an adapter checks of a packet's addresses. */
#pragma once

#include "daemon/adapter/objects/qp.h"
#include "daemon/adapter/objects/verb.h"

struct ah {
	struct object object;
	struct ibv_ah_attr attr;
};

unsigned int adapter_pkey_count(const struct adapter *adapter);
uint16_t qp_pkey(const struct qp *qp);
/*
 * 0, or verb_refuse() if the address vector is wrong. `prefix` begins the reason. The library
 * remembers a verdict by the members that this reads: see `struct judged_part`.
 */
int address_check(struct verb *verb, const struct adapter *adapter, const struct ibv_ah_attr *av,
		  const char *prefix);
/* The addresses of a packet from the QP. An sgid_index out of range gives a zero GID. */
struct address address_from(const struct qp *qp, const struct ibv_ah_attr *av);
/* The same for a connected QP's own vector. */
struct address address_of_peer(const struct qp *qp);
/* Whether the port takes a unicast packet that has been routed to it. */
bool address_is_for(const struct address *address, const struct subnet_port *port);
/* Whether a packet comes from where a connected QP sends to. */
bool address_is_peer(const struct qp *qp, const struct address *address);
/* Whether a packet has come to this port of the QP's device by the QP's alternate path. */
bool address_is_alternate(const struct qp *qp, const struct address *address,
			  const struct subnet_port *port);
/* The bits of a packet's DLID that tell the LIDs of the QP's port apart. */
uint8_t address_path_bits(const struct qp *qp, const struct address *address);
