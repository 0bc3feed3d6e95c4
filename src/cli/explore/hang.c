#include "cli/explore/hang.h"

#include <sys/syscall.h>

#include "cli/control.h"
#include "cli/explore/stack.h"
#include "cli/explore/stillness.h"
#include "cli/source.h"
#include "proc/resident.h"

enum {
	/* Of a thread that does not sleep. Two runs in the same loop nearly always share one. */
	SAMPLES = 24,
	MOST_THREADS = 8, /* that are shown of one process */
};

/* A process that may be the one to blame. */
struct suspect {
	pid_t pid;
	json_t *activity; /* the daemon's account of it; NULL if it has not attached */
	pid_t thread;	  /* its first, or the one that the first waits to join */
	json_t *samples;  /* of that thread's stack */
	char *joiner;	  /* the key of the first's stack, if it joins; else empty */
	bool is_server;
	bool awaits_client; /* it has a listener, and is where a new client would wake it */
	bool was_told;	    /* it holds a QP or a connection that has failed */
};

static void suspect_clear(void *suspect)
{
	json_decref(((struct suspect *)suspect)->samples);
	g_free(((struct suspect *)suspect)->joiner);
}

static json_t *sample(struct tracer *tracer, pid_t thread)
{
	return stack_sample(tracer, thread, thread_is_asleep(tracer, thread) ? 1 : SAMPLES);
}

/* Of the samples, one whose key is the commonest. NULL if there is none. */
static json_t *usual_stack(const json_t *samples)
{
	g_autoptr(GHashTable) counts = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	json_t *stack, *best = NULL;
	size_t i, most = 0;

	json_array_foreach(samples, i, stack) {
		char *key = stack_key(stack, UINT_MAX);
		size_t count = GPOINTER_TO_SIZE(g_hash_table_lookup(counts, key)) + 1;

		g_hash_table_insert(counts, key, GSIZE_TO_POINTER(count));
		if (count > most) {
			most = count;
			best = stack;
		}
	}
	return best;
}

/* libc has several names for each of its functions, such as __poll and __libc_accept. */
static bool would_see_new_client(const json_t *stack)
{
	static const char *const calls[] = { "accept",
					     "accept4",
					     "epoll_wait",
					     "epoll_pwait",
					     "epoll_pwait2",
					     "poll",
					     "ppoll",
					     "select",
					     "pselect",
					     "raccept",
					     "rdma_get_cm_event",
					     "rdma_get_request",
					     "rpoll",
					     NULL };
	json_t *frame;
	size_t i;

	json_array_foreach(stack, i, frame) {
		const char *name = text_in(frame, "function");

		name += strspn(name, "_");
		if (g_str_has_prefix(name, "libc_"))
			name += strlen("libc_");
		if (g_strv_contains(calls, name))
			return true;
	}
	return false;
}

static struct suspect examine(struct tracer *tracer, pid_t pid, json_t *activity)
{
	struct tcp_role tcp = process_tcp_role(pid);
	bool listens = tcp.listens || flag_in(activity, "listens");
	pid_t first = resident_living_thread(pid) ?: pid, joined = thread_joined_by(tracer, first);
	json_auto_t *joiner = stack_sample(tracer, first, joined != 0);
	json_t *samples = sample(tracer, joined ?: first);

	return (struct suspect){
		.pid = pid,
		.activity = activity,
		.thread = joined ?: first,
		.samples = samples,
		.joiner = stack_key(json_array_get(joiner, 0), UINT_MAX),
		.is_server = listens || tcp.accepted || flag_in(activity, "accepted"),
		.awaits_client = listens && would_see_new_client(usual_stack(samples)),
		.was_told = flag_in(activity, "told"),
	};
}

/* Once a client has gone, a server may wait for the next, or for one that it thinks is there. */
static bool is_excused(const struct suspect *suspect)
{
	return suspect->awaits_client || (suspect->is_server && !suspect->was_told);
}

/* When two wait for each other, the one that knew of a failure has mishandled it. */
static int guilt_of(const struct suspect *suspect, const char *struck, bool client_has_gone)
{
	return !(client_has_gone && is_excused(suspect)) << 4 | !suspect->awaits_client << 3 |
	       suspect->was_told << 2 |
	       !g_strcmp0(text_in(suspect->activity, "host"), struck) << 1 | !suspect->is_server;
}

/* No client could end that wait. */
static bool waits_for_itself(const struct suspect *suspect, const json_t *stalls)
{
	json_t *stall;
	size_t i;

	json_array_foreach(stalls, i, stall)
		if (number_in(stall, "pid") == suspect->pid &&
		    g_str_equal(text_in(stall, "cause"), "unacked_event"))
			return true;
	return false;
}

json_t *with_pid(const json_t *list, pid_t pid)
{
	json_t *member;
	size_t i;

	json_array_foreach(list, i, member)
		if (number_in(member, "pid") == pid)
			return member;
	return NULL;
}

static bool is_weft(pid_t pid)
{
	g_autofree char *program = resident_program(pid);

	return g_str_equal(program, "weft") || g_str_equal(program, "ssh");
}

static bool waits_for_child(const struct tracer *tracer, pid_t pid)
{
	const struct thread *thread = tracer_find(tracer, pid);

	return thread_is_asleep(tracer, pid) &&
	       (thread->call == SYS_wait4 || thread->call == SYS_waitid ||
		thread->call == SYS_rt_sigsuspend);
}

/*
 * Those that use the fabric. If none is left, a launcher or a script hangs by itself: the oldest
 * that does not just wait for a child.
 */
static GArray *find_suspects(struct tracer *tracer, const json_t *attached)
{
	GArray *suspects = g_array_new(false, false, sizeof(struct suspect));
	g_autoptr(GArray) pids = tracer_processes(tracer);

	g_array_set_clear_func(suspects, suspect_clear);
	for (int others = 0; others <= 1 && !suspects->len; others++) {
		for (unsigned int i = 0; i < pids->len && !(others && suspects->len); i++) {
			pid_t pid = g_array_index(pids, int, i);
			const struct thread *thread = tracer_find(tracer, pid);

			if (!thread || thread->stopped ||
			    (others ? is_weft(pid) || waits_for_child(tracer, pid)
				    : !with_pid(attached, pid)))
				continue;

			struct suspect suspect = examine(tracer, pid, with_pid(attached, pid));

			g_array_append_val(suspects, suspect);
		}
	}
	return suspects;
}

static json_t *describe_threads(struct tracer *tracer, const struct suspect *suspect)
{
	g_autoptr(GArray) threads = proc_list("/proc/%d/task", suspect->pid);
	json_t *stacks = json_pack("[o]", stack_to_texts(usual_stack(suspect->samples), false));

	for (unsigned int i = 0; i < threads->len && json_array_size(stacks) < MOST_THREADS; i++) {
		pid_t thread = g_array_index(threads, int, i);
		json_auto_t *samples = stack_sample(tracer, thread, thread != suspect->thread);

		if (json_array_size(samples))
			json_array_append_new(stacks,
					      stack_to_texts(json_array_get(samples, 0), false));
	}
	return stacks;
}

static json_t *describe(struct tracer *tracer, const struct suspect *suspect, const json_t *stalls)
{
	json_t *process = process_describe(suspect->pid);
	json_t *waits = json_array();
	json_t *stall;
	size_t i;

	json_array_foreach(stalls, i, stall) {
		if (number_in(stall, "pid") != suspect->pid)
			continue;
		source_resolve(stall);
		json_array_append(waits, json_object_get(stall, "text"));
	}
	json_object_set_new(process, "waits", waits);
	json_object_set_new(process, "threads", describe_threads(tracer, suspect));
	return process;
}

/* A script's stack says nothing, so all hangs of scripts and launchers are one. */
static json_t *keys_of(const struct suspect *suspect)
{
	json_t *keys = json_array();
	json_t *stack;
	size_t i;

	if (!suspect || !suspect->activity || !json_array_size(suspect->samples)) {
		json_array_append_new(keys, json_string("hung"));
		return keys;
	}
	json_array_foreach(suspect->samples, i, stack) {
		g_autofree char *key = stack_key(stack, UINT_MAX);

		json_array_append_new(keys, json_sprintf("hung %s%s%s",
							 text_in(suspect->activity, "program"), key,
							 suspect->joiner));
	}
	return keys;
}

json_t *hang_examine(struct tracer *tracer, const char *struck)
{
	json_auto_t *activity = control_ask(json_pack("{ss}", "request", "activity"));
	json_auto_t *answer = control_ask(json_pack("{ss}", "request", "stalls"));
	const json_t *stalls = json_object_get(answer, "stalls");
	g_autoptr(GArray) suspects = find_suspects(tracer, json_object_get(activity, "processes"));
	bool gone = flag_in(activity, "lost") || tracer->has_failed;
	const struct suspect *culprit = NULL;
	json_auto_t *processes = json_array();

	for (unsigned int i = 0; i < suspects->len; i++) {
		struct suspect *suspect = &g_array_index(suspects, struct suspect, i);

		suspect->is_server &= !waits_for_itself(suspect, stalls);

		bool worse = !culprit ||
			     guilt_of(suspect, struck, gone) > guilt_of(culprit, struck, gone);

		json_array_insert_new(processes, worse ? 0 : i, describe(tracer, suspect, stalls));
		culprit = worse ? suspect : culprit;
	}

	for (unsigned int i = 0; i < suspects->len; i++)
		if (!tracer_find(tracer, g_array_index(suspects, struct suspect, i).pid))
			return NULL;
	if (!tracer->root)
		return NULL;

	bool excused = gone && (!culprit || is_excused(culprit));
	json_t *stack = culprit ? usual_stack(culprit->samples) : NULL;
	json_t *finding = process_describe(culprit ? culprit->pid : tracer->root);

	json_object_update_new(finding,
			       json_pack("{ss so ss so sO sb}", "outcome", "hung", "keys",
					 keys_of(culprit), "place", source_users_place(stack),
					 "stack", stack_to_texts(stack, false), "processes",
					 processes, "excused", excused));
	return finding;
}
