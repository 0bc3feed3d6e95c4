#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/program.h"
#include "cli/watch.h"

static bool require_rdma;
static const char *timeout;
static const char *report;

static const struct command_option options[] = {
	{ "require-rdma", NULL, "move each connection at once, and fail one that would use TCP",
	  .flag = &require_rdma },
	{ "timeout", "TIME", "how long a peer's host may be silent, or `off` (default: 2s)",
	  .value = &timeout },
	{ "report", "FILE", "append each process's byte counts as it ends (-: standard error)",
	  .value = &report },
	{ NULL },
};

static void set_report(void)
{
	g_autofree char *path = g_canonicalize_filename(report, NULL);

	if (!strcmp(report, "-")) {
		g_setenv("WEFT_SOCKETS_REPORT", report, true);
		return;
	}
	int fd = open(path, O_WRONLY | O_APPEND | O_CREAT, 0666);

	if (fd < 0)
		fail("--report %s: %s", report, g_strerror(errno));
	close(fd);
	g_setenv("WEFT_SOCKETS_REPORT", path, true);
}

static int run(int count, char **program)
{
	if (!count)
		fail_usage("give the program to run: weft sockets -- CMD...");
	if (timeout) {
		g_autofree char *ms = g_strdup_printf("%u", g_ascii_strcasecmp(timeout, "off")
								    ? watch_parse_timeout(timeout)
								    : 0);

		g_setenv("WEFT_SOCKETS_TIMEOUT_MS", ms, true);
	}
	if (report)
		set_report();
	watch_ensure_device();
	if (require_rdma)
		g_setenv("WEFT_SOCKETS_REQUIRE_RDMA", "1", true);
	program_preload("libweft-sockets.so");
	program_become(program);
}

COMMAND(sockets, .order = 85,
	.usage = "[--require-rdma] [--timeout TIME] [--report FILE] -- CMD...",
	.summary = "run a program with its TCP connections on RDMA",
	.details =
		"A connection moves to RDMA when both ends run under this command, and is plain TCP\n"
		"otherwise. After two short connections, a client's next ones move only if they last.\n"
		"A failure of the RDMA path, or of the peer's host, becomes an errno.",
	.examples =
		"weft run --host h1 -- weft sockets -- iperf3 -s\n"
		"weft run --host h2 -- weft sockets --require-rdma --report - -- iperf3 -c h1\n",
	.options = options, .runs_program = true, .run = run);
