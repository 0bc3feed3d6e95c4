/* Explains packets that are dropped in silence, and remembers them for the timeout that follows. */
#include "daemon/adapter/explain.h"
#include "daemon/adapter/network.h"
#include "daemon/counters.h"

/* The first five are named as on ConnectX adapters. */
HW_COUNTER(local_ack_timeout_err);
HW_COUNTER(packet_seq_err);
HW_COUNTER(rnr_nak_retry_err);
HW_COUNTER(out_of_buffer);
HW_COUNTER(out_of_sequence);
HW_COUNTER(duplicate_request);
HW_COUNTER(retransmissions);
HW_COUNTER(dropped_packets);

static struct qp *current_sender;

void explain_set_sender(struct qp *sender)
{
	current_sender = sender;
}

struct qp *explain_sender(void)
{
	return current_sender;
}

static bool is_reliable(const struct packet *packet)
{
	unsigned int service = packet->opcode & SERVICE_MASK;

	return service == SERVICE_RC || service == SERVICE_XRC;
}

/* The requester will time out, whether it was the request or the answer that died. */
static void remember(struct qp *sender, const struct packet *packet, const char *where,
		     const char *why)
{
	bool answer = opcode_traits(packet->opcode) & IS_RESPONSE;
	struct qp *requester = answer && sender ? network_addressee(sender) : sender;

	if (!requester || !is_reliable(packet))
		return;
	g_free(requester->loss);
	requester->loss = g_strdup_printf("%s last died %s: %s",
					  answer ? "the answers" : "its packets", where, why);
}

/* Only an unreliable packet's loss is an error: a reliable one is sent again. */
static void log_loss(struct event event, const struct packet *packet, struct qp *sender,
		     const char *where, const char *why)
{
	const char *name = opcode_name(packet->opcode);
	struct story story;

	remember(sender, packet, where, why);
	event.kind = "drop";
	event.error = !is_reliable(packet);
	if (!story_begin(&story, event))
		return;
	story_set(&story, "psn", json_integer(packet->psn));
	story_add(&story, "a packet (%s, PSN 0x%x)", name ? name : "unknown opcode", packet->psn);
	if (sender) {
		story_add(&story, " from ");
		story_add_qp(&story, sender);
		story_set(&story, "peer_host", json_string(sender->adapter->host->name));
		story_set(&story, "peer_pid",
			  json_integer(event_of_qp(sender, NULL, NULL, false).pid));
	}
	story_add(&story, " for QP 0x%x was dropped %s: %s", packet->destination_qp, where, why);
	story_end(&story);
}

void explain_drop(struct subnet_port *port, const struct qp *qp, const struct packet *packet,
		  struct qp *sender, const char *cause, const char *text)
{
	const struct host *host = host_of_port(port);
	g_autofree char *where = qp ? g_strdup_printf("at QP 0x%x on %s (in %s)", qp_number(qp),
						      host->name, qp_state_name(qp_state(qp)))
				    : g_strdup_printf("at %s", port->node->info->name);

	if (host)
		hw_counter_add(&dropped_packets, port, 1);
	log_loss(qp ? event_of_qp(qp, NULL, cause, false) : (struct event){ NULL, cause, host },
		 packet, sender, where, text);
}

static void lose(struct subnet_port *source, const struct packet *packet, const char *cause,
		 const char *where, const char *why)
{
	struct qp *sender = source ? sender_of(source, packet) : NULL;
	const struct host *host = source ? host_of_port(source) : NULL;

	if (host)
		hw_counter_add(&dropped_packets, source, 1);
	log_loss(sender ? event_of_qp(sender, NULL, cause, false)
			: (struct event){ NULL, cause, host },
		 packet, sender, where, why);
}

void adapter_note_loss(struct subnet_port *source, const struct packet *packet, const char *cause,
		       const char *text)
{
	lose(source, packet, cause, "on the way", text);
}

/* The SM withdraws the routes to a port whose link is down, which is then the real cause. */
static const struct subnet_port *dead_destination(const struct address *address)
{
	const struct subnet_port *port =
		fabric_is_roce() ? subnet_find_gid(fabric.subnet, &address->dgid) : NULL;

	for (unsigned int i = 0; !fabric_is_roce() && !port && i < fabric.host_count; i++)
		for (unsigned int n = 1; !port && host_port(&fabric.hosts[i], n); n++)
			if (address->dlid && host_port(&fabric.hosts[i], n)->lid == address->dlid)
				port = host_port(&fabric.hosts[i], n);
	return port && port->state == IBV_PORT_DOWN ? port : NULL;
}

void explain_lost_route(struct subnet_port *source, const struct packet *packet,
			struct subnet_route route)
{
	static const char *const words[] = {
		[DROP_PORT_NOT_ACTIVE] = "port_not_active",
		[DROP_LINK_DOWN] = "link_down",
		[DROP_NO_ROUTE] = "no_route",
		[DROP_WRONG_ADDRESS] = "wrong_address",
		[DROP_PARTITION] = "wrong_pkey",
		[DROP_LOOP] = "routing_loop",
		[DROP_UNKNOWN_GID] = "unknown_gid",
	};
	const struct subnet_port *dead =
		route.drop == DROP_NO_ROUTE ? dead_destination(&packet->address) : NULL;
	g_autoptr(GString) why = g_string_new(drop_cause_text(route.drop));
	g_autoptr(GString) where = g_string_new(NULL);

	g_string_printf(where, "at %s", route.port->node->info->name);
	if (route.port->number)
		g_string_append_printf(where, " port %u", route.port->number);
	if (!fabric_is_roce())
		g_string_append_printf(where, " (DLID %u)", packet->address.dlid);
	if (dead)
		g_string_append_printf(why, ", %s port %u, where the link is down",
				       dead->node->info->name, dead->number);
	lose(source, packet, words[dead ? DROP_LINK_DOWN : route.drop], where->str, why->str);
}

static void count_note(const struct qp *qp, enum transport_note note, enum transport_cause cause)
{
	const struct hw_counter *counter = NULL;

	if (note == NOTE_DUPLICATE)
		counter = &duplicate_request;
	else if (cause == CAUSE_ACK_TIMEOUT)
		counter = &local_ack_timeout_err;
	else if (cause == CAUSE_NO_RECEIVE && note != NOTE_RETRANSMIT)
		counter = note == NOTE_NAK_RECEIVED ? &rnr_nak_retry_err : &out_of_buffer;
	else if (cause == CAUSE_OUT_OF_SEQUENCE && note != NOTE_RETRANSMIT)
		counter = note == NOTE_NAK_RECEIVED ? &packet_seq_err : &out_of_sequence;
	if (counter)
		hw_counter_add(counter, qp_port(qp), 1);
}

static void note_drop(struct qp *qp, enum transport_cause cause, const struct packet *packet)
{
	struct subnet_port *port = qp_port(qp) ? qp_port(qp) : host_port(qp->adapter->host, 1);
	struct story why = { { .fields = json_object() }, g_string_new(NULL) };

	if (cause == CAUSE_WRONG_QKEY)
		subnet_port_count(port, COUNTER_QKEY_VIOLATIONS);
	story_add_cause(&why, qp, cause);
	if (cause == CAUSE_OUT_OF_SEQUENCE)
		story_add(&why, " (it expects 0x%x)", transport_expected_psn(&qp->transport));
	explain_drop(port, qp, packet, current_sender, cause_word(qp, cause), why.text->str);
	json_decref(why.event.fields);
	g_string_free(why.text, true);
}

void explain_note(struct qp *qp, enum transport_note note, enum transport_cause cause,
		  const struct packet *packet)
{
	struct event event = event_of_qp(qp, "retry", transport_cause_name(cause), false);

	if (qp_port(qp))
		count_note(qp, note, cause);
	if (note == NOTE_DROP && packet)
		note_drop(qp, cause, packet);
	if (note != NOTE_RETRANSMIT)
		return;
	qp->retries++;
	hw_counter_add(&retransmissions, qp_port(qp), 1);
	event_log(&event, "the QP sends again: %s", transport_cause_text(cause));
}
