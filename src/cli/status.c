#include "cli/status.h"

#include <stdio.h>

#include "cli/command.h"
#include "cli/control.h"
#include "cli/places.h"

struct section {
	int order;
	status_printer *print;
};

static GList *sections;
static bool as_json;

static const struct command_option options[] = {
	{ "json", NULL, "print one JSON object, which also has the ports' counters",
	  .flag = &as_json },
	{ NULL },
};

static int by_order(const void *a, const void *b)
{
	return ((const struct section *)a)->order - ((const struct section *)b)->order;
}

void status_register(int order, status_printer *print)
{
	struct section section = { order, print };

	sections = g_list_insert_sorted(sections, g_memdup2(&section, sizeof(section)), by_order);
}

void status_describe_fabric(json_t *status, GString *out)
{
	json_t *settings = json_object_get(status, "options");
	bool roce = g_str_equal(text_in(settings, "link"), "roce");
	g_autoptr(GString) line = g_string_new(NULL);

	g_string_printf(line, "fabric %s (%s, daemon %lld): %s", text_in(status, "fabric"),
			text_in(status, "lifetime"), number_in(status, "pid"),
			roce ? "RoCE" : "InfiniBand");
	if (!roce)
		g_string_append_printf(line, ", SM %s", text_in(settings, "sm"));
	g_string_append_printf(line, ", ordering %s, seed %s", text_in(settings, "ordering"),
			       text_in(settings, "seed"));
	if (!g_str_equal(text_in(settings, "profile"), "weft"))
		g_string_append_printf(line, ", profile %s", text_in(settings, "profile"));
	if (g_str_equal(text_in(settings, "net"), "own"))
		g_string_append(line, ", own network");
	if (json_is_true(json_object_get(settings, "routed")))
		g_string_append(line, ", routed");
	if (json_is_true(json_object_get(settings, "no-shortcut")))
		g_string_append(line, ", no shortcut");
	if (json_is_true(json_object_get(settings, "fast-timeouts")))
		g_string_append(line, ", fast timeouts");
	if (*text_in(settings, "capture"))
		g_string_append_printf(line, ", capture %s", text_in(settings, "capture"));
	if (*text_in(settings, "wire"))
		g_string_append_printf(line, ", wire %s", text_in(settings, "wire"));

	g_autofree char *safe = printable(line->str);

	g_string_append_printf(out, "%s\n", safe);
}

void status_describe_sections(json_t *status, GString *out)
{
	for (GList *link = sections; link; link = link->next)
		((struct section *)link->data)->print(status, out);
}

char *status_device_label(json_t *host, const char *device)
{
	return json_array_size(json_object_get(host, "devices")) > 1
		       ? g_strconcat(text_in(host, "name"), "/", device, NULL)
		       : g_strdup(text_in(host, "name"));
}

static void add_port(struct table *table, json_t *host, json_t *port)
{
	g_autofree char *label = status_device_label(host, text_in(port, "device"));

	table_add(table, "%s\t%s\t%s\t%lld\t%s\t%lld\t%s", label, text_in(port, "address"),
		  text_in(host, "state"), number_in(port, "number"), text_in(port, "state"),
		  number_in(port, "lid"), text_in(port, "peer"));
}

static void describe_hosts(json_t *status, GString *out)
{
	struct table *ports = table_new("HOST\tADDRESS\tSTATE\tPORT\tLINK\tLID\tCABLED TO");
	struct table *processes = table_new("HOST\tPID\tCOMMAND");
	json_t *host;
	json_t *item;
	size_t i;
	size_t j;

	json_array_foreach(json_object_get(status, "hosts"), i, host) {
		json_array_foreach(json_object_get(host, "ports"), j, item)
			add_port(ports, host, item);
		json_array_foreach(json_object_get(host, "processes"), j, item)
			table_add(processes, "%s\t%lld\t%s", text_in(host, "name"),
				  number_in(item, "pid"), text_in(item, "command"));
	}
	table_finish(ports, out);
	table_finish(processes, out);
}

static void print_text(json_t *status, GStrv running)
{
	const char *name = place_selected()->name;
	struct table *others = table_new("OTHER FABRICS");
	g_autoptr(GString) out = g_string_new(NULL);

	if (json_object_get(status, "hosts")) {
		status_describe_fabric(status, out);
		describe_hosts(status, out);
		status_describe_sections(status, out);
	} else {
		g_string_printf(out, "fabric %s is not running\n", name);
	}
	for (; *running; running++)
		if (!g_str_equal(*running, name))
			table_add(others, "%s", *running);
	table_finish(others, out);
	fputs(out->str, stdout);
}

static int run(int count, char **operands)
{
	const struct place *place = place_selected();
	int socket = place->named || place->enclosing ? control_connect()
						      : control_try(place->directory);
	json_auto_t *status =
		socket < 0 ? json_pack("{sn}", "fabric")
			   : control_call(socket, json_pack("{ss}", "request", "status"));
	g_auto(GStrv) running = places_survey();

	if (!as_json) {
		print_text(status, running);
		return 0;
	}

	json_t *names = json_array();

	for (char **name = running; *name; name++)
		json_array_append_new(names, json_string(*name));
	json_object_set_new(status, "fabrics", names);
	json_dumpf(status, stdout, JSON_INDENT(2));
	putchar('\n');
	return 0;
}

COMMAND(status, .order = 40, .usage = "[OPTIONS]",
	.summary = "show a fabric's hosts, ports and processes, and list the other fabrics",
	.examples = "weft status\n"
		    "weft status --json | jq '.hosts[0].ports[0].counters'\n",
	.options = options, .run = run);
