#include "cli/belonging.h"
#include "cli/capture.h"
#include "cli/command.h"
#include "cli/faults.h"
#include "cli/membership.h"
#include "cli/observe.h"
#include "cli/program.h"

enum {
	EXIT_CHECK_FAILED = 66,
	EXIT_NOT_AS_REQUIRED = 67,
};

static const char *host;
static GPtrArray *faults;
static bool kill_on_exit;
static struct observe_options observed;

static const struct command_option options[] = {
	{ "host", "H", "the host's name or address (default: the caller's, or the first)",
	  .value = &host },
	{ "explain", NULL, "print each error as it happens, with its cause",
	  .flag = &observed.explain },
	{ "check", NULL, "report misuse that hardware lets pass, and then exit with 66",
	  .flag = &observed.check },
	{ "fault", "SPEC", "a fault, as for `weft fault`, while CMD runs; may be repeated",
	  .values = &faults },
	{ "require-traffic", NULL, "exit with 67 if CMD succeeds but has moved no RDMA data",
	  .flag = &observed.traffic },
	{ "require-faults", NULL,
	  "exit with 67 if CMD succeeds with no fault, or one that never fired",
	  .flag = &observed.faults },
	{ "kill-on-exit", NULL, "when CMD ends, kill all that it has started, on any host",
	  .flag = &kill_on_exit },
	{ NULL },
};

static int run(int count, char **program)
{
	if (!count)
		fail_usage("give the program to run: weft run -- CMD...");

	struct membership membership = program_join(host);
	const struct program_watch *watch = observe_begin(observed);
	struct given_faults given;
	g_autofree char *refusal = faults_give(&given, faults);

	if (refusal) {
		observe_end();
		membership_leave(&membership);
		fail("--fault: %s", refusal);
	}
	if (kill_on_exit)
		membership_begin_job(&membership);
	program_place(membership.host);

	int status = program_run(program, &membership, watch);
	bool as_required = !observed.faults || faults_have_all_fired(observe_id());
	struct observations seen = observe_end();

	if (status)
		observe_tell_hints();
	if (observed.traffic && !seen.traffic) {
		warn_user("--require-traffic: the job moved no RDMA data; it may have used TCP or "
			  "shared memory, or have skipped its tests");
		as_required = false;
	}
	membership_end_job(&membership);
	faults_withdraw(&given, !observed.faults);
	capture_warn_if_cut_short();
	membership_leave(&membership);
	if (seen.findings)
		return EXIT_CHECK_FAILED;
	return status || as_required ? program_exit_status(status) : EXIT_NOT_AS_REQUIRED;
}

COMMAND(run, .order = 10, .usage = "[OPTIONS] -- CMD...",
	.summary = "run a program on a host of a fabric",
	.details =
		"If the fabric is not running, it is started, and then ends with its last process.\n"
		"Input, output, signals and the exit status are the program's. The status 125 means\n"
		"that weft itself has failed.",
	.examples =
		"weft run -- ib_send_lat\n"
		"weft run --host h2 -- ib_send_lat h1\n"
		"weft run --private --link roce --hosts 8 -- make check\n"
		"weft run --private --kill-on-exit --require-traffic -- mpirun -H h1,h2 ./job\n",
	.options = options, .fabric_options = true, .runs_program = true, .run = run);
