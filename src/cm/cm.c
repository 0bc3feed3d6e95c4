/* The CM's ids, its timers, and the way of a MAD to its handler. */
#include "base/container_of.h"
#include "cm/private.h"

static int compare_keys(const void *left, const void *right)
{
	const struct cm_peer_key *a = left, *b = right;

	if (a->number != b->number)
		return a->number < b->number ? -1 : 1;
	if (a->guid != b->guid)
		return a->guid < b->guid ? -1 : 1;
	return memcmp(&a->gid, &b->gid, sizeof(a->gid));
}

struct cm *cm_create(const struct cm_config *config)
{
	struct cm *cm = g_new0(struct cm, 1);

	cm->config = *config;
	cm->ids = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	cm->by_peer_id = g_tree_new(compare_keys);
	cm->by_peer_qp = g_tree_new(compare_keys);
	cm->by_sidr_request = g_tree_new(compare_keys);
	return cm;
}

void cm_destroy(struct cm *cm)
{
	timer_queue_clear(&cm->timers);
	g_tree_destroy(cm->by_sidr_request);
	g_tree_destroy(cm->by_peer_qp);
	g_tree_destroy(cm->by_peer_id);
	g_hash_table_destroy(cm->ids);
	g_free(cm);
}

/*
 * SHA-256 of the seed and a counter: a peer sees many ids, and GRand's would give its state away.
 */
uint32_t cm_random(struct cm *cm)
{
	if (!cm->random_left) {
		g_autoptr(GChecksum) sum = g_checksum_new(G_CHECKSUM_SHA256);
		gsize size = sizeof(cm->random);

		cm->random_blocks++;
		g_checksum_update(sum, cm->config.seed, sizeof(cm->config.seed));
		g_checksum_update(sum, (guchar *)&cm->random_blocks, sizeof(cm->random_blocks));
		g_checksum_get_digest(sum, (guchar *)cm->random, &size);
		cm->random_left = G_N_ELEMENTS(cm->random);
	}
	return cm->random[--cm->random_left];
}

struct cm_id *cm_id_create(struct cm *cm, enum ibv_qp_type qp_type)
{
	struct cm_id *id = g_new0(struct cm_id, 1);

	id->cm = cm;
	id->qp_type = qp_type;
	id->ack_timeout = CM_NO_ACK_TIMEOUT;
	id->rq_psn = cm_random(cm) & CM_24_BITS;
	do
		id->local_id = cm_random(cm);
	while (!id->local_id || cm_has_id(cm, id->local_id));
	g_hash_table_insert(cm->ids, GUINT_TO_POINTER(id->local_id), id);
	return id;
}

void cm_id_free(struct cm_id *id)
{
	cm_move(id, CM_IDLE);
	g_hash_table_remove(id->cm->ids, GUINT_TO_POINTER(id->local_id));
}

size_t cm_id_count(const struct cm *cm)
{
	return g_hash_table_size(cm->ids);
}

bool cm_has_id(const struct cm *cm, uint32_t local_id)
{
	return g_hash_table_contains(cm->ids, GUINT_TO_POINTER(local_id));
}

struct cm_id *cm_find(const struct cm_input *in, uint32_t remote_id)
{
	struct cm_id *id =
		g_hash_table_lookup(in->cm->ids, GUINT_TO_POINTER(in->message.remote_id));

	if (!id || id->remote_id != remote_id)
		return NULL;
	if (in->cm->config.roce &&
	    memcmp(&id->path.address.dgid, &in->sender->address.dgid, sizeof(struct gid)))
		return NULL;
	return id;
}

struct cm_peer_key cm_peer_key(const struct cm_input *in, uint64_t guid, uint32_t number)
{
	struct cm_peer_key key = { .guid = guid, .number = number };

	if (in->cm->config.roce)
		key.gid = in->sender->address.dgid;
	return key;
}

void cm_bind_peer(struct cm_id *id, const struct cm_input *in, uint32_t qpn)
{
	id->remote_id = in->message.local_id;
	id->remote_qpn = qpn;
	id->peer_id = cm_peer_key(in, in->message.ca_guid, id->remote_id);
	id->peer_qp = cm_peer_key(in, in->message.ca_guid, qpn);
	g_tree_insert(id->cm->by_peer_id, &id->peer_id, id);
	g_tree_insert(id->cm->by_peer_qp, &id->peer_qp, id);
}

static void forget(GTree *tree, const struct cm_peer_key *key, const struct cm_id *id)
{
	if (g_tree_lookup(tree, key) == id)
		g_tree_remove(tree, key);
}

void cm_move(struct cm_id *id, enum cm_state state)
{
	struct cm *cm = id->cm;

	timer_queue_remove(&cm->timers, &id->timer);
	if (state == CM_IDLE || state == CM_TIMEWAIT)
		forget(cm->by_peer_qp, &id->peer_qp, id);
	if (state == CM_IDLE)
		forget(id->qp_type == IBV_QPT_UD ? cm->by_sidr_request : cm->by_peer_id,
		       &id->peer_id, id);
	id->state = state;
	id->answer_lost = false;
}

void cm_start_timer(struct cm_id *id, uint64_t wait, uint64_t now)
{
	id->wait = wait;
	id->sent_lost = false;
	timer_queue_put(&id->cm->timers, &id->timer, now + wait);
}

void cm_enter_timewait(struct cm_id *id, uint64_t now)
{
	cm_move(id, CM_TIMEWAIT);
	cm_start_timer(id, cm_duration(id->path_timeout), now);
}

/* After DISCONNECTED a program hears only of the end of timewait, and without it never does. */
void cm_report(struct cm_id *id, enum rdma_cm_event_type type, int status,
	       const struct cm_message *message)
{
	const struct cm_config *config = &id->cm->config;

	if (id->disconnected != (type == RDMA_CM_EVENT_TIMEWAIT_EXIT))
		return;
	id->disconnected |= type == RDMA_CM_EVENT_DISCONNECTED;
	config->callbacks.event(config->context, id, type, status, message);
}

void cm_refuse(const struct cm_input *in, const char *reason)
{
	in->cm->config.callbacks.refused(in->cm->config.context, in->sender, reason);
}

struct cm_message cm_message_for(const struct cm_id *id, uint16_t attribute)
{
	return (struct cm_message){ .attribute = attribute,
				    .tid = id->tid,
				    .local_id = id->local_id,
				    .remote_id = id->remote_id };
}

struct cm_message cm_answer_to(const struct cm_input *in, uint16_t attribute)
{
	return (struct cm_message){ .attribute = attribute,
				    .tid = in->message.tid,
				    .local_id = in->message.remote_id,
				    .remote_id = in->message.local_id };
}

int cm_set_private_data(struct cm_message *message, const void *data, size_t length)
{
	if (length > cm_private_data_size(message->attribute))
		return -EINVAL;
	if (length)
		memcpy(message->private_data, data, length);
	return 0;
}

void cm_send(struct cm *cm, const struct cm_path *path, const struct cm_message *message)
{
	uint8_t mad[CM_MAD_SIZE];

	cm_encode(message, mad);
	cm->config.callbacks.send(cm->config.context, path, mad);
}

static void transmit(struct cm_id *id, uint64_t wait, uint64_t now)
{
	id->cm->config.callbacks.send(id->cm->config.context, &id->path, id->unanswered);
	cm_start_timer(id, wait, now);
}

void cm_send_request(struct cm_id *id, enum cm_state state, const struct cm_message *message,
		     uint64_t now)
{
	cm_move(id, state);
	cm_encode(message, id->unanswered);
	id->retries_left = id->max_retries;
	transmit(id, id->response_time, now);
}

void cm_send_mra(struct cm_id *id, enum cm_subject subject)
{
	struct cm_message mra = cm_message_for(id, UMAD_CM_ATTR_MRA);

	mra.subject = subject;
	mra.service_timeout = CM_SERVICE_TIMEOUT;
	cm_send(id->cm, &id->path, &mra);
}

/* The peer's CM has our REQ or REP, and its program is slow to answer. */
void cm_handle_mra(const struct cm_input *in)
{
	const struct cm_message *mra = &in->message;
	bool about_req = mra->subject == CM_ABOUT_REQ;
	struct cm_id *id = cm_find(in, about_req ? 0 : mra->local_id);

	if (!id || mra->subject > CM_ABOUT_REP ||
	    id->state != (about_req ? CM_REQ_SENT : CM_REP_SENT))
		return;
	cm_move(id, about_req ? CM_MRA_REQ_RCVD : CM_MRA_REP_RCVD);
	cm_start_timer(id,
		       cm_duration(MIN(mra->service_timeout, CM_SERVICE_TIMEOUT)) +
			       cm_duration(id->path_timeout),
		       in->now);
}

void cm_receive(struct cm *cm, const struct cm_path *sender, const void *mad, uint64_t now)
{
	static void (*const handlers[])(const struct cm_input *) = {
		[UMAD_CM_ATTR_REQ] = cm_handle_req,
		[UMAD_CM_ATTR_MRA] = cm_handle_mra,
		[UMAD_CM_ATTR_REJ] = cm_handle_rej,
		[UMAD_CM_ATTR_REP] = cm_handle_rep,
		[UMAD_CM_ATTR_RTU] = cm_handle_rtu,
		[UMAD_CM_ATTR_DREQ] = cm_handle_dreq,
		[UMAD_CM_ATTR_DREP] = cm_handle_drep,
		[UMAD_CM_ATTR_SIDR_REQ] = cm_handle_sidr_req,
		[UMAD_CM_ATTR_SIDR_REP] = cm_handle_sidr_rep,
		[UMAD_CM_ATTR_LAP] = cm_handle_lap,
		[UMAD_CM_ATTR_APR] = cm_handle_apr,
	};
	struct cm_input in = { .cm = cm, .sender = sender, .now = now };
	const char *fault = cm_decode(mad, &in.message);

	if (fault)
		cm_refuse(&in, fault);
	else
		handlers[in.message.attribute](&in);
}

static void expire(struct cm_id *id, uint64_t now)
{
	if (id->state == CM_TIMEWAIT) {
		cm_move(id, CM_IDLE);
		cm_report(id, RDMA_CM_EVENT_TIMEWAIT_EXIT, 0, NULL);
	} else if (id->retries_left) {
		id->retries_left--;
		transmit(id, id->wait, now);
	} else if (id->state == CM_DREQ_SENT) {
		cm_enter_timewait(id, now);
		cm_report(id, RDMA_CM_EVENT_DISCONNECTED, -ETIMEDOUT, NULL);
	} else {
		cm_move(id, CM_IDLE);
		cm_report(id, RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT, NULL);
	}
}

void cm_run(struct cm *cm, uint64_t now)
{
	struct timer_entry *timer;

	while ((timer = timer_queue_take_due(&cm->timers, now)))
		expire(container_of(timer, struct cm_id, timer), now);
}

uint64_t cm_deadline(const struct cm *cm)
{
	return timer_queue_deadline(&cm->timers);
}

void cm_note_loss(struct cm *cm, const struct cm_message *message, bool sent)
{
	struct cm_id *id = g_hash_table_lookup(
		cm->ids, GUINT_TO_POINTER(sent ? message->local_id : message->remote_id));

	if (id && message->attribute != UMAD_CM_ATTR_MRA)
		*(sent ? &id->sent_lost : &id->answer_lost) = true;
}

void cm_survey_timeouts(struct cm *cm, struct timeouts *timeouts,
			bool (*is_dead)(void *context, const struct cm_path *path))
{
	g_autoptr(GList) ids =
		timer_queue_length(&cm->timers) ? g_hash_table_get_values(cm->ids) : NULL;

	for (const GList *link = ids; link; link = link->next) {
		struct cm_id *id = link->data;
		struct timeout timeout = { TIMEOUT_UNCERTAIN, id, id->timer.deadline,
					   id->timer.deadline + id->retries_left * id->wait };

		if (!timer_entry_is_queued(&id->timer))
			continue;
		if (id->state == CM_TIMEWAIT)
			timeout.outlook = TIMEOUT_DELAY;
		else if (id->sent_lost || id->answer_lost || is_dead(cm->config.context, &id->path))
			timeout.outlook = TIMEOUT_CERTAIN;
		timer_queue_bring_forward(&cm->timers, &id->timer,
					  timeouts_note(timeouts, timeout));
	}
}

const char *cm_state_name(enum cm_state state)
{
	static const char *const names[] = {
		[CM_IDLE] = "IDLE",
		[CM_REQ_SENT] = "REQ_SENT",
		[CM_MRA_REQ_RCVD] = "MRA_REQ_RCVD",
		[CM_REQ_RCVD] = "REQ_RCVD",
		[CM_REP_SENT] = "REP_SENT",
		[CM_MRA_REP_RCVD] = "MRA_REP_RCVD",
		[CM_REP_RCVD] = "REP_RCVD",
		[CM_ESTABLISHED] = "ESTABLISHED",
		[CM_DREQ_SENT] = "DREQ_SENT",
		[CM_DREQ_RCVD] = "DREQ_RCVD",
		[CM_TIMEWAIT] = "TIMEWAIT",
		[CM_SIDR_REQ_SENT] = "SIDR_REQ_SENT",
		[CM_SIDR_REQ_RCVD] = "SIDR_REQ_RCVD",
	};

	return names[state];
}
