/* `weft up` and `weft down` */
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "cli/fabric_options.h"
#include "cli/membership.h"
#include "cli/places.h"
#include "ipc/advice.h"
#include "ipc/message.h"

enum {
	GRACE_MILLISECONDS = 30000
};

static int up(int count, char **operands)
{
	struct membership membership = membership_join(NULL, true);

	if (option_private())
		puts(place_selected()->name);
	membership_leave(&membership);
	return 0;
}

/* By a signal, so that it works on a daemon of any build, and on one that is stopped. */
static void end_daemon(int socket)
{
	struct ucred daemon = { 0 };
	socklen_t size = sizeof(daemon);

	getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &daemon, &size);
	if (!daemon.pid)
		fail("the daemon is in another PID namespace; run `weft down` there");

	struct pollfd process = { pidfd_open(daemon.pid, 0), POLLIN };

	if (process.fd < 0 || pidfd_send_signal(process.fd, SIGTERM, NULL, 0)) {
		if (errno == ESRCH)
			return;
		fail("cannot end the daemon, process %d: %s", daemon.pid, g_strerror(errno));
	}
	pidfd_send_signal(process.fd, SIGCONT, NULL, 0);
	if (!poll(&process, 1, GRACE_MILLISECONDS)) {
		pidfd_send_signal(process.fd, SIGKILL, NULL, 0);
		poll(&process, 1, -1);
	}
}

static int down(int count, char **operands)
{
	const struct place *place = place_selected();
	int socket = message_dial(place->directory);

	if (socket >= 0)
		end_daemon(socket);
	else if (socket == -ENOENT || socket == -ECONNREFUSED)
		warn_user("fabric %s was not running", place->name);
	else
		fail("cannot reach fabric %s: %s", place->name, advice_on_connecting(socket));
	place_clear(place->directory);
	return 0;
}

COMMAND(up, .order = 20, .usage = "[OPTIONS]",
	.summary = "start a fabric and keep it until `weft down`",
	.details = "A fabric that is already running is kept as it is. With --private, the new\n"
		   "fabric's name is printed.",
	.examples = "weft up --hosts 16\n"
		    "weft up --fabric lab --topology cluster.topo --sm none\n",
	.fabric_options = true, .run = up);

COMMAND(down, .order = 30, .usage = "[OPTIONS]", .summary = "end a fabric",
	.details =
		"Programs that still use it get IBV_EVENT_DEVICE_FATAL and flushed completions.\n"
		"Crashed hosts are powered off, which kills their processes.",
	.examples = "weft down\n"
		    "weft down --fabric lab\n",
	.run = down);
