/* Each connection, until it shows itself a program's or a command's. */
#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/core/request.h"
#include "daemon/core/server.h"

struct connection {
	struct server *server;
	ev_io watcher;
	pid_t pid;
	bool guest;
	bool greeted;
};

static int answer(int socket, enum message_type type, int status, const char *text)
{
	struct message reply;

	message_init(&reply, type, text, strlen(text));
	reply.header.status = status;
	return message_send(socket, &reply);
}

static void log_refusal(struct server *server, pid_t pid, const char *cause, const char *reason)
{
	event_log(server->log,
		  &(struct event){ .kind = "client", .cause = cause, .pid = pid, .error = true },
		  "a connection was refused: %s", reason);
}

/* Frees the connection and returns its socket. */
static int release(struct connection *connection)
{
	int socket = connection->watcher.fd;

	ev_io_stop(connection->server->loop->ev, &connection->watcher);
	g_free(connection);
	return socket;
}

static void drop(struct connection *connection)
{
	struct server *server = connection->server;

	close(release(connection));
	server->ops->closed(server);
}

static void refuse(struct connection *connection, const char *cause, const char *reason)
{
	log_refusal(connection->server, connection->pid, cause, reason);
	drop(connection);
}

static void greet(struct connection *connection, const struct message *hello)
{
	bool same = hello->length == strlen(weft_build_id) &&
		    !memcmp(hello->body, weft_build_id, hello->length);
	int err = answer(connection->watcher.fd, MSG_HELLO, same ? 0 : -EPROTO, weft_build_id);

	if (!same)
		refuse(connection, "other-build", "it comes from another build of weft");
	else if (err)
		drop(connection);
	else
		connection->greeted = true;
}

static bool hand_out_netlink(struct connection *connection, const struct message *request)
{
	struct server *server = connection->server;
	g_autofree char *host = g_strndup((const char *)request->body, request->length);
	struct message reply;
	int socket;

	if (!server->ops->netlink(server, host, &socket))
		return false;
	message_init(&reply, MSG_NETLINK, NULL, 0);
	if (socket < 0)
		reply.header.status = socket;
	else
		message_add_fd(&reply, socket);
	message_send(connection->watcher.fd, &reply);
	message_close_fds(&reply);
	drop(connection);
	return true;
}

/* Hands the connection on by its first message after MSG_HELLO. False if nobody takes that. */
static bool hand_on(struct connection *connection, struct message *message)
{
	struct server *server = connection->server;
	pid_t pid = connection->pid;
	int status;

	switch (message->header.type) {
	case MSG_JSON:
		request_accept(server, release(connection), pid, message);
		return true;
	case MSG_ATTACH:
		message->header.flags &= ~MESSAGE_FROM_GUEST;
		message->header.flags |= connection->guest ? MESSAGE_FROM_GUEST : 0;
		ev_io_stop(server->loop->ev, &connection->watcher);
		if (!server->ops->attach(server, connection->watcher.fd, pid, message))
			return false;
		release(connection);
		return true;
	case MSG_TREE:
		if (message->length != sizeof(struct tree_request) ||
		    !server->ops->prepare_tree(server, (void *)message->body, &status))
			return false;
		answer(connection->watcher.fd, MSG_TREE, status, "");
		drop(connection);
		return true;
	case MSG_STAND_IN:
		if (message->length != sizeof(struct stand_in_request) ||
		    !server->ops->stand_in(server, (void *)message->body))
			return false;
		answer(connection->watcher.fd, MSG_STAND_IN, 0, "");
		drop(connection);
		return true;
	case MSG_NETLINK:
		return hand_out_netlink(connection, message);
	case MSG_WARDEN:
		ev_io_stop(server->loop->ev, &connection->watcher);
		if (message->length != sizeof(struct warden_offer) ||
		    !server->ops->warden(server, connection->watcher.fd, (void *)message->body))
			return false;
		release(connection);
		return true;
	default:
		return false;
	}
}

static bool is_for_guests(enum message_type type)
{
	return type == MSG_ATTACH || type == MSG_TREE || type == MSG_STAND_IN ||
	       type == MSG_NETLINK;
}

static void dispatch(struct connection *connection, struct message *message)
{
	if (!connection->greeted && message->header.type == MSG_HELLO)
		greet(connection, message);
	else if (connection->guest && !is_for_guests(message->header.type))
		refuse(connection, "other-user", "only root can control this fabric");
	else if (!connection->greeted || !hand_on(connection, message))
		refuse(connection, "bad-input", "it sent a message that was not expected");
}

static void readable(struct ev_loop *loop, ev_io *watcher, int events)
{
	struct connection *connection = container_of(watcher, struct connection, watcher);
	struct message message;
	int err = message_receive(watcher->fd, &message);

	if (err == -EBADMSG)
		refuse(connection, "bad-input", "it sent a packet that is no message");
	else if (!err)
		dispatch(connection, &message);
	else if (err != -EAGAIN)
		drop(connection);
	message_close_fds(&message);
}

static void turn_away(int socket, int status)
{
	struct message hello;

	answer(socket, MSG_HELLO, status, "");
	/* Closing with a message unread would give the caller ECONNRESET before the answer. */
	shutdown(socket, SHUT_RD);
	message_receive(socket, &hello);
	message_close_fds(&hello);
	close(socket);
}

static void add(struct server *server, int socket, bool guest)
{
	struct ucred peer = { .uid = -1 };
	socklen_t size = sizeof(peer);

	fcntl(socket, F_SETFL, O_NONBLOCK);
	getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size);
	if (!guest && peer.uid != geteuid()) {
		log_refusal(server, peer.pid, "other-user", "it comes from another user");
		turn_away(socket, -EACCES);
		return;
	}

	struct connection *connection = g_new0(struct connection, 1);

	connection->server = server;
	connection->pid = peer.pid;
	connection->guest = guest;
	ev_io_init(&connection->watcher, readable, socket, EV_READ);
	ev_io_start(server->loop->ev, &connection->watcher);
}

void server_add_connection(struct server *server, int socket)
{
	add(server, socket, false);
}

void server_add_guest(struct server *server, int socket)
{
	add(server, socket, true);
}
