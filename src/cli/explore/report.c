#include "cli/explore/report.h"

#include "cli/command.h"
#include "cli/control.h"
#include "cli/fabric_options.h"
#include "daemon/core/json_text.h"

/* For a shell. Single quotes would let control characters through to the terminal. */
static void add_word(GString *line, const char *word)
{
	static const char plain[] = G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS "%+,-./:=@_";
	g_auto(GStrv) lines = g_strsplit(word, "\n", -1);
	g_autofree char *joined = g_strjoinv("", lines);
	g_autofree char *shown = printable(joined);
	g_autofree char *quoted = g_shell_quote(word);

	g_string_append_c(line, ' ');
	if (g_str_equal(shown, joined)) {
		g_string_append(line, *word && !word[strspn(word, plain)] ? word : quoted);
		return;
	}

	g_autofree char *escaped = g_strescape(word, NULL);
	g_autoptr(GString) inside = g_string_new(escaped);

	g_string_replace(inside, "'", "\\'", 0);
	g_string_append_printf(line, "$'%s'", inside->str);
}

static json_t *replay_of(const struct trial_rules *rules, const GPtrArray *plan)
{
	g_autoptr(GString) line = g_string_new("weft run");

	for (const struct command_option *option = fabric_options; option->name; option++) {
		if (option->flag ? *option->flag : *option->value != NULL)
			g_string_append_printf(line, " --%s", option->name);
		if (option->value && *option->value)
			add_word(line, *option->value);
	}
	g_string_append_printf(line, " --kill-on-exit --explain%s", rules->check ? " --check" : "");
	for (unsigned int i = 0; i < plan->len; i++) {
		g_string_append(line, " --fault");
		add_word(line, ((struct step *)plan->pdata[i])->spec);
	}
	g_string_append(line, " --");
	for (char **word = rules->program; *word; word++)
		add_word(line, *word);
	return json_string(line->str);
}

static json_t *finding_to_json(const struct search *search, const struct finding *finding)
{
	const struct witness *witness = finding->best;
	json_t *object = json_copy(witness->detail);
	json_t *faults = json_array(), *kinds = json_array(), *places = json_array();

	for (unsigned int i = 0; i < witness->plan->len; i++) {
		const struct step *step = witness->plan->pdata[i];
		g_autofree char *place = step_place(step);

		json_array_append_new(faults, json_string(step->spec));
		json_array_append_new(kinds, json_string(kind_name(step->kind)));
		json_array_append_new(places, json_text(place));
	}
	json_object_del(object, "keys");
	json_object_del(object, "excused");
	json_object_update_new(
		object, json_pack("{so so so si so so}", "faults", faults, "kinds", kinds,
				  "fault_places", places, "runs", finding->runs, "reproduced",
				  json_sprintf("%u/%u", witness->hits, witness->reruns), "replay",
				  replay_of(search->rules, witness->plan)));
	return object;
}

static json_t *kinds_to_json(const struct search *search)
{
	json_t *kinds = json_object();

	for (enum kind kind = 0; kind < KINDS; kind++) {
		const struct kind_counts *counts = &search->kinds[kind];
		unsigned int untried = counts->planned;

		if (!untried)
			continue;

		json_t *row = json_object();

		for (enum outcome outcome = 0; outcome < OUTCOMES; outcome++) {
			json_object_set_new(row, outcome_name(outcome),
					    json_integer(counts->outcomes[outcome]));
			untried -= counts->outcomes[outcome];
		}
		json_object_set_new(row, "untried", json_integer(untried));
		json_object_set_new(kinds, kind_name(kind), row);
	}
	return kinds;
}

/* A crash is sure once it has been seen. A hang that never comes again was only a slow run. */
static bool is_refuted(const struct finding *finding)
{
	return g_str_equal(text_in(finding->best->detail, "outcome"), "hung") &&
	       finding->best->reruns == RERUNS && !finding->best->hits;
}

/* Crashes come first, and each outcome's findings in the order in which they were found. */
json_t *report_new(const struct search *search, double seconds)
{
	static const char *const outcomes[] = { "crashed", "hung", "misuse", "failed" };
	json_t *findings = json_array();

	for (size_t outcome = 0; outcome < G_N_ELEMENTS(outcomes); outcome++) {
		for (unsigned int i = 0; i < search->findings->len; i++) {
			const struct finding *finding = search->findings->pdata[i];

			if (!is_refuted(finding) &&
			    g_str_equal(text_in(finding->best->detail, "outcome"),
					outcomes[outcome]))
				json_array_append_new(findings, finding_to_json(search, finding));
		}
	}
	return json_pack("{si si si si sf so so}", "runs", search->runs, "points", search->points,
			 "tried", search->tried, "untried", search->planned - search->tried,
			 "seconds", seconds, "kinds", kinds_to_json(search), "findings", findings);
}
