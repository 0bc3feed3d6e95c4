/*
 * SMInfo. The embedded SM yields to any other, whatever their ranks, and is master only while no
 * other will be.
 */
#include "subnet/sm/sm.h"

enum {
	POLL_INTERVAL_MS = 250,
	QUERY_TIMEOUT_MS = 200,
	/* A master that has exited is refused at once. One that is only silent gets 3 s. */
	MASTER_TIMEOUT_MS = 500,
	MASTER_RETRIES = 5,
};

enum sm_control {
	CONTROL_HANDOVER = 1,
	CONTROL_ACKNOWLEDGE = 2,
};

/*
 * With equal priorities the lower GUID wins, and a master hands over to a better standby. So
 * where some host has a higher GUID, this SM must not appear to stand by.
 */
static bool could_outrank_a_host(const struct sm *sm)
{
	for (unsigned int i = 0; sm->view && i < sm->view->end_ports->len; i++) {
		const struct sm_port *port = sm->view->end_ports->pdata[i];

		if (!port->node->is_switch && port->guid > sm->port->guid)
			return true;
	}
	return false;
}

void election_describe(const struct sm *sm, uint8_t *sm_info)
{
	bool hidden = sm->state == SM_STANDBY && could_outrank_a_host(sm);

	field_set64(sm_info, IB_SMINFO_GUID_F, sm->port->guid);
	field_set64(sm_info, IB_SMINFO_KEY_F, sm->key);
	field_set(sm_info, IB_SMINFO_ACT_F, sm->last_tid);
	field_set(sm_info, IB_SMINFO_PRIO_F, 0);
	field_set(sm_info, IB_SMINFO_STATE_F, hidden ? SM_NOT_ACTIVE : sm->state);
}

static void become_master(struct sm *sm)
{
	subnet_log(sm->port->node, "sm", "the embedded SM is master%s",
		   sm->state == SM_STANDBY ? " again" : "");
	sm->state = SM_MASTER;
	sm->taking_over = true;
	sa_reset(sm->sa);
}

static void stand_by(struct sm *sm)
{
	if (sm->state != SM_STANDBY)
		subnet_log(sm->port->node, "sm", "the embedded SM stands by for the SM at LID %u",
			   sm->rival.lid);
	sm->state = SM_STANDBY;
	subnet_timer_start(sm_timers(sm), &sm->poll_timer, POLL_INTERVAL_MS);
}

uint16_t election_serve(struct sm *sm, struct umad_smp *smp)
{
	uint16_t status = 0;

	if (be16toh(smp->attr_id) != UMAD_SM_ATTR_SM_INFO)
		return UMAD_STATUS_ATTR_NOT_SUPPORTED;
	if (smp->method == UMAD_METHOD_SET && be32toh(smp->attr_mod) == CONTROL_HANDOVER) {
		election_cancel(sm);
		sweep_abandon(sm);
		become_master(sm);
		sweep_request(sm);
	} else if (smp->method == UMAD_METHOD_SET &&
		   be32toh(smp->attr_mod) != CONTROL_ACKNOWLEDGE) {
		status = UMAD_STATUS_INVALID_ATTR_VALUE;
	}
	/* The activity count is a heartbeat, and must move even while there is nothing to do. */
	sm->last_tid++;
	memset(smp->data, 0, sizeof(smp->data));
	election_describe(sm, smp->data);
	return status;
}

static void hand_over(struct sm *sm)
{
	uint8_t info[UMAD_LEN_SMP_DATA] = { 0 };

	election_describe(sm, info);
	sm_send(sm,
		&(struct sm_request){ &sm->rival.path, .attribute = UMAD_SM_ATTR_SM_INFO,
				      .modifier = CONTROL_HANDOVER, .data = info,
				      .timeout_ms = MASTER_TIMEOUT_MS },
		sm);
}

static void conclude(struct sm *sm, bool others_claim_is_sm)
{
	enum sm_state rival = sm->rival.guid ? sm->rival.state : SM_NOT_ACTIVE;

	if (sm->state != SM_MASTER) {
		/* An SM that is discovering will be master in a moment, unless this one is. */
		if (rival == SM_MASTER || rival == SM_DISCOVERING)
			stand_by(sm);
		else
			become_master(sm);
		sweep_elected(sm);
	} else if (rival >= SM_STANDBY) {
		hand_over(sm);
	} else if (others_claim_is_sm) {
		subnet_timer_start(sm_timers(sm), &sm->poll_timer, POLL_INTERVAL_MS);
	}
}

static const struct sm_view *latest_view(const struct sm *sm)
{
	return sm->next_view ?: sm->view;
}

void election_start(struct sm *sm)
{
	const GPtrArray *ports = latest_view(sm)->end_ports;

	sm->rival.guid = 0;
	for (unsigned int i = 1; i < ports->len; i++) {
		const struct sm_port *port = ports->pdata[i];

		if (!(field_get(port->info, IB_PORT_CAPMASK_F) & IBV_PORT_SM))
			continue;
		sm->polls_outstanding++;
		sm_send(sm,
			&(struct sm_request){ port->path, .attribute = UMAD_SM_ATTR_SM_INFO,
					      .timeout_ms = QUERY_TIMEOUT_MS },
			sm);
	}
	if (!sm->polls_outstanding)
		conclude(sm, false);
}

static bool outranks(const struct sm_rival *a, const struct sm_rival *b)
{
	if (a->state != b->state)
		return a->state > b->state;
	return a->priority != b->priority ? a->priority > b->priority : a->guid < b->guid;
}

static void consider(struct sm *sm, const uint8_t *info)
{
	const struct sm_port *port =
		sm_port_by_guid(latest_view(sm), field_get64(info, IB_SMINFO_GUID_F));

	if (!port || field_get(info, IB_SMINFO_STATE_F) > SM_MASTER)
		return;

	struct sm_rival rival = { port->guid, field_get(port->info, IB_PORT_LID_F),
				  field_get(info, IB_SMINFO_PRIO_F),
				  field_get(info, IB_SMINFO_STATE_F), *port->path };

	sm->key = field_get64(info, IB_SMINFO_KEY_F) ?: sm->key;
	if (!sm->rival.guid || outranks(&rival, &sm->rival))
		sm->rival = rival;
}

static void handed_over(struct sm *sm, bool accepted)
{
	if (accepted) {
		sweep_abandon(sm);
		stand_by(sm);
	} else {
		subnet_timer_start(sm_timers(sm), &sm->poll_timer, POLL_INTERVAL_MS);
	}
}

void election_answered(struct sm *sm, const struct umad_smp *smp, bool timed_out)
{
	bool answered = !timed_out && !(be16toh(smp->status) & ~UMAD_SMP_DIRECTION);

	if (sm->polls_outstanding) {
		if (answered)
			consider(sm, smp->data);
		if (!--sm->polls_outstanding)
			conclude(sm, true);
	} else if (sm->state == SM_MASTER) {
		handed_over(sm, answered);
	} else if (answered && field_get(smp->data, IB_SMINFO_STATE_F) == SM_MASTER) {
		stand_by(sm);
	} else {
		sweep_request(sm);
	}
}

static void poll(void *context)
{
	struct sm *sm = context;

	if (sm->state == SM_MASTER)
		election_start(sm);
	else
		sm_send(sm,
			&(struct sm_request){ .lid = sm->rival.lid,
					      .attribute = UMAD_SM_ATTR_SM_INFO,
					      .timeout_ms = MASTER_TIMEOUT_MS,
					      .retries = MASTER_RETRIES },
			sm);
}

void election_init(struct sm *sm)
{
	sm->poll_timer = (struct subnet_timer){ poll, sm };
}

void election_cancel(struct sm *sm)
{
	subnet_timer_stop(&sm->poll_timer);
	mad_agent_cancel(sm->directed, sm);
	mad_agent_cancel(sm->lid_routed, sm);
	sm->polls_outstanding = 0;
}
