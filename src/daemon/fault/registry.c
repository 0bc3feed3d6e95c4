#include "daemon/fault/registry.h"

#include <inttypes.h>

#include "daemon/adapter/inject.h"
#include "daemon/diagnose/observers.h"
#include "daemon/fault/actions.h"
#include "daemon/fault/calls.h"
#include "daemon/fault/fast_timeouts.h"
#include "daemon/fault/flows.h"
#include "daemon/fault/messages.h"
#include "daemon/fault/packets.h"
#include "daemon/model/power.h"

/* Long enough for an SM to find the host gone. */
#define REBOOT_TIME (250 * MILLISECOND)
/* How often a fault that is due looks whether the READs before it have been answered. */
#define DUE_REVIEW (50 * MICROSECOND)

enum {
	REMEMBERED = 100, /* faults; more only while they are live, owned or required */
};

/* Traffic and calls that went past the daemon may have to come to it now, or need not any more. */
static void announce_change(struct faults *faults)
{
	link_routes_changed(faults->fabric->link);
	adapters_review_fast_calls(faults->fabric);
}

/* Whether the fault stays in force until it is ended. */
static bool lasts(const struct fault_spec *spec)
{
	enum fault_kind kind = spec->kind;

	return kind == FAULT_PARTITION || kind == FAULT_LOSSY || kind == FAULT_FAIL ||
	       kind == FAULT_MEMLOCK || (kind == FAULT_DROP && spec->opcode);
}

static void fault_free(void *data)
{
	struct fault *fault = data;

	timer_stop(&fault->timer);
	fault_spec_clear(&fault->spec);
	g_free(fault->failure);
	json_decref(fault->warnings);
	g_free(fault);
}

static void forget_old_faults(struct faults *faults)
{
	for (GList *link = faults->all.head, *next; link && faults->all.length > REMEMBERED;
	     link = next) {
		struct fault *fault = link->data;

		next = link->next;
		if (fault->state == FAULT_OVER && !fault->owner &&
		    !observers_require_faults(faults->fabric, fault->observers)) {
			fault_free(fault);
			g_queue_delete_link(&faults->all, link);
		}
	}
}

static bool is_rebooting(const struct fault *fault)
{
	return fault->spec.kind == FAULT_REBOOT && fault->state == FAULT_ACTIVE;
}

bool faults_rebooting(const struct faults *faults)
{
	LIVE_FAULTS_FOREACH(faults, fault)
		if (is_rebooting(fault))
			return true;
	return false;
}

bool faults_wait_for_time(const struct faults *faults)
{
	LIVE_FAULTS_FOREACH(faults, fault)
		if (timer_running(&fault->timer))
			return true;
	return timer_running(&faults->strike);
}

void fault_end(struct fault *fault)
{
	struct faults *faults = fault->faults;
	bool watched = lasts(&fault->spec) || fault->spec.trigger.kind > TRIGGER_TIME;

	timer_stop(&fault->timer);
	fault->state = FAULT_OVER;
	TAILQ_REMOVE(&faults->live, fault, live_link);
	if (TAILQ_EMPTY(&faults->live) && !faults->watcher)
		flows_forget(faults);
	if (watched)
		announce_change(faults);
}

/* A timed `clear` is one step of a script, and leaves the later steps alone. */
static bool supersedes(const struct fault *fault, const struct fault *other)
{
	const struct fault_spec *spec = &fault->spec;
	bool same_target = target_equal(&spec->target, &other->spec.target);

	if (is_rebooting(other))
		return same_target && spec->kind >= FAULT_REBOOT && spec->kind <= FAULT_POWER_ON;
	if (spec->cleared != FAULT_KINDS &&
	    !fault_spec_clears(fault->faults->fabric, spec, &other->spec))
		return false;
	if (spec->kind == FAULT_CLEAR)
		return other->state == FAULT_ACTIVE || !spec->trigger.kind;
	return (spec->kind == FAULT_LOSSY || spec->kind == FAULT_MEMLOCK) &&
	       other->spec.kind == spec->kind && same_target && other->state == FAULT_ACTIVE;
}

static struct event event_of(const struct fault *fault, const char *error_cause)
{
	const struct host *host = fault->spec.target.host;

	return (struct event){ "fault", error_cause, host ? host->name : NULL,
			       .error = error_cause };
}

static void log_start(const struct fault *fault)
{
	const struct fabric *fabric = fault->faults->fabric;
	struct event event = event_of(fault, NULL);

	if (fault->spec.kind == FAULT_LOSSY)
		event_log(fabric->log, &event, "%s, with --seed %" PRIu64, fault->spec.text,
			  fabric->options.seed);
	else
		event_log(fabric->log, &event, "%s", fault->spec.text);
}

static void strike(struct fault *fault)
{
	fault->fired += fault_strike(fault->faults->fabric, &fault->spec);
	if (fault->fired && fault_halts_host(&fault->spec))
		fault->warnings = json_incref(fault->spec.target.host->warnings);
}

static void take_effect(struct fault *fault)
{
	struct faults *faults = fault->faults;

	log_start(fault);
	fast_timeouts_pause(faults);
	LIVE_FAULTS_FOREACH(faults, other) {
		if (other == fault || !supersedes(fault, other))
			continue;
		fault_end(other);
		fault->fired += fault->spec.cleared != FAULT_KINDS;
	}
	fault->state = FAULT_ACTIVE;
	fault->seen = 0;
	if (lasts(&fault->spec)) {
		announce_change(faults);
	} else if (fault->spec.kind == FAULT_REBOOT) {
		strike(fault);
		timer_start_after(&fault->timer, REBOOT_TIME);
		announce_change(faults);
	} else {
		strike(fault);
		fault->failure = fault->fired ? NULL : fault_explain_miss(&fault->spec);
		fault_end(fault);
	}
}

static void begin(struct fault *fault)
{
	fault->failure = fault_check(&fault->spec);
	if (fault->failure)
		fault_end(fault);
	else
		take_effect(fault);
	packets_release_held(fault->faults);
}

/* The command that gave the fault has had its answer, so a failure goes to the log. */
static void begin_on_trigger(struct fault *fault)
{
	struct event event = event_of(fault, "cannot-strike");

	begin(fault);
	if (fault->failure)
		event_log(fault->faults->fabric->log, &event, "the fault `%s` failed: %s",
			  fault->spec.text, fault->failure);
}

static void time_has_come(struct timer *timer)
{
	struct fault *fault = container_of(timer, struct fault, timer);

	if (fault->state == FAULT_WAITING) {
		begin_on_trigger(fault);
	} else {
		fault_end(fault);
		host_set_state(fault->spec.target.host, HOST_RUNNING);
	}
}

void fault_becomes_due(struct fault *fault)
{
	fault->stage = STAGE_DUE;
	timer_start(&fault->faults->strike, 0);
}

/* NULL if none is due. */
static struct fault *first_due(const struct faults *faults)
{
	LIVE_FAULTS_FOREACH(faults, fault)
		if (fault_is_due(fault))
			return fault;
	return NULL;
}

/* A strike may end other faults, or let frames go that make another due. */
static void strike_those_due(struct timer *timer)
{
	struct faults *faults = container_of(timer, struct faults, strike);
	struct fault *fault;

	while ((fault = first_due(faults))) {
		if (messages_are_under_way(fault)) {
			timer_start_after(timer, DUE_REVIEW);
			return;
		}
		begin_on_trigger(fault);
	}
	calls_let_return(faults);
}

void faults_init(struct faults *faults, struct fabric *fabric)
{
	faults->fabric = fabric;
	TAILQ_INIT(&faults->live);
	timer_init(&faults->strike, fabric->loop, strike_those_due);
}

struct fault *fault_add(struct faults *faults, struct fault_spec *spec, struct owner *owner,
			GString *error)
{
	struct fault *fault = g_new(struct fault, 1);

	*fault = (struct fault){ faults, *spec, .id = ++faults->last_id, .owner = owner };
	timer_init(&fault->timer, faults->fabric->loop, time_has_come);
	forget_old_faults(faults);
	g_queue_push_tail(&faults->all, fault);
	TAILQ_INSERT_TAIL(&faults->live, fault, live_link);
	if (spec->trigger.kind == TRIGGER_TIME)
		timer_start_after(&fault->timer, spec->trigger.count);
	else if (spec->trigger.kind)
		announce_change(faults);
	else
		begin(fault);
	if (!fault->failure)
		return fault;
	g_string_assign(error, fault->failure);
	fault_free(g_queue_pop_tail(&faults->all));
	return NULL;
}

void faults_disown(struct faults *faults, const struct owner *owner)
{
	for (const GList *link = faults->all.head; link; link = link->next) {
		struct fault *fault = link->data;

		if (fault->owner != owner)
			continue;
		fault->owner = NULL;
		if (fault->state != FAULT_OVER && !is_rebooting(fault))
			fault_end(fault);
	}
	packets_release_held(faults);
}

static json_t *fault_to_json(const struct fault *fault)
{
	static const char *const states[] = { "waiting", "active", "over" };
	json_t *object = json_pack("{sI so ss sI so*}", "id", (json_int_t)fault->id, "spec",
				   json_text(fault->spec.text), "state",
				   fault->failure ? "failed" : states[fault->state], "fired",
				   (json_int_t)fault->fired, "failure",
				   fault->failure ? json_text(fault->failure) : NULL);

	if (json_array_size(fault->warnings))
		json_object_set(object, "warnings", fault->warnings);
	if (fault->spec.kind == FAULT_LOSSY)
		json_object_set_new(
			object, "packets",
			json_pack("{sI sI sI sI sI sI}", "dropped",
				  (json_int_t)fault->effects[CHANCE_DROP], "corrupted",
				  (json_int_t)fault->effects[CHANCE_CORRUPT], "duplicated",
				  (json_int_t)fault->effects[CHANCE_DUPLICATE], "reordered",
				  (json_int_t)fault->effects[CHANCE_REORDER], "delayed",
				  (json_int_t)fault->delayed, "overflowed",
				  (json_int_t)fault->overflowed));
	return object;
}

json_t *faults_to_json(const struct faults *faults, const struct owner *owner)
{
	json_t *list = json_array();

	for (const GList *link = faults->all.head; link; link = link->next)
		if (!owner || ((struct fault *)link->data)->owner == owner)
			json_array_append_new(list, fault_to_json(link->data));
	return list;
}

static bool mends(enum fault_kind kind)
{
	return kind == FAULT_RESUME || kind == FAULT_POWER_ON || kind == FAULT_LINK_UP ||
	       kind == FAULT_CLEAR;
}

static bool was_given_under(const struct fault *fault, uint32_t observer)
{
	for (int i = 0; i < MAX_OBSERVERS; i++)
		if (fault->observers[i] == observer)
			return true;
	return !observer;
}

json_t *faults_expected_to_json(const struct faults *faults, uint32_t observer)
{
	json_t *list = json_array();

	for (const GList *link = faults->all.head; link; link = link->next) {
		const struct fault *fault = link->data;
		const struct fault_spec *spec = &fault->spec;

		if (was_given_under(fault, observer) && (!mends(spec->kind) || spec->trigger.kind))
			json_array_append_new(list, fault_to_json(link->data));
	}
	return list;
}

void faults_forget_all(struct faults *faults)
{
	timer_stop(&faults->strike);
	TAILQ_INIT(&faults->live);
	g_queue_clear_full(&faults->all, fault_free);
}
