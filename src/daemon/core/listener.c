/* The fabric's socket. It accepts commands even when programs can get no more descriptors. */
#include <errno.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "daemon/core/server.h"

#define RETRY_TIME (10 * MILLISECOND)
/* For how long a connection may have a reserved descriptor while others wait for one. */
#define LONGEST_STAY SECOND

/*
 * Shuts down the connections that have had a reserved descriptor for too long. The code that reads
 * one answers what has come, then finds its end and closes it.
 */
static void end_long_stays(struct server *server)
{
	uint64_t now = clock_now(server->loop);

	for (int i = 0; i < COMMAND_DESCRIPTORS; i++) {
		if (now - server->accepted_at[i] < LONGEST_STAY)
			continue;
		server->accepted_at[i] = now;
		if (!shutdown(descriptors_first_reserved() + i, SHUT_RD))
			event_log(server->log,
				  &(struct event){ .kind = "client", .cause = "no-descriptors" },
				  "an idle connection was closed: " OUT_OF_DESCRIPTORS);
	}
}

static void listen_again(struct timer *timer)
{
	ev_io_start(timer->loop->ev, &container_of(timer, struct server, retry)->listener);
}

/* Callers wait in the kernel's queue meanwhile. */
static void wait_for_descriptor(struct server *server)
{
	ev_io_stop(server->loop->ev, &server->listener);
	timer_start_after(&server->retry, RETRY_TIME);
}

static void acceptable(struct ev_loop *loop, ev_io *watcher, int events)
{
	struct server *server = container_of(watcher, struct server, listener);

	descriptors_begin(FOR_COMMAND, server->ops->release_descriptor, server);

	int socket = accept4(watcher->fd, NULL, NULL, SOCK_CLOEXEC);
	int error = socket < 0 ? errno : 0;

	descriptors_end();
	if (socket >= descriptors_first_reserved())
		server->accepted_at[socket - descriptors_first_reserved()] =
			clock_now(server->loop);
	if (socket >= 0)
		server_add_connection(server, socket);
	if (error == EMFILE)
		end_long_stays(server);
	if (error == EMFILE || error == ENFILE)
		wait_for_descriptor(server);
}

int server_listen(struct server *server)
{
	struct sockaddr_un address = { AF_UNIX, FABRIC_SOCKET };
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) ||
	    listen(fd, SOMAXCONN))
		return -errno;
	timer_init(&server->retry, server->loop, listen_again);
	ev_io_init(&server->listener, acceptable, fd, EV_READ);
	ev_io_start(server->loop->ev, &server->listener);
	return 0;
}
