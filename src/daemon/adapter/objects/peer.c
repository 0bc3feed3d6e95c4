#include "daemon/adapter/objects/peer.h"

struct qp *qp_reached(const struct qp *qp, const struct address *address, uint32_t qpn)
{
	struct subnet_route route = subnet_route(qp_port(qp)->subnet, address, qp_pkey(qp),
						 (struct subnet_traffic){ 0 });
	struct qp *found = route.drop ? NULL : qp_find(adapter_behind(route.port), qpn);

	if (!found || !address_is_for(address, route.port))
		return NULL;
	if (qp_state(found) < IBV_QPS_RTR)
		return found;
	return qp_port(found)->subnet == route.port && (found->transport.type == IBV_QPT_UD ||
							address_is_peer(found, address))
		       ? found
		       : NULL;
}

struct qp *qp_peer(const struct qp *qp)
{
	const struct ibv_qp_attr *attr = &qp->transport.attr;
	struct address address;

	if (qp->transport.type == IBV_QPT_UD || attr->qp_state < IBV_QPS_RTR)
		return NULL;
	address = address_of_peer(qp);
	return qp_reached(qp, &address, attr->dest_qp_num);
}

struct qp *qp_addressee(const struct qp *qp)
{
	const struct ibv_qp_attr *attr = &qp->transport.attr;
	const struct fabric *fabric = qp_adapters(qp)->fabric;
	struct address address = address_of_peer(qp);

	for (unsigned int i = 0; i < fabric->device_count; i++) {
		struct qp *found = qp_find(fabric->devices[i].adapter, attr->dest_qp_num);

		if (found && found->transport.attr.dest_qp_num == qp_number(qp) &&
		    qp_state(found) >= IBV_QPS_RTR && address_is_peer(found, &address))
			return found;
	}
	return NULL;
}
