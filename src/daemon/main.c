/* weftd serves one fabric. `weft` starts it, with the descriptors of ipc/directory.h. */
#include <stdio.h>
#include <unistd.h>

#include "daemon/core.h"
#include "daemon/descriptors.h"
#include "daemon/loop.h"
#include "ipc/directory.h"

static void terminated(struct ev_loop *loop, ev_signal *watcher, int events)
{
	loop_quit();
}

static void handle_signals(void)
{
	static const int endings[] = { SIGTERM, SIGINT, SIGHUP };
	static ev_signal watchers[G_N_ELEMENTS(endings)];

	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	for (size_t i = 0; i < G_N_ELEMENTS(endings); i++) {
		ev_signal_init(&watchers[i], terminated, endings[i]);
		ev_signal_start(EV_DEFAULT, &watchers[i]);
	}
}

int main(int argc, char **argv)
{
	if (argc != 2 || !g_str_has_suffix(argv[1], FABRIC_DIRECTORY_SUFFIX) ||
	    fchdir(DAEMON_DIRECTORY_FD)) {
		fputs("weftd is started by `weft run` and `weft up`\n", stderr);
		return 2;
	}
	descriptors_init();
	if (loop_init()) {
		perror("weftd");
		return 1;
	}
	handle_signals();
	connection_add(DAEMON_STARTER_FD);
	loop_run();

	/* If the directory was removed from under this daemon, its path may be another's by now. */
	g_autofree char *directory = getcwd(NULL, 0);

	if (directory)
		unlink(FABRIC_SOCKET);
	fabric_destroy();
	if (directory)
		directory_remove(directory);
	return 0;
}
