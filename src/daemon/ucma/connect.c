#include "daemon/ucma/connect.h"

#include "daemon/ucma/bind.h"
#include "daemon/ucma/disconnect.h"
#include "daemon/ucma/event.h"
#include "daemon/ucma/host.h"
#include "daemon/ucma/id.h"
#include "daemon/ucma/port.h"
#include "daemon/ucma/report.h"

/* What the private data of a request begins with, unless the addresses are AF_IB. */
struct ip_header {
	uint8_t version;
	uint8_t ip_version; /* in the upper four bits */
	uint8_t source_port[2];
	struct gid source, destination; /* IPv4 is in the last four bytes, after zeros */
};

static size_t header_size(const struct ucma_id *id)
{
	return id->source.any.sa_family == AF_IB ? 0 : sizeof(struct ip_header);
}

static struct ip_header make_header(const struct ucma_id *id)
{
	bool ipv4 = id->source.any.sa_family == AF_INET;
	struct ip_header header = { .ip_version = (ipv4 ? 4 : 6) << 4,
				    .source = ucma_address_gid(&id->source),
				    .destination = ucma_address_gid(&id->destination) };

	memcpy(header.source_port, &id->source.in.sin_port, sizeof(header.source_port));
	if (ipv4) {
		memset(&header.source, 0, sizeof(struct gid) - sizeof(struct in_addr));
		memset(&header.destination, 0, sizeof(struct gid) - sizeof(struct in_addr));
	}
	return header;
}

static struct cm_offer read_offer(const struct ucma_abi_conn_param *param,
				  const struct ucma_abi_ece *ece)
{
	return (struct cm_offer){ .qpn = param->qp_num,
				  .responder_resources = param->responder_resources,
				  .initiator_depth = param->initiator_depth,
				  .retry_count = param->retry_count,
				  .rnr_retry_count = param->rnr_retry_count,
				  .flow_control = param->flow_control,
				  .srq = param->srq,
				  .ece = { ece->vendor_id, ece->attr_mod },
				  .private_data = param->private_data,
				  .private_data_length = param->private_data_len };
}

static void adopt_connection(struct ucma_id *id, struct cm_id *connection)
{
	connection->context = id;
	connection->ack_timeout = id->ack_timeout;
	id->connection = connection;
	id->state = UCMA_CONNECTING;
}

int ucma_connect(const struct ucma_call *call)
{
	const struct ucma_abi_connect *command = call->command;
	struct ucma_id *id = call->id;
	struct cm_offer offer = read_offer(&command->conn_param, &command->ece);
	struct ip_header header = make_header(id);
	uint8_t data[sizeof(header) + RDMA_MAX_PRIVATE_DATA];

	if (!command->conn_param.valid || id->state != UCMA_ROUTE_RESOLVED ||
	    ucma_pkey_index(id->port, id->path.pkey) < 0)
		return -EINVAL;
	memcpy(data, &header, sizeof(header));
	memcpy(data + header_size(id), offer.private_data, offer.private_data_length);
	offer.private_data = data;
	offer.private_data_length += header_size(id);

	struct cm_id *connection = cm_id_create(id->port->cm, id->qp_type);
	int error = cm_connect(connection, &id->path, ucma_service_id(id, &id->destination), &offer,
			       clock_now(id->fabric->loop));

	if (error) {
		cm_id_destroy(connection);
		return error;
	}
	adopt_connection(id, connection);
	ucma_port_schedule(id->port);
	return 0;
}

/* Without parameters it is the active side that accepts the REP. As in Linux, a failure rejects. */
int ucma_accept(const struct ucma_call *call)
{
	const struct ucma_abi_accept *command = call->command;
	struct ucma_id *id = call->id;
	struct cm_offer offer = read_offer(&command->conn_param, &command->ece);
	int error;

	if (!id->connection)
		return -EINVAL;
	if (id->qp_type == IBV_QPT_UD)
		offer.qkey = ucma_qkey(id);
	if (command->conn_param.valid)
		error = cm_accept(id->connection, &offer, clock_now(id->fabric->loop));
	else
		error = cm_establish(id->connection);

	if (error)
		cm_reject(id->connection, CM_REJ_CONSUMER, NULL, 0, clock_now(id->fabric->loop));
	else if (command->conn_param.valid)
		id->uid = command->uid;
	ucma_port_schedule(id->port);
	return error;
}

int ucma_reject(const struct ucma_call *call)
{
	const struct ucma_abi_reject *command = call->command;
	struct ucma_id *id = call->id;
	enum cm_reject_reason reason = command->reason ?: CM_REJ_CONSUMER;

	if (!id->connection || (reason != CM_REJ_CONSUMER && reason != CM_REJ_VENDOR_OPTION))
		return -EINVAL;

	int error = cm_reject(id->connection, reason, command->private_data,
			      command->private_data_len, clock_now(id->fabric->loop));

	ucma_port_schedule(id->port);
	return error;
}

int ucma_disconnect(const struct ucma_call *call)
{
	struct ucma_id *id = call->id;

	if (!id->connection)
		return -EINVAL;
	cm_disconnect(id->connection, clock_now(id->fabric->loop));
	ucma_port_schedule(id->port);
	return 0;
}

int ucma_notify(const struct ucma_call *call)
{
	const struct ucma_abi_notify *command = call->command;

	if (!call->id->connection)
		return -EINVAL;
	if (command->event == IBV_EVENT_PATH_MIG)
		return cm_migrate(call->id->connection);
	return command->event == IBV_EVENT_COMM_EST ? cm_notify(call->id->connection) : -EINVAL;
}

/* Shows what the peer's message says, from this side: its READ depths change places. */
static void describe_message(const struct ucma_id *id, const struct cm_message *message,
			     size_t skip, struct ucma_abi_event_resp *event)
{
	size_t length = cm_private_data_size(message->attribute) - skip;
	struct ucma_abi_conn_param *conn = &event->param.conn;
	struct ucma_abi_ud_param *ud = &event->param.ud;

	event->ece = (struct ucma_abi_ece){ message->ece.vendor_id, message->ece.options };
	if (id->qp_type == IBV_QPT_UD) {
		memcpy(ud->private_data, message->private_data + skip, length);
		ud->private_data_len = length;
		if (event->event != RDMA_CM_EVENT_ESTABLISHED)
			return;
		ud->qp_num = message->qpn;
		ud->qkey = message->qkey;
		ucma_describe_path(id->port, &id->path, &ud->ah_attr);
		return;
	}
	memcpy(conn->private_data, message->private_data + skip, length);
	conn->private_data_len = length;
	if (event->event == RDMA_CM_EVENT_REJECTED)
		return;
	conn->qp_num = id->connection->remote_qpn;
	conn->srq = message->srq;
	conn->responder_resources = message->initiator_depth;
	conn->initiator_depth = message->responder_resources;
	conn->flow_control = message->flow_control;
	conn->retry_count = message->retry_count;
	conn->rnr_retry_count = message->rnr_retry_count;
}

void ucma_on_event(void *context, struct cm_id *connection, enum rdma_cm_event_type type,
		   int status, const struct cm_message *message)
{
	struct ucma_id *id = connection->context;

	ucma_log_event(id, type, status);
	if (type == RDMA_CM_EVENT_ESTABLISHED && id->qp_type == IBV_QPT_UD) {
		if (!id->qkey)
			id->qkey = message->qkey;
		if (!message->qkey || message->qkey != id->qkey) {
			ucma_log(id, "bad-qkey", "%s answered with Q_Key 0x%x, not 0x%x",
				 ucma_address_format(&id->destination).text, message->qkey,
				 id->qkey);
			type = RDMA_CM_EVENT_ADDR_ERROR;
			status = -EINVAL;
		}
	}
	/* Before rdma_accept() nobody could take the event; that call will fail instead. */
	if (!id->uid)
		return;
	if (type == RDMA_CM_EVENT_DISCONNECTED && connection->state == CM_DREQ_RCVD) {
		ucma_peer_disconnected(id);
		return;
	}

	struct ucma_event *event = ucma_event_add(id, type, status);

	if (message)
		describe_message(id, message, 0, &event->response);
}

/* The two ends of a request, as a listener of this family understands them. */
static bool read_addresses(const struct cm_id *connection, const struct cm_message *message,
			   sa_family_t family, union ucma_address *local,
			   union ucma_address *remote)
{
	struct ip_header header;

	memcpy(&header, message->private_data, sizeof(header));
	if (family == AF_IB) {
		header.source = connection->path.address.dgid;
		header.destination = connection->path.address.sgid;
	} else if (header.version || (header.ip_version >> 4 != 4 && header.ip_version >> 4 != 6)) {
		return false;
	} else {
		family = header.ip_version >> 4 == 4 ? AF_INET : AF_INET6;
	}

	memset(local, 0, sizeof(*local));
	local->any.sa_family = family;
	if (family == AF_IB)
		local->ib.sib_pkey = htobe16(connection->path.pkey);
	*remote = *local;
	ucma_address_set_gid(local, &header.destination);
	ucma_address_set_gid(remote, &header.source);
	if (family == AF_IB) {
		local->ib.sib_sid = htobe64(connection->service_id);
		local->ib.sib_sid_mask = UINT64_MAX;
	} else {
		ucma_address_set_port(local, connection->service_id);
		memcpy(&remote->in.sin_port, header.source_port, sizeof(header.source_port));
	}
	return true;
}

static bool listens_for(const struct ucma_id *listener, const struct ucma_port *port,
			const struct cm_id *connection, const union ucma_address *local)
{
	const struct fabric *fabric = listener->fabric;
	const struct address *path = &connection->path.address;
	bool from_here = fabric_is_roce(fabric)
				 ? subnet_port_find_gid(port->subnet, &path->dgid) >= 0
				 : path->dlid == path->slid;
	bool on_loopback = ucma_address_is_loopback(fabric, &listener->source);

	if ((listener->qp_type && listener->qp_type != connection->qp_type) ||
	    (listener->port && listener->port != port && !on_loopback))
		return false;
	if (local->any.sa_family == AF_IB)
		return true;
	if (listener->family_only && listener->source.any.sa_family != local->any.sa_family)
		return false;
	/* A server on 127.0.0.1 has not asked to be reached from other machines. */
	if (on_loopback && fabric->options.wire)
		return from_here;
	if (ucma_address_is_any(fabric, local))
		return from_here;
	if (ucma_address_is_any(fabric, &listener->source))
		return ucma_address_owner(fabric, local) == port_of(port->subnet);
	return ucma_address_equal(&listener->source, local);
}

static int queue_request(struct ucma_id *listener, struct ucma_port *port, struct cm_id *connection,
			 const struct cm_message *message)
{
	struct ucma_id *id = NULL;

	if (listener->backlog)
		id = ucma_id_create(listener->file, listener->port_space, connection->qp_type);
	if (!id) {
		ucma_log(listener, "backlog-full",
			 "a request for %s got no answer, since %s; the peer will try again",
			 ucma_address_format(&listener->source).text,
			 listener->backlog ? "the host has too many ids"
					   : "the listener's backlog is full");
		return CM_REQUEST_IGNORED;
	}
	listener->backlog--;
	read_addresses(connection, message, listener->source.any.sa_family, &id->source,
		       &id->destination);
	id->unannounced = true;
	id->tos = listener->tos;
	id->port = port;
	id->path = connection->path;
	id->has_route = connection->qp_type != IBV_QPT_UD;
	adopt_connection(id, connection);

	struct ucma_event *event = ucma_event_add(listener, RDMA_CM_EVENT_CONNECT_REQUEST, 0);

	event->request = id;
	event->response.id = id->number;
	describe_message(id, message, header_size(id), &event->response);
	return CM_REQUEST_TAKEN;
}

int ucma_on_request(void *context, struct cm_id *connection, const struct cm_message *message)
{
	struct ucma_port *port = context;
	const GQueue *bound = ucma_bound_to(port->host, connection->service_id);
	const struct ucma_id *other = NULL;

	if (subnet_port_find_gid(port->subnet, &connection->path.address.sgid) < 0 ||
	    ucma_pkey_index(port, connection->path.pkey) < 0) {
		ucma_on_refused(port, &connection->path, "its GID or P_Key is not this port's");
		return CM_REJ_INVALID_GID;
	}
	for (const GList *link = bound ? bound->head : NULL; link; link = link->next) {
		struct ucma_id *listener = link->data;
		union ucma_address local, remote;

		if (listener->state != UCMA_LISTENING)
			continue;
		if (read_addresses(connection, message, listener->source.any.sa_family, &local,
				   &remote) &&
		    listens_for(listener, port, connection, &local))
			return queue_request(listener, port, connection, message);
		other = listener;
	}
	if (!other)
		return CM_REJ_INVALID_SERVICE_ID;
	ucma_log(other, "wrong-listener",
		 "the listener on %s was passed over by a request for another address or QP type",
		 ucma_address_format(&other->source).text);
	return CM_REJ_CONSUMER;
}
