/* Packets on their way. They wait in one queue, so that no engine is entered from its callback. */
#include "daemon/adapter/network.h"

#include "daemon/adapter/explain.h"
#include "daemon/adapter/memory.h"
#include "daemon/capture.h"
#include "daemon/fault/fault.h"
#include "daemon/mad_frame.h"
#include "daemon/wire/wire.h"
#include "proto/frame.h"

enum {
	SPARE_TRANSITS = 512
};

struct transit {
	GList link;
	GList loan; /* in `borrowers`, with its data set, while the payload is not in `payload` */
	struct subnet_port *source;
	struct packet packet;
	uint8_t payload[PACKET_PAYLOAD_MAX];
};

static GQueue under_way;
static GQueue borrowers;
static GQueue spare;

struct qp *network_find(const struct qp *qp, const struct address *address, uint32_t qpn)
{
	struct subnet_route route =
		subnet_route(qp_port(qp), address, qp_pkey(qp), (struct subnet_traffic){ 0 });
	const struct host *host = route.drop ? NULL : host_of_port(route.port);
	struct qp *found = host ? qp_find(host->adapter, qpn) : NULL;

	if (!found || !address_is_for(address, route.port))
		return NULL;
	if (qp_state(found) < IBV_QPS_RTR)
		return found;
	return qp_port(found) == route.port && (found->transport.type == IBV_QPT_UD ||
						address_is_peer(found, address))
		       ? found
		       : NULL;
}

struct qp *network_peer(const struct qp *qp)
{
	const struct ibv_qp_attr *attr = &qp->transport.attr;
	struct address address;

	if (qp->transport.type == IBV_QPT_UD || attr->qp_state < IBV_QPS_RTR)
		return NULL;
	address = address_from(qp_port(qp), &attr->ah_attr);
	return network_find(qp, &address, attr->dest_qp_num);
}

struct qp *network_addressee(const struct qp *qp)
{
	const struct ibv_qp_attr *attr = &qp->transport.attr;
	struct address address = address_from(qp_port(qp), &attr->ah_attr);

	for (unsigned int i = 0; i < fabric.host_count; i++) {
		struct qp *found = qp_find(fabric.hosts[i].adapter, attr->dest_qp_num);

		if (found && found->transport.attr.dest_qp_num == qp_number(qp) &&
		    qp_state(found) >= IBV_QPS_RTR && address_is_peer(found, &address))
			return found;
	}
	return NULL;
}

static void copy_payload(struct transit *transit)
{
	if (transit->packet.length)
		memcpy(transit->payload, transit->packet.payload, transit->packet.length);
	transit->packet.payload = transit->payload;
	transit->loan.data = NULL;
}

void network_keep_payloads(void)
{
	GList *loan;

	while ((loan = g_queue_pop_head_link(&borrowers)))
		copy_payload(loan->data);
}

/* Every data packet that a port makes passes here. */
static void depart(struct subnet_port *source, const struct packet *packet)
{
	GList *link = g_queue_pop_head_link(&spare);
	struct transit *transit = link ? link->data : g_new(struct transit, 1);

	capture_packet(packet);
	transit->link = (GList){ .data = transit };
	transit->source = source;
	transit->packet = *packet;
	transit->loan = (GList){ .data = transit };
	if (memory_lends(packet->payload))
		g_queue_push_tail_link(&borrowers, &transit->loan);
	else
		copy_payload(transit);
	g_queue_push_tail_link(&under_way, &transit->link);
}

void network_transmit(struct transport *transport, struct packet *packet,
		      const struct ibv_ah_attr *av)
{
	struct qp *qp = qp_of(transport);
	const struct adapter_client *owner = qp_owner(qp);

	/* Its QPs are as good as destroyed, and so give no NAK for memory that has gone. */
	if (owner && owner->dying)
		return;
	if (placement_delays(qp, packet))
		return;
	packet->address = address_from(qp_port(qp), av);
	packet->pkey = qp_pkey(qp);
	depart(qp_port(qp), packet);
}

bool network_take_mad(struct subnet_port *source, const struct mad_packet *mad)
{
	struct packet packet = packet_of_mad(mad);

	if (mad->destination_qp <= 1)
		return false;
	depart(source, &packet);
	engine_nudge();
	return true;
}

static void arrive(void *context, struct subnet_port *port)
{
	const struct transit *transit = context;

	if (!faults_take_packet(transit->source, port, &transit->packet))
		ingress_deliver(port, &transit->packet, transit->source);
}

static bool is_multicast(const struct address *address)
{
	return fabric_is_roce()
		       ? gid_is_multicast(&address->dgid)
		       : address->dlid >= LID_MULTICAST_FIRST && address->dlid != LID_PERMISSIVE;
}

static void route(struct transit *transit)
{
	const struct packet *packet = &transit->packet;
	struct subnet_traffic traffic = { 1, frame_size(packet, fabric_is_roce()) };
	struct subnet_route route;

	if (is_multicast(&packet->address)) {
		subnet_route_multicast(transit->source, &packet->address, packet->pkey, traffic,
				       arrive, transit);
		if (transit->source->state != IBV_PORT_ACTIVE)
			return;
		arrive(transit, transit->source);
		if (wire_carries_group(transit->source, &packet->address.dgid) &&
		    !faults_take_packet(transit->source, NULL, packet))
			wire_send(packet);
		return;
	}
	route = subnet_route(transit->source, &packet->address, packet->pkey, traffic);
	if (route.drop == DROP_UNKNOWN_GID &&
	    wire_reaches(transit->source, &packet->address.dgid)) {
		if (!faults_take_packet(transit->source, NULL, packet))
			wire_send(packet);
	} else if (route.drop) {
		explain_lost_route(transit->source, packet, route);
	} else {
		arrive(transit, route.port);
	}
}

void network_drain(void)
{
	GList *link;

	while ((link = g_queue_pop_head_link(&under_way))) {
		struct transit *transit = link->data;

		route(transit);
		if (transit->loan.data)
			g_queue_unlink(&borrowers, &transit->loan);
		if (spare.length < SPARE_TRANSITS)
			g_queue_push_head_link(&spare, link);
		else
			g_free(transit);
	}
}

void adapter_receive(struct subnet_port *port, const struct packet *packet,
		     struct subnet_port *source)
{
	ingress_deliver(port, packet, source);
	engine_nudge();
}

void network_stop(void)
{
	GList *link;

	g_queue_init(&borrowers);
	while ((link = g_queue_pop_head_link(&under_way)) || (link = g_queue_pop_head_link(&spare)))
		g_free(link->data);
}
