#include "cli/explore/trial.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/container_of.h"
#include "cli/command.h"
#include "cli/control.h"
#include "cli/explore/hang.h"
#include "cli/explore/stack.h"
#include "cli/explore/stillness.h"
#include "cli/faults.h"
#include "cli/observe.h"
#include "cli/source.h"
#include "proc/resident.h"

enum {
	KEPT_OUTPUT = 4096,
	KEPT_LINES = 12,
	KEPT_ERRORS = 4,
	/* That tell crashes apart: enough to get past a library's own functions for aborting. */
	CRASH_FRAMES = 4,
	/* Between two looks at a run: a twentieth of its age, within these. */
	SHORTEST_PAUSE_MS = 5,
	LONGEST_PAUSE_MS = 100,
	/* For what CMD leaves running, such as a server that is about to crash. */
	AFTERMATH_MICROSECONDS = 300 * 1000,
};

enum source {
	SOURCE_SIGNALS,
	SOURCE_OUTPUT,
	SOURCE_OBSERVER,
	SOURCES,
};

struct run {
	const struct trial_rules *rules;
	const struct trial *trial;
	struct tracer tracer;
	struct stillness stillness;
	struct pollfd sources[SOURCES];
	pid_t daemon;
	struct thread_times daemon_times, own_times; /* the run waits for these two as well */
	gint64 start;
	gint64 in_time_at;	 /* its age at the last look that found it short of the timeout */
	bool has_ended;		 /* CMD itself */
	gint64 end;		 /* then, the fair time at which it did */
	gint64 next_examination; /* of a run that is not still, by its age */
	bool examined_still;
	bool over, cancelled;

	GString *output;
	json_t *crashes, *misuses, *errors;
	json_t *hang; /* as from hang_examine(), if that ended the run */
	json_t *waits;
};

/* Well above the usual timeouts, such as redis-cli's keepalive of 30 s, which may come late. */
#define DEFAULT_TIMEOUT (38LL * G_USEC_PER_SEC)

void rules_init(struct trial_rules *rules, char **program, bool check, gint64 timeout)
{
	*rules = (struct trial_rules){
		.program = program,
		.check = check,
		.timeout = timeout ?: G_MAXINT64,
		.patience = DEFAULT_TIMEOUT,
		.known_waits = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
		.expected_crashes = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
	};
}

void rules_allow_for(struct trial_rules *rules, double seconds)
{
	gint64 usual = seconds * G_USEC_PER_SEC;

	/* The program's own timers need no CPU to run, but it needs one to start them. */
	if (rules->timeout == G_MAXINT64) {
		rules->timeout = 2 * G_USEC_PER_SEC + 10 * usual;
		rules->grace = DEFAULT_TIMEOUT;
	}
	rules->patience = G_USEC_PER_SEC + 3 * usual;
	rules->fair_patience = 3 * usual;
}

static bool any_is_in(const json_t *keys, GHashTable *set)
{
	json_t *key;
	size_t i;

	json_array_foreach(keys, i, key)
		if (g_hash_table_contains(set, json_string_value(key)))
			return true;
	return false;
}

static json_t *attached_processes(void)
{
	json_auto_t *activity = control_ask(json_pack("{ss}", "request", "activity"));

	return json_incref(json_object_get(activity, "processes"));
}

static bool has_attached(pid_t pid)
{
	json_auto_t *processes = attached_processes();

	return with_pid(processes, pid);
}

/* SIGPIPE is how the programs of a script's pipelines end. */
static void note_death(struct tracer *tracer, const struct thread *thread, int signal)
{
	struct run *run = container_of(tracer, struct run, tracer);
	g_autofree char *status = resident_read_file(thread->id, "status", NULL);
	pid_t pid = resident_status_number(status, "Tgid", 10);

	if (run->over || (signal == SIGPIPE && !has_attached(pid)))
		return;

	json_auto_t *stack = stack_of_stopped(thread);
	json_auto_t *crash = process_describe(pid);
	g_autofree char *key = stack_key(stack, CRASH_FRAMES);

	json_object_update_new(
		crash,
		json_pack("{ss s[o] ss so so}", "outcome", "crashed", "keys",
			  json_sprintf("crashed %s%s", text_in(crash, "program"), key), "place",
			  source_users_place(stack), "stack", stack_to_texts(stack, true), "signal",
			  sigabbrev_np(signal) ? json_sprintf("SIG%s", sigabbrev_np(signal))
					       : json_sprintf("signal %d", signal)));
	if (!tracer_holds(thread) ||
	    any_is_in(json_object_get(crash, "keys"), run->rules->expected_crashes))
		return;
	json_array_append(run->crashes, crash);
	run->over = !run->trial->goes_on_after_crash;
}

static void note_misuse(struct run *run, const json_t *entry)
{
	const char *place = text_in(json_array_get(json_object_get(entry, "sites"), 0), "text");

	json_array_append_new(run->misuses,
			      json_pack("{ss s[o] ss ss ss s[] ss ss}", "outcome", "misuse", "keys",
					json_sprintf("misuse %s %s %s", text_in(entry, "program"),
						     text_in(entry, "cause"), place),
					"program", text_in(entry, "program"), "host",
					text_in(entry, "host"), "place", place, "stack", "cause",
					text_in(entry, "cause"), "text", text_in(entry, "text")));
}

/* False at the end of the stream. */
static bool read_observation(struct run *run)
{
	json_auto_t *entry = control_receive(run->sources[SOURCE_OBSERVER].fd);

	if (!entry || json_object_get(entry, "end"))
		return false;
	if (g_str_equal(text_in(entry, "kind"), "check")) {
		source_resolve(entry);
		note_misuse(run, entry);
	} else if (json_array_size(run->errors) < KEPT_ERRORS && !flag_in(entry, "hint") &&
		   !g_str_equal(text_in(entry, "kind"), "stall")) {
		json_array_append(run->errors, entry);
	}
	return true;
}

/* False if there is no more for now. */
static bool read_output(struct run *run)
{
	char text[1 << 16];
	ssize_t length = read(run->sources[SOURCE_OUTPUT].fd, text, sizeof(text));

	if (!length)
		run->sources[SOURCE_OUTPUT].fd = -1;
	if (length <= 0)
		return false;
	g_string_append_len(run->output, text, length);
	g_string_erase(run->output, 0, MAX((gssize)run->output->len - KEPT_OUTPUT, 0));
	return true;
}

static gint64 fair_time(struct run *run)
{
	struct fair_clock *clock = &run->tracer.clock;

	tracer_read_times(&run->tracer);
	fair_clock_read(clock, run->daemon, &run->daemon_times);
	fair_clock_read(clock, getpid(), &run->own_times);
	fair_clock_tick(clock, g_get_monotonic_time() - run->start);
	return clock->now;
}

static void attend(struct run *run, int milliseconds)
{
	struct signalfd_siginfo info;

	poll(run->sources, SOURCES, milliseconds);
	while (read(run->sources[SOURCE_SIGNALS].fd, &info, sizeof(info)) > 0)
		run->cancelled |= info.ssi_signo == SIGTERM;
	if (run->sources[SOURCE_OUTPUT].revents)
		read_output(run);
	if (run->sources[SOURCE_OBSERVER].revents && !read_observation(run))
		run->sources[SOURCE_OBSERVER].fd = -1;
	tracer_serve(&run->tracer);
	if (!run->tracer.root && !run->has_ended) {
		run->has_ended = true;
		run->end = fair_time(run);
	}
}

/*
 * In a still run, a `weft wait` can only give up, so it is told to. And if no program is left but
 * those on crashed hosts, they are killed, so that a script which waits for them gives its status.
 * Returns whether it has done either.
 */
static bool move_on(const struct run *run)
{
	g_autoptr(GArray) pids = tracer_processes(&run->tracer);
	json_auto_t *attached = attached_processes();
	bool moved = false;

	for (unsigned int i = 0; i < pids->len; i++) {
		pid_t pid = g_array_index(pids, int, i);

		if (process_is_weft_wait(pid))
			moved |= !kill(pid, SIGALRM);
		else if (!json_array_size(attached) && tracer_find(&run->tracer, pid)->stopped)
			moved |= !kill(pid, SIGKILL);
	}
	return moved;
}

/* One place in a program can be a wait for ever, a wait with a timeout, or a server's right. */
static json_t *name_waits(const json_t *hang, bool still)
{
	json_t *names = json_array();
	json_t *key;
	size_t i;

	json_array_foreach(json_object_get(hang, "keys"), i, key)
		json_array_append_new(names,
				      json_sprintf("%d %d %s", still, flag_in(hang, "excused"),
						   json_string_value(key)));
	return names;
}

/* A new hang gets more time, in case something outside the run or unseen is still to wake it. */
static void examine(struct run *run, bool still, bool late)
{
	json_auto_t *hang = hang_examine(&run->tracer, run->trial->struck);
	json_auto_t *waits = name_waits(hang, still);

	if (!hang)
		return;
	if (late || any_is_in(waits, run->rules->known_waits) ||
	    (still && flag_in(hang, "excused"))) {
		run->hang = json_incref(hang);
		run->waits = json_incref(waits);
		run->over = true;
	}
}

static bool all_have_fired(void)
{
	json_auto_t *faults = faults_expected(0);
	json_t *fault;
	size_t i;

	json_array_foreach(faults, i, fault)
		if (!number_in(fault, "fired"))
			return false;
	return true;
}

static void review(struct run *run, gint64 now)
{
	const struct trial_rules *rules = run->rules;
	gint64 age = now - run->start, fair = fair_time(run);
	bool is_due = age >= run->next_examination && fair >= rules->fair_patience;
	bool was_still = run->stillness.since;
	bool still = stillness_look(&run->stillness, &run->tracer);

	if (fair < rules->timeout)
		run->in_time_at = age;
	if (run->has_ended) {
		run->over |= still || fair - run->end > AFTERMATH_MICROSECONDS;
	} else if (still && !was_still && move_on(run)) {
		run->stillness = (struct stillness){ 0 };
	} else if ((fair >= rules->timeout && age - run->in_time_at >= rules->grace) ||
		   (still && now - run->stillness.since >= rules->patience / 2)) {
		examine(run, still, true);
	} else if (!still && is_due && !all_have_fired()) {
		/* It is only slow, wherever it stands. */
		run->next_examination = age + rules->patience;
	} else if (still ? !run->examined_still : is_due) {
		/* That stirs the threads, so it must not follow each time that they come to rest.
		 */
		examine(run, still, false);
		run->examined_still |= still;
		run->next_examination = MAX(run->next_examination, 2 * age);
	}
}

static void watch(struct run *run)
{
	gint64 next = run->start + 1000 * SHORTEST_PAUSE_MS;

	while (!run->over && !run->cancelled && g_hash_table_size(run->tracer.threads)) {
		gint64 now = g_get_monotonic_time();

		if (now >= next) {
			review(run, now);
			next = g_get_monotonic_time() + 1000 * CLAMP((now - run->start) / 20000,
								     SHORTEST_PAUSE_MS,
								     LONGEST_PAUSE_MS);
		} else {
			attend(run, (next - now + 999) / 1000);
		}
	}
}

/* A sanitizer's report becomes a crash. Its search for leaks would need ptrace for itself. */
static void steer_sanitizers(void)
{
	static const char *const variables[] = { "ASAN_OPTIONS", "UBSAN_OPTIONS", "TSAN_OPTIONS" };

	for (size_t i = 0; i < G_N_ELEMENTS(variables); i++) {
		g_autofree char *options = g_strjoin(":", "abort_on_error=1:detect_leaks=0",
						     g_getenv(variables[i]), NULL);

		g_setenv(variables[i], options, true);
	}
}

static void start(struct run *run, const struct membership *membership, const sigset_t *mask)
{
	pid_t parent = getpid();
	struct rlimit cores;
	int output[2];

	if (pipe2(output, O_CLOEXEC))
		fail("cannot make a pipe: %s", g_strerror(errno));
	steer_sanitizers();
	program_place(membership->host);
	program_prepare(run->rules->program);
	run->daemon = membership->tracer;
	fair_clock_read(&(struct fair_clock){ 0 }, run->daemon, &run->daemon_times);
	fair_clock_read(&(struct fair_clock){ 0 }, parent, &run->own_times);
	run->start = g_get_monotonic_time();
	if (!tracer_fork(&run->tracer)) {
		dup2(output[1], STDOUT_FILENO);
		dup2(output[1], STDERR_FILENO);
		getrlimit(RLIMIT_CORE, &cores);
		setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, cores.rlim_max });
		setpgid(0, 0);
		sigprocmask(SIG_SETMASK, mask, NULL);
		program_execute(run->rules->program, membership, parent);
	}
	close(output[1]);
	fcntl(output[0], F_SETFL, O_NONBLOCK);
	run->sources[SOURCE_OUTPUT] = (struct pollfd){ output[0], POLLIN };
}

static json_t *last_lines(GString *output)
{
	g_autofree char *valid = g_utf8_make_valid(output->str, output->len);
	g_auto(GStrv) lines = g_strsplit(g_strchomp(valid), "\n", -1);
	json_t *last = json_array();

	for (int i = MAX((int)g_strv_length(lines) - KEPT_LINES, 0); lines[i]; i++)
		json_array_append_new(last, json_string(lines[i]));
	return last;
}

static json_t *ending_of(const struct run *run)
{
	int status = run->tracer.status;

	if (flag_in(run->hang, "excused"))
		return json_string("was left waiting for a process that had gone");
	if (run->hang)
		return json_string("hung");
	if (WIFSIGNALED(status))
		return json_sprintf("was ended by signal %d", WTERMSIG(status));
	return json_sprintf("exited with %d", WEXITSTATUS(status));
}

static json_t *explanations(const struct run *run)
{
	json_t *texts = json_array();
	json_t *entry;
	size_t i;

	json_array_foreach(run->errors, i, entry) {
		source_resolve(entry);
		json_array_append(texts, json_object_get(entry, "text"));
	}
	return texts;
}

/* It asks the daemon while the processes live, since killing them would add misuse and errors. */
static json_t *conclude(struct run *run)
{
	json_t *findings = json_copy(run->crashes);
	bool excused = flag_in(run->hang, "excused");

	json_decref(control_ask(json_pack("{ss sI}", "request", "observed", "id", observe_id())));
	while (run->sources[SOURCE_OBSERVER].fd >= 0 && read_observation(run))
		continue;
	if (run->hang && !excused)
		json_array_append(findings, run->hang);
	json_array_extend(findings, run->misuses);

	bool failed = run->hang || run->tracer.status;
	/* attend() does not see CMD end if an examination reaps its last process. */
	gint64 end = run->has_ended ? run->end : run->tracer.clock.now;
	const char *outcome = json_array_size(findings)
				      ? text_in(json_array_get(findings, 0), "outcome")
			      : failed ? "failed"
				       : "survived";

	return json_pack(
		"{ss so sO* so sb sb sf so* so*}", "outcome", outcome, "findings", findings,
		"waited", run->waits, "ending", ending_of(run), "passed", !failed, "fired",
		all_have_fired(), "seconds", (double)end / G_USEC_PER_SEC, "errors",
		failed || json_array_size(findings) ? explanations(run) : NULL, "recording",
		run->trial->record ? control_ask(json_pack("{ss}", "request", "points")) : NULL);
}

static int open_signals(void)
{
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGCHLD);
	sigaddset(&signals, SIGTERM);
	return signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC);
}

void trial_run(const struct trial_rules *rules, const struct trial *trial, const sigset_t *mask,
	       void (*report)(json_t *result))
{
	pid_t explorer = getppid();
	struct membership membership = program_join(NULL);
	struct observe_options observed = { .explain = true, .check = rules->check };
	struct run run = { rules,
			   trial,
			   { note_death },
			   .next_examination = rules->patience,
			   .output = g_string_new(NULL),
			   .crashes = json_array(),
			   .misuses = json_array(),
			   .errors = json_array() };
	struct given_faults given;

	/* Only now, since entering a user namespace takes this back. */
	prctl(PR_SET_PDEATHSIG, SIGTERM);
	run.cancelled = getppid() != explorer;
	run.sources[SOURCE_SIGNALS] = (struct pollfd){ open_signals(), POLLIN };
	run.sources[SOURCE_OBSERVER] = (struct pollfd){ observe_begin(observed)->fd, POLLIN };
	if (trial->record)
		json_decref(control_ask(json_pack("{ss}", "request", "record")));

	g_autofree char *refusal = faults_give(&given, trial->faults);

	if (refusal) {
		membership_leave(&membership);
		fail("%s", refusal);
	}
	start(&run, &membership, mask);
	watch(&run);

	json_t *result = run.cancelled ? NULL : conclude(&run);

	tracer_kill_all(&run.tracer);
	while (result && read_output(&run))
		continue;
	if (result) {
		json_object_set_new(result, "output", last_lines(run.output));
		report(result);
	}
	close(given.socket);
	membership_leave(&membership);
}
