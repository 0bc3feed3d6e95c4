#include "daemon/ucma/service.h"

#include <infiniband/umad_sa.h>

#include "daemon/ucma/event.h"
#include "daemon/ucma/report.h"
#include "daemon/ucma/sa.h"

enum {
	TIMEOUT_MS = 2000, /* Linux's; the program gives none */
	COMPONENT_ID = 1 << 0,
	COMPONENT_NAME = 1 << 6,
};

/* A ServiceRecord, big-endian. Programs get it in the same form. */
struct service_record {
	uint64_t id;
	struct gid gid;
	uint16_t pkey;
	uint16_t reserved;
	uint32_t lease;
	uint8_t key[16];
	char name[64];
	uint8_t data[64];
};

static void fail(struct ucma_id *id, int error, const char *why)
{
	id->state = UCMA_BOUND;
	ucma_log(id, "no-address", "cannot resolve a service: %s", why);
	ucma_event_add(id, (int)UCMA_EVENT_ADDRINFO_ERROR, error);
}

/* As in Linux, the first record becomes the destination, so the route can be resolved next. */
static void succeed(struct ucma_id *id)
{
	const struct service_record *first = (const void *)id->services->data;

	id->destination = (union ucma_address){
		.ib = { .sib_family = AF_IB, .sib_pkey = first->pkey, .sib_sid = first->id }
	};
	ucma_address_set_gid(&id->destination, &first->gid);
	id->path.address.dgid = first->gid;
	id->path.pkey = be16toh(first->pkey);
	id->state = UCMA_ADDRESS_RESOLVED;
	ucma_event_add(id, (int)UCMA_EVENT_ADDRINFO_RESOLVED, 0);
}

static void query_done(struct ucma_sa_query *query, const struct ucma_sa_answer *answer)
{
	struct ucma_id *id = container_of(query, struct ucma_id, query);
	const size_t size = sizeof(struct service_record);

	if (answer->error) {
		fail(id, answer->error,
		     answer->error == -ETIMEDOUT ? "the SA does not answer" : "the SA refuses");
		return;
	}
	if (answer->stride < size || answer->length < size) {
		fail(id, -ENOENT, "the SA has no record of it");
		return;
	}
	id->services = g_byte_array_new();
	for (size_t at = 0; at + size <= answer->length; at += answer->stride)
		g_byte_array_append(id->services, (const uint8_t *)answer->records + at, size);
	succeed(id);
}

int ucma_resolve_service(const struct ucma_call *call)
{
	const struct ucma_abi_resolve_service *command = call->command;
	struct ucma_id *id = call->id;
	struct service_record record = { .id = htobe64(command->service_id) };
	struct ucma_sa_request request = {
		.method = UMAD_SA_METHOD_GET_TABLE,
		.attribute = UMAD_SA_ATTR_SERVICE_REC,
		.components = (command->flags & UCMA_SERVICE_BY_ID ? COMPONENT_ID : 0) |
			      (command->flags & UCMA_SERVICE_BY_NAME ? COMPONENT_NAME : 0),
		.record = &record,
		.size = sizeof(record),
		.timeout_ms = TIMEOUT_MS,
	};

	if (id->state != UCMA_BOUND)
		return -EINVAL;
	if (fabric_is_roce(id->fabric))
		return -EOPNOTSUPP;
	memcpy(record.name, command->name, strnlen(command->name, sizeof(record.name) - 1));
	id->state = UCMA_SERVICE_QUERY;
	id->query.done = query_done;
	ucma_sa_send(id->port, &request, &id->query);
	return 0;
}

/* The count of all the records, and as many as the program has room for. */
int ucma_respond_with_services(const struct ucma_call *call)
{
	const struct ucma_abi_query *command = call->command;
	const GByteArray *services = call->id->services;
	const size_t size = sizeof(struct service_record);

	if (!services)
		return -ENOENT;

	uint64_t head = 0; /* a 32-bit count, and padding */
	uint32_t count = services->len / size;
	size_t room = command->out > sizeof(head) ? (command->out - sizeof(head)) / size : 0;
	g_autoptr(GByteArray) response = g_byte_array_new();

	memcpy(&head, &count, sizeof(count));
	g_byte_array_append(response, (const uint8_t *)&head, sizeof(head));
	g_byte_array_append(response, services->data, MIN(count, room) * size);
	return ucma_respond(call, command->response, response->data, response->len);
}
