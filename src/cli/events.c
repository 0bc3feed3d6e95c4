#include "cli/events.h"

#include <stdio.h>

#include "cli/command.h"
#include "cli/control.h"
#include "cli/source.h"

static bool follow;
static bool as_json;

static const struct command_option options[] = {
	{ "follow", NULL, "go on printing events until the fabric ends", .flag = &follow },
	{ "json", NULL, "print one JSON object a line", .flag = &as_json },
	{ NULL },
};

char *event_line(const json_t *entry)
{
	double time = json_number_value(json_object_get(entry, "time"));
	g_autoptr(GDateTime) date = g_date_time_new_from_unix_local(time);
	g_autofree char *clock = g_date_time_format(date, "%T");
	g_autoptr(GString) line = g_string_new(NULL);
	const char *host = text_in(entry, "host");

	g_string_printf(line, "%s.%06d %-10s %s", clock, (int)((time - (gint64)time) * 1e6),
			text_in(entry, "kind"), *host ? host : "-");
	if (number_in(entry, "pid"))
		g_string_append_printf(line, " pid %lld", number_in(entry, "pid"));
	if (number_in(entry, "qpn"))
		g_string_append_printf(line, " QP 0x%llx", number_in(entry, "qpn"));
	g_string_append_printf(line, ": %s", text_in(entry, "text"));
	return printable(line->str);
}

static void print_entry(const json_t *entry)
{
	if (as_json) {
		json_dumpf(entry, stdout, JSON_COMPACT | JSON_REAL_PRECISION(16));
		putchar('\n');
	} else {
		g_autofree char *line = event_line(entry);

		puts(line);
	}
}

static int run(int count, char **operands)
{
	int socket = control_connect();

	control_send(socket, json_pack("{ss sb}", "request", "events", "follow", follow));
	for (;;) {
		json_auto_t *entry = control_receive(socket);

		if ((!entry && follow) || json_object_get(control_check(entry), "end"))
			return 0;
		source_resolve(entry);
		print_entry(entry);
		if (follow && fflush(stdout))
			return 0;
	}
}

COMMAND(events, .order = 50, .usage = "[OPTIONS]", .summary = "print the fabric's event log",
	.details = "The log says what happened and why: errors and their causes, dropped packets,\n"
		   "faults, links and processes. It keeps the newest 10,000 entries.",
	.examples = "weft events --follow\n"
		    "weft events --json | jq 'select(.error)'\n",
	.options = options, .run = run);
