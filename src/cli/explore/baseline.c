#include "cli/explore/baseline.h"

#include <sched.h>
#include <stdio.h>

#include "cli/command.h"
#include "cli/control.h"
#include "cli/explore/report.h"
#include "cli/fabric_options.h"

enum {
	LOOK_AGAIN_MILLISECONDS = 100
};

/* NULL if the pool is interrupted. */
static json_t *await_result(struct baseline *baseline, struct pool *pool)
{
	json_t *result;
	void *tag;

	while (!(result = pool_wait(pool, LOOK_AGAIN_MILLISECONDS, &tag)) && !pool->interruption) {
		if (g_get_monotonic_time() < baseline->deadline)
			continue;
		pool_drain(pool);
		fail("the budget ran out before the run with no fault had ended");
	}
	baseline->runs++;
	return result;
}

/* A test may crash a process on purpose, so only CMD's own status counts. */
static bool has_passed(const json_t *result)
{
	return flag_in(result, "passed");
}

static json_t *record(struct baseline *baseline, struct pool *pool, const char *net)
{
	*option_value("net") = net;
	pool->waits_for_fabric = g_ascii_strcasecmp(net, "own");
	pool_start(pool, &(struct trial){ .record = true, .goes_on_after_crash = true }, NULL);
	return await_result(baseline, pool);
}

static _Noreturn void refuse(const json_t *result)
{
	g_autoptr(GString) out = g_string_new(NULL);
	json_t *finding;
	size_t i;

	if (json_object_get(result, "error"))
		fail("%s", text_in(result, "error"));
	json_array_foreach(json_object_get(result, "findings"), i, finding) {
		g_autofree char *headline = finding_headline(finding);

		g_string_append_printf(out, "%s\n", headline);
		finding_add_details(out, finding);
	}
	report_add_lines(out, "errors", json_object_get(result, "errors"));
	report_add_lines(out, "output", json_object_get(result, "output"));
	warn_user("with no fault, the job %s; exploring needs one that succeeds",
		  text_in(result, "ending"));
	fputs(out->str, stderr);
	exit(EXIT_WEFT);
}

static void expect_crashes(GHashTable *expected, const json_t *result)
{
	json_t *finding;
	size_t i;

	json_array_foreach(json_object_get(result, "findings"), i, finding) {
		const json_t *key = json_array_get(json_object_get(finding, "keys"), 0);
		g_autofree char *headline = finding_headline(finding);

		if (g_str_equal(text_in(finding, "outcome"), "crashed") &&
		    g_hash_table_add(expected, g_strdup(json_string_value(key))))
			warn_user("with no fault, %s; that will be no finding", headline);
	}
}

/* A job may need the machine's network, where it must run alone. */
static json_t *record_on_some_network(struct baseline *baseline, struct pool *pool)
{
	const char *chosen = *option_value("net");
	json_auto_t *own = record(baseline, pool, chosen ?: "own");

	if (chosen || !own || has_passed(own))
		return json_incref(own);

	json_t *shared = record(baseline, pool, "shared");

	if (has_passed(shared) && json_object_get(own, "error"))
		warn_user("using the shared network: %s", text_in(own, "error"));
	else if (has_passed(shared))
		warn_user("using the shared network: under --net own the job %s",
			  text_in(own, "ending"));
	return shared;
}

static unsigned int usable_cpus(void)
{
	cpu_set_t set;

	return sched_getaffinity(0, sizeof(set), &set) ? 1 : CPU_COUNT(&set);
}

/* Runs share the file system, and one that is in another's way would give false findings. */
static void try_side_by_side(struct baseline *baseline, struct pool *pool)
{
	bool passed = true;

	for (unsigned int i = 0; i < baseline->jobs; i++)
		pool_start(pool, &(struct trial){ .goes_on_after_crash = true }, NULL);
	while (pool->busy && !pool->interruption) {
		json_auto_t *result = await_result(baseline, pool);

		passed &= !result || has_passed(result);
	}
	if (passed)
		return;
	warn_user("running one at a time: with no fault, the job failed beside a copy of itself");
	baseline->jobs = 1;
}

bool baseline_take(struct baseline *baseline, struct pool *pool)
{
	json_t *result = baseline->result = record_on_some_network(baseline, pool);

	if (!result)
		return false;
	if (!has_passed(result)) {
		pool_drain(pool);
		refuse(result);
	}
	if (json_object_get(result, "warning"))
		warn_user("%s", text_in(result, "warning"));
	expect_crashes(pool->rules->expected_crashes, result);
	rules_allow_for(pool->rules, json_number_value(json_object_get(result, "seconds")));
	if (!baseline->jobs)
		baseline->jobs = pool->waits_for_fabric ? 1 : usable_cpus();
	if (baseline->jobs > 1)
		try_side_by_side(baseline, pool);
	return !pool->interruption;
}
