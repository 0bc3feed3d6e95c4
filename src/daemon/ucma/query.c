#include "daemon/ucma/query.h"

#include <infiniband/umad_sa.h>

#include "daemon/ucma/alternate.h"
#include "daemon/ucma/bind.h"
#include "daemon/ucma/port.h"
#include "daemon/ucma/report.h"
#include "daemon/ucma/route.h"
#include "daemon/ucma/service.h"

enum {
	MAX_OFFERED_PATHS = 16,
	PRIMARY_PATH = IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL,
};

/* The second path of the id's route, or NULL. */
static const struct cm_path *alternate_of(const struct ucma_id *id)
{
	return id->connection && id->connection->has_alternate ? &id->connection->alternate : NULL;
}

static void unpack_route(const struct ucma_id *id, const struct cm_path *path,
			 struct ib_user_path_rec *record)
{
	*record = (struct ib_user_path_rec){ .dlid = htobe16(path->address.dlid),
					     .slid = htobe16(path->address.slid),
					     .flow_label = htobe32(path->address.flow_label),
					     .reversible = true,
					     .mtu = path->mtu,
					     .pkey = htobe16(path->pkey),
					     .hop_limit = path->address.hop_limit,
					     .traffic_class = path->address.traffic_class,
					     .numb_path = id->has_route,
					     .sl = path->address.sl,
					     .mtu_selector = UMAD_SA_SELECTOR_EXACTLY,
					     .rate_selector = UMAD_SA_SELECTOR_EXACTLY,
					     .rate = path->rate,
					     .packet_life_time_selector = UMAD_SA_SELECTOR_EXACTLY,
					     .packet_life_time = path->packet_life_time };
	memcpy(record->dgid, &path->address.dgid, sizeof(record->dgid));
	memcpy(record->sgid, &path->address.sgid, sizeof(record->sgid));
}

/*
 * An id that is bound to 127.0.0.1 shows its host's address, which means the same and which a peer
 * can use: libfabric hands it to other hosts whenever such an id has a device.
 */
static union ucma_address shown_source(const struct ucma_id *id)
{
	union ucma_address source = id->source;
	struct gid address = ucma_port_address(ucma_default_port(id->host));

	if (source.any.sa_family == AF_INET && id->state <= UCMA_LISTENING &&
	    ucma_gid_is_ipv4(&address) && ucma_address_is_loopback(id->fabric, &source))
		ucma_address_set_gid(&source, &address);
	return source;
}

/* librdmacm looks at it only for an id that has a device. */
static uint32_t index_of_device(const struct ucma_id *id)
{
	return id->port ? device_index(id->port->device) : 0;
}

int ucma_query_route(const struct ucma_call *call)
{
	const struct ucma_abi_query *command = call->command;
	const struct ucma_id *id = call->id;
	struct ucma_abi_query_route_resp response = { .src_addr = shown_source(id).in6,
						      .dst_addr = id->destination.in6,
						      .ibdev_index = index_of_device(id) };

	if (id->port) {
		response.node_guid = htobe64(id->port->device->node->info->guid);
		response.port_num = id->port->subnet->number;
		response.num_paths = id->has_route;
		unpack_route(id, &id->path, &response.ib_route[0]);
		if (alternate_of(id))
			unpack_route(id, alternate_of(id),
				     &response.ib_route[response.num_paths++]);
	}
	return ucma_respond(call, command->response, &response, sizeof(response));
}

static union ucma_address as_af_ib(const struct ucma_id *id, const union ucma_address *address,
				   const struct gid *gid)
{
	union ucma_address ib = { .ib = { .sib_family = AF_IB,
					  .sib_pkey = htobe16(id->path.pkey),
					  .sib_sid = htobe64(ucma_service_id(id, address)) } };

	ucma_address_set_gid(&ib, gid);
	return address->any.sa_family == AF_IB ? *address : ib;
}

static int respond_with_addresses(const struct ucma_call *call, union ucma_address source,
				  union ucma_address destination)
{
	const struct ucma_abi_query *command = call->command;
	const struct ucma_id *id = call->id;
	struct ucma_abi_query_addr_resp response = {
		.src_size = ucma_address_size(source.any.sa_family),
		.dst_size = ucma_address_size(destination.any.sa_family),
		.ibdev_index = index_of_device(id),
	};

	memcpy(&response.src_addr, &source, response.src_size);
	memcpy(&response.dst_addr, &destination, response.dst_size);
	if (id->port) {
		response.node_guid = htobe64(id->port->device->node->info->guid);
		response.port_num = id->port->subnet->number;
		response.pkey = htobe16(id->path.pkey);
	}
	return ucma_respond(call, command->response, &response, sizeof(response));
}

static int respond_with_path(const struct ucma_call *call)
{
	const struct ucma_abi_query *command = call->command;
	const struct ucma_id *id = call->id;
	struct ucma_abi_query_path_resp header = { .num_paths = id->has_route };
	/* Linux marks both as primary. */
	struct ibv_path_data paths[] = { { .flags = PRIMARY_PATH }, { .flags = PRIMARY_PATH } };
	uint8_t response[sizeof(header) + sizeof(paths)];

	ucma_pack_route(id, &id->path, &paths[0].path);
	if (alternate_of(id))
		ucma_pack_route(id, alternate_of(id), &paths[header.num_paths++].path);
	memcpy(response, &header, sizeof(header));
	memcpy(response + sizeof(header), paths, sizeof(paths));
	return ucma_respond(call, command->response, response,
			    sizeof(header) + header.num_paths * sizeof(paths[0]));
}

int ucma_query(const struct ucma_call *call)
{
	const struct ucma_abi_query *command = call->command;
	const struct ucma_id *id = call->id;

	switch (command->option) {
	case UCMA_QUERY_ADDR:
		return respond_with_addresses(call, shown_source(id), id->destination);
	case UCMA_QUERY_GID:
		return respond_with_addresses(
			call, as_af_ib(id, &id->source, &id->path.address.sgid),
			as_af_ib(id, &id->destination, &id->path.address.dgid));
	case UCMA_QUERY_PATH:
		return respond_with_path(call);
	case UCMA_QUERY_SERVICES:
		return ucma_respond_with_services(call);
	default:
		return -ENOSYS;
	}
}

int ucma_init_qp_attr(const struct ucma_call *call)
{
	const struct ucma_abi_init_qp_attr *command = call->command;
	struct ucma_id *id = call->id;
	int pkey_index = ucma_pkey_index(id->port, id->path.pkey);
	int error = MIN(pkey_index, 0);
	struct ib_uverbs_qp_attr response = {
		.qp_attr_mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT,
		.qp_state = command->qp_state,
	};

	if (command->qp_state > IBV_QPS_ERR)
		return -EINVAL;
	if (id->qp_type == IBV_QPT_UD) {
		response.qp_attr_mask |= IBV_QP_QKEY;
		response.qkey = ucma_qkey(id);
	} else if (!id->connection) {
		response.qp_attr_mask |= IBV_QP_ACCESS_FLAGS;
	} else if (!error) {
		error = cm_qp_attributes(id->connection, command->qp_state, &response);
	}
	if (!error && response.qp_attr_mask & IBV_QP_AV)
		error = ucma_describe_path(id->port, &id->path, &response.ah_attr);
	if (!error && response.qp_attr_mask & IBV_QP_ALT_PATH)
		error = ucma_describe_alternate(id, &response);
	response.pkey_index = pkey_index;
	response.port_num = id->port->subnet->number;
	return error ?: ucma_respond(call, command->response, &response, sizeof(response));
}

static int read_option(const struct ucma_call *call, void *value, size_t size)
{
	const struct ucma_abi_set_option *command = call->command;

	if (command->optlen != size)
		return -EINVAL;
	return client_read_memory(call->device_call->client, command->optval, value, size);
}

static int set_ack_timeout(const struct ucma_call *call)
{
	struct ucma_id *id = call->id;
	uint8_t timeout;
	int error = read_option(call, &timeout, sizeof(timeout));

	if (error)
		return error;
	if (id->qp_type != IBV_QPT_RC && id->qp_type != IBV_QPT_XRC_SEND)
		return -EINVAL;
	id->ack_timeout = timeout;
	/* It is too late for a QP that is already in RTS, and the status must not say otherwise. */
	if (id->connection && id->connection->state != CM_ESTABLISHED)
		id->connection->ack_timeout = timeout;
	return 0;
}

static int set_flag(const struct ucma_call *call, unsigned int option)
{
	struct ucma_id *id = call->id;
	int value;
	int error = read_option(call, &value, sizeof(value));

	if (error)
		return error;
	if (option == RDMA_OPTION_ID_REUSEADDR) {
		if (id->state != UCMA_IDLE && (!value || id->state == UCMA_LISTENING))
			return -EINVAL;
		id->reuse_address = value;
	} else {
		if (id->state != UCMA_IDLE && id->state != UCMA_BOUND)
			return -EINVAL;
		id->family_only = value;
		id->family_only_set = true;
	}
	return 0;
}

static int set_path(const struct ucma_call *call)
{
	const struct ucma_abi_set_option *command = call->command;
	struct ibv_path_data paths[MAX_OFFERED_PATHS];
	size_t count = MIN(command->optlen / sizeof(paths[0]), G_N_ELEMENTS(paths));
	int error = read_option(call, paths, count * sizeof(paths[0]));

	for (size_t i = 0; !error && i < count; i++)
		if (paths[i].flags & IBV_PATH_FLAG_ALTERNATE)
			ucma_log(
				call->id, "alternate-ignored",
				"RDMA_OPTION_IB_PATH ignores an alternate path, as on Linux: load it into both QPs with ibv_modify_qp()");
	for (size_t i = 0; !error && i < count; i++)
		if (paths[i].flags == PRIMARY_PATH)
			return ucma_set_route(call->id, &paths[i].path);
	return error ?: -EINVAL;
}

int ucma_set_option(const struct ucma_call *call)
{
	const struct ucma_abi_set_option *command = call->command;

	if (command->level == RDMA_OPTION_IB && command->optname == RDMA_OPTION_IB_PATH)
		return set_path(call);
	if (command->level != RDMA_OPTION_ID)
		return -ENOSYS;
	switch (command->optname) {
	case RDMA_OPTION_ID_TOS:
		return read_option(call, &call->id->tos, sizeof(call->id->tos));
	case RDMA_OPTION_ID_REUSEADDR:
	case RDMA_OPTION_ID_AFONLY:
		return set_flag(call, command->optname);
	case RDMA_OPTION_ID_ACK_TIMEOUT:
		return set_ack_timeout(call);
	default:
		return -ENOSYS;
	}
}
