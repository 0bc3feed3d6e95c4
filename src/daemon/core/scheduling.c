#include "daemon/core/scheduling.h"

#include <glib.h>
#include <time.h>

#include "daemon/core/loop.h"

uint64_t scheduling_cpu_time(pid_t pid)
{
	struct timespec time;
	clockid_t clock;

	if (!pid || clock_getcpuclockid(pid, &clock) || clock_gettime(clock, &time))
		return 0;
	return time.tv_sec * SECOND + time.tv_nsec;
}

/* Whether this file of some thread of the process holds the text. */
static bool some_thread_shows(pid_t pid, const char *file, const char *text)
{
	g_autofree char *directory = g_strdup_printf("/proc/%d/task", pid);
	g_autoptr(GDir) threads = g_dir_open(directory, 0, NULL);
	const char *thread;

	while (threads && (thread = g_dir_read_name(threads))) {
		g_autofree char *path = g_build_filename(directory, thread, file, NULL);
		g_autofree char *contents = NULL;

		if (g_file_get_contents(path, &contents, NULL, NULL) && strstr(contents, text))
			return true;
	}
	return false;
}

bool scheduling_is_runnable(pid_t pid)
{
	return some_thread_shows(pid, "status", "\nState:\tR");
}

/* wchan names the kernel's function, such as do_epoll_wait or poll_schedule_timeout. */
bool scheduling_sleeps_in_poll(pid_t pid)
{
	return !scheduling_is_runnable(pid) && (some_thread_shows(pid, "wchan", "poll") ||
						some_thread_shows(pid, "wchan", "select"));
}

bool scheduling_is_starved(pid_t pid, uint64_t then)
{
	enum {
		NANOSECONDS_TO_LOOK = 50 * 1000
	};

	return scheduling_cpu_time(pid) - then < NANOSECONDS_TO_LOOK && scheduling_is_runnable(pid);
}
