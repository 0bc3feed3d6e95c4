#include <stdio.h>

#include "cli/command.h"
#include "cli/control.h"

static bool as_dot;

static const struct command_option options[] = {
	{ "dot", NULL, "draw it for Graphviz, with the state of each link", .flag = &as_dot },
	{ NULL },
};

static int run(int count, char **operands)
{
	json_auto_t *answer = control_call(
		control_connect(), json_pack("{ss sb}", "request", "topology", "dot", as_dot));

	fputs(text_in(answer, "text"), stdout);
	return 0;
}

COMMAND(topology, .order = 60, .usage = "[OPTIONS]",
	.summary = "print a fabric's hosts, switches and cables",
	.details = "The format is that of ibnetdiscover, and --topology reads it back.",
	.examples = "weft topology >cluster.topo\n"
		    "weft topology --dot | dot -Tsvg >cluster.svg\n",
	.options = options, .run = run);
