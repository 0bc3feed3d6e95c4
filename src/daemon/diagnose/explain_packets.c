/* Explains packets that are dropped in silence, and remembers them for the timeout that follows. */
#include <arpa/inet.h>
#include <netinet/ip.h>

#include "daemon/adapter/engine/engine.h"
#include "daemon/adapter/objects/peer.h"
#include "daemon/diagnose/explain.h"

static bool is_reliable(const struct packet *packet)
{
	unsigned int service = packet->opcode & SERVICE_MASK;

	return service == SERVICE_RC || service == SERVICE_XRC;
}

/* The requester will time out, whether it was the request or the answer that died. */
static void remember(struct qp *sender, const struct packet *packet, const char *where,
		     const struct story *why)
{
	bool answer = opcode_traits(packet->opcode) & IS_RESPONSE;
	struct qp *requester = answer && sender ? qp_addressee(sender) : sender;
	struct qp_notes *notes = requester && is_reliable(packet) ? qp_notes(requester) : NULL;

	if (!notes)
		return;
	notes_forget_loss(notes);
	notes->loss = g_new(struct loss, 1);
	notes->loss->text =
		g_strdup_printf("%s last died %s: %s", answer ? "the answers" : "its packets",
				where, why->text->str);
	notes->loss->sites = json_incref(story_sites(why));
}

void explain_delayed(const struct frame *frame, uint64_t delay, const char *fault)
{
	struct qp *sender = frame->ip ? NULL : frame_sender(frame);
	struct qp_notes *notes = sender ? qp_notes(sender) : NULL;

	if (!notes)
		return;
	notes->delay = delay;
	if (g_strcmp0(notes->slowed_by, fault)) {
		g_free(notes->slowed_by);
		notes->slowed_by = g_strdup(fault);
	}
}

static void add_delay(struct story *story, const struct qp *sender, const char *what)
{
	if (!qp_notes(sender)->slowed_by)
		return;
	story_add(story, "; the fault `%s` delayed %s by ", qp_notes(sender)->slowed_by, what);
	story_add_time(story, qp_notes(sender)->delay);
}

void explain_add_loss(struct story *story, const struct qp *qp)
{
	const struct loss *loss = qp_notes(qp)->loss;
	const struct qp *peer = qp_peer(qp);

	if (loss) {
		story_add(story, "; ");
		story_add_words(story, loss->text, loss->sites);
	}
	if (!peer || !qp_port(peer) ||
	    !link_is_filtered(qp_adapters(qp)->link, qp_port(qp), qp_port(peer)))
		return;
	add_delay(story, qp, "its last packet");
	add_delay(story, peer, "the last answer");
}

/* Only an unreliable packet's loss is an error: a reliable one is sent again. */
static void log_loss(const struct fabric *fabric, struct event event, const struct packet *packet,
		     struct qp *sender, const char *where, const struct story *why)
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
	story_add(&story, " for QP 0x%x was dropped %s: ", packet->destination_qp, where);
	story_add_words(&story, why->text->str, story_sites(why));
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

/* Discards `why`. */
static void log_arrival(const struct adapters *adapters, struct subnet_port *port,
			const struct qp *qp, const struct packet *packet, struct qp *sender,
			struct story *why)
{
	g_autofree char *where =
		qp ? g_strdup_printf("at QP 0x%x on %s (in %s)", qp_number(qp),
				     adapter_name(qp->adapter), qp_state_name(qp_state(qp)))
		   : g_strdup_printf("at %s", port->node->info->name);

	log_loss(adapters->fabric, count_loss(port, qp, why->event.cause), packet, sender, where,
		 why);
	story_discard(why);
}

void explain_packet_dropped(const struct adapters *adapters, struct subnet_port *port,
			    const struct qp *qp, const struct packet *packet, struct qp *sender,
			    const char *cause, const char *text)
{
	struct story why;

	story_draft(&why, (struct event){ .cause = cause });
	story_add(&why, "%s", text);
	explain_add_mismatch(&why, cause, port, (struct evidence){ sender, qp, NULL, packet });
	log_arrival(adapters, port, qp, packet, sender, &why);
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

/* Discards `why`. */
static void lose(const struct fabric *fabric, const struct frame *frame, const char *where,
		 struct story *why)
{
	struct qp *sender = frame->ip ? NULL : frame_sender(frame);

	if (frame->ip)
		log_ip_loss(fabric, frame, why->event.cause, where, why->text->str);
	else
		log_loss(fabric, count_loss(frame->source, sender, why->event.cause),
			 &frame->packet, sender, where, why);
	story_discard(why);
}

void explain_lost(const struct fabric *fabric, const struct frame *frame, const char *cause,
		  const char *text)
{
	struct story why;

	story_draft(&why, (struct event){ .cause = cause });
	story_add(&why, "%s", text);
	lose(fabric, frame, "on the way", &why);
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
	g_autoptr(GString) where = g_string_new(NULL);
	struct story why;

	g_string_printf(where, "at %s", route.port->node->info->name);
	if (route.port->number)
		g_string_append_printf(where, " port %u", route.port->number);
	if (!fabric_is_roce(fabric))
		g_string_append_printf(where, " (DLID %u)", frame->packet.address.dlid);
	story_draft(&why, (struct event){ .cause = words[route.drop] });
	story_add(&why, "%s", drop_cause_text(route.drop));
	if (explain_add_no_way(&why, frame, route))
		why.event.cause = words[DROP_LINK_DOWN];
	lose(fabric, frame, where->str, &why);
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

	if (cause == CAUSE_RECEIVE_TOO_SMALL)
		qp_notes(qp)->refused_room =
			sge_total(qp->engine->receive->wqe.sge, qp->engine->receive->wqe.num_sge);
	story_draft(&why, (struct event){ .cause = cause_word(qp, cause) });
	story_add_cause(&why, qp, cause);
	explain_add_values(&why, cause, (struct evidence){ sender, qp, NULL, packet });
	log_arrival(qp_adapters(qp), port->subnet, qp, packet, sender, &why);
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
