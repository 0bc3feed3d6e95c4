/* Each connection, until it shows itself a program's or a command's. */
#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/core.h"
#include "daemon/events.h"
#include "daemon/loop.h"

struct connection {
	ev_io watcher;
	pid_t pid;
	bool greeted;
};

static int answer(int socket, enum message_type type, int status, const char *text)
{
	struct message reply;

	message_init(&reply, type, text, strlen(text));
	reply.header.status = status;
	return message_send(socket, &reply);
}

static void log_refusal(pid_t pid, const char *cause, const char *reason)
{
	event_log(&(struct event){ .kind = "client", .cause = cause, .pid = pid, .error = true },
		  "a connection was refused: %s", reason);
}

/* Frees the connection and returns its socket. */
static int release(struct connection *connection)
{
	int socket = connection->watcher.fd;

	ev_io_stop(EV_DEFAULT, &connection->watcher);
	g_free(connection);
	return socket;
}

static void drop(struct connection *connection)
{
	close(release(connection));
	lifetime_review();
}

static void refuse(struct connection *connection, const char *cause, const char *reason)
{
	log_refusal(connection->pid, cause, reason);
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

static void dispatch(struct connection *connection, struct message *message)
{
	enum message_type type = message->header.type;
	pid_t pid = connection->pid;

	if (!connection->greeted && type == MSG_HELLO) {
		greet(connection, message);
	} else if (connection->greeted && type == MSG_JSON) {
		request_accept(release(connection), pid, message);
	} else if (connection->greeted && fabric.subnet && type == MSG_ATTACH) {
		client_accept(release(connection), pid, message);
	} else if (connection->greeted && fabric.subnet && type == MSG_TREE &&
		   message->length == sizeof(struct tree_request)) {
		answer(connection->watcher.fd, MSG_TREE, tree_serve((void *)message->body), "");
		drop(connection);
	} else {
		refuse(connection, "bad-input", "it sent a message that was not expected");
	}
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

void connection_add(int socket)
{
	struct ucred peer = { .uid = -1 };
	socklen_t size = sizeof(peer);

	fcntl(socket, F_SETFL, O_NONBLOCK);
	getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size);
	if (peer.uid != geteuid()) {
		log_refusal(peer.pid, "other-user", "it comes from another user");
		turn_away(socket, -EACCES);
		return;
	}

	struct connection *connection = g_new0(struct connection, 1);

	connection->pid = peer.pid;
	ev_io_init(&connection->watcher, readable, socket, EV_READ);
	ev_io_start(EV_DEFAULT, &connection->watcher);
}
