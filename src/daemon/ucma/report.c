#include "daemon/ucma/report.h"

#include <arpa/inet.h>

#include "daemon/adapter/objects/adapter.h"
#include "daemon/ucma/port.h"

void ucma_log(const struct ucma_id *id, const char *cause, const char *format, ...)
{
	/* No QP number, so that a storm of failed connections counts as one. */
	struct event event = { .kind = "cm",
			       .cause = cause,
			       .host = id->host->name,
			       .pid = id->file->device_file->pid,
			       .error = true };
	va_list arguments;

	if (event_absorbed(id->fabric->log, &event))
		return;
	va_start(arguments, format);
	g_autofree char *text = g_strdup_vprintf(format, arguments);
	va_end(arguments);
	event_log(id->fabric->log, &event, "%s", text);
}

static const char *state_of(const struct ucma_id *id)
{
	static const char *const words[] = {
		[UCMA_IDLE] = "not bound",
		[UCMA_BOUND] = "bound, with no address resolved",
		[UCMA_LISTENING] = "listening",
		[UCMA_SERVICE_QUERY] = "resolving a service",
		[UCMA_ADDRESS_QUERY] = "resolving an address",
		[UCMA_ADDRESS_RESOLVED] = "without a route",
		[UCMA_ROUTE_QUERY] = "resolving a route",
		[UCMA_ROUTE_RESOLVED] = "not connected",
		[UCMA_CONNECTING] = "connecting",
		[UCMA_REMOVED] = "on a device that has failed or been removed",
	};

	return id->connection ? cm_state_name(id->connection->state) : words[id->state];
}

/* Programs try addresses and ports in turn, and disconnect whatever the state, so none is an error.
 */
void ucma_log_refusal(const struct ucma_call *call, const char *name, int error)
{
	struct client *client = call->device_call->client;
	const struct ucma_id *id = call->id;
	g_autofree char *reason = NULL;

	if (id && (error == EADDRINUSE || (error == EADDRNOTAVAIL && id->port_refused)))
		reason = ucma_address_port(&id->source)
				 ? g_strdup_printf("another id on %s has port %u",
						   client->host->name,
						   ucma_address_port(&id->source))
				 : g_strdup("no port is free");
	else if (id && error == EACCES && id->port_refused)
		reason = g_strdup_printf("port %u is for root", ucma_address_port(&id->source));
	else if (error == EADDRNOTAVAIL || error == ENODEV)
		reason = g_strdup_printf("no working adapter of %s has that address",
					 client->host->name);
	else if (error == ENOMEM && !id)
		reason = g_strdup_printf("%s is at its limit of %d ids", client->host->name,
					 UCMA_MAX_IDS);
	else if (error == ENOMEM && id->port && id->port->groups.length >= UCMA_MAX_MEMBERSHIPS)
		reason = g_strdup_printf("the port is at its limit of %d memberships",
					 UCMA_MAX_MEMBERSHIPS);
	else if (id)
		reason = g_strdup_printf("the id's state is: %s", state_of(id));
	TRACE(client->host->fabric->adapters, file_refused, client, name, error,
	      reason ?: g_strerror(error), true);
}

static void log_silence(const struct ucma_id *id, const char *what)
{
	const struct port *peer =
		port_of(subnet_find_gid(id->fabric->subnet, &id->path.address.dgid));
	g_autofree char *why = peer ? ucma_why_unreachable(id->port, peer, id->path.pkey) : NULL;

	ucma_log(id, "timeout", "%s %s timed out: %s (ETIMEDOUT; the CM waits %.3g s)", what,
		 ucma_address_format(&id->destination).text,
		 why ?: "the peer's program did not answer, or the packets were lost",
		 (double)cm_patience(id->connection) / SECOND);
}

void ucma_log_event(const struct ucma_id *id, enum rdma_cm_event_type type, int status)
{
	const struct cm_id *connection = id->connection;

	/* A SIDR request that comes from no QP only asks whether the peer is alive. */
	if (!status || (id->qp_type == IBV_QPT_UD && !connection->local_qpn))
		return;

	struct ucma_address_text peer = ucma_address_format(&id->destination);

	if (type == RDMA_CM_EVENT_DISCONNECTED)
		log_silence(id, "disconnecting from");
	else if (status < 0)
		log_silence(id, connection->passive ? "accepting" : "connecting to");
	else if (type == RDMA_CM_EVENT_REJECTED)
		ucma_log(id, "rejected", "the connection %s %s was rejected with status %d: %s",
			 connection->passive ? "from" : "to", peer.text, status,
			 cm_reject_text(status));
	else
		ucma_log(id, "unreachable",
			 "the UD service at %s is unreachable with status %d: %s", peer.text,
			 status,
			 cm_reject_text(status == CM_SIDR_UNSUPPORTED ? CM_REJ_INVALID_SERVICE_ID
								      : CM_REJ_CONSUMER));
}

void ucma_on_refused(void *context, const struct cm_path *sender, const char *reason)
{
	const struct ucma_port *port = context;
	struct event event = { .kind = "cm", .cause = "bad-message", .host = port->host->name };
	char from[INET6_ADDRSTRLEN];

	if (fabric_is_roce(port->host->fabric))
		inet_ntop(AF_INET6, &sender->address.dgid, from, sizeof(from));
	else
		snprintf(from, sizeof(from), "LID %u", sender->address.dlid);
	event_log(port->host->fabric->log, &event, "refused a CM message from %s: %s", from,
		  reason);
}

static const char *qp_type_name(enum ibv_qp_type type)
{
	switch (type) {
	case IBV_QPT_RC:
		return "RC";
	case IBV_QPT_UC:
		return "UC";
	case IBV_QPT_UD:
		return "UD";
	case IBV_QPT_XRC_SEND:
	case IBV_QPT_XRC_RECV:
		return "XRC";
	default:
		return "any";
	}
}

static json_t *describe(const struct ucma_id *id)
{
	const struct cm_id *connection = id->connection;
	json_t *entry = json_pack("{s:i, s:s, s:s, s:s}", "pid", id->file->device_file->pid, "type",
				  qp_type_name(id->qp_type), "state",
				  connection ? cm_state_name(connection->state) : "LISTEN", "local",
				  ucma_address_format(&id->source).text);

	if (!connection)
		return entry;
	json_object_update_new(entry, json_pack("{s:s, s:i, s:i}", "remote",
						ucma_address_format(&id->destination).text, "qpn",
						connection->local_qpn, "remote_qpn",
						connection->remote_qpn));
	if (id->qp_type == IBV_QPT_UD || id->qp_type == IBV_QPT_UC)
		return entry;

	uint64_t failure = cm_time_to_failure(connection);

	json_object_update_new(
		entry,
		json_pack("{s:i, s:i, s:i, s:o}", "timeout", cm_qp_timeout(connection), "retry_cnt",
			  connection->retry_count, "rnr_retry", connection->rnr_retry_count,
			  "seconds_to_failure",
			  failure == CM_NEVER ? json_null() : json_real((double)failure / SECOND)));
	return entry;
}

static int compare_numbers(const void *a, const void *b)
{
	return (int)((const struct ucma_id *)a)->number - (int)((const struct ucma_id *)b)->number;
}

void ucma_host_status(struct host *host, json_t *status)
{
	g_autoptr(GList) ids =
		g_list_sort(g_hash_table_get_values(host->ucma->ids), compare_numbers);
	json_t *connections = json_array();

	for (const GList *link = ids; link; link = link->next) {
		const struct ucma_id *id = link->data;

		if (id->connection ? id->connection->state != CM_IDLE : id->state == UCMA_LISTENING)
			json_array_append_new(connections, describe(id));
	}
	json_object_set_new(status, "connections", connections);
}
