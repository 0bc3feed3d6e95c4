#include "daemon/netlink/sockets.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/core/descriptors.h"
#include "daemon/netlink/requests.h"
#include "ipc/netlink.h"

/* No request is read while answers wait, so a program that does not read holds little memory. */
struct netlink_socket {
	struct host *host;
	ev_io watcher;
	GQueue answers; /* of GBytes, a datagram each */
	GList link;
};

static void socket_free(struct netlink_socket *socket)
{
	struct fabric *fabric = socket->host->fabric;

	ev_io_stop(fabric->loop->ev, &socket->watcher);
	close(socket->watcher.fd);
	g_queue_unlink(&fabric->netlink_sockets, &socket->link);
	g_queue_clear_full(&socket->answers, (GDestroyNotify)g_bytes_unref);
	g_free(socket);
}

/* This and the next are false once the program's end has gone. */
static bool take_request(struct netlink_socket *socket)
{
	_Alignas(8) char datagram[NETLINK_DATAGRAM_SIZE];
	int fd = socket->watcher.fd;
	ssize_t size = recv(fd, datagram, sizeof(datagram), MSG_DONTWAIT);

	if (size <= 0)
		return size < 0 && errno == EAGAIN;

	int64_t port_id = netlink_number_in_name(fd, NETLINK_OTHER_END, NETLINK_PROGRAM_PREFIX);

	netlink_answer(socket->host, MAX(port_id, 0), datagram, size, &socket->answers);
	return true;
}

static bool send_answers(struct netlink_socket *socket)
{
	while (socket->answers.length) {
		size_t size;
		const void *data = g_bytes_get_data(g_queue_peek_head(&socket->answers), &size);

		if (send(socket->watcher.fd, data, size, MSG_DONTWAIT | MSG_NOSIGNAL) < 0)
			return errno == EAGAIN;
		g_bytes_unref(g_queue_pop_head(&socket->answers));
	}
	return true;
}

static void ready(struct ev_loop *loop, ev_io *watcher, int events)
{
	struct netlink_socket *socket = container_of(watcher, struct netlink_socket, watcher);

	if ((!socket->answers.length && !take_request(socket)) || !send_answers(socket)) {
		socket_free(socket);
		return;
	}
	ev_io_stop(loop, watcher);
	ev_io_set(watcher, watcher->fd, socket->answers.length ? EV_WRITE : EV_READ);
	ev_io_start(loop, watcher);
}

int netlink_socket_new(struct host *host)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
		return -errno;

	int err = ends[0] < descriptors_first_reserved()
			  ? netlink_name_socket(ends[0], NETLINK_DAEMON_PREFIX, 0)
			  : -EMFILE;

	if (err) {
		close(ends[0]);
		close(ends[1]);
		return err;
	}

	struct netlink_socket *socket = g_new0(struct netlink_socket, 1);

	socket->host = host;
	socket->link.data = socket;
	g_queue_push_tail_link(&host->fabric->netlink_sockets, &socket->link);
	ev_io_init(&socket->watcher, ready, ends[0], EV_READ);
	ev_io_start(host->fabric->loop->ev, &socket->watcher);
	return ends[1];
}

static void stop(struct fabric *fabric)
{
	while (fabric->netlink_sockets.length)
		socket_free(g_queue_peek_head(&fabric->netlink_sockets));
}

const struct module netlink_module = { .stop = stop };
