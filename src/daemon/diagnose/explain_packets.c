/* Explains packets that are dropped in silence, and remembers them for the timeout that follows. */
#include <arpa/inet.h>
#include <netinet/ip.h>

#include "daemon/adapter/objects/peer.h"
#include "daemon/diagnose/explain.h"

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
	struct qp *requester = answer && sender ? qp_addressee(sender) : sender;

	if (!requester || !is_reliable(packet))
		return;
	g_free(qp_notes(requester)->loss);
	qp_notes(requester)->loss = g_strdup_printf(
		"%s last died %s: %s", answer ? "the answers" : "its packets", where, why);
}

/* Only an unreliable packet's loss is an error: a reliable one is sent again. */
static void log_loss(const struct fabric *fabric, struct event event, const struct packet *packet,
		     struct qp *sender, const char *where, const char *why)
{
	const char *name = opcode_name(packet->opcode);
	struct story story;

	remember(sender, packet, where, why);
	event.kind = "drop";
	event.error = !is_reliable(packet);
	if (!story_begin(&story, fabric->adapters, event))
		return;
	story_set(&story, "psn", json_integer(packet->psn));
	story_add(&story, "a packet (%s, PSN 0x%x)", name ? name : "unknown opcode", packet->psn);
	if (sender) {
		story_add(&story, " from ");
		story_add_qp(&story, sender);
		story_set(&story, "peer_host", json_string(adapter_host(sender->adapter)->name));
		story_set(&story, "peer_pid",
			  json_integer(event_of_qp(sender, NULL, NULL, false).pid));
	}
	story_add(&story, " for QP 0x%x was dropped %s: %s", packet->destination_qp, where, why);
	story_end(&story);
}

/* Counts the packet on a port, which may be NULL or a switch's, and names the event for it. */
static struct event count_loss(const struct subnet_port *at, const struct qp *qp, const char *cause)
{
	struct port *port = port_of(at);

	if (port)
		port->counters[HW_DROPPED_PACKETS]++;
	return qp ? event_of_qp(qp, NULL, cause, false)
		  : (struct event){ NULL, cause, port ? port->device->host->name : NULL };
}

void explain_packet_dropped(const struct adapters *adapters, struct subnet_port *port,
			    const struct qp *qp, const struct packet *packet, struct qp *sender,
			    const char *cause, const char *text)
{
	g_autofree char *where =
		qp ? g_strdup_printf("at QP 0x%x on %s (in %s)", qp_number(qp),
				     adapter_name(qp->adapter), qp_state_name(qp_state(qp)))
		   : g_strdup_printf("at %s", port->node->info->name);

	log_loss(adapters->fabric, count_loss(port, qp, cause), packet, sender, where, text);
}

/* No error, since the hosts' TCP sends again. */
static void log_ip_loss(const struct fabric *fabric, const struct frame *frame, const char *cause,
			const char *where, const char *why)
{
	const char *sender = host_behind(frame->source)->name;
	char address[INET_ADDRSTRLEN];

	inet_ntop(AF_INET, frame->packet.payload + offsetof(struct iphdr, daddr), address,
		  sizeof(address));
	event_log(fabric->log, &(struct event){ "ip-drop", cause, sender },
		  "an IP packet from %s for %s was dropped %s: %s", sender, address, where, why);
}

static void lose(const struct fabric *fabric, const struct frame *frame, const char *cause,
		 const char *where, const char *why)
{
	if (frame->ip) {
		log_ip_loss(fabric, frame, cause, where, why);
		return;
	}

	struct qp *sender = frame_sender(frame);

	log_loss(fabric, count_loss(frame->source, sender, cause), &frame->packet, sender, where,
		 why);
}

void explain_lost(const struct fabric *fabric, const struct frame *frame, const char *cause,
		  const char *text)
{
	lose(fabric, frame, cause, "on the way", text);
}

static const struct subnet_port *port_with_lid(const struct fabric *fabric, uint16_t lid)
{
	for (const struct device *device = fabric->devices;
	     lid && device < fabric->devices + fabric->device_count; device++)
		for (unsigned int i = 0; i < device->port_count; i++)
			if (device->ports[i].subnet->lid == lid)
				return device->ports[i].subnet;
	return NULL;
}

/* The SM withdraws the routes to a port whose link is down, which is then the real cause. */
static const struct subnet_port *dead_destination(const struct fabric *fabric,
						  const struct address *address)
{
	const struct subnet_port *port = fabric_is_roce(fabric)
						 ? subnet_find_gid(fabric->subnet, &address->dgid)
						 : port_with_lid(fabric, address->dlid);

	return port && port->state == IBV_PORT_DOWN ? port : NULL;
}

void explain_unroutable(const struct fabric *fabric, const struct frame *frame,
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
		[DROP_NO_SOURCE_GID] = "source_gid_gone",
		[DROP_TOO_LONG] = "link_mtu",
		[DROP_NOT_ROUTABLE] = "not_routable",
		[DROP_HOP_LIMIT] = "hop_limit",
	};
	const struct subnet_port *dead = route.drop == DROP_NO_ROUTE
						 ? dead_destination(fabric, &frame->packet.address)
						 : NULL;
	g_autoptr(GString) why = g_string_new(drop_cause_text(route.drop));
	g_autoptr(GString) where = g_string_new(NULL);

	g_string_printf(where, "at %s", route.port->node->info->name);
	if (route.port->number)
		g_string_append_printf(where, " port %u", route.port->number);
	if (!fabric_is_roce(fabric))
		g_string_append_printf(where, " (DLID %u)", frame->packet.address.dlid);
	if (route.drop == DROP_TOO_LONG)
		g_string_append_printf(why, " (%u bytes, and the link takes %u)",
				       frame->packet.length, subnet_link_mtu(route.port));
	if (route.drop == DROP_HOP_LIMIT)
		g_string_append_printf(why, " (it was sent with %u)",
				       frame->packet.address.hop_limit);
	if (dead)
		g_string_append_printf(why, ", %s port %u, where the link is down",
				       dead->node->info->name, dead->number);
	lose(fabric, frame, words[dead ? DROP_LINK_DOWN : route.drop], where->str, why->str);
}

static void count_note(uint64_t *counters, enum transport_note note, enum transport_cause cause)
{
	if (note == NOTE_DUPLICATE)
		counters[HW_DUPLICATE_REQUEST]++;
	else if (cause == CAUSE_ACK_TIMEOUT)
		counters[HW_LOCAL_ACK_TIMEOUT_ERR]++;
	else if (cause == CAUSE_NO_RECEIVE && note != NOTE_RETRANSMIT)
		counters[note == NOTE_NAK_RECEIVED ? HW_RNR_NAK_RETRY_ERR : HW_OUT_OF_BUFFER]++;
	else if (cause == CAUSE_OUT_OF_SEQUENCE && note != NOTE_RETRANSMIT)
		counters[note == NOTE_NAK_RECEIVED ? HW_PACKET_SEQ_ERR : HW_OUT_OF_SEQUENCE]++;
}

static void note_drop(struct qp *qp, enum transport_cause cause, const struct packet *packet,
		      struct qp *sender)
{
	struct port *port = qp_port(qp) ? qp_port(qp) : adapter_first_port(qp->adapter);
	struct story why;

	story_draft(&why, (struct event){ 0 });
	story_add_cause(&why, qp, cause);
	if (cause == CAUSE_OUT_OF_SEQUENCE)
		story_add(&why, " (it expects 0x%x)", transport_expected_psn(&qp->transport));
	explain_packet_dropped(qp_adapters(qp), port->subnet, qp, packet, sender,
			       cause_word(qp, cause), why.text->str);
	story_discard(&why);
}

void explain_engine_noted(struct qp *qp, enum transport_note note, enum transport_cause cause,
			  const struct packet *packet, struct qp *sender)
{
	struct event event = event_of_qp(qp, "retry", transport_cause_name(cause), false);

	if (qp_port(qp))
		count_note(qp_port(qp)->counters, note, cause);
	if (note == NOTE_DROP && packet)
		note_drop(qp, cause, packet, sender);
	if (note != NOTE_RETRANSMIT)
		return;
	qp_notes(qp)->retries++;
	qp_port(qp)->counters[HW_RETRANSMISSIONS]++;
	event_log(qp_adapters(qp)->fabric->log, &event, "the QP sends again: %s",
		  transport_cause_text(cause));
}
