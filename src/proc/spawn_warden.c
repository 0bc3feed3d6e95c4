#include "proc/spawn_warden.h"

#include <fcntl.h>
#include <glib.h>
#include <spawn.h>
#include <unistd.h>

#include "ipc/environment.h"
#include "ipc/warden.h"

/* With no variable of weft's, it neither loads the library nor keeps the fabric alive. */
pid_t spawn_warden(const char *program, int socket)
{
	const char *log = g_getenv("WEFT_DAEMON_LOG") ?: "/dev/null";
	posix_spawn_file_actions_t actions;
	pid_t pid;

	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, socket, STDIN_FILENO);
	posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
	posix_spawn_file_actions_addopen(&actions, STDERR_FILENO,
					 access(log, W_OK) ? "/dev/null" : log, O_WRONLY | O_APPEND,
					 0);
	posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
	posix_spawn_file_actions_addchdir_np(&actions, "/");

	int error = posix_spawn(&pid, program, &actions, NULL, (char *[]){ WARDEN_NAME, NULL },
				(char *[]){ ENV_OFF "=1", NULL });

	posix_spawn_file_actions_destroy(&actions);
	return error ? -error : pid;
}
