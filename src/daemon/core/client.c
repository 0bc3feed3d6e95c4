#include "daemon/core/client.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/pidfd.h>
#include <sys/uio.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "daemon/core/descriptors.h"
#include "proc/resident.h"

struct event client_event(const struct client *client, const char *kind, const char *cause,
			  bool error)
{
	return (struct event){ kind, cause, client->host_name, client->pid, .error = error };
}

static void stop_watching(struct client *client)
{
	ev_io_stop(client->loop->ev, &client->socket);
	ev_io_stop(client->loop->ev, &client->exit);
	inbox_clear(&client->inbox);
}

static void discard_held_reply(struct client *client)
{
	if (client->held_reply)
		message_close_fds(client->held_reply);
	g_clear_pointer(&client->held_reply, g_free);
}

void client_free(struct client *client)
{
	discard_held_reply(client);
	stop_watching(client);
	task_cancel(&client->clean_up);
	close(client->socket.fd);
	signal_target_close(&client->signals);
	close(client->memory);
	g_free(client);
}

void client_lose(struct client *client)
{
	if (client->gone)
		return;
	client->gone = true;
	stop_watching(client);
	client->ops->lost(client);
}

void client_fail(struct client *client, const char *format, ...)
{
	struct event event = client_event(client, "client", "bad-input", true);
	va_list arguments;

	if (client->gone)
		return;
	va_start(arguments, format);
	g_autofree char *reason = g_strdup_vprintf(format, arguments);
	va_end(arguments);
	event_log(client->log, &event, "%s was cut off: %s", client->command, reason);
	client_lose(client);
}

static void send_reply(struct client *client, struct message *reply)
{
	int err = inbox_reply(&client->inbox, reply) ? 0 : message_send(client->socket.fd, reply);

	client->unanswered = 0;
	if (err == -ECONNRESET)
		client_lose(client);
	else if (err)
		client_fail(client, "it cannot take a reply (%s)", g_strerror(-err));
}

/* Keeps a copy, with descriptors of its own. False if there are none to be had. */
static bool keep_reply(struct client *client, const struct message *reply)
{
	struct message *copy = client->held_reply = g_memdup2(reply, sizeof(*reply));

	for (copy->fd_count = 0; copy->fd_count < reply->fd_count; copy->fd_count++) {
		copy->fds[copy->fd_count] = fcntl(reply->fds[copy->fd_count], F_DUPFD_CLOEXEC, 0);
		if (copy->fds[copy->fd_count] < 0) {
			discard_held_reply(client);
			return false;
		}
	}
	return true;
}

void client_reply(struct client *client, int status, const void *body, size_t length,
		  const int *fds, unsigned int fd_count)
{
	struct message reply;

	if (client->gone)
		return;
	message_init(&reply, client->unanswered, body, length);
	reply.header.status = status;
	for (unsigned int i = 0; i < fd_count; i++)
		message_add_fd(&reply, fds[i]);
	if (!client->holds_reply || !keep_reply(client, &reply))
		send_reply(client, &reply);
}

void client_reply_out_of_descriptors(struct client *client)
{
	struct event event = client_event(client, "client", "no-descriptors", true);

	event_log(client->log, &event, "a call of %s failed with EMFILE: " OUT_OF_DESCRIPTORS,
		  client->command);
	client_reply(client, -EMFILE, NULL, 0, NULL, 0);
}

void client_set_holding(struct client *client, bool holding)
{
	client->holds_reply = holding;
	if (holding || !client->held_reply)
		return;
	if (!client->gone)
		send_reply(client, client->held_reply);
	discard_held_reply(client);
}

static void take_stack(struct client *client, struct message *request)
{
	struct call_stack *stack = &client->stack;

	stack->depth = 0;
	if (!(request->header.flags & MESSAGE_HAS_STACK) || request->length < sizeof(*stack))
		return;
	request->length -= sizeof(*stack);
	memcpy(stack, request->body + request->length, sizeof(*stack));
	stack->depth = MIN(stack->depth, G_N_ELEMENTS(stack->returns));
}

/* `err` is as from message_receive(). */
static void take_request(struct client *client, int err, struct message *request)
{
	if (!client->id || (err && err != -EBADMSG)) {
		client_lose(client);
	} else if (err) {
		client_fail(client, "it sent a packet that is no message");
	} else if (client->unanswered) {
		client_fail(client, "it sent a request before the last was answered");
	} else {
		client->unanswered = request->header.type;
		take_stack(client, request);
		client->ops->serve(client, request);
	}
}

static void readable(struct ev_loop *loop, ev_io *watcher, int events)
{
	struct client *client = container_of(watcher, struct client, socket);
	struct message request;
	int err = message_receive(watcher->fd, &request);

	if (err == -EAGAIN)
		return;
	take_request(client, err, &request);
	message_close_fds(&request);
}

static void delivered(struct inbox *inbox, int err, struct message *request)
{
	take_request(container_of(inbox, struct client, inbox), err, request);
}

void client_give_mailbox(struct client *client)
{
	int fd = client->inbox.shared
			 ? -EEXIST
			 : inbox_init(&client->inbox, &client->loop->mailboxes, delivered);

	client_reply(client, MIN(fd, 0), NULL, 0, &fd, fd >= 0);
	if (fd >= 0)
		close(fd);
}

static void exited(struct ev_loop *loop, ev_io *watcher, int events)
{
	client_lose(container_of(watcher, struct client, exit));
}

void client_refuse(struct client *client, int status, const char *format, ...)
{
	struct event event = client_event(client, "client", "refused", true);
	va_list arguments;
	struct message reply;

	message_init(&reply, MSG_ATTACH, NULL, 0);
	va_start(arguments, format);
	g_vsnprintf((char *)reply.body, sizeof(reply.body), format, arguments);
	va_end(arguments);
	reply.length = strlen((char *)reply.body);
	reply.header.status = status;
	message_send(client->socket.fd, &reply);
	event_log(client->log, &event, "%s cannot attach: %s", client->command, reply.body);
	client_free(client);
}

struct client *client_new(struct loop *loop, struct event_log *log, const struct client_ops *ops,
			  int socket, pid_t pid, struct message *attach)
{
	struct client *client = g_new(struct client, 1);
	g_autofree char *program = resident_program(pid);

	*client = (struct client){
		.pid = pid,
		.guest = attach->header.flags & MESSAGE_FROM_GUEST,
		.own_pid = attach->header.status,
		.memory = message_take_fd(attach, ATTACH_MEMORY),
		.link.data = client,
		.loop = loop,
		.log = log,
		.ops = ops,
		.unanswered = MSG_ATTACH,
	};
	signal_target_init(&client->signals, attach);
	g_strlcpy(client->command, program, sizeof(client->command));
	ev_io_init(&client->socket, readable, socket, EV_READ);
	ev_io_start(loop->ev, &client->socket);
	return client;
}

int client_watch_exit(struct client *client)
{
	if (!client->pid)
		return 0;
	client->signals.pid = client->pid;
	client->signals.pidfd = pidfd_open(client->pid, 0);
	if (client->signals.pidfd < 0)
		return -errno;
	ev_io_init(&client->exit, exited, client->signals.pidfd, EV_READ);
	ev_io_start(client->loop->ev, &client->exit);
	return 0;
}

void client_set_paused(struct client *client, bool paused)
{
	inbox_set_paused(&client->inbox, paused);
	if (paused)
		ev_io_stop(client->loop->ev, &client->socket);
	else if (!client->gone)
		ev_io_start(client->loop->ev, &client->socket);
}

int client_read_memory(const struct client *client, uint64_t address, void *data, size_t length)
{
	fence_before_kernel_copy();
	return pread(client->memory, data, length, address) == (ssize_t)length ? 0 : -EFAULT;
}

int client_write_memory(const struct client *client, uint64_t address, const void *data,
			size_t length)
{
	fence_before_kernel_copy();
	return pwrite(client->memory, data, length, address) == (ssize_t)length ? 0 : -EFAULT;
}

/* The kernel finishes each piece before it begins the next, but puts no fence between them. */
int client_write_tail_last(const struct client *client, uint64_t address, const void *data,
			   size_t length, size_t tail)
{
	const struct iovec pieces[] = { { (void *)data, length - tail },
					{ (uint8_t *)data + length - tail, tail } };

	if (!tail || tail == length)
		return client_write_memory(client, address, data, length);
	if (!TOTAL_STORE_ORDER)
		return client_write_memory(client, address, data, length - tail)
			       ?: client_write_memory(client, address + length - tail,
						      pieces[1].iov_base, tail);
	return pwritev(client->memory, pieces, 2, address) == (ssize_t)length ? 0 : -EFAULT;
}

/* Address 0 is not mapped, which is an error; only a process with no memory gives 0. */
bool memory_is_gone(int mem_fd)
{
	char byte;

	return pread(mem_fd, &byte, 1, 0) == 0;
}

bool fd_is_in_proc(int fd)
{
	struct statfs filesystem;

	return !fstatfs(fd, &filesystem) && filesystem.f_type == PROC_SUPER_MAGIC;
}

bool fd_is_memory(int fd)
{
	g_autofree char *link = g_strdup_printf("/proc/self/fd/%d", fd);
	g_autofree char *path = fd_is_in_proc(fd) ? g_file_read_link(link, NULL) : NULL;

	return path && g_pattern_match_simple("*/task/*/mem", path);
}
