/* /dev/infiniband/umadN: MAD agents for programs, with version 5 of Linux's ABI. */
#include <errno.h>

#include "daemon/adapter/objects/adapter.h"
#include "daemon/umad/abi.h"
#include "daemon/umad/drivers.h"
#include "proto/mad.h"
#include "subnet/agent.h"

enum {
	MAX_AGENTS = 32,
	MAX_OUTSTANDING = 1 << 16,   /* messages of one agent */
	MAX_QUEUED_BYTES = 64 << 20, /* of unread records */
	SHORTEST_MAD = offsetof(struct umad_rmpp_packet, data),
};

struct agent_slot {
	struct umad_file *umad;
	struct mad_agent *agent; /* NULL if the slot is free */
};

struct umad_file {
	struct device_file *file;
	size_t header_size;
	bool used; /* an agent has been registered, which fixes the size of the header */
	struct agent_slot slots[MAX_AGENTS];
	GQueue records; /* GByteArray: each as read() returns it */
	size_t queued_bytes;
};

static struct ib_user_mad_hdr header_of(const struct agent_slot *slot, const struct mad_peer *peer)
{
	struct ib_user_mad_hdr header = {
		.id = slot - slot->umad->slots,
		.qpn = htobe32(peer->qpn),
		.lid = htobe16(peer->lid),
		.sl = peer->sl,
		.path_bits = peer->path_bits,
		.grh_present = peer->global,
		.gid_index = peer->gid_index,
		.hop_limit = peer->hop_limit,
		.traffic_class = peer->traffic_class,
		.flow_label = htobe32(peer->flow_label),
		.pkey_index = peer->pkey_index,
	};

	memcpy(header.gid, &peer->gid, sizeof(header.gid));
	return header;
}

static struct mad_peer peer_of(const struct ib_user_mad_hdr *header)
{
	struct mad_peer peer = {
		.qpn = be32toh(header->qpn),
		.qkey = be32toh(header->qkey),
		.lid = be16toh(header->lid),
		.sl = header->sl & 0xf,
		.path_bits = header->path_bits,
		.pkey_index = header->pkey_index,
		.global = header->grh_present,
		.gid_index = header->gid_index,
		.hop_limit = header->hop_limit,
		.traffic_class = header->traffic_class,
		.flow_label = be32toh(header->flow_label) & 0xfffff,
	};

	memcpy(&peer.gid, header->gid, sizeof(peer.gid));
	return peer;
}

static void queue_record(struct umad_file *umad, struct ib_user_mad_hdr *header, const void *mad,
			 size_t length)
{
	GByteArray *record = g_byte_array_sized_new(umad->header_size + length);

	header->length = umad->header_size + length;
	g_byte_array_append(record, (const uint8_t *)header, umad->header_size);
	g_byte_array_append(record, mad, length);
	g_queue_push_tail(&umad->records, record);
	umad->queued_bytes += record->len;
	device_file_wake(umad->file);
}

static void receive(void *context, const struct mad_message *message)
{
	struct agent_slot *slot = context;
	struct umad_file *umad = slot->umad;
	struct ib_user_mad_hdr header = header_of(slot, &message->peer);

	/* Responses always get in: write() stops a program that does not read them. */
	if (umad->queued_bytes > MAX_QUEUED_BYTES && !message->request) {
		event_log(umad->file->host->fabric->log,
			  &(struct event){ .kind = "drop",
					   .cause = "umad-full",
					   .host = umad->file->host->name,
					   .pid = umad->file->pid },
			  "a MAD was dropped: %d MiB wait unread on the umad device",
			  MAX_QUEUED_BYTES >> 20);
		return;
	}
	queue_record(umad, &header, message->data, message->length);
}

static void timed_out(void *context, const struct mad_message *message)
{
	struct agent_slot *slot = context;
	struct ib_user_mad_hdr header = header_of(slot, &message->peer);

	header.status = ETIMEDOUT;
	header.timeout_ms = message->timeout_ms;
	header.retries = message->retries;
	header.qkey = htobe32(message->peer.qkey);
	queue_record(slot->umad, &header, message->data, sizeof(struct umad_hdr));
}

static int file_open(struct device_call *call)
{
	struct umad_file *umad = g_new0(struct umad_file, 1);

	umad->file = call->file;
	umad->header_size = sizeof(struct ib_user_mad_hdr_old);
	for (size_t i = 0; i < MAX_AGENTS; i++)
		umad->slots[i].umad = umad;
	call->file->state = umad;
	return 0;
}

static void file_close(struct device_file *file)
{
	struct umad_file *umad = file->state;

	for (size_t i = 0; i < MAX_AGENTS; i++)
		g_clear_pointer(&umad->slots[i].agent, mad_agent_unregister);
	g_queue_clear_full(&umad->records, (GDestroyNotify)g_byte_array_unref);
	g_free(umad);
}

static int file_read(struct device_call *call, uint64_t buffer, size_t length)
{
	struct umad_file *umad = call->file->state;
	GByteArray *record = g_queue_peek_head(&umad->records);

	if (length < umad->header_size)
		return -EINVAL;
	if (!record)
		return DEVICE_WAIT;

	size_t size = record->len;
	size_t first_segment = MIN(size, umad->header_size + MAD_SIZE);

	if (length < first_segment)
		return -EINVAL;

	/* With ENOSPC the caller learns the size that it needs from the header. */
	int err = client_write_memory(call->client, buffer, record->data,
				      length < size ? first_segment : size);

	if (err || length < size)
		return err ?: -ENOSPC;
	g_byte_array_unref(g_queue_pop_head(&umad->records));
	umad->queued_bytes -= size;
	device_file_set_ready(call->file, umad->records.length);
	return size;
}

/* `name` is libibumad's for the call. */
static int refuse_at_limit(const struct device_call *call, const char *name, const char *holder,
			   int limit, const char *things)
{
	g_autofree char *reason =
		g_strdup_printf("the %s is at its limit of %d %s", holder, limit, things);

	TRACE(call->file->host->fabric->adapters, file_refused, call->client, name, ENOMEM, reason,
	      true);
	return -ENOMEM;
}

static int file_write(struct device_call *call, const void *data, size_t length)
{
	struct umad_file *umad = call->file->state;
	struct ib_user_mad_hdr header = { 0 };

	if (length < umad->header_size + SHORTEST_MAD)
		return -EINVAL;
	memcpy(&header, data, umad->header_size);
	if (header.id >= MAX_AGENTS)
		return -EINVAL;

	struct mad_agent *agent = umad->slots[header.id].agent;

	if (!agent)
		return -EIO;
	if (mad_agent_outstanding(agent) >= MAX_OUTSTANDING)
		return refuse_at_limit(call, "umad_send", "agent", MAX_OUTSTANDING,
				       "unanswered MADs");
	if (umad->queued_bytes > 2 * MAX_QUEUED_BYTES)
		return refuse_at_limit(call, "umad_send", "umad file", 2 * MAX_QUEUED_BYTES >> 20,
				       "MiB of unread MADs");

	g_autofree struct umad_hdr *mad =
		g_memdup2((const uint8_t *)data + umad->header_size, length - umad->header_size);
	struct mad_message message = {
		peer_of(&header), mad, length - umad->header_size, header.timeout_ms,
		header.retries,	  umad
	};

	if (!mad_is_response(mad))
		mad->tid =
			htobe64((uint64_t)mad_agent_id(agent) << 32 | (uint32_t)be64toh(mad->tid));
	return mad_agent_send(agent, &message) ?: (int)length;
}

/* Both forms of the request begin with the id that is written back. */
static int add_agent(struct device_call *call, struct mad_agent_config *config, uint64_t argument)
{
	struct umad_file *umad = call->file->state;
	uint32_t id = 0;

	while (id < MAX_AGENTS && umad->slots[id].agent)
		id++;
	if (id == MAX_AGENTS)
		return refuse_at_limit(call, "umad_register", "umad file", MAX_AGENTS, "agents");
	config->receive = receive;
	config->timed_out = timed_out;
	config->context = &umad->slots[id];

	int err = mad_agent_register(call->file->port->subnet, config, &umad->slots[id].agent)
			  ?: client_write_memory(call->client, argument, &id, sizeof(id));

	if (err)
		g_clear_pointer(&umad->slots[id].agent, mad_agent_unregister);
	umad->used |= !err;
	return err;
}

static int register_agent(struct device_call *call, uint64_t argument)
{
	struct ib_user_mad_reg_req request;

	if (client_read_memory(call->client, argument, &request, sizeof(request)))
		return -EFAULT;
	if (request.rmpp_version > UMAD_RMPP_VERSION)
		return -EINVAL;

	struct mad_agent_config config = {
		.qpn = request.qpn,
		.mgmt_class = request.mgmt_class,
		.class_version = request.mgmt_class_version,
		.oui = request.oui[0] << 16 | request.oui[1] << 8 | request.oui[2],
		.rmpp = request.rmpp_version,
	};

	memcpy(config.methods, request.method_mask, sizeof(config.methods));
	return add_agent(call, &config, argument);
}

static int register_agent2(struct device_call *call, uint64_t argument)
{
	struct umad_file *umad = call->file->state;
	struct ib_user_mad_reg_req2 request;
	bool first = !umad->used;

	if (client_read_memory(call->client, argument, &request, sizeof(request)))
		return -EFAULT;
	if (request.flags & ~IB_USER_MAD_REG_FLAGS_CAP) {
		request.flags = IB_USER_MAD_REG_FLAGS_CAP;
		return client_write_memory(call->client, argument, &request, sizeof(request))
			       ?: -EINVAL;
	}
	if (request.qpn > 1 || request.oui >> 24 || request.rmpp_version > UMAD_RMPP_VERSION)
		return -EINVAL;

	struct mad_agent_config config = {
		.qpn = request.qpn,
		.mgmt_class = request.mgmt_class,
		.class_version = request.mgmt_class_version,
		.oui = request.oui,
		.methods = { request.method_mask[0], request.method_mask[1] },
		.rmpp = request.rmpp_version && !(request.flags & IB_USER_MAD_USER_RMPP),
	};
	int err = add_agent(call, &config, argument);

	if (!err && first)
		umad->header_size = sizeof(struct ib_user_mad_hdr);
	return err;
}

static int unregister_agent(struct device_call *call, uint64_t argument)
{
	struct umad_file *umad = call->file->state;
	uint32_t id;

	if (client_read_memory(call->client, argument, &id, sizeof(id)))
		return -EFAULT;
	if (id >= MAX_AGENTS || !umad->slots[id].agent)
		return -EINVAL;
	g_clear_pointer(&umad->slots[id].agent, mad_agent_unregister);
	return 0;
}

static int file_ioctl(struct device_call *call, unsigned int command, uint64_t argument)
{
	struct umad_file *umad = call->file->state;

	switch (command) {
	case IB_USER_MAD_REGISTER_AGENT:
		return register_agent(call, argument);
	case IB_USER_MAD_REGISTER_AGENT2:
		return register_agent2(call, argument);
	case IB_USER_MAD_UNREGISTER_AGENT:
		return unregister_agent(call, argument);
	case IB_USER_MAD_ENABLE_PKEY:
		if (umad->used)
			return -EINVAL;
		umad->header_size = sizeof(struct ib_user_mad_hdr);
		return 0;
	default:
		return -ENOTTY;
	}
}

const struct device_driver umad_driver = {
	.name = "umad",
	.per_port = true,
	.major = 231,
	.minor = 0,
	.abi_version = 5,
	.open = file_open,
	.close = file_close,
	.read = file_read,
	.write = file_write,
	.ioctl = file_ioctl,
};
