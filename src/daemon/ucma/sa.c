#include "daemon/ucma/sa.h"

#include <infiniband/umad_sa.h>

#include "daemon/ucma/port.h"

enum {
	SA_ATTEMPTS = 10
}; /* they share the time that the caller allows */

static void finish(struct ucma_sa_query *query, const struct ucma_sa_answer *answer)
{
	if (!query)
		return;
	query->port = NULL;
	query->done(query, answer);
}

static void receive(void *context, const struct mad_message *message)
{
	const size_t headers = offsetof(struct umad_sa_packet, data);
	/* A reassembled answer may be shorter than a MAD, or much longer. */
	g_autofree struct umad_sa_packet *packet = g_malloc0(MAX(message->length, sizeof(*packet)));

	memcpy(packet, message->data, message->length);

	struct ucma_sa_answer answer = { .error = packet->mad_hdr.status ? -EINVAL : 0,
					 .status = be16toh(packet->mad_hdr.status),
					 .records = (const uint8_t *)packet + headers,
					 .length = MAX(message->length, headers) - headers,
					 .stride = (size_t)be16toh(packet->attr_offset) * 8 };

	finish(message->request, &answer);
}

static void timed_out(void *context, const struct mad_message *message)
{
	finish(message->request, &(struct ucma_sa_answer){ .error = -ETIMEDOUT });
}

int ucma_sa_start(struct ucma_port *port)
{
	struct mad_agent_config config = { .qpn = 1,
					   .mgmt_class = UMAD_CLASS_SUBN_ADM,
					   .class_version = UMAD_SA_CLASS_VERSION,
					   .rmpp = true,
					   .receive = receive,
					   .timed_out = timed_out };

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
		finish(query, &(struct ucma_sa_answer){ .error = -EINVAL });
}

void ucma_sa_cancel(struct ucma_sa_query *query)
{
	if (query->port)
		mad_agent_cancel(query->port->sa_agent, query);
	query->port = NULL;
}
