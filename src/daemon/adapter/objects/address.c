#include "daemon/adapter/objects/address.h"

#include <arpa/inet.h>
#include <errno.h>

unsigned int adapter_pkey_count(const struct adapter *adapter)
{
	return adapter_is_roce(adapter) ? 1 : SUBNET_PKEYS;
}

uint16_t qp_pkey(const struct qp *qp)
{
	return qp_port(qp)->subnet->pkeys[qp->transport.attr.pkey_index];
}

static int refuse_gid_index(struct verb *verb, const struct subnet_port *port, unsigned int index,
			    const char *prefix)
{
	g_autoptr(GString) used = g_string_new(NULL);

	for (unsigned int i = 0; i < port->gid_count; i++)
		if (subnet_port_has_gid(port, i))
			g_string_append_printf(used, "%s%u", used->len ? ", " : "", i);
	if (index >= port->gid_count)
		return verb_refuse(
			verb, EINVAL,
			"%ssgid_index is %u, beyond the port's GID table of %u entries (in use: %s)",
			prefix, index, port->gid_count, used->str);
	return verb_refuse(
		verb, ENODATA,
		"%ssgid_index is %u, and that entry of the GID table is empty (in use: %s)", prefix,
		index, used->str);
}

int address_check(struct verb *verb, const struct adapter *adapter, const struct ibv_ah_attr *av,
		  const char *prefix)
{
	const struct port *port = device_port(adapter->device, av->port_num);
	char text[INET6_ADDRSTRLEN];
	struct gid destination;

	if (!port)
		return verb_refuse(verb, EINVAL,
				   "%sthe address vector names port %u; the ports are 1 to %u",
				   prefix, av->port_num, adapter->device->port_count);
	if (adapter_is_roce(adapter) && !av->is_global)
		return verb_refuse(verb, EINVAL,
				   "%son RoCE an address vector needs is_global and a GID", prefix);
	if (av->is_global && av->grh.sgid_index >= port->subnet->gid_count)
		return refuse_gid_index(verb, port->subnet, av->grh.sgid_index, prefix);
	if (av->sl > 15)
		return verb_refuse(verb, EINVAL, "%sthe service level is %u, above 15", prefix,
				   av->sl);
	if (!adapter_is_roce(adapter))
		return 0;
	if (!subnet_port_has_gid(port->subnet, av->grh.sgid_index))
		return refuse_gid_index(verb, port->subnet, av->grh.sgid_index, prefix);
	memcpy(&destination, &av->grh.dgid, sizeof(destination));
	if (verb_profile(verb)->behaviour.resolves_destinations &&
	    !link_resolves(verb->adapters->link, port, &destination))
		return verb_refuse(verb, ETIMEDOUT,
				   "%sno port that can be reached has the IP address in dgid (%s)",
				   prefix, inet_ntop(AF_INET6, &destination, text, sizeof(text)));
	return 0;
}

static struct address address_at(const struct qp *qp, const struct subnet_port *port,
				 const struct ibv_ah_attr *av)
{
	struct address address = { .global = av->is_global || adapter_is_roce(qp->adapter) };

	if (!adapter_is_roce(qp->adapter)) {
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
	if (av->grh.sgid_index >= port->gid_count)
		return address;
	address.sgid = port->gids[av->grh.sgid_index];
	address.v1 = subnet_port_gid_is_v1(port, av->grh.sgid_index);
	return address;
}

struct address address_from(const struct qp *qp, const struct ibv_ah_attr *av)
{
	return address_at(qp, qp_port(qp)->subnet, av);
}

bool address_is_for(const struct address *address, const struct subnet_port *port)
{
	return !address->global || subnet_port_find_gid(port, &address->dgid) >= 0;
}

bool address_is_peer(const struct qp *qp, const struct address *address)
{
	const struct ibv_ah_attr *av = &qp->transport.attr.ah_attr;

	if (adapter_is_roce(qp->adapter))
		return !memcmp(&address->sgid, &av->grh.dgid, sizeof(address->sgid));
	return !((address->slid ^ av->dlid) >> qp_port(qp)->subnet->lmc);
}

/* The LIDs must match in full, since two paths may differ in nothing but their path bits. */
bool address_is_alternate(const struct qp *qp, const struct address *address,
			  const struct subnet_port *port)
{
	struct address back = address_at(qp, port, &qp->transport.attr.alt_ah_attr);

	if (port->number != qp->transport.attr.alt_port_num || address->slid != back.dlid ||
	    address->dlid != back.slid || address->global != back.global)
		return false;
	return !back.global || (!memcmp(&address->sgid, &back.dgid, sizeof(back.dgid)) &&
				!memcmp(&address->dgid, &back.sgid, sizeof(back.sgid)));
}

struct address address_of_peer(const struct qp *qp)
{
	return address_from(qp, &qp->transport.attr.ah_attr);
}

uint8_t address_path_bits(const struct qp *qp, const struct address *address)
{
	return address->dlid & ((1U << qp_port(qp)->subnet->lmc) - 1);
}
