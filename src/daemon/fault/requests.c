#include "daemon/fault/requests.h"

#include <inttypes.h>

#include "daemon/fault/actions.h"
#include "daemon/fault/registry.h"
#include "daemon/fault/suggestion.h"
#include "ipc/environment.h"

enum {
	MOST_LIVE_FAULTS = 10000,
};

/* A request that has added its faults. That of a `weft run` lasts, and its faults with it. */
struct owner {
	struct faults *faults;
	struct request *request;
	bool holds;    /* the request stays open */
	bool random;   /* one of its faults depends on the seed */
	bool needless; /* things were already as one of its faults would have them */
	json_int_t number;
	uint32_t observers[MAX_OBSERVERS];
	json_t *warnings; /* those of its last fault, or NULL */
	struct timer timer;
};

static void owner_free(void *context)
{
	struct owner *owner = context;

	faults_disown(owner->faults, owner);
	timer_stop(&owner->timer);
	owner->faults->owners = g_list_remove(owner->faults->owners, owner);
	json_decref(owner->warnings);
	g_free(owner);
}

/* Timers run after the subnet, so the embedded SM has acted by the time of the answer. */
static void answer(struct timer *timer)
{
	struct owner *owner = container_of(timer, struct owner, timer);
	const struct fabric *fabric = owner->faults->fabric;

	if (faults_rebooting(owner->faults) || fabric->unsettled ||
	    !subnet_deadline(fabric->subnet)) {
		timer_start_after(timer, MILLISECOND);
		return;
	}

	json_t *reply =
		json_pack("{sI sb sO* so*}", "owner", owner->number, "needless", owner->needless,
			  "warnings", owner->warnings, "seed",
			  owner->random ? json_sprintf("%" PRIu64, fabric->options.seed) : NULL);

	if (owner->holds) {
		request_stream(owner->request, reply);
	} else {
		request_reply(owner->request, reply);
		owner_free(owner);
	}
}

static bool is_random(const struct fault_spec *spec)
{
	for (enum chance chance = 0; chance < CHANCES; chance++)
		if (spec->chances[chance] > 0)
			return true;
	return spec->jitter;
}

static void clear_spec(void *spec)
{
	fault_spec_clear(spec);
}

/* `names` is an array of pairs, as in struct process_name. */
static struct spared *read_spared(json_t *names)
{
	struct spared *spared = g_new0(struct spared, 1);

	spared->count = MIN(json_array_size(names), MAX_SPARED);
	for (size_t i = 0; i < spared->count; i++) {
		json_t *pair = json_array_get(names, i);

		spared->names[i] =
			(struct process_name){ json_integer_value(json_array_get(pair, 0)),
					       json_integer_value(json_array_get(pair, 1)) };
	}
	return spared;
}

/* Every spec is checked before any is used. */
static bool parse_all(const struct faults *faults, json_t *arguments, GArray *specs, GString *error)
{
	json_t *texts = json_object_get(arguments, "specs");
	size_t count = json_array_size(texts);
	json_t *text;
	size_t i;

	LIVE_FAULTS_FOREACH(faults, fault)
		count++;
	json_array_foreach(texts, i, text) {
		struct fault_spec spec;

		if (!fault_spec_parse(faults->fabric, &spec, json_string_value(text) ?: "",
				      error)) {
			suggestion_complete(faults->fabric, error);
			return false;
		}
		if (fault_signals_processes(&spec))
			spec.spared = read_spared(json_object_get(arguments, "spared"));
		g_array_append_val(specs, spec);
		if (count > MOST_LIVE_FAULTS && spec.kind != FAULT_CLEAR) {
			g_string_printf(
				error, "at most %d faults can wait or be active; `clear` ends them",
				MOST_LIVE_FAULTS);
			return false;
		}
	}
	return true;
}

/* Stops at the first that cannot strike. The specs that it has taken over are left empty. */
static bool add_all(GArray *specs, struct owner *owner, GString *error)
{
	for (unsigned int i = 0; i < specs->len; i++) {
		struct fault_spec *spec = &g_array_index(specs, struct fault_spec, i);
		struct fault *fault =
			fault_add(owner->faults, spec, owner->holds ? owner : NULL, error);

		*spec = (struct fault_spec){ 0 };
		if (!fault)
			return false;
		memcpy(fault->observers, owner->observers, sizeof(fault->observers));
		json_decref(owner->warnings);
		owner->warnings = json_incref(fault->warnings);
		owner->random |= is_random(&fault->spec);
		owner->needless |= fault->state == FAULT_OVER && !fault->fired;
	}
	return true;
}

static void handle_fault(struct fabric *fabric, struct request *request, json_t *arguments)
{
	struct faults *faults = fabric->faults;
	bool holds = json_is_true(json_object_get(arguments, "hold"));

	if (holds && !request_may_last(request))
		return;

	g_autoptr(GArray) specs = g_array_new(false, false, sizeof(struct fault_spec));
	g_autoptr(GString) error = g_string_new(NULL);
	struct owner *owner = g_new(struct owner, 1);

	*owner = (struct owner){ faults, request, holds, .number = ++faults->last_owner_number };
	timer_init(&owner->timer, fabric->loop, answer);
	observer_ids_read(owner->observers,
			  json_string_value(json_object_get(arguments, "observers")) ?: "");
	g_array_set_clear_func(specs, clear_spec);
	if (!parse_all(faults, arguments, specs, error) || !add_all(specs, owner, error)) {
		request_fail(request, "%s", error->str);
		owner_free(owner);
		return;
	}
	faults->owners = g_list_prepend(faults->owners, owner);
	request_on_cancel(request, owner_free, owner);
	timer_start_after(&owner->timer, 0);
}

/* Ends the faults of a `weft run`, and says how they did. */
static void handle_withdraw(struct fabric *fabric, struct request *request, json_t *arguments)
{
	for (const GList *link = fabric->faults->owners; link; link = link->next) {
		struct owner *owner = link->data;

		if (owner->number == json_integer_value(json_object_get(arguments, "owner"))) {
			request_reply(request, json_pack("{so}", "faults",
							 faults_to_json(fabric->faults, owner)));
			faults_disown(fabric->faults, owner);
			return;
		}
	}
	request_reply(request, NULL);
}

static void handle_expected(struct fabric *fabric, struct request *request, json_t *arguments)
{
	json_int_t observer = json_integer_value(json_object_get(arguments, "observer"));

	request_reply(request, json_pack("{so}", "faults",
					 faults_expected_to_json(fabric->faults, observer)));
}

const struct request_type fault_requests[] = {
	{ "fault", handle_fault },
	{ "withdraw_faults", handle_withdraw },
	{ "expected_faults", handle_expected },
	{ NULL },
};
