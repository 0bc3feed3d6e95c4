#include "cli/watch.h"

#include <errno.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/places.h"
#include "watch/weft-watch.h"

static const char *timeout;
static bool json;

static const struct command_option options[] = {
	{ "timeout", "TIME", "how long a host may be silent (default: 2s)", .value = &timeout },
	{ "json", NULL, "print one JSON object for each change", .flag = &json },
	{ NULL },
};

unsigned watch_parse_timeout(const char *text)
{
	return parse_time("timeout", text, WEFT_WATCH_MIN_TIMEOUT_MS, WEFT_WATCH_MAX_TIMEOUT_MS);
}

void watch_ensure_device(void)
{
	const struct place *place = place_selected();
	g_autofree char *self = installed_path("bin/weft");
	g_autoptr(GStrvBuilder) line = g_strv_builder_new();

	if (place->enclosing || (!place->named && !access("/dev/infiniband/rdma_cm", F_OK)))
		return;
	g_strv_builder_add_many(line, self, "run", "--fabric", place->name, "--", self, NULL);
	g_strv_builder_addv(line, (const char **)command_line + 1);
	execv(self, g_strv_builder_end(line));
	fail("%s: %s", self, g_strerror(errno));
}

static int run(int count, char **addresses)
{
	g_autofree char *program = installed_path("libexec/weft/weft-watch");
	g_autofree char *ms = g_strdup_printf("%u", watch_parse_timeout(timeout ?: "2s"));
	g_autoptr(GStrvBuilder) line = g_strv_builder_new();

	if (!count)
		fail_usage("give the hosts to watch: weft watch ADDRESS...");
	for (int i = 0; i < count; i++) {
		g_autofree char *shown = printable(addresses[i]);

		if (!*shown || strcmp(shown, addresses[i]))
			fail_usage("'%s' is no host name or address", addresses[i]);
	}
	watch_ensure_device();
	g_strv_builder_add_many(line, program, ms, json ? "json" : "text", NULL);
	g_strv_builder_addv(line, (const char **)addresses);
	execv(program, g_strv_builder_end(line));
	fail("%s: %s", program, g_strerror(errno));
}

COMMAND(watch, .order = 80, .usage = "[--timeout TIME] [--json] ADDRESS...",
	.summary = "report when a peer host goes down, and when it is back",
	.details =
		"It asks each host's kernel, so it finds a crashed host whose adapter still answers,\n"
		"and a stopped process is no alarm. On InfiniBand the subnet manager also tells it of\n"
		"a lost port at once. It runs until it is interrupted, on weft or on a real adapter.",
	.examples = "weft watch --timeout 300ms h2 h3\n"
		    "weft run --host h2 -- weft watch --json 127.1.0.1\n",
	.options = options, .takes_operands = true, .run = run);
