/* The fabric's socket. It accepts commands even when programs can get no more descriptors. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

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
	struct server *server = container_of(timer, struct server, retry);

	ev_io_start(server->loop->ev, &server->listener);
	if (server->guest_key[0])
		ev_io_start(server->loop->ev, &server->guest_listener);
}

/* Callers wait in the kernel's queue meanwhile. */
static void wait_for_descriptor(struct server *server, ev_io *listener)
{
	ev_io_stop(server->loop->ev, listener);
	timer_start_after(&server->retry, RETRY_TIME);
}

static void acceptable(struct ev_loop *loop, ev_io *watcher, int events)
{
	struct server *server = watcher->data;

	descriptors_begin(FOR_COMMAND, server->ops->release_descriptor, server);

	int socket = accept4(watcher->fd, NULL, NULL, SOCK_CLOEXEC);
	int error = socket < 0 ? errno : 0;

	descriptors_end();
	if (socket >= descriptors_first_reserved())
		server->accepted_at[socket - descriptors_first_reserved()] =
			clock_now(server->loop);
	if (socket >= 0 && watcher == &server->guest_listener)
		server_add_guest(server, socket);
	else if (socket >= 0)
		server_add_connection(server, socket);
	if (error == EMFILE)
		end_long_stays(server);
	if (error == EMFILE || error == ENFILE)
		wait_for_descriptor(server, watcher);
}

/* It is bound under another name, since /proc/net/unix shows that to everyone. */
static int listen_at(struct server *server, ev_io *listener, const char *name, mode_t mode)
{
	struct sockaddr_un address = { AF_UNIX, "next-socket" };
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) ||
	    rename(address.sun_path, name) || chmod(name, mode) || listen(fd, SOMAXCONN))
		return -errno;
	ev_io_init(listener, acceptable, fd, EV_READ);
	listener->data = server;
	ev_io_start(server->loop->ev, listener);
	return 0;
}

/* Guests read the hosts' files, so those that are made from now on must be open to them. */
static int listen_for_guests(struct server *server)
{
	uint64_t secret[2];

	if (getrandom(secret, sizeof(secret), 0) != sizeof(secret) || chmod(".", 0711))
		return -errno;
	umask(022);
	g_snprintf(server->guest_key, sizeof(server->guest_key), "guest-%016" PRIx64 "%016" PRIx64,
		   secret[0], secret[1]);
	return listen_at(server, &server->guest_listener, server->guest_key, 0666);
}

int server_listen(struct server *server)
{
	int err = geteuid() ? 0 : listen_for_guests(server);

	timer_init(&server->retry, server->loop, listen_again);
	return err ?: listen_at(server, &server->listener, FABRIC_SOCKET, 0600);
}
