/* fork, exec, spawning and exit. */
#include <errno.h>

#include "base/exec_list.h"
#include "sockets/device.h"
#include "sockets/epoll.h"
#include "sockets/handshake.h"
#include "sockets/libc.h"
#include "sockets/link.h"
#include "sockets/liveness.h"
#include "sockets/service.h"
#include "sockets/transfer.h"
#include "sockets/wait.h"

static __thread struct call forking;
/* A child of a raw clone() has our memory, or a copy, but none of what it describes. */
static pid_t process;

static void before_fork(void)
{
	call_begin(&forking);
	connections_before_fork();
}

static void after_fork_in_parent(void)
{
	forking.saved_errno = errno;
	call_end(&forking);
}

static void after_fork_in_child(void)
{
	process = getpid();
	process_after_fork();
	/* First, since the service's epoll descriptor is the parent's and nothing may change it. */
	service_after_fork();
	service_follow_main_thread();
	waiters_after_fork();
	epoll_after_fork();
	streams_after_fork();
	connections_after_fork();
	links_after_fork();
	liveness_after_fork();
	handshake_after_fork();
	devices_after_fork();
	descriptors_after_fork();
	call_end(&forking);
}

/* A child that shared our memory would close and duplicate in its parent's table. */
EXPORT pid_t vfork(void)
{
	return fork();
}

static void run_step(void (*step)(void))
{
	struct call call;

	if (inside || process != getpid())
		return;
	call_begin(&call);
	step();
	call_end(&call);
}

static void end_process(void)
{
	connections_before_exit();
	write_report();
}

__attribute__((destructor)) static void at_exit(void)
{
	run_step(end_process);
}

__attribute__((constructor)) static void follow_process(void)
{
	process = getpid();
	service_follow_main_thread();
	pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
	at_quick_exit(at_exit);
}

EXPORT void _exit(int status)
{
	at_exit();
	NEXT(_exit)(status);
	__builtin_unreachable();
}
ALIAS(_Exit, _exit);

/* Its parent leaves by an exit that no hook sees. */
EXPORT int daemon(int keep_directory, int keep_streams)
{
	run_step(connections_before_daemon);
	return NEXT(daemon)(keep_directory, keep_streams);
}

static void end_program(void)
{
	connections_before_exec();
	write_report();
}

static int exec_failed(int result)
{
	run_step(connections_after_failed_exec);
	return result;
}

#define EXEC(name, ...) (run_step(end_program), exec_failed(NEXT(name)(__VA_ARGS__)))

EXPORT int execve(const char *path, char *const arguments[], char *const environment[])
{
	return EXEC(execve, path, arguments, environment);
}

EXPORT int execveat(int directory, const char *path, char *const arguments[],
		    char *const environment[], int flags)
{
	return EXEC(execveat, directory, path, arguments, environment, flags);
}

EXPORT int fexecve(int fd, char *const arguments[], char *const environment[])
{
	return EXEC(fexecve, fd, arguments, environment);
}

EXPORT int execvpe(const char *file, char *const arguments[], char *const environment[])
{
	return EXEC(execvpe, file, arguments, environment);
}

OTHER_FORMS_OF_EXEC()

EXPORT int posix_spawn(pid_t *child, const char *path, const posix_spawn_file_actions_t *actions,
		       const posix_spawnattr_t *attributes, char *const arguments[],
		       char *const environment[])
{
	run_step(connections_before_spawn);
	return NEXT(posix_spawn)(child, path, actions, attributes, arguments, environment);
}

EXPORT int posix_spawnp(pid_t *child, const char *file, const posix_spawn_file_actions_t *actions,
			const posix_spawnattr_t *attributes, char *const arguments[],
			char *const environment[])
{
	run_step(connections_before_spawn);
	return NEXT(posix_spawnp)(child, file, actions, attributes, arguments, environment);
}

EXPORT int posix_spawn_file_actions_adddup2(posix_spawn_file_actions_t *actions, int fd, int copy)
{
	hand_back(fd, "another program inherited it");
	return NEXT(posix_spawn_file_actions_adddup2)(actions, fd, copy);
}

EXPORT int system(const char *command)
{
	run_step(connections_before_spawn);
	return NEXT(system)(command);
}

EXPORT FILE *popen(const char *command, const char *mode)
{
	run_step(connections_before_spawn);
	return NEXT(popen)(command, mode);
}
