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

static bool thread_is_runnable(const char *directory, const char *thread)
{
	g_autofree char *path = g_build_filename(directory, thread, "status", NULL);
	g_autofree char *status = NULL;

	return g_file_get_contents(path, &status, NULL, NULL) && strstr(status, "\nState:\tR");
}

/* Whether some thread of it is running, or waiting for a CPU. */
static bool is_runnable(pid_t pid)
{
	g_autofree char *directory = g_strdup_printf("/proc/%d/task", pid);
	g_autoptr(GDir) threads = g_dir_open(directory, 0, NULL);
	const char *thread;

	while (threads && (thread = g_dir_read_name(threads)))
		if (thread_is_runnable(directory, thread))
			return true;
	return false;
}

bool scheduling_is_starved(pid_t pid, uint64_t then)
{
	enum {
		NANOSECONDS_TO_LOOK = 50 * 1000
	};

	return scheduling_cpu_time(pid) - then < NANOSECONDS_TO_LOOK && is_runnable(pid);
}
