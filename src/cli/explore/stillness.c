#include "cli/explore/stillness.h"

#include <netinet/tcp.h>
#include <stdio.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "cli/control.h"
#include "proc/resident.h"
#include "proc/tcp_table.h"

struct system_call {
	long number;
	unsigned long arguments[6];
};

/* Where a call that sleeps has its time limit. */
enum limit {
	LIMIT_NONE,
	LIMIT_POINTER,	    /* in an argument; NULL is none */
	LIMIT_MILLISECONDS, /* in an argument; a negative number is none */
	LIMIT_SOCKET,	    /* in SO_RCVTIMEO of the descriptor */
};

static const struct sleeper {
	long number;
	enum limit limit;
	unsigned int argument;
} sleepers[] = {
	{ SYS_wait4, LIMIT_NONE },
	{ SYS_waitid, LIMIT_NONE },
	{ SYS_rt_sigsuspend, LIMIT_NONE },
	{ SYS_futex, LIMIT_POINTER, 3 },
	{ SYS_ppoll, LIMIT_POINTER, 2 },
	{ SYS_pselect6, LIMIT_POINTER, 4 },
	{ SYS_rt_sigtimedwait, LIMIT_POINTER, 2 },
	{ SYS_epoll_pwait, LIMIT_MILLISECONDS, 3 },
	{ SYS_read, LIMIT_SOCKET },
	{ SYS_readv, LIMIT_SOCKET },
	{ SYS_recvfrom, LIMIT_SOCKET },
	{ SYS_recvmsg, LIMIT_SOCKET },
	{ SYS_accept, LIMIT_SOCKET },
	{ SYS_accept4, LIMIT_SOCKET },
#ifdef SYS_poll /* newer architectures have only the forms above */
	{ SYS_pause, LIMIT_NONE },
	{ SYS_select, LIMIT_POINTER, 4 },
	{ SYS_poll, LIMIT_MILLISECONDS, 2 },
	{ SYS_epoll_wait, LIMIT_MILLISECONDS, 3 },
#endif
};

/* False if the thread is in none. A call that a stop has interrupted goes on under another number.
 */
static bool read_call(struct thread *thread, struct system_call *call)
{
	g_autofree char *text = resident_read_file(thread->id, "syscall", NULL);
	char *rest;

	if (!text || !g_ascii_isdigit(*text))
		return false;
	call->number = strtol(text, &rest, 10);
	for (size_t i = 0; i < G_N_ELEMENTS(call->arguments); i++)
		call->arguments[i] = strtoul(rest, &rest, 16);
	if (call->number == SYS_restart_syscall)
		call->number = thread->call;
	thread->call = call->number;
	return true;
}

/* Where the kernel does not let us ask, it is taken to have none. */
static bool has_receive_timeout(pid_t pid, int number)
{
	int process = pidfd_open(pid, 0);
	int fd = process < 0 ? -1 : pidfd_getfd(process, number, 0);
	struct timeval limit = { 0 };

	getsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, &(socklen_t){ sizeof(limit) });
	close(fd);
	close(process);
	return limit.tv_sec || limit.tv_usec;
}

static bool has_no_limit(pid_t pid, const struct system_call *call)
{
	for (size_t i = 0; i < G_N_ELEMENTS(sleepers); i++) {
		unsigned long argument = call->arguments[sleepers[i].argument];

		if (sleepers[i].number != call->number)
			continue;
		switch (sleepers[i].limit) {
		case LIMIT_POINTER:
			return !argument;
		case LIMIT_MILLISECONDS:
			return (int)argument < 0;
		case LIMIT_SOCKET:
			return !has_receive_timeout(pid, (int)argument);
		default:
			return true;
		}
	}
	return false;
}

/* glibc waits on a word that holds the other thread's id. */
pid_t thread_joined_by(const struct tracer *tracer, pid_t id)
{
	struct thread *thread = tracer_find(tracer, id);
	struct system_call call;

	if (!thread || !read_call(thread, &call) || call.number != SYS_futex)
		return 0;
	return tracer_find(tracer, (pid_t)call.arguments[2]) ? (pid_t)call.arguments[2] : 0;
}

/* The targets of the process's descriptors, as a set. */
static GHashTable *open_files(pid_t pid)
{
	GHashTable *files = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	g_autoptr(GArray) fds = proc_list("/proc/%d/fd", pid);

	for (unsigned int i = 0; i < fds->len; i++) {
		g_autofree char *path =
			g_strdup_printf("/proc/%d/fd/%d", pid, g_array_index(fds, int, i));
		char *target = g_file_read_link(path, NULL);

		if (target)
			g_hash_table_add(files, target);
	}
	return files;
}

static bool is_chosen_by_kernel(unsigned int port)
{
	g_autofree char *range = NULL;
	char *rest;

	return g_file_get_contents("/proc/sys/net/ipv4/ip_local_port_range", &range, NULL, NULL) &&
	       port >= strtoul(range, &rest, 10) && port <= strtoul(rest, NULL, 10);
}

/* Reading the kernel's table takes milliseconds, and most processes have no socket in it. */
static bool has_tcp_socket(pid_t pid)
{
	g_autoptr(GArray) fds = proc_list("/proc/%d/fd", pid);

	for (unsigned int i = 0; i < fds->len; i++) {
		g_autofree char *path =
			g_strdup_printf("/proc/%d/fd/%d", pid, g_array_index(fds, int, i));
		char protocol[32] = "";

		getxattr(path, "system.sockprotoname", protocol, sizeof(protocol) - 1);
		if (g_str_has_prefix(protocol, "TCP"))
			return true;
	}
	return false;
}

struct tcp_role process_tcp_role(pid_t pid)
{
	struct tcp_role role = { 0 };

	if (!has_tcp_socket(pid))
		return role;

	g_autoptr(GHashTable) files = open_files(pid);
	g_autoptr(GArray) table = tcp_table_read(pid);

	for (unsigned int i = 0; i < table->len; i++) {
		const struct tcp_entry *entry = &g_array_index(table, struct tcp_entry, i);
		g_autofree char *name =
			g_strdup_printf("socket:[%" G_GUINT64_FORMAT "]", entry->inode);

		if (!g_hash_table_contains(files, name))
			continue;
		role.listens |= entry->state == TCP_LISTEN;
		role.accepted |=
			entry->state != TCP_LISTEN && !is_chosen_by_kernel(entry->local.port);
		role.has_timer |= entry->has_timer;
	}
	return role;
}

/*
 * An alarm() cannot be seen, so a handler for it stands for one. A shell has such a handler
 * whenever it has a trap on its exit, and sets no alarm while it waits for a child.
 */
static bool has_timer(const struct tracer *tracer, pid_t pid)
{
	g_autofree char *timers = resident_read_file(pid, "timers", NULL);
	g_autoptr(GHashTable) files = open_files(pid);

	return (timers && *timers) || g_hash_table_contains(files, "anon_inode:[timerfd]") ||
	       (resident_takes_signal(pid, SIGALRM) &&
		tracer_find(tracer, pid)->call != SYS_wait4) ||
	       process_tcp_role(pid).has_timer;
}

bool process_is_weft_wait(pid_t pid)
{
	size_t length;
	g_autofree char *words = resident_read_file(pid, "cmdline", &length);
	g_autofree char *program = words ? g_path_get_basename(words) : NULL;

	return !g_strcmp0(program, "weft") && strlen(words) + 1 < length &&
	       g_str_equal(words + strlen(words) + 1, "wait") &&
	       resident_takes_signal(pid, SIGALRM);
}

/* How often the thread has left a CPU, plus 1; or 0 if it might wake by itself. */
static uint64_t turns_of(struct thread *thread)
{
	g_autofree char *status = resident_read_file(thread->id, "status", NULL);
	struct system_call call;

	if (!status)
		return 0;
	if (!thread->stopped && !strstr(status, "\nState:\tZ") &&
	    !(strstr(status, "\nState:\tS") && read_call(thread, &call) &&
	      has_no_limit(resident_status_number(status, "Tgid", 10), &call)))
		return 0;
	return 1 + resident_status_number(status, "voluntary_ctxt_switches", 10) +
	       resident_status_number(status, "nonvoluntary_ctxt_switches", 10);
}

bool thread_is_asleep(const struct tracer *tracer, pid_t thread)
{
	return tracer_find(tracer, thread) && turns_of(tracer_find(tracer, thread));
}

static uint64_t count_turns(const struct tracer *tracer)
{
	g_autoptr(GList) threads = g_hash_table_get_values(tracer->threads);
	uint64_t sum = 1 + tracer->events;

	for (const GList *link = threads; link; link = link->next) {
		struct thread *thread = link->data;
		uint64_t turns = turns_of(thread);

		if (process_is_weft_wait(thread->id))
			continue;
		if (!turns)
			return 0;
		sum += turns;
	}
	return sum;
}

static bool nothing_is_due(const struct tracer *tracer)
{
	json_auto_t *activity = control_ask(json_pack("{ss}", "request", "activity"));
	g_autoptr(GArray) pids = tracer_processes(tracer);

	if (!flag_in(activity, "idle"))
		return false;
	for (unsigned int i = 0; i < pids->len; i++) {
		pid_t pid = g_array_index(pids, int, i);

		if (!tracer_find(tracer, pid)->stopped && !process_is_weft_wait(pid) &&
		    has_timer(tracer, pid))
			return false;
	}
	return true;
}

/* No thread has run between two looks, and at the end of the first nothing was due. */
bool stillness_look(struct stillness *stillness, const struct tracer *tracer)
{
	uint64_t turns = count_turns(tracer);

	if (turns && turns == stillness->turns) {
		stillness->since = stillness->since ?: g_get_monotonic_time();
		return true;
	}
	*stillness = (struct stillness){ turns && nothing_is_due(tracer) ? turns : 0 };
	return false;
}
