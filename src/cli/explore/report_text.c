/* The report as a terminal shows it. */
#include "cli/command.h"
#include "cli/control.h"
#include "cli/explore/report.h"
#include "cli/table.h"

enum {
	LABEL_WIDTH = 9,
	SHOWN_FRAMES = 16,
};

char *finding_headline(const json_t *finding)
{
	const char *outcome = text_in(finding, "outcome");
	const char *place = text_in(finding, "place");
	g_autoptr(GString) line = g_string_new(NULL);

	if (g_str_equal(outcome, "failed")) {
		g_string_printf(line, "the job %s%s%s", text_in(finding, "ending"),
				*place ? ", after a fault at " : "", place);
		return printable(line->str);
	}
	g_string_printf(line, "%s on %s ", text_in(finding, "program"), text_in(finding, "host"));
	if (g_str_equal(outcome, "crashed"))
		g_string_append_printf(line, "crashed with %s", text_in(finding, "signal"));
	else if (g_str_equal(outcome, "misuse"))
		g_string_append_printf(line, "misused the verbs (%s)", text_in(finding, "cause"));
	else
		g_string_append(line, "hung");
	g_string_append_printf(line, "%s%s", *place ? " at " : "", place);
	return printable(line->str);
}

/* Only the first line of a part has its label. */
static void add_line(GString *out, const char **label, const char *text)
{
	g_autofree char *spaced = g_strdelimit(g_strdup(text), "\t", ' ');
	g_autofree char *safe = printable(spaced);

	g_string_append_printf(out, "   %-*s%s\n", *safe ? LABEL_WIDTH : 0, *label, safe);
	*label = "";
}

void report_add_lines(GString *out, const char *label, const json_t *texts)
{
	for (size_t i = 0; i < MIN(json_array_size(texts), SHOWN_FRAMES); i++)
		add_line(out, &label, json_string_value(json_array_get(texts, i)));
}

static void add_faults(GString *out, const json_t *finding)
{
	json_t *spec;
	size_t i;

	json_array_foreach(json_object_get(finding, "faults"), i, spec) {
		const char *place = json_string_value(
			json_array_get(json_object_get(finding, "fault_places"), i));
		g_autofree char *text =
			g_strconcat(json_string_value(spec), *place ? ", at " : "", place, NULL);

		add_line(out, &(const char *){ "fault" }, text);
	}
}

static void add_process(GString *out, const json_t *process)
{
	g_autofree char *name =
		g_strdup_printf("%s on %s", text_in(process, "program"), text_in(process, "host"));
	json_t *stack;
	size_t i;

	add_line(out, &(const char *){ "process" }, name);
	report_add_lines(out, " waits", json_object_get(process, "waits"));
	json_array_foreach(json_object_get(process, "threads"), i, stack)
		report_add_lines(out, " thread", stack);
}

/* The replay is left as it is, since it is for pasting; its words have been quoted to be safe. */
void finding_add_details(GString *out, const json_t *finding)
{
	const json_t *processes = json_object_get(finding, "processes");
	json_t *process;
	size_t i;

	add_faults(out, finding);
	if (*text_in(finding, "text"))
		add_line(out, &(const char *){ "misuse" }, text_in(finding, "text"));
	if (!processes)
		report_add_lines(out, "stack", json_object_get(finding, "stack"));
	json_array_foreach(processes, i, process)
		add_process(out, process);
	report_add_lines(out, "errors", json_object_get(finding, "errors"));
	report_add_lines(out, "output", json_object_get(finding, "output"));
	if (*text_in(finding, "replay"))
		g_string_append_printf(out, "   %-*s%s\n", LABEL_WIDTH, "replay",
				       text_in(finding, "replay"));
}

static void add_kinds(GString *out, const json_t *report)
{
	struct table *table =
		table_new("KIND\tSURVIVED\tFAILED\tCRASHED\tHUNG\tMISUSE\tMISSED\tUNTRIED");
	const char *kind;
	json_t *row;

	json_object_foreach(json_object_get(report, "kinds"), kind, row)
		table_add(table, "%s\t%lld\t%lld\t%lld\t%lld\t%lld\t%lld\t%lld", kind,
			  number_in(row, "survived"), number_in(row, "failed"),
			  number_in(row, "crashed"), number_in(row, "hung"),
			  number_in(row, "misuse"), number_in(row, "missed"),
			  number_in(row, "untried"));
	table_finish(table, out);
}

static void add_overview(GString *out, const json_t *findings)
{
	struct table *table = table_new("#\tOUTCOME\tPROGRAM\tPLACE\tRUNS\tAGAIN\tFAULT");
	json_t *finding, *spec;
	size_t i, step;

	json_array_foreach(findings, i, finding) {
		g_autoptr(GString) faults = g_string_new(NULL);

		json_array_foreach(json_object_get(finding, "faults"), step, spec)
			g_string_append_printf(faults, "%s%s", step ? "; " : "",
					       json_string_value(spec));
		table_add(table, "%zu\t%s\t%s\t%s\t%lld\t%s\t%s", i + 1,
			  text_in(finding, "outcome"), text_in(finding, "program"),
			  text_in(finding, "place"), number_in(finding, "runs"),
			  text_in(finding, "reproduced"), faults->len ? faults->str : "none");
	}
	table_finish(table, out);
}

static const char *plural(json_int_t count)
{
	return count == 1 ? "" : "s";
}

static void add_summary(GString *out, const json_t *report)
{
	json_int_t found = json_array_size(json_object_get(report, "findings"));
	json_int_t tried = number_in(report, "tried"), untried = number_in(report, "untried");
	json_int_t points = number_in(report, "points"), runs = number_in(report, "runs");

	g_string_append_printf(
		out,
		"\n%lld finding%s from %lld fault%s at %lld point%s, in %lld run%s and "
		"%.0f s.\n",
		found, plural(found), tried, plural(tried), points, plural(points), runs,
		plural(runs), json_number_value(json_object_get(report, "seconds")));
	if (*text_in(report, "stopped_by"))
		g_string_append_printf(out, "The %s left %lld fault%s untried.\n",
				       text_in(report, "stopped_by"), untried, plural(untried));
}

char *report_to_text(const json_t *report)
{
	const json_t *findings = json_object_get(report, "findings");
	GString *out = g_string_new(NULL);
	json_t *finding;
	size_t i;

	json_array_foreach(findings, i, finding) {
		g_autofree char *headline = finding_headline(finding);

		g_string_append_printf(out, "\n%zu. %s\n", i + 1, headline);
		finding_add_details(out, finding);
	}
	add_kinds(out, report);
	add_overview(out, findings);
	add_summary(out, report);
	return g_string_free(out, false);
}
