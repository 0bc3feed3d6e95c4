#include "daemon/fault/fast_timeouts.h"

#include "daemon/core/scheduling.h"
#include "daemon/fault/registry.h"

/*
 * What a program does about a disconnect, a port's event or a failure decides which status it sees
 * next. So before anything is skipped it has this long, and on a busy machine this much of a CPU.
 */
#define PAUSE (50 * MILLISECOND)
#define PAUSE_CPU_TIME (20 * MILLISECOND)
#define SURVEY_INTERVAL (10 * MILLISECOND)

struct cpu_time {
	pid_t pid;
	uint64_t time;
};

struct fast_timeouts {
	struct timer alarm; /* it only wakes the loop */
	uint64_t next_survey;
	uintptr_t fingerprint; /* of the timeouts that the pause is for; 0 if there are none */
	uint64_t pause_end;
	GArray *cpu_times; /* of programs that may still be reacting, as the pause began */
	uint64_t skipped;  /* since no timeout was certain */
};

static void wake(struct timer *timer)
{
}

void fast_timeouts_start(struct faults *faults)
{
	struct fast_timeouts *fast = faults->fast_timeouts = g_new0(struct fast_timeouts, 1);

	timer_init(&fast->alarm, faults->fabric->loop, wake);
	fast->alarm.only_looks = true;
	fast->cpu_times = g_array_new(false, false, sizeof(struct cpu_time));
}

void fast_timeouts_stop(struct faults *faults)
{
	timer_stop(&faults->fast_timeouts->alarm);
	g_array_unref(faults->fast_timeouts->cpu_times);
	g_free(faults->fast_timeouts);
}

void fast_timeouts_pause(struct faults *faults)
{
	faults->fast_timeouts->fingerprint = 0;
}

static void note_cpu_time(struct fast_timeouts *fast, pid_t pid)
{
	struct cpu_time entry = { pid, scheduling_cpu_time(pid) };

	g_array_append_val(fast->cpu_times, entry);
}

/* A process that is dying is no client, but its peers hear of it when its files close. */
static void begin_pause(struct fabric *fabric, struct fast_timeouts *fast)
{
	g_autoptr(GList) files = device_files_list(&fabric->device_files);

	fast->pause_end = clock_now(fabric->loop) + PAUSE;
	g_array_set_size(fast->cpu_times, 0);
	for (const GList *link = files; link; link = link->next)
		note_cpu_time(fast, ((const struct device_file *)link->data)->pid);
	for (unsigned int i = 0; i < fabric->host_count; i++)
		for (const GList *link = fabric->hosts[i].clients.head; link; link = link->next)
			note_cpu_time(fast, ((const struct client *)link->data)->pid);
}

static bool pause_is_over(struct fast_timeouts *fast, uint64_t now)
{
	if (now < fast->pause_end)
		return false;
	for (GArray *left = fast->cpu_times; left->len; g_array_set_size(left, left->len - 1)) {
		struct cpu_time then = g_array_index(left, struct cpu_time, left->len - 1);

		if (scheduling_cpu_time(then.pid) - then.time < PAUSE_CPU_TIME &&
		    scheduling_is_runnable(then.pid))
			return false;
	}
	return true;
}

static struct timeouts survey(struct fabric *fabric, uint64_t skip)
{
	struct timeouts timeouts = timeouts_begin(skip);

	MODULES_CALL(fabric, survey_timeouts, fabric, &timeouts);
	return timeouts;
}

/* Whether an answer may yet come, or the first failure may be another's. */
static bool is_in_doubt(const struct fabric *fabric, const struct timeouts *timeouts)
{
	return link_first_due(fabric->link) != NEVER || faults_wait_for_time(fabric->faults) ||
	       !subnet_at_rest(fabric->subnet) ||
	       timeouts->first_certain_failure + fabric->faults->fast_timeouts->skipped >=
		       timeouts->first_uncertain_failure;
}

/*
 * The loop sleeps only when every packet has been delivered or lost. A skip makes a timer due, so
 * the loop comes back here as soon as that retry has been made.
 */
void fast_timeouts_before_sleep(struct fabric *fabric)
{
	if (!fabric->options.fast_timeouts || loop_has_tasks(fabric->loop))
		return;

	struct fast_timeouts *fast = fabric->faults->fast_timeouts;
	uint64_t now = clock_now(fabric->loop);

	if (now < fast->next_survey) {
		timer_start(&fast->alarm, fast->next_survey);
		return;
	}

	struct timeouts timeouts = survey(fabric, 0);

	fast->next_survey = now + SURVEY_INTERVAL;
	if (timeouts.first_certain_failure == NEVER) {
		fast->fingerprint = fast->skipped = 0;
		return;
	}
	if (timeouts.fingerprint != fast->fingerprint)
		begin_pause(fabric, fast);
	fast->fingerprint = timeouts.fingerprint;
	if (!pause_is_over(fast, now) || is_in_doubt(fabric, &timeouts)) {
		timer_start(&fast->alarm, fast->next_survey);
		return;
	}

	uint64_t skip = MAX(timeouts.first_deadline, now) - now;

	survey(fabric, skip);
	fast->skipped += skip;
	fast->next_survey = now;
}
