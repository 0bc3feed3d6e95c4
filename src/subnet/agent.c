/* Registration, and the matching of responses to requests. */
#include <errno.h>

#include "subnet/agent_private.h"

enum {
	AGENT_ID_MASK = 0xffffff, /* Linux keeps the top byte of a TID clear */
	RMPP_MIN_RETRIES = 3,
};

static unsigned int transaction_hash(const void *key)
{
	const struct transaction *transaction = key;

	return be64toh(transaction->tid) ^ (uint32_t)transaction->lid << 16;
}

static gboolean transaction_equal(const void *left, const void *right)
{
	const struct transaction *a = left;
	const struct transaction *b = right;

	return a->tid == b->tid && a->mgmt_class == b->mgmt_class && a->response == b->response &&
	       a->lid == b->lid;
}

static void send_free(void *data)
{
	struct mad_send *send = data;

	subnet_timer_stop(&send->timer);
	g_free((void *)send->message.data);
	g_free(send);
}

static bool same_class(const struct mad_agent_config *config, uint8_t mgmt_class, uint8_t version,
		       uint32_t oui)
{
	return config->mgmt_class && config->mgmt_class == mgmt_class &&
	       config->class_version == version &&
	       (!mad_class_has_oui(mgmt_class) || config->oui == oui);
}

static int check_config(const struct subnet_port *port, const struct mad_agent_config *config)
{
	if (config->qpn > 1)
		return -EINVAL;
	if (config->qpn == 0 && port->node->subnet->config.link == SUBNET_ROCE)
		return -EPROTONOSUPPORT;
	if (!config->mgmt_class)
		return 0;
	if (mad_class_is_smp(config->mgmt_class) != (config->qpn == 0) ||
	    (config->qpn == 1 && config->mgmt_class > UMAD_CLASS_VENDOR_RANGE2_END) ||
	    (config->rmpp && !mad_rmpp_header_size(config->mgmt_class)) ||
	    (mad_class_has_oui(config->mgmt_class) && !config->oui))
		return -EINVAL;
	for (const GList *link = port->private->agents; link; link = link->next) {
		const struct mad_agent_config *other = &((struct mad_agent *)link->data)->config;

		if (same_class(other, config->mgmt_class, config->class_version, config->oui) &&
		    ((other->methods[0] & config->methods[0]) ||
		     (other->methods[1] & config->methods[1])))
			return -EINVAL;
	}
	return 0;
}

int mad_agent_register(struct subnet_port *port, const struct mad_agent_config *config,
		       struct mad_agent **registered)
{
	struct subnet *subnet = port->node->subnet;
	int err = check_config(port, config);

	if (err)
		return err;

	struct mad_agent *agent = g_new0(struct mad_agent, 1);

	agent->port = port;
	agent->config = *config;
	do
		agent->id = ++subnet->last_agent_id & AGENT_ID_MASK;
	while (!agent->id || g_hash_table_contains(subnet->agents, GUINT_TO_POINTER(agent->id)));
	agent->sends = g_hash_table_new_full(transaction_hash, transaction_equal, NULL, send_free);
	agent->receptions = g_hash_table_new_full(transaction_hash, transaction_equal, NULL,
						  rmpp_reception_free);
	g_hash_table_insert(subnet->agents, GUINT_TO_POINTER(agent->id), agent);
	port->private->agents = g_list_prepend(port->private->agents, agent);
	*registered = agent;
	return 0;
}

void mad_agent_unregister(struct mad_agent *agent)
{
	struct subnet_port *port = agent->port;

	port->private->agents = g_list_remove(port->private->agents, agent);
	g_hash_table_remove(port->node->subnet->agents, GUINT_TO_POINTER(agent->id));
	g_hash_table_unref(agent->sends);
	g_hash_table_unref(agent->receptions);
	g_free(agent);
}

uint32_t mad_agent_id(const struct mad_agent *agent)
{
	return agent->id;
}

unsigned int mad_agent_outstanding(const struct mad_agent *agent)
{
	return g_hash_table_size(agent->sends);
}

void agent_transmit(struct mad_agent *agent, const struct mad_peer *peer, const void *mad)
{
	struct subnet_port *port = agent->port;
	struct mad_packet packet = {
		.address = { .sl = peer->sl },
		.pkey = agent->config.qpn ? port->pkeys[peer->pkey_index] : PKEY_DEFAULT,
		.source_qp = agent->config.qpn,
		.destination_qp = peer->qpn,
		/* A Q_Key with its top bit set stands for the QP's own. */
		.qkey = peer->qkey >> 31 ? UMAD_QKEY : peer->qkey,
	};

	if (port->node->cpu_stopped || !port->node->powered)
		return;
	if (port->node->subnet->config.link == SUBNET_INFINIBAND) {
		packet.address.slid = port->lid | (peer->path_bits & ((1 << port->lmc) - 1));
		packet.address.dlid = peer->lid;
	}
	if (peer->global) {
		packet.address.global = true;
		packet.address.traffic_class = peer->traffic_class;
		packet.address.hop_limit = peer->hop_limit;
		packet.address.flow_label = peer->flow_label;
		packet.address.sgid = port->gids[peer->gid_index];
		packet.address.v1 = subnet_port_gid_is_v1(port, peer->gid_index);
		packet.address.dgid = peer->gid;
	}
	memcpy(packet.data, mad, MAD_SIZE);
	delivery_send(port, &packet);
}

static struct transaction transaction_of(const struct umad_hdr *header, bool response,
					 uint16_t peer_lid)
{
	return (struct transaction){ header->tid, header->mgmt_class, response,
				     response ? peer_lid : 0 };
}

struct mad_send *agent_find_send(struct mad_agent *agent, const struct umad_hdr *header,
				 bool response, uint16_t peer_lid)
{
	struct transaction transaction = transaction_of(header, response, peer_lid);

	return g_hash_table_lookup(agent->sends, &transaction);
}

void agent_sent(struct mad_send *send)
{
	if (send->message.timeout_ms && !(send->segments && send->transaction.response))
		subnet_timer_start(agent_timers(send->agent), &send->timer,
				   send->message.timeout_ms);
	else
		g_hash_table_remove(send->agent->sends, &send->transaction);
}

void agent_give_up(struct mad_send *send)
{
	const struct mad_agent_config *config = &send->agent->config;

	g_hash_table_steal(send->agent->sends, &send->transaction);
	if (send->message.timeout_ms && config->timed_out)
		config->timed_out(config->context, &send->message);
	send_free(send);
}

static void send_attempt(struct mad_send *send)
{
	if (send->segments) {
		rmpp_send(send);
	} else {
		agent_transmit(send->agent, &send->message.peer, send->message.data);
		agent_sent(send);
	}
}

static void send_timer_fired(void *context)
{
	struct mad_send *send = context;

	if (send->agent->port->node->cpu_stopped)
		return;
	if (send->retries_left) {
		send->retries_left--;
		send_attempt(send);
	} else {
		agent_give_up(send);
	}
}

void mad_agent_survey_timeouts(struct mad_agent *agent, struct timeouts *timeouts)
{
	g_autoptr(GList) sends = g_hash_table_get_values(agent->sends);

	for (const GList *link = sends; link; link = link->next) {
		struct mad_send *send = link->data;
		struct subnet_timer *timer = &send->timer;
		uint64_t retries = send->retries_left * timer->delay_ms * NS_PER_MS;
		struct timeout timeout = { TIMEOUT_CERTAIN, send, timer->entry.deadline,
					   timer->entry.deadline + retries };

		if (timer_entry_is_queued(&timer->entry))
			timer_queue_bring_forward(timer->queue, &timer->entry,
						  timeouts_note(timeouts, timeout));
	}
}

void agents_resume(struct subnet_port *port)
{
	for (const GList *link = port->private->agents; link; link = link->next) {
		struct mad_agent *agent = link->data;
		GHashTableIter sends;
		struct mad_send *send;

		g_hash_table_iter_init(&sends, agent->sends);
		while (g_hash_table_iter_next(&sends, NULL, (void **)&send))
			if (!timer_entry_is_queued(&send->timer.entry))
				subnet_timer_start(agent_timers(agent), &send->timer, 0);
	}
}

/* The first hop of a directed route is checked before the SMP leaves, as Linux does. */
static bool path_is_valid(const struct subnet_port *port, const struct umad_smp *smp)
{
	if (smp->hop_cnt >= UMAD_SMP_MAX_HOPS)
		return false;
	if ((be16toh(smp->status) & UMAD_SMP_DIRECTION) || be16toh(smp->dr_slid) != LID_PERMISSIVE)
		return true;
	return smp->hop_ptr == 0 && (smp->hop_cnt == 0 || node_is_switch(port->node) ||
				     smp->initial_path[1] == port->number);
}

/* `data` is the message's, padded to a whole MAD. */
static bool message_is_valid(const struct mad_agent *agent, const struct mad_message *message,
			     const void *data)
{
	const struct umad_hdr *header = data;
	const struct subnet_port *port = agent->port;
	const struct mad_peer *peer = &message->peer;

	if (peer->pkey_index >= SUBNET_PKEYS ||
	    (peer->global && peer->gid_index >= port->gid_count) ||
	    (!peer->global && port->node->subnet->config.link == SUBNET_ROCE))
		return false;
	if (header->mgmt_class == UMAD_CLASS_SUBN_DIRECTED_ROUTE && !path_is_valid(port, data))
		return false;
	return message->length <= MAD_SIZE || (agent->config.rmpp && mad_rmpp_is_active(data));
}

static int start_send(struct mad_agent *agent, const struct mad_message *message, void *data)
{
	struct umad_hdr *header = data;
	bool response = mad_is_response(header);
	bool rmpp = mad_rmpp_is_active(data);

	/* RMPP's ACKs find their way back by TID, as responses do. */
	if ((message->timeout_ms || rmpp) && !response)
		header->tid = htobe64((uint64_t)agent->id << 32 | (uint32_t)be64toh(header->tid));

	bool outstanding = agent_find_send(agent, header, response, message->peer.lid);

	/* An agent that does its own RMPP sends many segments under one TID. */
	if (rmpp ? !agent->config.rmpp && (outstanding || !message->timeout_ms)
		 : !message->timeout_ms) {
		agent_transmit(agent, &message->peer, data);
		return 0;
	}
	if (outstanding)
		return -EINVAL;

	struct mad_send *send = g_new0(struct mad_send, 1);

	send->transaction = transaction_of(header, response, message->peer.lid);
	send->agent = agent;
	send->message = *message;
	send->message.data = g_memdup2(data, MAX(message->length, MAD_SIZE));
	send->retries_left = message->retries;
	send->timer = (struct subnet_timer){ send_timer_fired, send };
	if (rmpp && agent->config.rmpp) {
		size_t headers = mad_rmpp_header_size(header->mgmt_class);

		send->message.length = MAX(message->length, headers);
		send->segments = MAX(1, (send->message.length - headers + MAD_SIZE - headers - 1) /
						(MAD_SIZE - headers));
		send->window_end = 1;
		if (response)
			send->retries_left = send->message.retries =
				MAX(message->retries, RMPP_MIN_RETRIES);
	}
	g_hash_table_insert(agent->sends, &send->transaction, send);
	send_attempt(send);
	return 0;
}

int mad_agent_send(struct mad_agent *agent, const struct mad_message *message)
{
	if (message->length < sizeof(struct umad_hdr) || message->length > MAD_MAX_MESSAGE)
		return -EINVAL;

	g_autofree void *data = g_malloc0(MAX(message->length, MAD_SIZE));

	memcpy(data, message->data, message->length);
	if (!message_is_valid(agent, message, data))
		return -EINVAL;
	return start_send(agent, message, data);
}

static gboolean carries_request(void *key, void *send, void *request)
{
	return ((struct mad_send *)send)->message.request == request;
}

void mad_agent_cancel(struct mad_agent *agent, const void *request)
{
	g_hash_table_foreach_remove(agent->sends, carries_request, (void *)request);
}

void agent_deliver(struct mad_agent *agent, struct mad_message *message)
{
	if (mad_is_response(message->data)) {
		struct mad_send *send = agent_find_send(agent, message->data, false, 0);

		if (send && send->message.timeout_ms) {
			message->request = send->message.request;
			g_hash_table_remove(agent->sends, &send->transaction);
		} else if (agent->config.rmpp || !mad_rmpp_is_active(message->data)) {
			return;
		}
	}
	agent->config.receive(agent->config.context, message);
}

static struct mad_agent *find_agent(struct subnet_port *port, const struct mad_packet *packet)
{
	const struct umad_vendor_packet *mad = (const struct umad_vendor_packet *)packet->data;
	const struct umad_hdr *header = &mad->mad_hdr;
	uint32_t oui = mad->oui[0] << 16 | mad->oui[1] << 8 | mad->oui[2];

	if (mad_is_response(header)) {
		struct mad_agent *agent = g_hash_table_lookup(
			port->node->subnet->agents, GUINT_TO_POINTER(be64toh(header->tid) >> 32));

		return agent && agent->port == port ? agent : NULL;
	}
	for (const GList *link = port->private->agents; link; link = link->next) {
		struct mad_agent *agent = link->data;

		if (same_class(&agent->config, header->mgmt_class, header->class_version, oui) &&
		    (agent->config.methods[header->method / 64] >> header->method % 64 & 1))
			return agent;
	}
	return NULL;
}

static struct mad_peer sender_of(const struct subnet_port *port, const struct mad_packet *packet)
{
	const struct address *address = &packet->address;
	struct mad_peer peer = {
		.qpn = packet->source_qp,
		.qkey = packet->qkey,
		.lid = address->slid,
		.sl = address->sl,
		.path_bits = address->dlid & ((1 << port->lmc) - 1),
		.pkey_index = MAX(subnet_port_match_pkey(port, packet->pkey), 0),
	};

	if (!address->global)
		return peer;
	peer.global = true;
	peer.hop_limit = address->hop_limit;
	peer.traffic_class = address->traffic_class;
	peer.flow_label = address->flow_label;
	peer.gid = address->sgid;
	peer.gid_index = MAX(subnet_port_find_gid(port, &address->dgid), 0);
	return peer;
}

bool agents_receive(struct subnet_port *port, const struct mad_packet *packet)
{
	const struct umad_rmpp_packet *mad = (const struct umad_rmpp_packet *)packet->data;
	struct mad_agent *agent = find_agent(port, packet);

	if (!agent)
		return false;

	struct mad_message message = { sender_of(port, packet), mad, MAD_SIZE };

	if (agent->config.rmpp && mad_rmpp_is_active(mad))
		rmpp_receive(agent, &message.peer, mad);
	else
		agent_deliver(agent, &message);
	return true;
}
