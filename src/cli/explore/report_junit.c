/* The report for a CI server: a failed test for each finding, and a test for each kind of fault. */
#include "cli/control.h"
#include "cli/explore/report.h"

struct suite {
	GString *cases;
	unsigned int tests, failures, skipped;
};

/* Like printf(), with each argument escaped. */
G_GNUC_PRINTF(2, 3)
static void add_xml(GString *out, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	g_autofree char *xml = g_markup_vprintf_escaped(format, arguments);
	va_end(arguments);
	g_string_append(out, xml);
}

static void add_finding(struct suite *suite, const json_t *finding)
{
	g_autofree char *headline = finding_headline(finding);
	g_autoptr(GString) details = g_string_new(NULL);

	finding_add_details(details, finding);
	suite->failures++;
	add_xml(suite->cases,
		"  <testcase classname=\"findings\" name=\"%u. %s\">\n"
		"    <failure type=\"%s\" message=\"%s\">%s</failure>\n"
		"  </testcase>\n",
		++suite->tests, headline, text_in(finding, "outcome"), headline, details->str);
}

static void add_kind(struct suite *suite, const char *kind, const json_t *row)
{
	suite->tests++;
	add_xml(suite->cases, "  <testcase classname=\"kinds\" name=\"%s\">\n", kind);
	if (number_in(row, "untried")) {
		suite->skipped++;
		add_xml(suite->cases, "    <skipped message=\"%lld untried\"/>\n",
			number_in(row, "untried"));
	}
	g_string_append(suite->cases, "    <system-out>");
	for (enum outcome outcome = 0; outcome < OUTCOMES; outcome++)
		add_xml(suite->cases, "%s%lld %s", outcome ? ", " : "",
			number_in(row, outcome_name(outcome)), outcome_name(outcome));
	g_string_append(suite->cases, "</system-out>\n  </testcase>\n");
}

char *report_to_junit(const json_t *report)
{
	g_autoptr(GString) cases = g_string_new(NULL);
	GString *out = g_string_new("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n");
	struct suite suite = { cases };
	const char *kind;
	json_t *member;
	size_t i;

	json_array_foreach(json_object_get(report, "findings"), i, member)
		add_finding(&suite, member);
	json_object_foreach(json_object_get(report, "kinds"), kind, member)
		add_kind(&suite, kind, member);
	g_string_append_printf(out,
			       "<testsuite name=\"weft explore\" tests=\"%u\" failures=\"%u\" "
			       "errors=\"0\" skipped=\"%u\" time=\"%.3f\">\n%s</testsuite>\n",
			       suite.tests, suite.failures, suite.skipped,
			       json_number_value(json_object_get(report, "seconds")), cases->str);
	/* They are valid UTF-8 and no control characters, but XML has no way to write them. */
	g_string_replace(out, "\uFFFE", "\uFFFD", 0);
	g_string_replace(out, "\uFFFF", "\uFFFD", 0);
	return g_string_free(out, false);
}
