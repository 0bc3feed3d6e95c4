#include "daemon/diagnose/notes.h"

#include "daemon/adapter/objects/verb.h"

struct client_notes *client_notes(const struct client *client)
{
	if (!client->notes) {
		((struct client *)client)->notes = g_new0(struct client_notes, 1);
		client->notes->sites =
			g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)json_decref);
		client->notes->told = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	}
	return client->notes;
}

void notes_forget_client(struct client *client)
{
	g_autofree struct client_notes *notes = g_steal_pointer(&client->notes);

	if (!notes)
		return;
	g_hash_table_unref(notes->sites);
	g_hash_table_unref(notes->told);
	g_clear_pointer(&notes->stalls, g_hash_table_unref);
	g_clear_pointer(&notes->ended_cm_ids, g_array_unref);
}

struct process_notes *process_notes(const struct process *process)
{
	if (!process->notes)
		((struct process *)process)->notes = g_new0(struct process_notes, 1);
	return process->notes;
}

struct object_notes *object_notes(const struct object *object)
{
	if (!object->notes)
		((struct object *)object)->notes = g_new0(struct object_notes, 1);
	return object->notes;
}

struct qp_notes *qp_notes(const struct qp *qp)
{
	if (!qp->notes)
		((struct qp *)qp)->notes = g_new0(struct qp_notes, 1);
	return qp->notes;
}

void notes_forget_loss(struct qp_notes *notes)
{
	if (!notes->loss)
		return;
	json_decref(notes->loss->sites);
	g_free(notes->loss->text);
	g_clear_pointer(&notes->loss, g_free);
}

static void verb_begins(struct verb *verb)
{
	if (verb->request.op == VERBS_MODIFY_QP && verb->object->kind == OBJECT_QP &&
	    qp_state((struct qp *)verb->object) != IBV_QPS_ERR)
		qp_notes((struct qp *)verb->object)->modified_site = verb->request.site;
}

static void process_freed(struct process *process)
{
	g_free(process->notes);
	notes_forget_client(process->client);
}

static void object_freed(struct object *object)
{
	if (object->notes)
		g_clear_pointer(&object->notes->discarded, g_array_unref);
	g_free(object->notes);
}

static void qp_freed(struct qp *qp)
{
	if (!qp->notes)
		return;
	notes_forget_loss(qp->notes);
	g_free(qp->notes->slowed_by);
	g_free(qp->notes);
}

static void qp_modified(struct qp *qp, enum ibv_qp_state state, const struct ibv_qp_attr *attr,
			int mask)
{
	struct qp_notes *notes = qp_notes(qp);

	if (state != IBV_QPS_ERR)
		notes->told_of_error = false;
	if (state == IBV_QPS_RESET) {
		notes_forget_loss(notes);
		notes->migrated = notes->awaits_receive = false;
		if (qp->block)
			qp->rings.shared->full.site = 0;
	}
	if (mask & IBV_QP_SQ_PSN)
		notes->first_send_psn = attr->sq_psn & PSN_MASK;
	if (mask & IBV_QP_RQ_PSN)
		notes->first_receive_psn = attr->rq_psn & PSN_MASK;
}

static void qp_state_changed(struct qp *qp, enum transport_cause cause)
{
	qp_notes(qp)->error_cause = cause;
}

static void qp_event(struct qp *qp, enum ibv_event_type event, enum transport_cause cause,
		     const struct packet *packet, struct qp *sender)
{
	if (event != IBV_EVENT_PATH_MIG)
		return;
	qp_notes(qp)->migrated = true;
	notes_forget_loss(qp_notes(qp));
}

static void request_succeeded(struct qp *qp, const struct send_wqe *wqe, uint32_t index)
{
	struct qp_notes *notes = qp_notes(qp);

	notes->awaits_receive = false;
	notes->engine_messages++;
	notes->bytes += send_wqe_length(wqe);
	qp_port(qp)->counters[HW_ENGINE_MESSAGES]++;
	notes_forget_loss(notes);
}

static void engine_noted(struct qp *qp, enum transport_note note, enum transport_cause cause,
			 const struct packet *packet, struct qp *sender)
{
	if (note == NOTE_NAK_RECEIVED && cause == CAUSE_NO_RECEIVE) {
		qp_notes(qp)->awaits_receive = true;
		qp_notes(qp)->rnr_timer = packet->syndrome & AETH_VALUE_MASK;
	} else if (note == NOTE_RETRANSMIT && cause == CAUSE_ACK_TIMEOUT) {
		qp_notes(qp)->awaits_receive = false;
	}
}

static void shortcut_carried(struct qp *qp, uint64_t messages, uint64_t bytes)
{
	qp_notes(qp)->shortcut_messages += messages;
	qp_notes(qp)->bytes += bytes;
	qp_port(qp)->counters[HW_SHORTCUT_MESSAGES] += messages;
}

const struct trace_hooks notes_hooks = {
	.verb_begins = verb_begins,
	.process_freed = process_freed,
	.object_freed = object_freed,
	.qp_freed = qp_freed,
	.qp_modified = qp_modified,
	.qp_state_changed = qp_state_changed,
	.qp_event = qp_event,
	.request_succeeded = request_succeeded,
	.engine_noted = engine_noted,
	.shortcut_carried = shortcut_carried,
};
