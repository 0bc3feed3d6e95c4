/* The reliable multi-packet protocol: a message in segments, under a window. */
#include "subnet/agent_private.h"

enum {
	WINDOW = 64,
	ACK_TIMEOUT_MS = 500,
	RECEPTION_TIMEOUT_MS = 40000,
	LINGER_MS = 10000, /* a whole message is remembered so long, to repeat a lost last ACK */
	MAX_RECEPTIONS = 4096,
};

enum rmpp_status {
	STATUS_NO_RESOURCES = 1,
	STATUS_BAD_LENGTH = 119,
	STATUS_BAD_SEGMENT = 120,
	STATUS_BAD_TYPE = 121,
	STATUS_WINDOW_TOO_SMALL = 122,
	STATUS_SEGMENT_TOO_BIG = 123,
	STATUS_BAD_VERSION = 125,
};

struct reception {
	struct transaction transaction;
	struct mad_agent *agent;
	GByteArray *message; /* NULL once delivered */
	uint32_t received;
	uint32_t window_end;
	struct subnet_timer timer;
};

static void send_segment(struct mad_send *send, uint32_t number)
{
	const uint8_t *data = send->message.data;
	size_t headers = mad_rmpp_header_size(send->transaction.mgmt_class);
	size_t room = MAD_SIZE - headers;
	size_t offset = headers + (number - 1) * room;
	size_t padding = headers + send->segments * room - send->message.length;
	struct umad_rmpp_packet mad = { 0 };

	memcpy(&mad, data, headers);
	memcpy((uint8_t *)&mad + headers, data + offset, MIN(room, send->message.length - offset));
	mad.rmpp_hdr = (struct umad_rmpp_hdr){
		.rmpp_version = UMAD_RMPP_VERSION,
		.rmpp_type = RMPP_DATA,
		.rmpp_rtime_flags = RMPP_NO_RESPONSE_TIME | UMAD_RMPP_FLAG_ACTIVE,
		.seg_num = htobe32(number),
	};
	if (number == 1) {
		mad.rmpp_hdr.rmpp_rtime_flags |= RMPP_FIRST;
		mad.rmpp_hdr.paylen_newwin = htobe32(send->segments * UMAD_LEN_RMPP_DATA - padding);
	}
	if (number == send->segments) {
		mad.rmpp_hdr.rmpp_rtime_flags |= RMPP_LAST;
		mad.rmpp_hdr.paylen_newwin = htobe32(UMAD_LEN_RMPP_DATA - padding);
	}
	agent_transmit(send->agent, &send->message.peer, &mad);
}

static void fill_window(struct mad_send *send)
{
	uint32_t timeout = MIN(send->message.timeout_ms ?: ACK_TIMEOUT_MS, ACK_TIMEOUT_MS);

	while (send->sent < MIN(send->window_end, send->segments))
		send_segment(send, ++send->sent);
	subnet_timer_start(agent_timers(send->agent), &send->timer, timeout);
}

void rmpp_send(struct mad_send *send)
{
	if (send->acknowledged == send->segments) {
		send->acknowledged = 0;
		send->window_end = 1;
	}
	send->sent = send->acknowledged;
	fill_window(send);
}

/* An ACK, STOP or ABORT has the headers of the packet that it answers, the other way round. */
static void answer(struct mad_agent *agent, const struct mad_peer *peer,
		   const struct umad_rmpp_packet *cause, struct umad_rmpp_hdr header)
{
	struct umad_rmpp_packet mad = { 0 };

	memcpy(&mad, cause, mad_rmpp_header_size(cause->mad_hdr.mgmt_class));
	mad.mad_hdr.method ^= UMAD_METHOD_RESP_MASK;
	mad.rmpp_hdr = header;
	mad.rmpp_hdr.rmpp_version = UMAD_RMPP_VERSION;
	mad.rmpp_hdr.rmpp_rtime_flags = RMPP_NO_RESPONSE_TIME | UMAD_RMPP_FLAG_ACTIVE;
	agent_transmit(agent, peer, &mad);
}

static void refuse(struct mad_agent *agent, const struct mad_peer *peer,
		   const struct umad_rmpp_packet *cause, enum rmpp_status status)
{
	answer(agent, peer, cause,
	       (struct umad_rmpp_hdr){ .rmpp_type = status == STATUS_NO_RESOURCES ? RMPP_STOP
										  : RMPP_ABORT,
				       .rmpp_status = status });
}

static void acknowledge(struct mad_agent *agent, const struct mad_peer *peer,
			const struct umad_rmpp_packet *cause, uint32_t segment, uint32_t window_end)
{
	answer(agent, peer, cause,
	       (struct umad_rmpp_hdr){ .rmpp_type = RMPP_ACK,
				       .seg_num = htobe32(segment),
				       .paylen_newwin = htobe32(window_end) });
}

static void receive_ack(struct mad_send *send, const struct mad_peer *peer,
			const struct umad_rmpp_packet *mad)
{
	uint32_t segment = be32toh(mad->rmpp_hdr.seg_num);
	uint32_t window_end = be32toh(mad->rmpp_hdr.paylen_newwin);

	if (window_end < segment || segment > send->segments) {
		refuse(send->agent, peer, mad,
		       window_end < segment ? STATUS_WINDOW_TOO_SMALL : STATUS_SEGMENT_TOO_BIG);
		agent_give_up(send);
		return;
	}
	if (segment < send->acknowledged || window_end < send->window_end ||
	    (segment == send->acknowledged && window_end == send->window_end))
		return;
	/* Progress earns new retries, except for a request, which may be sent all over again. */
	if (segment > send->acknowledged &&
	    (send->transaction.response || !send->message.timeout_ms))
		send->retries_left = send->message.retries;
	send->acknowledged = segment;
	send->sent = MAX(send->sent, segment);
	send->window_end = window_end;
	if (segment < send->segments) {
		fill_window(send);
		return;
	}
	/* An ACK of the last ACK turns a double-sided transfer round. */
	if (send->message.timeout_ms && !send->transaction.response)
		acknowledge(send->agent, peer, mad, 0, 1);
	agent_sent(send);
}

void rmpp_reception_free(void *data)
{
	struct reception *reception = data;

	subnet_timer_stop(&reception->timer);
	g_clear_pointer(&reception->message, g_byte_array_unref);
	g_free(reception);
}

static void reception_end(void *context)
{
	struct reception *reception = context;

	g_hash_table_remove(reception->agent->receptions, &reception->transaction);
}

static struct reception *reception_start(struct mad_agent *agent,
					 const struct transaction *transaction,
					 const struct umad_rmpp_packet *mad)
{
	struct reception *reception = g_new0(struct reception, 1);

	reception->transaction = *transaction;
	reception->agent = agent;
	reception->message = g_byte_array_append(g_byte_array_new(), (const uint8_t *)mad,
						 mad_rmpp_header_size(transaction->mgmt_class));
	reception->window_end = 1;
	reception->timer = (struct subnet_timer){ reception_end, reception };
	subnet_timer_start(agent_timers(agent), &reception->timer, RECEPTION_TIMEOUT_MS);
	g_hash_table_replace(agent->receptions, &reception->transaction, reception);
	return reception;
}

static void reception_finish(struct reception *reception, const struct mad_peer *peer)
{
	g_autoptr(GByteArray) whole = g_steal_pointer(&reception->message);
	struct mad_message message = { *peer, whole->data, whole->len };
	struct mad_agent *agent = reception->agent;

	if (g_hash_table_size(agent->receptions) > MAX_RECEPTIONS / 2)
		reception_end(reception);
	else
		subnet_timer_start(agent_timers(agent), &reception->timer, LINGER_MS);
	agent_deliver(agent, &message);
}

static void append_segment(struct reception *reception, const struct mad_peer *peer,
			   const struct umad_rmpp_packet *mad)
{
	size_t headers = mad_rmpp_header_size(mad->mad_hdr.mgmt_class);
	bool last = mad->rmpp_hdr.rmpp_rtime_flags & RMPP_LAST;
	size_t end = last ? offsetof(struct umad_rmpp_packet, data) +
				     (size_t)be32toh(mad->rmpp_hdr.paylen_newwin)
			  : MAD_SIZE;
	bool malformed = end < headers || end > MAD_SIZE;

	if (malformed || reception->message->len + end - headers > MAD_MAX_MESSAGE) {
		refuse(reception->agent, peer, mad,
		       malformed ? STATUS_BAD_LENGTH : STATUS_NO_RESOURCES);
		reception_end(reception);
		return;
	}
	g_byte_array_append(reception->message, (const uint8_t *)mad + headers, end - headers);

	bool window_is_full = ++reception->received == reception->window_end;

	if (window_is_full && !last)
		reception->window_end += WINDOW;
	if (window_is_full || last)
		acknowledge(reception->agent, peer, mad, reception->received,
			    reception->window_end);
	if (last)
		reception_finish(reception, peer);
}

static void receive_data(struct mad_agent *agent, const struct mad_peer *peer,
			 const struct umad_rmpp_packet *mad)
{
	const struct umad_hdr *header = &mad->mad_hdr;
	struct transaction transaction = { header->tid, header->mgmt_class, mad_is_response(header),
					   peer->lid };
	struct reception *reception = g_hash_table_lookup(agent->receptions, &transaction);
	uint32_t segment = be32toh(mad->rmpp_hdr.seg_num);

	if ((segment == 1) != !!(mad->rmpp_hdr.rmpp_rtime_flags & RMPP_FIRST)) {
		refuse(agent, peer, mad, STATUS_BAD_SEGMENT);
		return;
	}
	/* A client may use a TID again as soon as it has its response. */
	if (reception && !reception->message && segment == 1 && transaction.response &&
	    agent_find_send(agent, header, false, 0))
		reception = NULL;
	if (!reception && segment == 1) {
		if (g_hash_table_size(agent->receptions) >= MAX_RECEPTIONS) {
			refuse(agent, peer, mad, STATUS_NO_RESOURCES);
			return;
		}
		reception = reception_start(agent, &transaction, mad);
	}
	if (!reception)
		return;
	if (reception->message && segment == reception->received + 1)
		append_segment(reception, peer, mad);
	else if (segment <= reception->received || segment == reception->window_end ||
		 (mad->rmpp_hdr.rmpp_rtime_flags & RMPP_LAST))
		acknowledge(agent, peer, mad, reception->received, reception->window_end);
}

void rmpp_receive(struct mad_agent *agent, const struct mad_peer *peer,
		  const struct umad_rmpp_packet *mad)
{
	uint8_t type = mad->rmpp_hdr.rmpp_type;
	struct mad_send *send =
		agent_find_send(agent, &mad->mad_hdr, !mad_is_response(&mad->mad_hdr), peer->lid);
	bool sending = send && send->acknowledged < send->segments;

	if (type == RMPP_STOP || type == RMPP_ABORT) {
		if (sending)
			agent_give_up(send);
	} else if (mad->rmpp_hdr.rmpp_version != UMAD_RMPP_VERSION) {
		refuse(agent, peer, mad, STATUS_BAD_VERSION);
	} else if (type == RMPP_DATA) {
		receive_data(agent, peer, mad);
	} else if (type != RMPP_ACK) {
		refuse(agent, peer, mad, STATUS_BAD_TYPE);
	} else if (sending) {
		receive_ack(send, peer, mad);
	}
}
