#include "proc/spawn_warden.h"

#include <fcntl.h>
#include <glib.h>
#include <spawn.h>
#include <unistd.h>

#include "ipc/environment.h"
#include "ipc/warden.h"

/* The warden is on no host, and neither loads the library nor keeps a fabric alive. */
static char **warden_environment(void)
{
	char **variables = g_environ_setenv(g_get_environ(), ENV_OFF, "1", true);

	return g_environ_unsetenv(g_environ_unsetenv(variables, "LD_PRELOAD"), ENV_FABRIC_DIR);
}

pid_t spawn_warden(const char *program, int socket)
{
	const char *log = g_getenv("WEFT_DAEMON_LOG") ?: "/dev/null";
	g_auto(GStrv) variables = warden_environment();
	posix_spawn_file_actions_t actions;
	pid_t pid;

	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, socket, STDIN_FILENO);
	posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
	posix_spawn_file_actions_addopen(&actions, STDERR_FILENO,
					 access(log, W_OK) ? "/dev/null" : log, O_WRONLY | O_APPEND,
					 0);

	int error = posix_spawn(&pid, program, &actions, NULL, (char *[]){ WARDEN_NAME, NULL },
				variables);

	posix_spawn_file_actions_destroy(&actions);
	return error ? -error : pid;
}
