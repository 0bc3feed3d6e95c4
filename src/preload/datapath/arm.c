#include "preload/datapath/arm.h"

#include "preload/datapath/arm_check.h"
#include "preload/datapath/orphan.h"
#include "preload/datapath/wake.h"
#include "preload/objects/alias.h"

/*
 * Returns whether the daemon must be woken. We add to the set and then set `watching_arms`. The
 * daemon clears that and then empties the set, so it either finds the CQ or is woken again.
 */
static bool ask_daemon_to_watch(struct cq *cq)
{
	struct process_page *page = cq->object.process->page;

	object_set_add(&page->armed_cqs, cq->object.id);
	return !atomic_exchange(&page->watching_arms, true);
}

/*
 * Where the profile says so, entries that have not been polled count as new. Most programs go on to
 * poll them, and some fail if an event then comes with nothing to poll, which on hardware the next
 * completion is quick enough to hide. So the daemon fires the CQ only if the entries stay, unless
 * the program has shown that it leaves them.
 *
 * The fetch-or orders the arming before our look at the slots, and pairs with a poster's commit and
 * cq_fire(): either we see its entry, or it sees the CQ armed.
 *
 * Returns whether the daemon must be told.
 */
static bool arm(struct cq *cq, bool solicited_only)
{
	bool tell;

	pthread_mutex_lock(&cq->lock);
	if (!(cq->ring.shared->notify & CQ_ARM_MASK))
		atomic_store_explicit(&cq->ring.shared->armed_at, cq_position(cq->position),
				      memory_order_relaxed);
	atomic_fetch_or(&cq->ring.shared->notify, solicited_only ? CQ_ARM_SOLICITED : CQ_ARM_ANY);
	cq->armed_over_entries =
		process_profile(cq->object.process)->behaviour.event_for_old_entries &&
		cq_holds_entry(&cq->ring, cq->position, solicited_only);
	if (cq->armed_over_entries && cq->sleeps_on_entries)
		tell = cq_fire_anyway(cq->ring.shared) && !wake_own_consumer(cq);
	else
		tell = cq->armed_over_entries && ask_daemon_to_watch(cq);
	pthread_mutex_unlock(&cq->lock);
	return tell;
}

void cq_note_event(struct cq *cq)
{
	pthread_mutex_lock(&cq->lock);
	cq->sleeps_on_entries |= cq->armed_over_entries;
	cq->armed_over_entries = false;
	pthread_mutex_unlock(&cq->lock);
}

static int req_notify_cq(struct ibv_cq *ibv, int solicited_only)
{
	struct cq *cq = cq_of(ibv);
	struct process *process = cq->object.process;

	if (process_inherited(process))
		return refuse_inherited("ibv_req_notify_cq", CALL_SITE);
	if (process_alert(process) == ALERT_ASK &&
	    ask_daemon(&cq->object, "ibv_req_notify_cq", CALL_SITE))
		return errno;
	aliases_tidy(process);
	if (process->checked)
		arm_check_arming(cq, solicited_only, CALL_SITE);
	if (arm(cq, solicited_only))
		ring_doorbell(&cq->object);
	if (process_alert(process) & ALERT_DEAD)
		orphan_wake(cq);
	return 0;
}

void set_arm_ops(struct verbs_context *verbs)
{
	verbs->context.ops.req_notify_cq = req_notify_cq;
}
