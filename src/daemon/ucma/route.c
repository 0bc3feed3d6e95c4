#include "daemon/ucma/route.h"

#include <infiniband/umad_sa.h>

#include "daemon/ucma/bind.h"
#include "daemon/ucma/event.h"
#include "daemon/ucma/report.h"
#include "daemon/ucma/sa.h"

enum {
	FLOW_LABEL_MASK = 0xfffff,
};

/* The bits of a PathRecord's component mask. */
enum {
	PATH_SERVICE_ID = 3 << 0,
	PATH_DGID = 1 << 2,
	PATH_SGID = 1 << 3,
	PATH_REVERSIBLE = 1 << 11,
	PATH_COUNT = 1 << 12,
	PATH_PKEY = 1 << 13,
	PATH_QOS_CLASS = 1 << 14,
};

static uint8_t exactly(uint8_t value)
{
	return umad_sa_set_rate_mtu_or_life(UMAD_SA_SELECTOR_EXACTLY, value);
}

void ucma_pack_route(const struct ucma_id *id, const struct cm_path *path,
		     struct ibv_path_record *record)
{
	const struct address *address = &path->address;

	*record = (struct ibv_path_record){
		.service_id = htobe64(id->connection ? id->connection->service_id
						     : ucma_service_id(id, &id->destination)),
		.dlid = htobe16(address->dlid),
		.slid = htobe16(address->slid),
		.flowlabel_hoplimit = htobe32(address->flow_label << 8 | address->hop_limit),
		.tclass = address->traffic_class,
		.reversible_numpath = IBV_PATH_RECORD_REVERSIBLE | 1,
		.pkey = htobe16(path->pkey),
		.qosclass_sl = htobe16(address->sl),
		.mtu = exactly(path->mtu),
		.rate = exactly(path->rate),
		.packetlifetime = exactly(path->packet_life_time),
	};
	memcpy(&record->dgid, &address->dgid, sizeof(record->dgid));
	memcpy(&record->sgid, &address->sgid, sizeof(record->sgid));
}

static void route_resolved(struct ucma_id *id)
{
	id->has_route = true;
	id->state = UCMA_ROUTE_RESOLVED;
	ucma_event_add(id, RDMA_CM_EVENT_ROUTE_RESOLVED, 0);
}

static void adopt_record(struct ucma_id *id, const struct ibv_path_record *record)
{
	uint32_t flow_and_hops = be32toh(record->flowlabel_hoplimit);
	struct address *address = &id->path.address;

	memcpy(&address->dgid, &record->dgid, sizeof(record->dgid));
	memcpy(&address->sgid, &record->sgid, sizeof(record->sgid));
	address->dlid = be16toh(record->dlid);
	address->slid = be16toh(record->slid);
	address->flow_label = flow_and_hops >> 8 & FLOW_LABEL_MASK;
	address->hop_limit = flow_and_hops;
	address->global = address->hop_limit || fabric_is_roce(id->fabric);
	address->traffic_class = record->tclass;
	address->sl = be16toh(record->qosclass_sl) & 0xf;
	id->path.pkey = be16toh(record->pkey);
	id->path.mtu = umad_sa_get_rate_mtu_or_life(record->mtu);
	id->path.rate = umad_sa_get_rate_mtu_or_life(record->rate);
	id->path.packet_life_time = umad_sa_get_rate_mtu_or_life(record->packetlifetime);
	route_resolved(id);
}

int ucma_set_route(struct ucma_id *id, const struct ibv_path_record *record)
{
	if (id->state != UCMA_ADDRESS_RESOLVED)
		return -EINVAL;
	adopt_record(id, record);
	return 0;
}

static void path_query_done(struct ucma_sa_query *query, const struct ucma_sa_answer *answer)
{
	struct ucma_id *id = container_of(query, struct ucma_id, query);
	struct ucma_address_text to = ucma_address_format(&id->destination);
	int error = answer->error;

	if (!error) {
		adopt_record(id, answer->records);
		return;
	}
	id->state = UCMA_ADDRESS_RESOLVED;
	if (error == -ETIMEDOUT)
		ucma_log(id, "no-route", "no route to %s: the SA at LID %u does not answer",
			 to.text, id->port->subnet->sm_lid);
	else
		ucma_log(id, "no-route", "no route to %s: the SA knows no path (status 0x%04x)",
			 to.text, answer->status);
	ucma_event_add(id, RDMA_CM_EVENT_ROUTE_ERROR, error);
}

static void query_path(struct ucma_id *id, uint32_t timeout_ms)
{
	struct ibv_path_record record;
	struct ucma_sa_request request = { .method = UMAD_METHOD_GET,
					   .attribute = UMAD_SA_ATTR_PATH_REC,
					   .components = PATH_SERVICE_ID | PATH_DGID | PATH_SGID |
							 PATH_REVERSIBLE | PATH_COUNT | PATH_PKEY,
					   .record = &record,
					   .size = sizeof(record),
					   .timeout_ms = timeout_ms };

	ucma_pack_route(id, &id->path, &record);
	/* The SM's QoS policy may choose the SL by this. Linux sends it for IPv4 only. */
	if (id->source.any.sa_family == AF_INET) {
		request.components |= PATH_QOS_CLASS;
		record.qosclass_sl = htobe16(id->tos << 4);
	}
	id->state = UCMA_ROUTE_QUERY;
	id->query.done = path_query_done;
	ucma_sa_send(id->port, &request, &id->query);
}

static void make_roce_path(struct ucma_id *id)
{
	struct address *address = &id->path.address;
	uint32_t ports =
		(uint32_t)ucma_address_port(&id->source) * 31 + ucma_address_port(&id->destination);

	address->global = true;
	address->hop_limit = UCMA_ROCE_HOP_LIMIT;
	address->traffic_class = id->tos;
	address->flow_label = ports & FLOW_LABEL_MASK;
	id->path.mtu = id->port->subnet->mtu;
	id->path.packet_life_time = cm_roce_packet_life_time(id->ack_timeout);
	route_resolved(id);
}

int ucma_resolve_route(const struct ucma_call *call)
{
	const struct ucma_abi_resolve_route *command = call->command;

	if (call->id->state != UCMA_ADDRESS_RESOLVED || !command->timeout_ms)
		return -EINVAL;
	if (fabric_is_roce(call->id->fabric))
		make_roce_path(call->id);
	else
		query_path(call->id, command->timeout_ms);
	return 0;
}
