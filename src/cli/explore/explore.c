/* `weft explore`: its options, and the loop between the search and the pool. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/control.h"
#include "cli/explore/baseline.h"
#include "cli/explore/progress.h"
#include "cli/explore/report.h"
#include "cli/fabric_options.h"
#include "cli/program.h"

enum {
	MOST_DEPTH = 8,
	MOST_JOBS = 128,
	SHORTEST_TIME_MS = 100,
	LONGEST_TIME_MS = 7 * 24 * 3600 * 1000,
	LOOK_AGAIN_MILLISECONDS = 100,
};

static struct {
	const char *only, *must_survive, *depth, *budget, *timeout, *jobs, *json, *junit;
	bool check;
} given;

static const struct command_option options[] = {
	{ "check", NULL, "also find misuse, as `weft run --check` does", .flag = &given.check },
	{ "only", "KINDS", "try only these kinds of fault, given with commas",
	  .value = &given.only },
	{ "must-survive", "KINDS", "after these, or `all`, an exit that is not 0 is a finding",
	  .value = &given.must_survive },
	{ "depth", "N", "give a run up to N faults (default 1)", .value = &given.depth },
	{ "budget", "TIME", "stop after this time, and say what is untried",
	  .value = &given.budget },
	{ "timeout", "TIME", "when a run has hung (default: 40s plus ten times a normal run)",
	  .value = &given.timeout },
	{ "jobs", "N", "runs side by side (default: one for each CPU, with --net own)",
	  .value = &given.jobs },
	{ "json", "FILE", "write the report as JSON too", .value = &given.json },
	{ "junit", "FILE", "write it as JUnit XML too", .value = &given.junit },
	{ NULL },
};

/* Those of the fabric's options that settle_fabric() refuses or sets. */
static const char *const unlisted[] = { "fabric",  "wire",	    "capture",
					"private", "fast-timeouts", NULL };

/* In microseconds; 0 if it was not given. */
static gint64 read_time(const char *option, const char *text)
{
	return text ? parse_time(option, text, SHORTEST_TIME_MS, LONGEST_TIME_MS) * 1000LL : 0;
}

/* Every run gets the same fabric, and so does the replay. */
static void settle_fabric(void)
{
	static const char *const unfit[] = { "wire", "capture" };
	static char seed[sizeof("4294967295")];

	if (option_fabric())
		fail_usage("--fabric does not fit: each run gets a fabric of its own");
	for (size_t i = 0; i < G_N_ELEMENTS(unfit); i++)
		if (*option_value(unfit[i]))
			fail_usage("--%s does not fit exploring; add it to a finding's replay",
				   unfit[i]);
	snprintf(seed, sizeof(seed), "%u", g_random_int_range(1, 1000000));
	*option_value("seed") = *option_value("seed") ?: seed;
	*option_flag("private") = *option_flag("fast-timeouts") = true;
	json_decref(options_to_json());
}

/* Now, so that a bad path does not cost the user the whole search. */
static FILE *open_report(const char *path)
{
	FILE *file = path ? fopen(path, "we") : NULL;

	if (path && !file)
		fail("cannot write %s: %s", path, g_strerror(errno));
	return file;
}

static void write_report(FILE *file, const char *path, const char *text)
{
	if (file && (fputs(text, file) < 0 || fclose(file)))
		fail("cannot write %s: %s", path, g_strerror(errno));
}

/* Returns why it has stopped before the end, or NULL. */
static const char *run_search(struct search *search, struct pool *pool,
			      const struct baseline *baseline)
{
	struct progress progress = { g_get_monotonic_time(), baseline->deadline };
	struct errand *errand;

	for (;;) {
		while (pool->busy < baseline->jobs && (errand = search_next(search)))
			pool_start(pool, errand_trial(errand), errand);
		progress_show(&progress, search);
		if (!pool->busy)
			return NULL;

		void *tag;
		json_auto_t *result = pool_wait(pool, LOOK_AGAIN_MILLISECONDS, &tag);

		if (json_object_get(result, "error")) {
			progress_clear();
			warn_user("%s", text_in(result, "error"));
			return "error";
		}
		if (result)
			search_learn(search, tag, result);
		if (pool->interruption)
			return "interruption";
		if (g_get_monotonic_time() >= baseline->deadline)
			return "budget";
	}
}

static void begin(struct search *search, struct pool *pool, const struct baseline *baseline)
{
	search_begin(search, baseline->result);
	search->runs = baseline->runs;
	if (!search->planned) {
		pool_drain(pool);
		fail(search->points
			     ? "no fault of those kinds fits what the job does"
			     : "the job made no verbs or rdma_cm call on this fabric, so there "
			       "is nothing to fail");
	}
	warn_user("trying %u faults at %u points, %u at a time", search->planned, search->points,
		  baseline->jobs);
}

/* The shell's loop that runs this command must see that Ctrl-C has ended it. */
static int end_with(const struct pool *pool, int status)
{
	return pool->interruption ? program_exit_status(pool->interruption) : status;
}

static int explore(struct search *search, struct baseline *baseline)
{
	FILE *json_file = open_report(given.json), *junit_file = open_report(given.junit);
	gint64 start = g_get_monotonic_time();
	struct pool pool;

	pool_init(&pool, search->rules);
	if (!baseline_take(baseline, &pool)) {
		pool_drain(&pool);
		return end_with(&pool, EXIT_WEFT);
	}
	begin(search, &pool, baseline);

	const char *stopped_by = run_search(search, &pool, baseline);

	pool_drain(&pool);
	progress_clear();
	if (search->cut_short)
		warn_user("a run had more points than weft records; the later ones were left out");

	json_auto_t *report =
		report_new(search, (double)(g_get_monotonic_time() - start) / G_USEC_PER_SEC);

	json_object_set_new(report, "stopped_by", json_string(stopped_by));

	g_autofree char *text = report_to_text(report), *junit = report_to_junit(report);
	g_autofree char *dump = json_dumps(report, JSON_INDENT(1) | JSON_REAL_PRECISION(6));
	g_autofree char *json = g_strconcat(dump, "\n", NULL);

	write_report(json_file, given.json, json);
	write_report(junit_file, given.junit, junit);
	fputs(text, stdout);
	if (!g_strcmp0(stopped_by, "error"))
		return EXIT_WEFT;
	return end_with(&pool, json_array_size(json_object_get(report, "findings")) > 0);
}

static int run(int count, char **program)
{
	static struct trial_rules rules;
	static struct baseline baseline;
	static struct search search = { &rules };

	if (!count)
		fail_usage("give the test to explore: weft explore -- CMD...");
	rules_init(&rules, program, given.check, read_time("timeout", given.timeout));
	search.only = kinds_parse("only", given.only ?: "all");
	search.must_survive =
		given.must_survive ? kinds_parse("must-survive", given.must_survive) : 0;
	search.depth = parse_number("depth", given.depth ?: "1", 1, MOST_DEPTH);
	baseline.jobs = given.jobs ? parse_number("jobs", given.jobs, 1, MOST_JOBS) : 0;
	baseline.deadline = given.budget
				    ? g_get_monotonic_time() + read_time("budget", given.budget)
				    : G_MAXINT64;
	if (given.json && !g_strcmp0(given.json, given.junit))
		fail_usage("--json and --junit name the same file");
	settle_fabric();
	return explore(&search, &baseline);
}

COMMAND(explore, .order = 15, .usage = "[OPTIONS] -- CMD...",
	.summary = "fail everything once, and report what crashes or hangs",
	.details =
		"It runs CMD with no fault, and records each call and each kind of message. It then runs\n"
		"CMD again for each fault that fits one of those, each time in a fresh fabric. A crash or\n"
		"a hang of any process under CMD is a finding, and comes with its stack and a command\n"
		"that repeats it. The kinds of fault are:\n"
		"  call                           a verb or a call of rdma_cm fails\n"
		"  cm-lost                        a message of the connection manager is lost\n"
		"  request-lost | ack-lost | cut  a request is lost, arrives with no ACK, or in part\n"
		"  qp-error | cq-overrun | device-fatal\n"
		"                                 the sender's QP, CQ or adapter fails\n"
		"  rail                           a port loses its link\n"
		"  kill | crash | power-off       a peer is killed, or its host stops or loses power\n"
		"The exit status is 0, 1 for findings, or 125 if CMD fails with no fault.",
	.examples = "weft explore -- ./test.sh\n"
		    "weft explore --depth 2 --budget 10min --junit explore.xml -- ./test.sh\n"
		    "weft explore --rails 2 --only rail --must-survive rail -- ./failover-test\n",
	.options = options, .fabric_options = true, .unlisted = unlisted, .runs_program = true,
	.run = run);
