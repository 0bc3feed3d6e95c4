/* Address vectors, and what the adapter checks of a packet's addresses. */
#include "daemon/adapter/network.h"

unsigned int port_pkey_count(void)
{
	return fabric_is_roce() ? 1 : SUBNET_PKEYS;
}

uint16_t qp_pkey(const struct qp *qp)
{
	return qp_port(qp)->pkeys[qp->transport.attr.pkey_index];
}

const char *address_fault(const struct host *host, const struct ibv_ah_attr *av)
{
	const struct subnet_port *port = host_port(host, av->port_num);

	if (!port)
		return "the address vector names a port that the device lacks";
	if (fabric_is_roce() && !av->is_global)
		return "on RoCE an address vector needs is_global and a GID";
	if (av->is_global && av->grh.sgid_index >= port->gid_count)
		return "sgid_index is beyond the port's GID table";
	return av->sl > 15 ? "the service level is above 15" : NULL;
}

struct address address_from(const struct subnet_port *port, const struct ibv_ah_attr *av)
{
	struct address address = { .global = av->is_global || fabric_is_roce() };

	if (!fabric_is_roce()) {
		address.slid = port->lid | (av->src_path_bits & ((1U << port->lmc) - 1));
		address.dlid = av->dlid;
		address.sl = av->sl & 15;
	}
	if (!address.global)
		return address;
	address.traffic_class = av->grh.traffic_class;
	address.hop_limit = av->grh.hop_limit;
	address.flow_label = av->grh.flow_label & 0xfffff;
	memcpy(&address.dgid, &av->grh.dgid, sizeof(address.dgid));
	if (av->grh.sgid_index < port->gid_count)
		address.sgid = port->gids[av->grh.sgid_index];
	return address;
}

bool address_is_for(const struct address *address, const struct subnet_port *port)
{
	for (unsigned int i = 0; address->global && i < port->gid_count; i++)
		if (!memcmp(&address->dgid, &port->gids[i], sizeof(address->dgid)))
			return true;
	return !address->global;
}

bool address_is_peer(const struct qp *qp, const struct address *address)
{
	const struct ibv_ah_attr *av = &qp->transport.attr.ah_attr;

	if (fabric_is_roce())
		return !memcmp(&address->sgid, &av->grh.dgid, sizeof(address->sgid));
	return !((address->slid ^ av->dlid) >> qp_port(qp)->lmc);
}
