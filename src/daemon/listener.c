/* The fabric's socket. It accepts commands even when programs can get no more descriptors. */
#include <errno.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "daemon/core.h"
#include "daemon/descriptors.h"
#include "daemon/events.h"
#include "daemon/loop.h"

#define RETRY_TIME (10 * MILLISECOND)
/* For how long a connection may have a reserved descriptor while others wait for one. */
#define LONGEST_STAY SECOND

static ev_io listener;
/* When each of the commands' reserved descriptors was last given to a connection. */
static uint64_t accepted_at[COMMAND_DESCRIPTORS];

/* The code that reads such a connection answers what has come, then finds its end and closes it. */
static void end_long_stays(void)
{
	for (int i = 0; i < COMMAND_DESCRIPTORS; i++) {
		if (clock_now() - accepted_at[i] < LONGEST_STAY)
			continue;
		accepted_at[i] = clock_now();
		if (!shutdown(descriptors_first_reserved() + i, SHUT_RD))
			event_log(&(struct event){ .kind = "client", .cause = "no-descriptors" },
				  "an idle connection was closed: " OUT_OF_DESCRIPTORS);
	}
}

static void listen_again(struct timer *timer)
{
	ev_io_start(EV_DEFAULT, &listener);
}

/* Callers wait in the kernel's queue meanwhile. */
static void wait_for_descriptor(void)
{
	static struct timer retry = { .fire = listen_again };

	ev_io_stop(EV_DEFAULT, &listener);
	timer_start(&retry, clock_now() + RETRY_TIME);
}

static void acceptable(struct ev_loop *loop, ev_io *watcher, int events)
{
	descriptors_begin(FOR_COMMAND);

	int socket = accept4(watcher->fd, NULL, NULL, SOCK_CLOEXEC);
	int error = socket < 0 ? errno : 0;

	descriptors_end();
	if (socket >= descriptors_first_reserved())
		accepted_at[socket - descriptors_first_reserved()] = clock_now();
	if (socket >= 0)
		connection_add(socket);
	if (error == EMFILE)
		end_long_stays();
	if (error == EMFILE || error == ENFILE)
		wait_for_descriptor();
}

int listener_start(void)
{
	struct sockaddr_un address = { AF_UNIX, FABRIC_SOCKET };
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) ||
	    listen(fd, SOMAXCONN))
		return -errno;
	ev_io_init(&listener, acceptable, fd, EV_READ);
	ev_io_start(EV_DEFAULT, &listener);
	return 0;
}
