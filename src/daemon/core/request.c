#include "daemon/core/request.h"

#include <errno.h>
#include <unistd.h>

#include "subnet/topology.h"

enum {
	MAX_REQUEST = 2 * TOPOLOGY_MAX_TEXT, /* bytes; a topology comes in base64 */
	MAX_BACKLOG = 65536,		     /* objects that a reader has yet to take */
};

/* A command's connection, which has one request open at most. */
struct request {
	struct server *server;
	ev_io input;
	ev_io output;
	pid_t pid;
	GString *text; /* of the request that is arriving */
	bool open;
	void (*cancelled)(void *context);
	void *context;
	GQueue backlog; /* of GBytes */
	size_t sent;	/* of the first of those */
	int fd;		/* goes with the next piece, or is -1 */
	bool closing;
	struct task close;
	GList link;
};

static void begin_closing(struct request *request)
{
	request->closing = true;
	ev_io_stop(request->server->loop->ev, &request->input);
	ev_io_stop(request->server->loop->ev, &request->output);
	task_schedule(&request->close);
}

static void cancel(struct request *request)
{
	if (!request->open)
		return;
	request->open = false;
	request->cancelled(request->context);
}

static void finish_closing(struct task *task)
{
	struct request *request = container_of(task, struct request, close);
	struct server *server = request->server;

	cancel(request);
	close(request->input.fd);
	close(request->fd);
	g_queue_unlink(&server->requests, &request->link);
	g_queue_clear_full(&request->backlog, (GDestroyNotify)g_bytes_unref);
	g_string_free(request->text, true);
	g_free(request);
	server->ops->closed(server);
}

static void cut_off(struct request *request, const char *cause, const char *reason)
{
	begin_closing(request);
	event_log(request->server->log,
		  &(struct event){ .kind = "client", .cause = cause, .pid = request->pid },
		  "a command was cut off: %s", reason);
}

static int send_piece(struct request *request)
{
	size_t size;
	const char *text = g_bytes_get_data(g_queue_peek_head(&request->backlog), &size);
	size_t left = size - request->sent;
	struct message piece;

	message_init(&piece, MSG_JSON, text + request->sent, MIN(left, MESSAGE_MAX_BODY));
	if (piece.length < left)
		piece.header.flags = MESSAGE_MORE;
	if (request->fd >= 0)
		message_add_fd(&piece, request->fd);

	int err = message_send(request->output.fd, &piece);

	if (err)
		return err;
	message_close_fds(&piece);
	request->fd = -1;
	request->sent += piece.length;
	if (request->sent == size) {
		g_bytes_unref(g_queue_pop_head(&request->backlog));
		request->sent = 0;
	}
	return 0;
}

static void flush(struct request *request)
{
	int err = 0;

	while (!err && request->backlog.length)
		err = send_piece(request);
	if (err == -EAGAIN)
		ev_io_start(request->server->loop->ev, &request->output);
	else if (err)
		begin_closing(request);
	else
		ev_io_stop(request->server->loop->ev, &request->output);
}

static void writable(struct ev_loop *loop, ev_io *watcher, int events)
{
	flush(container_of(watcher, struct request, output));
}

void request_stream(struct request *request, json_t *item)
{
	json_auto_t *object = item ? item : json_object();

	if (request->closing)
		return;
	if (request->backlog.length >= MAX_BACKLOG) {
		cut_off(request, "too-slow", "it does not read what it asked for");
		return;
	}

	char *text = json_dumps(object, JSON_COMPACT);

	g_queue_push_tail(&request->backlog,
			  g_bytes_new_with_free_func(text, strlen(text), free, text));
	if (!ev_is_active(&request->output))
		flush(request);
}

void request_reply(struct request *request, json_t *answer)
{
	request->open = false;
	request_stream(request, answer);
}

void request_reply_with_fd(struct request *request, int fd)
{
	request->fd = fd;
	request_reply(request, NULL);
}

void request_fail(struct request *request, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	g_autofree char *text = g_strdup_vprintf(format, arguments);
	va_end(arguments);
	request_reply(request, json_pack("{so}", "error", json_text(text)));
}

pid_t request_pid(const struct request *request)
{
	return request->pid;
}

bool request_may_last(struct request *request)
{
	if (request->input.fd < descriptors_first_reserved())
		return true;
	request_fail(request, OUT_OF_DESCRIPTORS);
	return false;
}

void request_on_cancel(struct request *request, void (*cancelled)(void *context), void *context)
{
	request->cancelled = cancelled;
	request->context = context;
}

static void dispatch(struct request *request)
{
	json_auto_t *arguments = json_loadb(request->text->str, request->text->len, 0, NULL);
	const char *name = json_string_value(json_object_get(arguments, "request"));

	g_string_truncate(request->text, 0);
	request->open = true;
	if (name && request->server->ops->request(request->server, request, name, arguments))
		return;
	request->open = false;
	cut_off(request, "bad-input", "it sent no request that the daemon knows");
}

static void take_piece(struct request *request, const struct message *piece)
{
	if (piece->header.type != MSG_JSON || request->open || request->backlog.length) {
		cut_off(request, "bad-input", "it sent a message that was not expected");
	} else if (request->text->len + piece->length > MAX_REQUEST) {
		cut_off(request, "bad-input", "its request is too long");
	} else {
		g_string_append_len(request->text, (const char *)piece->body, piece->length);
		if (!(piece->header.flags & MESSAGE_MORE))
			dispatch(request);
	}
}

static void readable(struct ev_loop *loop, ev_io *watcher, int events)
{
	struct request *request = container_of(watcher, struct request, input);
	struct message piece;
	int err = message_receive(watcher->fd, &piece);

	message_close_fds(&piece);
	if (!err)
		take_piece(request, &piece);
	else if (err == -EBADMSG)
		cut_off(request, "bad-input", "it sent a packet that is no message");
	else if (err != -EAGAIN)
		begin_closing(request);
}

void request_accept(struct server *server, int socket, pid_t pid, const struct message *first)
{
	struct request *request = g_new0(struct request, 1);

	request->server = server;
	request->pid = pid;
	request->fd = -1;
	request->text = g_string_new(NULL);
	task_init(&request->close, server->loop, finish_closing);
	request->link.data = request;
	g_queue_push_tail_link(&server->requests, &request->link);
	ev_io_init(&request->input, readable, socket, EV_READ);
	ev_io_init(&request->output, writable, socket, EV_WRITE);
	ev_io_start(request->server->loop->ev, &request->input);
	take_piece(request, first);
}

void requests_cancel(struct server *server)
{
	for (GList *link = server->requests.head; link; link = link->next) {
		flush(link->data);
		cancel(link->data);
	}
}
