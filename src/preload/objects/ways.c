#include "preload/objects/ways.h"

#include <unistd.h>

#include "preload/hooks/notices.h"

static struct process *_Atomic watched;
static _Atomic pid_t watched_pid;

/* NULL in a child, whether of fork() or of vfork(). */
static struct process *own_process(void)
{
	struct process *process = watched;

	return !process_inherited(process) && watched_pid == getpid() ? process : NULL;
}

/* Returns once no copy is under way that began before this call. */
static void stop_copies(struct process *process)
{
	int cause = errno;
	struct call call;

	call_init(&call, VERBS_STOP_COPIES, NO_OBJECT, 0);
	call_daemon(process, &call);
	errno = cause;
}

void ways_stop_visitors(struct process *process)
{
	if (process->page->visitors)
		stop_copies(process);
}

static void before_exec(void)
{
	struct process *process = own_process();

	if (!process)
		return;
	atomic_fetch_or(&process->page->closed_ways, WAY_PID);
	ways_stop_visitors(process);
}

static void exec_failed(void)
{
	struct process *process = own_process();

	if (process)
		atomic_fetch_and(&process->page->closed_ways, ~WAY_PID);
}

static bool may_be_aliased(void)
{
	const struct process *process = watched;

	return process->mappable_regions && own_process() &&
	       !(process->page->closed_ways & WAY_ALIAS);
}

/* We do not know which regions lie in the file, so the process's have no aliases from now on. */
static void before_shortening(void)
{
	atomic_fetch_or(&watched->page->closed_ways, WAY_ALIAS);
	stop_copies(watched);
}

void ways_watch(struct process *process)
{
	static const struct notices ours = { before_exec, exec_failed, may_be_aliased,
					     before_shortening };

	if (watched == process)
		return;
	watched_pid = getpid();
	watched = process;
	notices = &ours;
}
