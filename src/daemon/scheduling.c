#include "daemon/scheduling.h"

#include <glib.h>
#include <time.h>

#include "daemon/loop.h"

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

bool scheduling_is_runnable(pid_t pid)
{
	g_autofree char *directory = g_strdup_printf("/proc/%d/task", pid);
	g_autoptr(GDir) threads = g_dir_open(directory, 0, NULL);
	const char *thread;

	while (threads && (thread = g_dir_read_name(threads)))
		if (thread_is_runnable(directory, thread))
			return true;
	return false;
}
