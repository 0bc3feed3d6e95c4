#include "cli/explore/tracer.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/command.h"
#include "proc/resident.h"

enum {
	OPTIONS = PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE |
		  PTRACE_O_TRACEEXEC | PTRACE_O_EXITKILL,
	LOOK_AGAIN_MICROSECONDS = 100,
};

static struct thread *add(struct tracer *tracer, pid_t id)
{
	struct thread *thread = tracer_find(tracer, id);

	if (thread)
		return thread;
	thread = g_new(struct thread, 1);
	*thread = (struct thread){ id, .call = -1 };
	g_hash_table_insert(tracer->threads, GINT_TO_POINTER(id), thread);
	return thread;
}

pid_t tracer_fork(struct tracer *tracer)
{
	int gate[2];
	char byte = 0;
	/* Orphans come here, so that none is left as a zombie. */
	pid_t child = prctl(PR_SET_CHILD_SUBREAPER, 1) || pipe2(gate, O_CLOEXEC) ? -1 : fork();

	if (child < 0)
		fail("cannot start a process: %s", g_strerror(errno));
	if (!child) {
		close(gate[1]);
		if (read(gate[0], &byte, 1) != 1)
			_exit(EXIT_WEFT);
		return 0;
	}
	if (ptrace(PTRACE_SEIZE, child, NULL, (long)OPTIONS) || write(gate[1], &byte, 1) != 1)
		fail("cannot trace the program (%s); exploring needs ptrace, so it does not work "
		     "under a debugger or strace, nor with kernel.yama.ptrace_scope above 1",
		     g_strerror(errno));
	close(gate[0]);
	close(gate[1]);
	tracer->threads = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	tracer->root = child;
	add(tracer, child);
	return child;
}

/* The signals that ask a process to end are somebody's decision, and no crash. */
static bool is_deadly(int signal)
{
	static const int others[] = { SIGTERM,	SIGINT,	 SIGHUP,  SIGQUIT, SIGCHLD, SIGURG,
				      SIGWINCH, SIGCONT, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU };

	for (size_t i = 0; i < G_N_ELEMENTS(others); i++)
		if (signal == others[i])
			return false;
	return true;
}

static bool is_fault(int signal)
{
	return signal == SIGSEGV || signal == SIGBUS || signal == SIGILL || signal == SIGFPE ||
	       signal == SIGABRT;
}

/*
 * Any stop makes a few calls, such as epoll_wait(), fail with EINTR. Untraced, the thread would
 * have stopped neither for a visit nor for a signal that it ignores. So the call is made again,
 * unless a handler runs. On aarch64 the kernel has forgotten the call by now.
 */
static void undo_interruption(pid_t id)
{
#ifdef __x86_64__
	enum {
		RESTART_UNLESS_HANDLED = 514 /* Linux's ERESTARTNOHAND */
	};
	struct user_regs_struct registers;

	if (ptrace(PTRACE_GETREGS, id, NULL, &registers) || (long)registers.rax != -EINTR)
		return;
	/* These two have had their effect all the same. */
	if ((long)registers.orig_rax < 0 || registers.orig_rax == SYS_close ||
	    registers.orig_rax == SYS_connect)
		return;
	registers.rax = -RESTART_UNLESS_HANDLED;
	ptrace(PTRACE_SETREGS, id, NULL, &registers);
#endif
}

static void deliver(struct tracer *tracer, struct thread *thread, int signal)
{
	if (is_deadly(signal) && !resident_takes_signal(thread->id, signal))
		tracer->dying(tracer, thread, signal);
	thread->faulted |= is_fault(signal);
	ptrace(PTRACE_CONT, thread->id, NULL, (long)signal);
}

/* The new thread may have run and ended before its maker's event is read. */
static void add_newborn(struct tracer *tracer, pid_t id)
{
	siginfo_t info;

	if (!waitid(P_PID, id, &info, WEXITED | WSTOPPED | WNOHANG | WNOWAIT | __WALL))
		add(tracer, id);
}

static void follow_event(struct tracer *tracer, struct thread *thread, int event)
{
	unsigned long other = 0;

	ptrace(PTRACE_GETEVENTMSG, thread->id, NULL, &other);
	if (other && event != PTRACE_EVENT_EXEC)
		add_newborn(tracer, other);
	else if ((pid_t)other != thread->id) /* a thread that calls exec takes its process's id */
		g_hash_table_remove(tracer->threads, GINT_TO_POINTER(other));
	ptrace(PTRACE_CONT, thread->id, NULL, NULL);
}

static void forget(struct tracer *tracer, pid_t id, int status)
{
	g_hash_table_remove(tracer->threads, GINT_TO_POINTER(id));
	tracer->has_failed |= status != 0;
	if (id != tracer->root)
		return;
	tracer->root = 0;
	tracer->status = status;
}

static void handle(struct tracer *tracer, pid_t id, int status)
{
	int event = status >> 16;

	tracer->events++;
	if (!WIFSTOPPED(status)) {
		forget(tracer, id, status);
		return;
	}

	struct thread *thread = add(tracer, id);

	thread->stopped = event == PTRACE_EVENT_STOP && WSTOPSIG(status) != SIGTRAP;
	if (!event || (event == PTRACE_EVENT_STOP && !thread->stopped))
		undo_interruption(id);
	if (event == PTRACE_EVENT_STOP)
		ptrace(thread->stopped ? PTRACE_LISTEN : PTRACE_CONT, id, NULL, NULL);
	else if (event)
		follow_event(tracer, thread, event);
	else
		deliver(tracer, thread, WSTOPSIG(status));
}

/* As waitpid() with WNOHANG. A thread's times can be read only until it has been reaped. */
static pid_t next_event(struct tracer *tracer, int *status)
{
	siginfo_t info = { 0 };

	if (waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT | __WALL))
		return -1;
	if (!info.si_pid)
		return 0;

	struct thread *thread = tracer_find(tracer, info.si_pid);

	if (thread && info.si_code != CLD_TRAPPED)
		fair_clock_read(&tracer->clock, thread->id, &thread->times);
	return waitpid(info.si_pid, status, __WALL | WNOHANG);
}

void tracer_read_times(struct tracer *tracer)
{
	g_autoptr(GList) threads = g_hash_table_get_values(tracer->threads);

	for (const GList *link = threads; link; link = link->next) {
		struct thread *thread = link->data;

		fair_clock_read(&tracer->clock, thread->id, &thread->times);
	}
}

void tracer_serve(struct tracer *tracer)
{
	enum {
		MOST = 1000 /* so that a storm of signals does not keep the caller from its clock */
	};
	int status;
	pid_t id;

	for (int i = 0; i < MOST && (id = next_event(tracer, &status)) > 0; i++)
		handle(tracer, id, status);
}

void tracer_visit(struct tracer *tracer, pid_t thread, void (*look)(pid_t thread, void *context),
		  void *context)
{
	gint64 limit = g_get_monotonic_time() + G_USEC_PER_SEC;
	int status;
	pid_t id;

	if (ptrace(PTRACE_INTERRUPT, thread, NULL, NULL))
		return;
	while ((id = next_event(tracer, &status)) != thread) {
		if (id > 0)
			handle(tracer, id, status);
		if (id < 0 || g_get_monotonic_time() > limit)
			return;
		if (!id)
			g_usleep(LOOK_AGAIN_MICROSECONDS);
	}
	if (WIFSTOPPED(status))
		look(thread, context);
	handle(tracer, thread, status);
}

bool tracer_holds(const struct thread *thread)
{
	siginfo_t info;

	return !ptrace(PTRACE_GETSIGINFO, thread->id, NULL, &info);
}

static int by_age(const void *a, const void *b)
{
	const struct resident *first = a, *second = b;

	if (first->start_time != second->start_time)
		return first->start_time < second->start_time ? -1 : 1;
	return first->pid - second->pid;
}

GArray *tracer_processes(const struct tracer *tracer)
{
	g_autoptr(GList) ids = g_hash_table_get_keys(tracer->threads);
	g_autoptr(GArray) residents = g_array_new(false, false, sizeof(struct resident));
	GArray *pids = g_array_new(false, false, sizeof(int));
	struct resident resident;

	for (const GList *link = ids; link; link = link->next)
		if (resident_read(&resident, GPOINTER_TO_INT(link->data)) && !resident.is_thread)
			g_array_append_val(residents, resident);
	g_array_sort(residents, by_age);
	for (unsigned int i = 0; i < residents->len; i++)
		g_array_append_val(pids, g_array_index(residents, struct resident, i).pid);
	return pids;
}

/* An id is not given out again until it has been waited for, so each names the right thread. */
void tracer_kill_all(struct tracer *tracer)
{
	g_autoptr(GList) ids = g_hash_table_get_keys(tracer->threads);
	int status;

	for (const GList *link = ids; link; link = link->next)
		kill(GPOINTER_TO_INT(link->data), SIGKILL);
	for (pid_t id; (id = waitpid(-1, &status, __WALL)) > 0;)
		if (WIFSTOPPED(status))
			kill(id, SIGKILL);
	g_hash_table_remove_all(tracer->threads);
}
