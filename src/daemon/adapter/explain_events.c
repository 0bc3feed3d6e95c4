/* Explains async events, and calls that fail. */
#include <errno.h>

#include "daemon/adapter/explain.h"
#include "daemon/counters.h"
#include "daemon/request.h"

HW_COUNTER(async_events);
HW_COUNTER(cq_overruns);
HW_COUNTER(resp_remote_access_errors);

static bool begin_event(struct story *story, struct event event, enum ibv_event_type type,
			const struct subnet_port *port)
{
	hw_counter_add(&async_events, port ? port : host_port(event.host, 1), 1);
	event.kind = "async";
	if (!story_begin(story, event))
		return false;
	story_set(story, "event", json_string(async_event_name(type)));
	story_add(story, "%s: ", async_event_name(type));
	return true;
}

static struct event event_of_client(const struct client *client, const char *kind,
				    const char *cause, bool error)
{
	return (struct event){ kind, cause, client->host, client->pid, .error = error };
}

void explain_qp_event(struct qp *qp, enum ibv_event_type event, enum transport_cause cause,
		      const struct packet *packet)
{
	bool last_wqe = event == IBV_EVENT_QP_LAST_WQE_REACHED;
	bool error = !last_wqe && event != IBV_EVENT_COMM_EST && event != IBV_EVENT_SQ_DRAINED;
	struct story story;

	if (qp_is_dying(qp))
		return;
	hw_counter_add(&resp_remote_access_errors, qp_port(qp), event == IBV_EVENT_QP_ACCESS_ERR);
	qp->told_of_error |= error;
	if (!begin_event(
		    &story,
		    event_of_qp(qp, NULL, last_wqe ? "last_wqe" : cause_word(qp, cause), error),
		    event, qp_port(qp)))
		return;
	story_add_qp(&story, qp);
	if (error && packet) {
		story_add(&story, " is now in ERR, having refused a packet (%s)",
			  opcode_name(packet->opcode) ? opcode_name(packet->opcode) : "unknown");
		if (explain_sender()) {
			story_add(&story, " from ");
			story_add_qp(&story, explain_sender());
		}
	}
	story_add(&story, ": ");
	if (last_wqe)
		story_add(&story, "it is in ERR, and takes no more receives from its SRQ");
	else
		story_add_cause(&story, qp, cause);
	story_end(&story);
}

void explain_qp_fatal(struct qp *qp, const char *cause, const char *why)
{
	struct story story;

	qp->told_of_error = true;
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

void explain_overrun(struct cq *cq, const char *why)
{
	const struct client *client = cq->object.owner->client;
	struct story story;

	hw_counter_add(&cq_overruns, host_port(client->host, 1), 1);
	if (!begin_event(&story, event_of_client(client, NULL, "cq_overrun", true),
			 IBV_EVENT_CQ_ERR, NULL))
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

void explain_lost_completion(struct cq *cq, uint32_t qpn)
{
	const struct client *client = cq->object.owner->client;
	struct event event = event_of_client(client, "drop", "cq_overrun", true);

	hw_counter_add(&cq_overruns, host_port(client->host, 1), 1);
	event.qpn = qpn;
	event_log(&event,
		  "a completion was lost: CQ %u is full, and was created with IGNORE_OVERRUN",
		  cq->number);
}

void explain_srq_limit(struct srq *srq)
{
	struct story story;

	if (!begin_event(&story,
			 event_of_client(srq->object.owner->client, NULL, "srq_limit", false),
			 IBV_EVENT_SRQ_LIMIT_REACHED, NULL))
		return;
	story_add(&story, "the SRQ");
	add_object(&story, &srq->object);
	story_add(&story, " has fewer than %u receives left; ibv_modify_srq() arms the limit again",
		  srq->limit);
	story_end(&story);
}

void explain_port_event(const struct adapter_client *client, const struct subnet_port *port,
			enum ibv_event_type event)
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

	if (!begin_event(&story, event_of_client(client->client, NULL, words[event].cause, error),
			 event, port))
		return;
	story_add(&story, "port %u of %s %s", port->number, client->client->host->name,
		  words[event].text);
	story_end(&story);
}

static void log_refusal(const struct verb *verb, const char *cause, int error, const char *reason)
{
	const char *name = verb->name ? verb->name : "a call";
	struct story story;

	if (!story_begin(&story, event_of_client(verb->client, "call", cause, true)))
		return;
	story_set(&story, "call", json_text(name));
	story_add(&story, "%s", name);
	story_add_site(&story, " at ", verb->owner, verb->request.site);
	story_add(&story, " in %s failed", verb->client->command);
	if (error)
		story_add(&story, " with %s", strerrorname_np(error));
	story_add(&story, ": %s", reason);
	story_end(&story);
}

int verb_refuse(struct verb *verb, int error, const char *format, ...)
{
	g_autofree char *reason = NULL;
	va_list arguments;

	va_start(arguments, format);
	reason = g_strdup_vprintf(format, arguments);
	va_end(arguments);
	log_refusal(verb, verb->name ? verb->name : "refused", error, reason);
	return -error;
}

void explain_report(struct verb *verb)
{
	if (verb->request.report.kind == REPORT_INHERITED)
		log_refusal(
			verb, "inherited", EIO,
			"the object was made before a fork; a child keeps only contexts, PDs and channels");
	else
		log_refusal(verb, "refused", 0, verb->request.report.reason);
}
