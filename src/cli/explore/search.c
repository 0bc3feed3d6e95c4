#include "cli/explore/search.h"

#include "cli/control.h"
#include "daemon/core/json_text.h"

enum {
	/* Of one finding. Another is tried only if those before it do not repeat it each time. */
	MOST_WITNESSES = 3,
};

struct errand {
	struct trial trial;
	GPtrArray *plan;
	struct finding *finding; /* whose tested witness it shrinks or repeats; else NULL */
	unsigned int number;
};

const char *outcome_name(enum outcome outcome)
{
	static const char *const names[OUTCOMES] = { "survived", "failed", "crashed",
						     "hung",	 "misuse", "missed" };

	return names[outcome];
}

static const struct step *last_step(const GPtrArray *plan)
{
	return plan->len ? plan->pdata[plan->len - 1] : NULL;
}

static GPtrArray *plan_copy(const GPtrArray *plan)
{
	return g_ptr_array_copy((GPtrArray *)plan, NULL, NULL);
}

/* Findings are followed up first. Then come the shortest plans, and of those the likeliest. */
static int by_urgency(const void *a, const void *b, void *unused)
{
	const struct errand *first = a, *second = b;
	int order = !first->finding - !second->finding;

	if (!order && !first->finding)
		order = (int)first->plan->len - (int)second->plan->len
				?: last_step(first->plan)->rank - last_step(second->plan)->rank;
	return order ?: (int)first->number - (int)second->number;
}

/* Takes over the plan. */
static void add_errand(struct search *search, GPtrArray *plan, struct finding *finding)
{
	struct errand *errand = g_new(struct errand, 1);

	*errand = (struct errand){
		.trial.faults = plan->len ? g_ptr_array_new() : NULL,
		.trial.struck = plan->len ? last_step(plan)->host : NULL,
		.trial.record = !finding && plan->len < search->depth,
		.plan = plan,
		.finding = finding,
		.number = search->errands->len,
	};
	for (unsigned int i = 0; i < plan->len; i++)
		g_ptr_array_add(errand->trial.faults, ((struct step *)plan->pdata[i])->spec);
	g_ptr_array_add(search->errands, errand);
	g_sequence_insert_sorted(search->waiting, errand, by_urgency, NULL);
}

/* Two points can be one moment of the run, as with polls of two CQs after the same post. */
static void plan_step(struct search *search, const GPtrArray *before, struct step *step)
{
	GString *specs = g_string_new(step->spec);

	for (unsigned int i = 0; i < before->len; i++)
		g_string_append_printf(specs, "\n%s", ((struct step *)before->pdata[i])->spec);
	if (!g_hash_table_add(search->seen, g_string_free(specs, false)) ||
	    !(search->only & 1U << step->kind))
		return;

	GPtrArray *plan = plan_copy(before);

	g_ptr_array_add(plan, step);
	add_errand(search, plan, NULL);
	search->planned++;
	search->kinds[step->kind].planned++;
}

/* A point that several faults uncover is tried after the first of them only. */
static void plan_new_points(struct search *search, const GPtrArray *before, const json_t *result)
{
	const json_t *recording = json_object_get(result, "recording");
	const json_t *points = json_object_get(recording, "points");
	unsigned int known = search->steps->len;
	json_t *point;
	size_t i;

	search->cut_short |= flag_in(recording, "cut_short");
	json_array_foreach(points, i, point) {
		if (!g_hash_table_add(search->seen, g_strdup(text_in(point, "id"))))
			continue;
		search->points += json_array_size(json_object_get(point, "uses"));
		steps_add(search->steps, point, points);
	}
	while (known < search->steps->len)
		plan_step(search, before, search->steps->pdata[known++]);
}

/* Asks for the next trial of the finding's tested witness, or of the next witness. */
static void follow_up(struct search *search, struct finding *finding)
{
	struct witness *witness = finding->tested;

	if (witness && witness->reruns == RERUNS) {
		if (witness->hits > finding->best->hits)
			finding->best = witness;
		witness = NULL;
	}
	if (!witness && finding->best->hits < RERUNS &&
	    finding->next_witness < finding->witnesses->len)
		witness = finding->witnesses->pdata[finding->next_witness++];
	finding->tested = witness;
	if (!witness)
		return;

	GPtrArray *plan = plan_copy(witness->plan);

	if (witness->needed < plan->len)
		g_ptr_array_remove_index(plan, witness->needed);
	add_errand(search, plan, finding);
}

static struct finding *finding_of(const struct search *search, const json_t *detail)
{
	struct finding *finding = NULL;
	json_t *key;
	size_t i;

	json_array_foreach(json_object_get(detail, "keys"), i, key)
		finding = finding ?: g_hash_table_lookup(search->by_key, json_string_value(key));
	return finding;
}

static void know_waits(struct search *search, const json_t *keys)
{
	json_t *key;
	size_t i;

	json_array_foreach(keys, i, key)
		g_hash_table_add(search->rules->known_waits, g_strdup(json_string_value(key)));
}

static void add_keys(struct search *search, struct finding *finding, const json_t *detail)
{
	const json_t *keys = json_object_get(detail, "keys");
	json_t *key;
	size_t i;

	json_array_foreach(keys, i, key)
		if (!g_hash_table_contains(search->by_key, json_string_value(key)))
			g_hash_table_insert(search->by_key, g_strdup(json_string_value(key)),
					    finding);
}

static void add_finding(struct search *search, const GPtrArray *plan, json_t *detail)
{
	struct finding *finding = finding_of(search, detail);

	if (!finding) {
		finding = g_new0(struct finding, 1);
		finding->witnesses = g_ptr_array_new();
		g_ptr_array_add(search->findings, finding);
	}
	add_keys(search, finding, detail);
	if (++finding->runs > MOST_WITNESSES)
		return;

	struct witness *witness = g_new(struct witness, 1);

	*witness = (struct witness){ plan_copy(plan), json_incref(detail) };
	g_ptr_array_add(finding->witnesses, witness);
	finding->best = finding->best ?: witness;
	if (!finding->tested)
		follow_up(search, finding);
}

static bool must_survive(const struct search *search, const GPtrArray *plan)
{
	for (unsigned int i = 0; i < plan->len; i++)
		if (!(search->must_survive & 1U << ((struct step *)plan->pdata[i])->kind))
			return false;
	return plan->len;
}

/* A clean exit leaves no stack, so it goes by the kind of fault and the point that it struck. */
static json_t *describe_failure(const struct step *step, const json_t *result)
{
	g_autofree char *place = step_place(step);
	const json_t *point = step->point;

	return json_pack("{ss s[o] ss ss so s[] ss}", "outcome", "failed", "keys",
			 json_sprintf("failed %s %s", kind_name(step->kind), text_in(point, "id")),
			 "program", text_in(point, "program"), "host", text_in(point, "host"),
			 "place", json_text(place), "stack", "ending", text_in(result, "ending"));
}

static bool has_fired(const json_t *result)
{
	return flag_in(result, "fired");
}

/* A new array of a result's findings, each with what the run printed. */
static json_t *details_of(const struct search *search, const GPtrArray *plan, const json_t *result)
{
	json_t *details = json_deep_copy(json_object_get(result, "findings"));
	json_t *detail;
	size_t i;

	if (g_str_equal(text_in(result, "outcome"), "failed") && has_fired(result) &&
	    must_survive(search, plan))
		json_array_append_new(details, describe_failure(last_step(plan), result));
	json_array_foreach(details, i, detail) {
		json_object_set(detail, "output", json_object_get(result, "output"));
		json_object_set(detail, "errors", json_object_get(result, "errors"));
	}
	return details;
}

/* Where a plan of fewer steps shows the finding too, that plan takes the witness's place. */
static void learn_of_witness(struct search *search, const struct errand *errand, json_t *details)
{
	struct finding *finding = errand->finding;
	struct witness *witness = finding->tested;
	json_t *detail, *same = NULL;
	size_t i;

	json_array_foreach(details, i, detail) {
		if (finding_of(search, detail) == finding)
			same = detail;
		else if (!finding_of(search, detail))
			add_finding(search, errand->plan, detail);
	}
	add_keys(search, finding, same);
	if (errand->plan->len == witness->plan->len) {
		witness->reruns++;
		witness->hits += same != NULL;
	} else if (same) {
		g_ptr_array_remove_index(witness->plan, witness->needed);
		json_decref(witness->detail);
		witness->detail = json_incref(same);
	} else {
		witness->needed++;
	}
	follow_up(search, finding);
}

static enum outcome outcome_of(const json_t *result)
{
	enum outcome outcome = 0;

	while (outcome < OUTCOME_MISSED &&
	       !g_str_equal(outcome_name(outcome), text_in(result, "outcome")))
		outcome++;
	return outcome <= OUTCOME_FAILED && !has_fired(result) ? OUTCOME_MISSED : outcome;
}

void search_learn(struct search *search, struct errand *errand, json_t *result)
{
	json_auto_t *details = details_of(search, errand->plan, result);
	enum outcome outcome = outcome_of(result);
	json_t *detail;
	size_t i;

	search->runs++;
	know_waits(search, json_object_get(result, "waited"));
	if (errand->finding) {
		learn_of_witness(search, errand, details);
		return;
	}
	search->tried++;
	search->kinds[last_step(errand->plan)->kind].outcomes[outcome]++;
	json_array_foreach(details, i, detail)
		add_finding(search, errand->plan, detail);
	if (outcome != OUTCOME_CRASHED && outcome != OUTCOME_HUNG && outcome != OUTCOME_MISSED)
		plan_new_points(search, errand->plan, result);
}

void search_begin(struct search *search, json_t *baseline)
{
	g_autoptr(GPtrArray) none = g_ptr_array_new();
	json_auto_t *details = details_of(search, none, baseline);
	json_t *detail;
	size_t i;

	search->findings = g_ptr_array_new();
	search->steps = g_ptr_array_new();
	search->seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	search->by_key = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	search->waiting = g_sequence_new(NULL);
	search->errands = g_ptr_array_new();
	json_array_foreach(details, i, detail)
		if (g_str_equal(text_in(detail, "outcome"), "misuse"))
			add_finding(search, none, detail);
	plan_new_points(search, none, baseline);
}

struct errand *search_next(struct search *search)
{
	if (g_sequence_is_empty(search->waiting))
		return NULL;

	GSequenceIter *first = g_sequence_get_begin_iter(search->waiting);
	struct errand *errand = g_sequence_get(first);

	g_sequence_remove(first);
	return errand;
}

const struct trial *errand_trial(const struct errand *errand)
{
	return &errand->trial;
}
