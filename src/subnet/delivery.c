/* Carries MADs from port to port, by directed route or like any other packet. */
#include "subnet/private.h"

enum {
	MAD_WIRE_BYTES = 8 + 12 + 8 + MAD_SIZE + 4, /* LRH, BTH, DETH, MAD, ICRC */
	GRH_BYTES = 40,
	RECEIVE_QUEUE_DEPTH = 512, /* as Linux gives QP0 and QP1 */
};

enum stage {
	STAGE_LEAVING,
	STAGE_ROUTING,
	STAGE_ARRIVED,
};

struct queued_packet {
	enum stage stage;
	struct subnet_port *port;
	struct mad_packet packet;
};

static struct queued_packet *copy_packet(enum stage stage, struct subnet_port *port,
					 const struct mad_packet *packet)
{
	struct queued_packet *queued = g_new(struct queued_packet, 1);

	*queued = (struct queued_packet){ stage, port, *packet };
	return queued;
}

void delivery_send(struct subnet_port *source, const struct mad_packet *packet)
{
	g_queue_push_tail(&source->node->subnet->packets,
			  copy_packet(STAGE_LEAVING, source, packet));
}

void mad_packet_forward(struct subnet_port *source, const struct mad_packet *packet)
{
	g_queue_push_tail(&source->node->subnet->packets,
			  copy_packet(STAGE_ROUTING, source, packet));
}

void mad_packet_deliver(struct subnet_port *port, const struct mad_packet *packet)
{
	struct queued_packet *queued = copy_packet(STAGE_ARRIVED, port, packet);

	queued->packet.destination_qp = 1;
	g_queue_push_tail(&port->node->subnet->packets, queued);
}

void delivery_release(struct subnet_port *port)
{
	while (port->private->held.length)
		g_queue_push_tail(&port->node->subnet->packets,
				  g_queue_pop_head(&port->private->held));
}

void delivery_answer(struct subnet_port *port, struct mad_packet *request, uint16_t status)
{
	struct umad_hdr *header = (struct umad_hdr *)request->data;
	const struct mad_packet asked = *request;
	int pkey_index = subnet_port_match_pkey(port, asked.pkey);

	if (header->mgmt_class == UMAD_CLASS_SUBN_DIRECTED_ROUTE)
		status |= UMAD_SMP_DIRECTION;
	header->method = UMAD_METHOD_GET_RESP;
	header->status = htobe16(status);
	request->address.slid = asked.address.dlid;
	request->address.dlid = asked.address.slid;
	request->address.sgid = asked.address.dgid;
	request->address.dgid = asked.address.sgid;
	request->source_qp = asked.destination_qp;
	request->destination_qp = asked.source_qp;
	if (asked.destination_qp && pkey_index >= 0)
		request->pkey = port->pkeys[pkey_index];
	delivery_send(port, request);
}

static bool passes_key_checks(struct subnet_port *port, const struct mad_packet *packet)
{
	if (subnet_port_match_pkey(port, packet->pkey) < 0) {
		subnet_port_count(port, COUNTER_PKEY_VIOLATIONS);
		return false;
	}
	if (packet->qkey != UMAD_QKEY) {
		subnet_port_count(port, COUNTER_QKEY_VIOLATIONS);
		return false;
	}
	return true;
}

static void arrive(struct subnet_port *arrival, struct mad_packet *packet)
{
	const struct umad_hdr *header = (const struct umad_hdr *)packet->data;
	struct subnet_port *port = end_port(arrival);
	bool smp = mad_class_is_smp(header->mgmt_class);

	if (!port->node->powered || header->base_version != UMAD_BASE_VERSION ||
	    packet->destination_qp != (smp ? 0 : 1) || (!smp && !passes_key_checks(port, packet)))
		return;
	if (smp ? sma_receive(arrival, packet) : pma_receive(port, packet))
		return;
	if (port->node->cpu_stopped) {
		if (port->private->held.length < RECEIVE_QUEUE_DEPTH)
			g_queue_push_tail(&port->private->held,
					  copy_packet(STAGE_ARRIVED, port, packet));
		return;
	}
	if (!agents_receive(port, packet) &&
	    (header->method == UMAD_METHOD_GET || header->method == UMAD_METHOD_SET))
		delivery_answer(port, packet, UMAD_STATUS_ATTR_NOT_SUPPORTED);
}

static struct subnet_traffic traffic_of(const struct mad_packet *packet)
{
	return (struct subnet_traffic){ 1,
					MAD_WIRE_BYTES + (packet->address.global ? GRH_BYTES : 0) };
}

/* Returns the port by which the packet enters its destination, or NULL. */
static struct subnet_port *follow_address(struct subnet_port *source,
					  const struct mad_packet *packet)
{
	struct subnet_route route =
		route_unicast(source, &packet->address, packet->pkey, traffic_of(packet),
			      packet->source_qp ? LANE_DATA : LANE_MANAGEMENT);

	return route.drop ? NULL : route.port;
}

/* One hop of a directed route. Only the first may leave a host, and only by the sending port. */
static struct subnet_port *hop(struct subnet_port *at, unsigned int out, bool sent_here,
			       const struct mad_packet *packet)
{
	struct subnet_node *node = at->node;

	if (out < 1 || out > node->info->port_count ||
	    (!node_is_switch(node) && !(sent_here && out == at->number)))
		return NULL;
	return route_smp_hop(&node->ports[out], traffic_of(packet));
}

/* The directed part of a route may have a LID-routed part before it and after it. */
static struct subnet_port *follow_path(struct subnet_port *source, struct mad_packet *packet)
{
	struct umad_smp *smp = (struct umad_smp *)packet->data;
	bool returning = be16toh(smp->status) & UMAD_SMP_DIRECTION;
	uint16_t first_lid = be16toh(returning ? smp->dr_dlid : smp->dr_slid);
	uint16_t last_lid = be16toh(returning ? smp->dr_slid : smp->dr_dlid);
	struct subnet_port *at = source;

	if (smp->hop_cnt >= UMAD_SMP_MAX_HOPS)
		return NULL;
	if (first_lid != LID_PERMISSIVE && packet->address.dlid != LID_PERMISSIVE)
		at = follow_address(source, packet);
	for (unsigned int i = 1; at && i <= smp->hop_cnt; i++) {
		unsigned int out =
			returning ? smp->return_path[smp->hop_cnt + 1 - i] : smp->initial_path[i];

		at = hop(at, out, i == 1 && at == source, packet);
		if (at && !returning)
			smp->return_path[i] = at->number;
	}
	if (!at)
		return NULL;
	smp->hop_ptr = returning ? 0 : smp->hop_cnt + 1;
	packet->address.slid = last_lid == LID_PERMISSIVE ? LID_PERMISSIVE : end_port(at)->lid;
	packet->address.dlid = last_lid;
	if (last_lid == LID_PERMISSIVE || port_has_lid(end_port(at), last_lid))
		return at;
	return node_is_switch(at->node) ? follow_address(end_port(at), packet) : NULL;
}

/* Returns the port by which the packet enters its destination, or NULL. */
static struct subnet_port *travel(struct queued_packet *queued)
{
	const struct subnet_config *config = &queued->port->node->subnet->config;
	struct mad_packet *packet = &queued->packet;
	const struct umad_hdr *header = (const struct umad_hdr *)packet->data;

	if (queued->stage == STAGE_ARRIVED)
		return queued->port;
	if (!packet->source_qp && header->mgmt_class == UMAD_CLASS_SUBN_DIRECTED_ROUTE) {
		if (config->callbacks.observe_smp)
			config->callbacks.observe_smp(config->context, queued->port, packet);
		return follow_path(queued->port, packet);
	}
	if (queued->stage == STAGE_LEAVING && config->callbacks.intercept_mad &&
	    config->callbacks.intercept_mad(config->context, queued->port, packet))
		return NULL;
	return follow_address(queued->port, packet);
}

bool delivery_step(struct subnet *subnet)
{
	g_autofree struct queued_packet *queued = g_queue_pop_head(&subnet->packets);

	if (!queued)
		return false;

	struct subnet_port *arrival = travel(queued);

	if (arrival)
		arrive(arrival, &queued->packet);
	return true;
}

void delivery_answer_now(struct subnet_port *port, struct mad_packet *request, uint16_t status)
{
	GQueue *packets = &port->node->subnet->packets;

	delivery_answer(port, request, status);

	struct queued_packet *queued = g_queue_pop_tail(packets);

	queued->port = travel(queued);
	queued->stage = STAGE_ARRIVED;
	if (queued->port)
		g_queue_push_tail(packets, queued);
	else
		g_free(queued);
}
