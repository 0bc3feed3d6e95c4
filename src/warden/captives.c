#include "warden/captives.h"

#include <errno.h>
#include <linux/kcmp.h>
#include <poll.h>
#include <sys/pidfd.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "warden/census.h"

enum {
	/* For a thread that is stuck in the kernel. It stops or dies before it runs its own code.
	 */
	PATIENCE_MICROSECONDS = 2 * G_USEC_PER_SEC,
	PAUSE_MICROSECONDS = 200,
	/* One is not enough when pids wrap round during a census. */
	QUIET_ROUNDS = 2,
	/* Before giving up, however long they take on a busy machine. */
	LEAST_ROUNDS = 32,
};

static bool has_ended(const struct captive *captive)
{
	return poll(&(struct pollfd){ captive->pidfd, POLLIN }, 1, 0) == 1;
}

static void send_signal(const struct captive *captive, int signal)
{
	pidfd_send_signal(captive->pidfd, signal, NULL, 0);
}

struct captive *captives_find(const struct captives *captives, pid_t pid)
{
	for (const GList *link = captives->all.head; link; link = link->next) {
		struct captive *captive = link->data;

		if (captive->resident.pid == pid)
			return captive;
	}
	return NULL;
}

bool captives_hold_thread(const struct captives *captives, pid_t thread)
{
	return captives->threads &&
	       g_hash_table_contains(captives->threads, GINT_TO_POINTER(thread));
}

/* A thread that was stopped on its way to a signal is given that signal. */
static void detach(pid_t thread)
{
	siginfo_t info;

	if (!ptrace(PTRACE_GETSIGINFO, thread, NULL, &info))
		ptrace(PTRACE_DETACH, thread, NULL,
		       (long)(info.si_code >> 8 == PTRACE_EVENT_STOP ? 0 : info.si_signo));
}

void captives_reap(bool (*is_held)(void *context, pid_t thread), void *context)
{
	int status;

	for (pid_t thread; (thread = waitpid(-1, &status, __WALL | WNOHANG)) > 0;)
		if (WIFSTOPPED(status) && !is_held(context, thread))
			detach(thread);
}

/* A traced thread that has ended stays a zombie, and holds up its process, until it is reaped. */
static void reap_own(const struct captives *captives)
{
	GHashTableIter iterator;
	void *thread;

	g_hash_table_iter_init(&iterator, captives->threads);
	while (g_hash_table_iter_next(&iterator, &thread, NULL))
		waitpid(GPOINTER_TO_INT(thread), NULL, __WALL | WNOHANG);
}

/* The first call fails for a thread that we trace already, and the second tells which it is. */
static void tell_to_stop(struct captives *captives, struct captive *captive, pid_t thread)
{
	g_hash_table_add(captives->threads, GINT_TO_POINTER(thread));
	ptrace(PTRACE_SEIZE, thread, NULL, (long)PTRACE_O_EXITKILL);
	if (ptrace(PTRACE_INTERRUPT, thread, NULL, NULL)) {
		captive->signalled = true;
		send_signal(captive, SIGSTOP);
	}
}

/* The caller of vfork() cannot stop until its child, which we have stopped, calls exec. */
static bool waits_for_vfork(const struct captives *captives, const struct captive *parent)
{
	for (const GList *link = captives->all.head; link; link = link->next) {
		const struct resident *child = &((struct captive *)link->data)->resident;

		if (child->parent == parent->resident.pid &&
		    !syscall(SYS_kcmp, child->parent, child->pid, KCMP_VM, 0, 0))
			return true;
	}
	return false;
}

/* Tells each thread to stop that has not. Returns whether all had been told, and had stopped. */
static bool stop_threads(struct captives *captives, struct captive *captive)
{
	g_autoptr(GArray) threads = proc_list("/proc/%d/task", captive->resident.pid);
	bool still = true;

	if (has_ended(captive))
		return true;
	for (unsigned int i = 0; i < threads->len; i++) {
		struct resident thread;

		if (!resident_read(&thread, g_array_index(threads, int, i)) ||
		    strchr("ZX", thread.state))
			continue;
		if (captives_hold_thread(captives, thread.pid) &&
		    (strchr("Tt", thread.state) ||
		     (thread.state == 'D' && waits_for_vfork(captives, captive))))
			continue;
		tell_to_stop(captives, captive, thread.pid);
		still = false;
	}
	return still;
}

static bool stop_all(struct captives *captives)
{
	bool still = true;

	reap_own(captives);
	for (const GList *link = captives->all.head; link; link = link->next)
		still &= stop_threads(captives, link->data);
	return still;
}

/* A pidfd for the very process of the census, which we may signal; or a negative errno. */
static int open_process(const struct resident *resident)
{
	int pidfd = pidfd_open(resident->pid, 0);
	int err = pidfd < 0 || pidfd_send_signal(pidfd, 0, NULL, 0) ? -errno : 0;
	struct resident now;

	if (!err && (!resident_read(&now, resident->pid) || now.start_time != resident->start_time))
		err = -ESRCH;
	if (err && pidfd >= 0)
		close(pidfd);
	return err ? err : pidfd;
}

static void warn_once(GPtrArray *warnings, const struct resident *resident, int error)
{
	g_autofree char *text =
		g_strdup_printf("%s (process %d) could not be stopped: %s", resident->command,
				resident->pid, g_strerror(error));

	if (!g_ptr_array_find_with_equal_func(warnings, text, g_str_equal, NULL))
		g_ptr_array_add(warnings, g_steal_pointer(&text));
}

/* Returns whether the process is new. One that has gone counts, since it may have left a child. */
static bool capture(struct captives *captives, const struct resident *resident, GPtrArray *warnings)
{
	struct captive *captive = captives_find(captives, resident->pid);

	if (captive && captive->resident.start_time == resident->start_time)
		return false;

	int pidfd = open_process(resident);

	if (pidfd < 0) {
		if (pidfd != -ESRCH)
			warn_once(warnings, resident, -pidfd);
		return pidfd == -ESRCH;
	}
	if (captive) {
		close(captive->pidfd);
	} else {
		captive = g_new(struct captive, 1);
		g_queue_push_tail(&captives->all, captive);
	}
	*captive = (struct captive){ *resident, pidfd };
	stop_threads(captives, captive);
	return true;
}

static bool capture_newcomers(struct captives *captives, const struct order *order,
			      GPtrArray *warnings)
{
	struct census *census = census_new(order);
	bool found = false;

	for (const struct resident *resident; (resident = census_next(census));)
		found |= capture(captives, resident, warnings);
	census_free(census);
	return found;
}

/* A thread that has yet to stop cannot be detached. captives_reap() does that when it has. */
static void release(struct captives *captives, struct captive *captive)
{
	g_autoptr(GArray) threads = proc_list("/proc/%d/task", captive->resident.pid);

	if (captive->signalled)
		send_signal(captive, SIGCONT);
	for (unsigned int i = 0; !has_ended(captive) && i < threads->len; i++) {
		g_hash_table_remove(captives->threads,
				    GINT_TO_POINTER(g_array_index(threads, int, i)));
		detach(g_array_index(threads, int, i));
	}
	close(captive->pidfd);
	g_free(captive);
}

static void release_spared(struct captives *captives, const struct spared *spared)
{
	for (GList *link = captives->all.head, *next; link; link = next) {
		next = link->next;
		if (resident_is_spared(&((struct captive *)link->data)->resident, spared)) {
			release(captives, link->data);
			g_queue_delete_link(&captives->all, link);
		}
	}
}

/*
 * A fork that is under way when its thread is told to stop may still succeed. So the work is done
 * only when a census, begun after every thread was seen to have stopped, finds nobody new. That may
 * never be, if a process that is spared or out of reach keeps forking.
 */
void captives_take(struct captives *captives, const struct order *order, GPtrArray *warnings)
{
	gint64 limit = g_get_monotonic_time() + PATIENCE_MICROSECONDS;

	if (!captives->threads)
		captives->threads = g_hash_table_new(NULL, NULL);
	release_spared(captives, &order->spared);
	for (int quiet = 0, round = 0; quiet < QUIET_ROUNDS; round++) {
		if (!quiet && round >= LEAST_ROUNDS && g_get_monotonic_time() >= limit) {
			g_ptr_array_add(warnings,
					g_strdup("a process that was not stopped keeps starting "
						 "others, and the later ones were not reached"));
			return;
		}
		quiet = capture_newcomers(captives, order, warnings) ? 0 : quiet + 1;
		while (!stop_all(captives) && g_get_monotonic_time() < limit) {
			quiet = 0;
			g_usleep(PAUSE_MICROSECONDS);
		}
	}
}

/* Children first, so that no parent finds its child stopped. */
void captives_release(struct captives *captives)
{
	while (captives->all.length)
		release(captives, g_queue_pop_tail(&captives->all));
	g_clear_pointer(&captives->threads, g_hash_table_unref);
}

void captives_kill(struct captives *captives)
{
	gint64 limit = g_get_monotonic_time() + PATIENCE_MICROSECONDS;

	for (const GList *link = captives->all.head; link; link = link->next)
		send_signal(link->data, SIGKILL);
	for (const GList *link = captives->all.head; link; link = link->next) {
		while (!has_ended(link->data) && g_get_monotonic_time() < limit) {
			g_usleep(PAUSE_MICROSECONDS);
			reap_own(captives);
		}
	}
	if (captives->threads)
		reap_own(captives);
	captives_release(captives);
}
