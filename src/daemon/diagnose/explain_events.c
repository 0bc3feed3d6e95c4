/* Explains async events. */
#include "daemon/adapter/objects/cq.h"
#include "daemon/diagnose/explain.h"

static bool begin_event(struct story *story, struct event event, enum ibv_event_type type,
			struct port *port)
{
	port->counters[HW_ASYNC_EVENTS]++;
	event.kind = "async";
	if (!story_begin(story, port->device->host->fabric->adapters, event))
		return false;
	story_set(story, "event", json_string(async_event_name(type)));
	story_add(story, "%s: ", async_event_name(type));
	return true;
}

/* The QP keeps its state. Only the end that met a failure counts as having had an error. */
static void explain_migration(struct qp *qp, enum ibv_event_type event, enum transport_cause cause,
			      const struct packet *packet)
{
	bool error = cause == CAUSE_RETRIES_SPENT || cause == CAUSE_WRONG_ALTERNATE;
	struct story story;

	if (!begin_event(&story, event_of_qp(qp, NULL, transport_cause_name(cause), error), event,
			 qp_port(qp)))
		return;
	story_add_qp(&story, qp);
	explain_add_migration(&story, qp, cause, packet);
	story_end(&story);
}

void explain_qp_event(struct qp *qp, enum ibv_event_type event, enum transport_cause cause,
		      const struct packet *packet, struct qp *sender)
{
	bool last_wqe = event == IBV_EVENT_QP_LAST_WQE_REACHED;
	bool error = !last_wqe && event != IBV_EVENT_COMM_EST && event != IBV_EVENT_SQ_DRAINED;
	struct story story;

	if (qp_is_dying(qp))
		return;
	if (event == IBV_EVENT_PATH_MIG || event == IBV_EVENT_PATH_MIG_ERR) {
		explain_migration(qp, event, cause, packet);
		return;
	}
	qp_port(qp)->counters[HW_RESP_REMOTE_ACCESS_ERRORS] += event == IBV_EVENT_QP_ACCESS_ERR;
	qp_notes(qp)->told_of_error |= error;
	if (!begin_event(
		    &story,
		    event_of_qp(qp, NULL, last_wqe ? "last_wqe" : cause_word(qp, cause), error),
		    event, qp_port(qp)))
		return;
	story_add_qp(&story, qp);
	if (error && packet) {
		story_add(&story, " is now in ERR, having refused a packet (%s)",
			  opcode_name(packet->opcode) ? opcode_name(packet->opcode) : "unknown");
		if (sender) {
			story_add(&story, " from ");
			story_add_qp(&story, sender);
		}
	}
	story_add(&story, ": ");
	if (last_wqe)
		story_add(&story, "it is in ERR, and takes no more receives from its SRQ");
	else
		story_add_cause(&story, qp, cause);
	if (error)
		explain_add_values(&story, cause, (struct evidence){ sender, qp, NULL, packet });
	story_end(&story);
}

void explain_qp_fatal(struct qp *qp, const char *cause, const char *why)
{
	struct story story;

	qp_notes(qp)->told_of_error = true;
	if (!begin_event(&story, event_of_qp(qp, NULL, cause, true), IBV_EVENT_QP_FATAL,
			 qp_port(qp)))
		return;
	story_add_qp(&story, qp);
	story_add(&story, " is now in ERR: %s", why);
	story_end(&story);
}

static void add_object(struct story *story, const struct object *object)
{
	story_add(story, " of %s", object->owner->client->command);
	story_add_site(story, ", created at ", object->owner, object->site);
}

void explain_cq_overrun(struct cq *cq, const char *why)
{
	const struct client *client = cq->object.owner->client;
	struct story story;

	adapter_first_port(cq->object.adapter)->counters[HW_CQ_OVERRUNS]++;
	if (!begin_event(&story, client_event(client, NULL, "cq_overrun", true), IBV_EVENT_CQ_ERR,
			 adapter_first_port(cq->object.adapter)))
		return;
	story_set(&story, "cq", json_integer(cq->number));
	story_add(&story, "CQ %u (%u entries)", cq->number, cq->ring.capacity);
	add_object(&story, &cq->object);
	story_add(
		&story,
		" has overrun: %s. It takes no more completions, and its QPs fail. A CQ needs an entry for every receive and signalled send that can be outstanding on it",
		why);
	story_end(&story);
}

void explain_completion_lost(struct cq *cq, uint32_t qpn)
{
	const struct client *client = cq->object.owner->client;
	struct event event = client_event(client, "drop", "cq_overrun", true);

	adapter_first_port(cq->object.adapter)->counters[HW_CQ_OVERRUNS]++;
	event.qpn = qpn;
	event_log(client->log, &event,
		  "a completion was lost: CQ %u is full, and was created with IGNORE_OVERRUN",
		  cq->number);
}

void explain_srq_limit(struct srq *srq)
{
	struct story story;

	if (!begin_event(&story, client_event(srq->object.owner->client, NULL, "srq_limit", false),
			 IBV_EVENT_SRQ_LIMIT_REACHED, adapter_first_port(srq->object.adapter)))
		return;
	story_add(&story, "the SRQ");
	add_object(&story, &srq->object);
	story_add(&story, " has fewer than %u receives left; ibv_modify_srq() arms the limit again",
		  srq->limit);
	story_end(&story);
}

void explain_port_event(struct process *process, struct port *port, enum ibv_event_type event)
{
	static const struct {
		const char *cause;
		const char *text;
	} words[] = {
		[IBV_EVENT_PORT_ACTIVE] = { "port_active", "is Active, and carries data" },
		[IBV_EVENT_PORT_ERR] = { "port_down",
					 "has left Active: its QPs keep their states, but their packets are lost" },
		[IBV_EVENT_LID_CHANGE] = { "lid_change", "has a new LID from the SM" },
		[IBV_EVENT_PKEY_CHANGE] = { "pkey_change", "has a new P_Key table from the SM" },
		[IBV_EVENT_GID_CHANGE] = { "gid_change", "has a new GID table" },
		[IBV_EVENT_SM_CHANGE] = { "sm_change", "has another SM" },
		[IBV_EVENT_CLIENT_REREGISTER] = { "reregister",
						  "has been told by the SM to join its groups and subscribe again" },
		[IBV_EVENT_DEVICE_FATAL] = { "device_fatal",
					     "has failed with its adapter, as a fault was injected: close the device and open it again" },
	};
	bool error = event == IBV_EVENT_PORT_ERR || event == IBV_EVENT_DEVICE_FATAL;
	struct story story;

	if (!begin_event(&story, client_event(process->client, NULL, words[event].cause, error),
			 event, port))
		return;
	story_add(&story, "port %u of %s %s", port->number, port->device->node->info->name,
		  words[event].text);
	explain_add_port_change(&story, port, event);
	story_end(&story);
}
