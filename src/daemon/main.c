/* weftd serves one fabric. `weft` starts it, with the descriptors of ipc/directory.h. */
#include <stdio.h>
#include <unistd.h>

#include "daemon/adapter/module.h"
#include "daemon/control/daemon.h"
#include "daemon/diagnose/module.h"
#include "daemon/diagnose/observers.h"
#include "daemon/diagnose/stalls.h"
#include "daemon/explore/module.h"
#include "daemon/fault/module.h"
#include "daemon/hosts/module.h"
#include "daemon/hosts/net/module.h"
#include "daemon/link/capture.h"
#include "daemon/link/link.h"
#include "daemon/netlink/sockets.h"
#include "daemon/sysfs/tree.h"
#include "daemon/ucma/module.h"
#include "daemon/umad/module.h"
#include "daemon/wire/module.h"
#include "ipc/directory.h"

/*
 * Each may use those before it. The exception is sysfs, which uses only the model, and comes first
 * so that its files are up to date before an adapter raises the event for a change.
 */
const struct module *const daemon_modules[] = {
	&sysfs_module,
	&link_module,
	&capture_module,
	&net_module,
	&adapter_module,
	&observers_module,
	&diagnose_module,
	&stalls_module,
	&umad_module,
	&ucma_module,
	&hosts_module,
	&explore_module,
	&fault_module,
	&wire_module,
	&netlink_module,
	&control_module,
	NULL,
};

static void terminated(struct ev_loop *loop, ev_signal *watcher, int events)
{
	loop_quit(watcher->data);
}

static void handle_signals(struct loop *loop)
{
	static const int endings[] = { SIGTERM, SIGINT, SIGHUP };
	static ev_signal watchers[G_N_ELEMENTS(endings)];

	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	for (size_t i = 0; i < G_N_ELEMENTS(endings); i++) {
		ev_signal_init(&watchers[i], terminated, endings[i]);
		watchers[i].data = loop;
		ev_signal_start(loop->ev, &watchers[i]);
	}
}

int main(int argc, char **argv)
{
	static struct daemon *daemon; /* lasts until the exit, where leak checkers find it */
	struct loop *loop;

	if (argc != 2 || !g_str_has_suffix(argv[1], FABRIC_DIRECTORY_SUFFIX) ||
	    fchdir(DAEMON_DIRECTORY_FD)) {
		fputs("weftd is started by `weft run` and `weft up`\n", stderr);
		return 2;
	}
	descriptors_init();
	loop = loop_new(&monotonic_clock);
	if (!loop) {
		perror("weftd");
		return 1;
	}
	handle_signals(loop);
	daemon = daemon_new(loop, daemon_modules);
	server_add_connection(&daemon->server, DAEMON_STARTER_FD);
	loop_run(loop);

	/* If the directory was removed from under this daemon, its path may be another's by now. */
	g_autofree char *directory = getcwd(NULL, 0);

	if (directory)
		unlink(FABRIC_SOCKET);
	daemon_end_fabric(daemon);
	if (directory)
		directory_remove(directory);
	return 0;
}
