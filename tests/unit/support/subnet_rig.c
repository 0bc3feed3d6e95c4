#include "subnet_rig.h"

static void port_changed(void *context, struct subnet_port *port, unsigned int changes)
{
	((struct subnet_rig *)context)->changes |= changes;
}

static bool lose(void *context, struct subnet_port *source, const struct mad_packet *packet)
{
	struct subnet_rig *rig = context;

	return packet->source_qp && g_rand_int(rig->random) % 100 < rig->loss_percent;
}

struct subnet_rig *subnet_rig_new(struct topology *topology, enum subnet_link link, bool sm)
{
	struct subnet_rig *rig = g_new0(struct subnet_rig, 1);
	struct subnet_config config = {
		link, sm, .callbacks = { .port_changed = port_changed, .intercept_mad = lose },
		.context = rig
	};

	rig->random = g_rand_new_with_seed(1);
	rig->subnet = subnet_create(topology, &config);
	subnet_rig_run(rig, 0);
	return rig;
}

void subnet_rig_free(struct subnet_rig *rig)
{
	subnet_destroy(rig->subnet);
	g_rand_free(rig->random);
	g_free(rig);
}

void subnet_rig_run(struct subnet_rig *rig, uint64_t ms)
{
	uint64_t end = rig->now + ms * 1000000;

	while (subnet_deadline(rig->subnet) <= end) {
		rig->now = MAX(rig->now, subnet_deadline(rig->subnet));
		subnet_run(rig->subnet, rig->now);
	}
	rig->now = end;
}

struct subnet_port *subnet_rig_port(struct subnet_rig *rig, const char *node, unsigned int number)
{
	const struct topology_node *info = topology_find(subnet_topology(rig->subnet), node);

	assert_non_null(info);
	return &subnet_node(rig->subnet, info->index)->ports[number];
}

struct subnet_route subnet_rig_route(struct subnet_port *from, const struct subnet_port *to)
{
	struct address address = { .dlid = to->lid, .dgid = subnet_port_main_gid(to) };

	return subnet_route(from, &address, PKEY_DEFAULT, (struct subnet_traffic){ 1, 100 });
}

struct topology *topology_of(const char *text)
{
	struct topology_error error;
	struct topology *topology = topology_parse(text, strlen(text), &error);

	if (!topology)
		fail_msg("line %u: %s", error.line, error.cause);
	return topology;
}

static void receive(void *context, const struct mad_message *message)
{
	struct subnet_client *client = context;

	client->sender = message->peer;
	g_ptr_array_add(client->inbox, g_bytes_new(message->data, message->length));
}

static void timed_out(void *context, const struct mad_message *message)
{
	((struct subnet_client *)context)->timeouts++;
}

struct subnet_client *subnet_client_new(struct subnet_rig *rig, struct subnet_port *port,
					struct mad_agent_config config)
{
	struct subnet_client *client = g_new0(struct subnet_client, 1);

	client->rig = rig;
	client->port = port;
	client->inbox = g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref);
	config.receive = receive;
	config.timed_out = timed_out;
	config.context = client;
	assert_int_equal(mad_agent_register(port, &config, &client->agent), 0);
	return client;
}

void subnet_client_free(struct subnet_client *client)
{
	mad_agent_unregister(client->agent);
	g_ptr_array_unref(client->inbox);
	g_free(client);
}

const void *subnet_client_last(const struct subnet_client *client, size_t *length)
{
	assert_int_not_equal(client->inbox->len, 0);
	return g_bytes_get_data(client->inbox->pdata[client->inbox->len - 1], length);
}

const void *subnet_client_call(struct subnet_client *client, uint16_t lid, void *mad,
			       size_t *length)
{
	struct umad_hdr *header = mad;
	unsigned int timeouts = client->timeouts;
	unsigned int seen = client->inbox->len;
	struct mad_message message = {
		{ .qpn = !mad_class_is_smp(header->mgmt_class), .qkey = UMAD_QKEY, .lid = lid },
		mad,
		MAD_SIZE,
		.timeout_ms = 100,
	};

	header->base_version = UMAD_BASE_VERSION;
	header->tid = htobe64(++client->last_tid);
	assert_int_equal(mad_agent_send(client->agent, &message), 0);
	for (uint64_t ms = 0; client->timeouts == timeouts; ms = 100) {
		subnet_rig_run(client->rig, ms);
		for (; seen < client->inbox->len; seen++)
			if (mad_is_response(g_bytes_get_data(client->inbox->pdata[seen], NULL)))
				return g_bytes_get_data(client->inbox->pdata[seen], length);
	}
	return NULL;
}

const struct umad_smp *subnet_client_smp(struct subnet_client *client, const char *path,
					 uint16_t attribute, uint32_t modifier, const void *data)
{
	struct umad_smp smp = {
		.mgmt_class = UMAD_CLASS_SUBN_DIRECTED_ROUTE,
		.class_version = 1,
		.method = data ? UMAD_METHOD_SET : UMAD_METHOD_GET,
		.hop_cnt = strlen(path),
		.attr_id = htobe16(attribute),
		.attr_mod = htobe32(modifier),
		.dr_slid = LID_PERMISSIVE,
		.dr_dlid = LID_PERMISSIVE,
	};

	memcpy(smp.initial_path + 1, path, smp.hop_cnt);
	if (data)
		memcpy(smp.data, data, sizeof(smp.data));
	return subnet_client_call(client, LID_PERMISSIVE, &smp, NULL);
}

const struct umad_sa_packet *subnet_client_sa(struct subnet_client *client, uint8_t method,
					      uint16_t attribute, uint64_t components,
					      const void *record, size_t size, size_t *count)
{
	struct umad_sa_packet mad = {
		.mad_hdr = { .mgmt_class = UMAD_CLASS_SUBN_ADM,
			     .class_version = UMAD_SA_CLASS_VERSION,
			     .method = method,
			     .attr_id = htobe16(attribute) },
		.comp_mask = htobe64(components),
	};
	size_t length;

	if (record)
		memcpy(mad.data, record, size);

	const struct umad_sa_packet *answer =
		subnet_client_call(client, client->port->sm_lid, &mad, &length);

	if (answer && count)
		*count = (length - offsetof(struct umad_sa_packet, data)) / size;
	return answer;
}
