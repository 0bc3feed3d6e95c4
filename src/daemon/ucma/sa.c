/* Questions to the subnet administrator. */
#include <infiniband/umad_sa.h>

#include "daemon/ucma/private.h"

enum {
	SA_ATTEMPTS = 10
}; /* they share the time that the caller allows */

static void finish(struct ucma_sa_query *query, int error, uint16_t status, const void *record)
{
	if (!query)
		return;
	query->port = NULL;
	query->done(query, error, status, record);
}

static void receive(void *context, const struct mad_message *message)
{
	struct umad_sa_packet packet = { 0 };

	memcpy(&packet, message->data, MIN(message->length, sizeof(packet)));
	finish(message->request, packet.mad_hdr.status ? -EINVAL : 0,
	       be16toh(packet.mad_hdr.status), packet.data);
}

static void timed_out(void *context, const struct mad_message *message)
{
	finish(message->request, -ETIMEDOUT, 0, NULL);
}

int ucma_sa_start(struct ucma_port *port)
{
	struct mad_agent_config config = { .qpn = 1, .receive = receive, .timed_out = timed_out };

	return mad_agent_register(port->subnet, &config, &port->sa_agent);
}

void ucma_sa_send(struct ucma_port *port, const struct ucma_sa_request *request,
		  struct ucma_sa_query *query)
{
	int pkey_index = ucma_pkey_index(port, PKEY_DEFAULT);
	struct umad_sa_packet packet = { .mad_hdr = { .base_version = UMAD_BASE_VERSION,
						      .mgmt_class = UMAD_CLASS_SUBN_ADM,
						      .class_version = UMAD_SA_CLASS_VERSION,
						      .method = request->method,
						      .tid = htobe64(++port->last_tid),
						      .attr_id = htobe16(request->attribute) },
					 .comp_mask = htobe64(request->components) };
	struct mad_message message = { .peer = { .qpn = 1,
						 .qkey = UMAD_QKEY,
						 .lid = port->subnet->sm_lid,
						 .sl = port->subnet->sm_sl,
						 .pkey_index = MAX(pkey_index, 0) },
				       .data = &packet,
				       .length = sizeof(packet),
				       .timeout_ms = MAX(request->timeout_ms / SA_ATTEMPTS, 1),
				       .retries = SA_ATTEMPTS - 1,
				       .request = query };

	memcpy(packet.data, request->record, request->size);
	if (query)
		query->port = port;
	if (mad_agent_send(port->sa_agent, &message))
		finish(query, -EINVAL, 0, NULL);
}

void ucma_sa_cancel(struct ucma_sa_query *query)
{
	if (query->port)
		mad_agent_cancel(query->port->sa_agent, query);
	query->port = NULL;
}
