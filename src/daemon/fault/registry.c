/* The life of each fault: its trigger, its time in force, and its record. */
#include <inttypes.h>

#include "daemon/adapter/faults.h"
#include "daemon/events.h"
#include "daemon/fault/fault.h"
#include "daemon/fault/registry.h"
#include "daemon/module.h"
#include "daemon/request.h"

/* Long enough for an SM to find the host gone. */
#define REBOOT_TIME (250 * MILLISECOND)

enum {
	REMEMBERED = 100, /* faults; more only while they are live or owned */
};

struct fault_list live_faults = TAILQ_HEAD_INITIALIZER(live_faults);

static GQueue all_faults;
static uint64_t last_id;

static bool lasts(enum fault_kind kind)
{
	return kind == FAULT_PARTITION || kind == FAULT_LOSSY || kind == FAULT_DROP ||
	       kind == FAULT_FAIL;
}

static void fault_free(void *data)
{
	struct fault *fault = data;

	timer_stop(&fault->timer);
	task_cancel(&fault->task);
	fault_spec_clear(&fault->spec);
	g_free(fault->failure);
	g_free(fault);
}

static void forget_old_faults(void)
{
	for (GList *link = all_faults.head, *next; link && all_faults.length > REMEMBERED;
	     link = next) {
		struct fault *fault = link->data;

		next = link->next;
		if (fault->state == FAULT_OVER && !fault->owner) {
			fault_free(fault);
			g_queue_delete_link(&all_faults, link);
		}
	}
}

static bool is_rebooting(const struct fault *fault)
{
	return fault->spec.kind == FAULT_REBOOT && fault->state == FAULT_ACTIVE;
}

bool faults_rebooting(void)
{
	LIVE_FAULTS_FOREACH(fault)
		if (is_rebooting(fault))
			return true;
	return false;
}

void fault_end(struct fault *fault)
{
	bool watched = lasts(fault->spec.kind) || fault->spec.after_messages;

	timer_stop(&fault->timer);
	task_cancel(&fault->task);
	fault->state = FAULT_OVER;
	TAILQ_REMOVE(&live_faults, fault, link);
	if (TAILQ_EMPTY(&live_faults))
		packets_forget_flows();
	if (watched)
		adapter_faults_changed();
}

/* A timed `clear` is one step of a script, and leaves the later steps alone. */
static bool supersedes(const struct fault *fault, const struct fault *other)
{
	const struct fault_spec *spec = &fault->spec;
	bool same_host = spec->host == other->spec.host;

	if (is_rebooting(other))
		return same_host && spec->kind >= FAULT_REBOOT && spec->kind <= FAULT_POWER_ON;
	if (spec->kind == FAULT_CLEAR)
		return other->state == FAULT_ACTIVE || !(spec->after_time || spec->after_messages);
	return spec->kind == FAULT_LOSSY && other->spec.kind == FAULT_LOSSY && same_host &&
	       other->state == FAULT_ACTIVE;
}

static void log_start(const struct fault *fault)
{
	struct event event = { .kind = "fault", .host = fault->spec.host };

	if (fault->spec.kind == FAULT_LOSSY)
		event_log(&event, "%s, with --seed %" PRIu64, fault->spec.text,
			  fabric.options.seed);
	else
		event_log(&event, "%s", fault->spec.text);
}

static void take_effect(struct fault *fault)
{
	log_start(fault);
	LIVE_FAULTS_FOREACH(other)
		if (other != fault && supersedes(fault, other))
			fault_end(other);
	fault->state = FAULT_ACTIVE;
	fault->seen = 0;
	if (lasts(fault->spec.kind)) {
		adapter_faults_changed();
	} else if (fault->spec.kind == FAULT_REBOOT) {
		fault->fired = fault_strike(&fault->spec);
		timer_start(&fault->timer, clock_now() + REBOOT_TIME);
		adapter_faults_changed();
	} else {
		fault->fired = fault_strike(&fault->spec);
		fault->failure = fault->fired ? NULL : fault_miss(&fault->spec);
		fault_end(fault);
	}
}

static void begin(struct fault *fault)
{
	fault->failure = fault_objection(&fault->spec);
	if (fault->failure)
		fault_end(fault);
	else
		take_effect(fault);
	packets_release_held();
}

/* The command that gave the fault has had its answer, so a failure goes to the log. */
static void begin_on_trigger(struct fault *fault)
{
	begin(fault);
	if (fault->failure)
		event_log(&(struct event){ .kind = "fault",
					   .cause = "cannot-strike",
					   .host = fault->spec.host,
					   .error = true },
			  "the fault `%s` failed: %s", fault->spec.text, fault->failure);
}

static void time_has_come(struct timer *timer)
{
	struct fault *fault = container_of(timer, struct fault, timer);

	if (fault->state == FAULT_WAITING) {
		begin_on_trigger(fault);
	} else {
		fault_end(fault);
		host_set_state(fault->spec.host, HOST_RUNNING);
	}
}

static void messages_have_passed(struct task *task)
{
	begin_on_trigger(container_of(task, struct fault, task));
}

struct fault *fault_add(struct fault_spec *spec, struct owner *owner, GString *error)
{
	struct fault *fault = g_new(struct fault, 1);

	*fault = (struct fault){ .spec = *spec,
				 .id = ++last_id,
				 .timer.fire = time_has_come,
				 .task.run = messages_have_passed,
				 .owner = owner };
	forget_old_faults();
	g_queue_push_tail(&all_faults, fault);
	TAILQ_INSERT_TAIL(&live_faults, fault, link);
	if (spec->after_time)
		timer_start(&fault->timer, clock_now() + spec->after_time);
	else if (spec->after_messages)
		adapter_faults_changed();
	else
		begin(fault);
	if (!fault->failure)
		return fault;
	g_string_assign(error, fault->failure);
	fault_free(g_queue_pop_tail(&all_faults));
	return NULL;
}

void faults_disown(const struct owner *owner)
{
	for (const GList *link = all_faults.head; link; link = link->next) {
		struct fault *fault = link->data;

		if (fault->owner != owner)
			continue;
		fault->owner = NULL;
		if (fault->state != FAULT_OVER && !is_rebooting(fault))
			fault_end(fault);
	}
	packets_release_held();
}

static json_t *fault_to_json(const struct fault *fault)
{
	static const char *const states[] = { "waiting", "active", "over" };
	json_t *object = json_pack("{sI so ss sI so*}", "id", (json_int_t)fault->id, "spec",
				   json_text(fault->spec.text), "state",
				   fault->failure ? "failed" : states[fault->state], "fired",
				   (json_int_t)fault->fired, "failure",
				   fault->failure ? json_text(fault->failure) : NULL);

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

json_t *faults_to_json(const struct owner *owner)
{
	json_t *list = json_array();

	for (const GList *link = all_faults.head; link; link = link->next)
		if (!owner || ((struct fault *)link->data)->owner == owner)
			json_array_append_new(list, fault_to_json(link->data));
	return list;
}

static bool waits_for_call(const struct fault *fault, const struct host *host)
{
	return fault->spec.kind == FAULT_FAIL && fault->state == FAULT_ACTIVE &&
	       fault->spec.host == host;
}

int faults_fail_call(const struct client *client, const char *verb)
{
	int result = 0;
	/* As with the other verbs, the extended form counts as the plain one. */
	const char *plain = g_str_equal(verb, "ibv_wr_complete") ? "ibv_post_send" : verb;

	LIVE_FAULTS_FOREACH(fault) {
		if (!waits_for_call(fault, client->host) || !g_str_equal(fault->spec.call, plain) ||
		    ++fault->seen < fault->spec.nth)
			continue;
		fault->fired++;
		result = -fault->spec.error;
		event_log(&(struct event){ .kind = "fault",
					   .cause = "failed-call",
					   .host = client->host,
					   .pid = client->pid,
					   .error = true },
			  "%s fails with %s, by the fault `%s`", verb,
			  strerrorname_np(fault->spec.error), fault->spec.text);
		if (fault->spec.nth)
			fault_end(fault);
	}
	return result;
}

bool faults_watch_fast_calls(const struct host *host)
{
	LIVE_FAULTS_FOREACH(fault)
		if (waits_for_call(fault, host) && verb_is_fast(fault->spec.call))
			return true;
	return false;
}

static void stop(void)
{
	packets_clear();
	TAILQ_INIT(&live_faults);
	g_queue_clear_full(&all_faults, fault_free);
}

static void status(json_t *status)
{
	json_object_set_new(status, "faults", faults_to_json(NULL));
}

MODULE(faults, .order = ORDER_FAULTS, .stop = stop, .intercept_mad = packets_intercept_mad,
       .status = status);
