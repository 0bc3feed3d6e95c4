#include <errno.h>
#include <linux/magic.h>
#include <sys/pidfd.h>
#include <sys/uio.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "daemon/core.h"
#include "daemon/descriptors.h"
#include "daemon/events.h"
#include "daemon/loop.h"
#include "daemon/module.h"

enum process_state {
	PROCESS_HELD, /* it asked to attach to a crashed host */
	PROCESS_ATTACHED,
	PROCESS_GONE, /* and not yet cleaned up after */
};

struct process {
	struct client client;
	enum process_state state;
	ev_io socket;
	ev_io exit;
	struct task clean_up;
	enum message_type unanswered; /* 0 if it waits for nothing */
	GList link;		      /* in `held`, or in the host's clients */
};

static GQueue held;
static unsigned int alive;

static struct process *process_of(struct client *client)
{
	return container_of(client, struct process, client);
}

static void stop_watching(struct process *process)
{
	ev_io_stop(EV_DEFAULT, &process->socket);
	ev_io_stop(EV_DEFAULT, &process->exit);
}

static void process_free(struct process *process)
{
	stop_watching(process);
	task_cancel(&process->clean_up);
	close(process->socket.fd);
	signal_target_close(&process->client.signals);
	close(process->client.memory);
	g_free(process);
	lifetime_review();
}

static void log_process(const struct client *client, const char *cause, const char *what)
{
	struct event event = {
		.kind = "process", .cause = cause, .host = client->host, .pid = client->pid
	};

	event_log(&event, "%s %s", client->command, what);
}

static void mark_gone(struct process *process)
{
	if (process->state != PROCESS_ATTACHED)
		return;
	process->state = PROCESS_GONE;
	alive--;
	stop_watching(process);
	task_schedule(&process->clean_up);
	lifetime_review();
}

static void end_now(struct process *process)
{
	struct client *client = &process->client;

	mark_gone(process);
	log_process(client, "gone", "has gone");
	MODULES_CALL_BACKWARDS(client_gone, client);
	g_queue_unlink(&client->host->clients, &process->link);
	process_free(process);
}

static void clean_up(struct task *task)
{
	struct process *process = container_of(task, struct process, clean_up);

	if (process->client.host->state != HOST_CRASHED)
		end_now(process);
}

static void lose(struct process *process)
{
	if (process->state == PROCESS_HELD) {
		g_queue_unlink(&held, &process->link);
		process_free(process);
	} else {
		mark_gone(process);
	}
}

void client_fail(struct client *client, const char *format, ...)
{
	struct event event = { .kind = "client",
			       .cause = "bad-input",
			       .host = client->host,
			       .pid = client->pid,
			       .error = true };
	va_list arguments;

	if (process_of(client)->state == PROCESS_GONE)
		return;
	va_start(arguments, format);
	g_autofree char *reason = g_strdup_vprintf(format, arguments);
	va_end(arguments);
	event_log(&event, "%s was cut off: %s", client->command, reason);
	mark_gone(process_of(client));
}

void client_reply(struct client *client, int status, const void *body, size_t length,
		  const int *fds, unsigned int fd_count)
{
	struct process *process = process_of(client);
	struct message reply;

	if (process->state == PROCESS_GONE)
		return;
	message_init(&reply, process->unanswered, body, length);
	reply.header.status = status;
	for (unsigned int i = 0; i < fd_count; i++)
		message_add_fd(&reply, fds[i]);
	process->unanswered = 0;

	int err = message_send(process->socket.fd, &reply);

	if (err == -ECONNRESET)
		mark_gone(process);
	else if (err)
		client_fail(client, "it cannot take a reply (%s)", g_strerror(-err));
}

static void serve_verbs(struct client *client, struct message *request)
{
	for (struct module *module = first_module; module; module = module->next) {
		if (module->verbs) {
			module->verbs(client, request);
			return;
		}
	}
	client_reply(client, -EOPNOTSUPP, NULL, 0, NULL, 0);
}

static void serve(struct process *process, struct message *request)
{
	struct client *client = &process->client;
	enum message_type type = request->header.type;

	if (process->unanswered) {
		client_fail(client, "it sent a request before the last was answered");
		return;
	}
	process->unanswered = type;
	descriptors_begin(FOR_PROGRAM);
	if (type != MSG_DEVICE && (type != MSG_VERBS || request->length > MESSAGE_MAX_VERBS_BODY))
		client_fail(client, "it sent a message of type %u and %zu bytes", type,
			    request->length);
	else if (request->header.flags & MESSAGE_FDS_LOST)
		client_reply(client, -EMFILE, NULL, 0, NULL, 0);
	else if (type == MSG_VERBS)
		serve_verbs(client, request);
	else
		device_serve(client, request);
	descriptors_end();
}

static void readable(struct ev_loop *loop, ev_io *watcher, int events)
{
	struct process *process = container_of(watcher, struct process, socket);
	struct message request;
	int err = message_receive(watcher->fd, &request);

	if (err == -EAGAIN)
		return;
	if (process->state == PROCESS_HELD || (err && err != -EBADMSG))
		lose(process);
	else if (err)
		client_fail(&process->client, "it sent a packet that is no message");
	else
		serve(process, &request);
	message_close_fds(&request);
}

static void exited(struct ev_loop *loop, ev_io *watcher, int events)
{
	lose(container_of(watcher, struct process, exit));
}

static G_GNUC_PRINTF(3, 4) void refuse(struct process *process, int status, const char *format, ...)
{
	va_list arguments;
	struct message reply;

	message_init(&reply, MSG_ATTACH, NULL, 0);
	va_start(arguments, format);
	g_vsnprintf((char *)reply.body, sizeof(reply.body), format, arguments);
	va_end(arguments);
	reply.length = strlen((char *)reply.body);
	reply.header.status = status;
	message_send(process->socket.fd, &reply);
	event_log(&(struct event){ .kind = "client",
				   .cause = "refused",
				   .host = process->client.host,
				   .pid = process->client.pid,
				   .error = true },
		  "%s cannot attach: %s", process->client.command, reply.body);
	process_free(process);
}

static void admit(struct process *process)
{
	static uint32_t last_id;
	struct client *client = &process->client;
	struct host_identity identity;

	if (client->host->state == HOST_CRASHED) {
		g_queue_push_tail_link(&held, &process->link);
		return;
	}
	if (client->host->state == HOST_OFF) {
		refuse(process, -EHOSTDOWN, "host %s is powered off", client->host->name);
		return;
	}
	process->state = PROCESS_ATTACHED;
	alive++;
	client->id = ++last_id;
	g_queue_push_tail_link(&client->host->clients, &process->link);
	log_process(client, "attached", "has attached");
	MODULES_CALL(client_attached, client);
	host_identify(client->host, &identity);
	client_reply(client, 0, &identity, sizeof(identity), NULL, 0);
}

static void read_command(struct client *client)
{
	g_autofree char *path = g_strdup_printf("/proc/%d/comm", client->pid);
	g_autofree char *text = NULL;
	bool known = g_file_get_contents(path, &text, NULL, NULL);

	g_strlcpy(client->command, known ? g_strchomp(text) : "?", sizeof(client->command));
}

/* Any other kind of file, a pipe for one, could make the daemon wait. */
static bool is_in_proc(int fd)
{
	struct statfs filesystem;

	return !fstatfs(fd, &filesystem) && filesystem.f_type == PROC_SUPER_MAGIC;
}

static struct process *process_new(int socket, pid_t pid, struct message *attach)
{
	struct process *process = g_new0(struct process, 1);

	process->client =
		(struct client){ .pid = pid, .memory = message_take_fd(attach, ATTACH_MEMORY) };
	signal_target_init(&process->client.signals, attach);
	process->clean_up.run = clean_up;
	process->link.data = &process->client;
	process->unanswered = MSG_ATTACH;
	read_command(&process->client);
	ev_io_init(&process->socket, readable, socket, EV_READ);
	ev_io_start(EV_DEFAULT, &process->socket);
	return process;
}

/* Whether all that a process is to keep open has arrived, and none of it is reserved. */
static bool fits(int socket, const struct message *attach)
{
	int highest = socket;

	for (unsigned int i = 0; i < attach->fd_count; i++)
		highest = MAX(highest, attach->fds[i]);
	return highest < descriptors_first_reserved() && !(attach->header.flags & MESSAGE_FDS_LOST);
}

void client_accept(int socket, pid_t pid, struct message *attach)
{
	bool has_room = fits(socket, attach);
	struct process *process = process_new(socket, pid, attach);
	struct client *client = &process->client;
	const char *name = (const char *)attach->body;

	descriptors_begin(FOR_PROGRAM);
	if (!has_room) {
		refuse(process, -EMFILE, OUT_OF_DESCRIPTORS);
	} else if (!memchr(name, 0, attach->length) || !is_in_proc(client->memory)) {
		refuse(process, -EINVAL, "its request is malformed");
	} else if (!(client->host = host_find(name))) {
		refuse(process, -ENODEV, "fabric %s has no host %.64s", fabric.name, name);
	} else if (pid && (client->signals.pidfd = pidfd_open(pid, 0)) < 0) {
		refuse(process, -errno, "the daemon cannot watch it: %s",
		       errno == EMFILE ? OUT_OF_DESCRIPTORS : g_strerror(errno));
	} else {
		ev_io_init(&process->exit, exited, client->signals.pidfd, EV_READ);
		if (pid)
			ev_io_start(EV_DEFAULT, &process->exit);
		admit(process);
	}
	descriptors_end();
}

static void follow_host(struct process *process)
{
	struct client *client = &process->client;
	bool gone = process->state == PROCESS_GONE;

	switch (client->host->state) {
	case HOST_OFF:
		end_now(process);
		break;
	case HOST_CRASHED:
		if (!gone)
			signal_target_stop(&client->signals);
		ev_io_stop(EV_DEFAULT, &process->socket);
		break;
	case HOST_RUNNING:
		/* One that is gone may only have been cut off while it was stopped. */
		signal_target_continue(&client->signals);
		if (gone)
			task_schedule(&process->clean_up);
		else
			ev_io_start(EV_DEFAULT, &process->socket);
		break;
	}
}

void clients_follow_host(struct host *host)
{
	for (GList *link = host->clients.head, *next; link; link = next) {
		next = link->next;
		follow_host(process_of(link->data));
	}
	for (unsigned int left = held.length; left; left--)
		admit(process_of(g_queue_pop_head_link(&held)->data));
}

void clients_end(void)
{
	for (unsigned int i = 0; i < fabric.host_count; i++)
		while (fabric.hosts[i].clients.head)
			end_now(process_of(fabric.hosts[i].clients.head->data));
}

unsigned int clients_alive(void)
{
	return alive;
}

int client_read_memory(const struct client *client, uint64_t address, void *data, size_t length)
{
	return pread(client->memory, data, length, address) == (ssize_t)length ? 0 : -EFAULT;
}

int client_write_memory(const struct client *client, uint64_t address, const void *data,
			size_t length)
{
	return pwrite(client->memory, data, length, address) == (ssize_t)length ? 0 : -EFAULT;
}

/* The kernel finishes each piece before it begins the next. */
int client_write_tail_last(const struct client *client, uint64_t address, const void *data,
			   size_t length, size_t tail)
{
	const struct iovec pieces[] = { { (void *)data, length - tail },
					{ (uint8_t *)data + length - tail, tail } };

	if (!tail || tail == length)
		return client_write_memory(client, address, data, length);
	return pwritev(client->memory, pieces, 2, address) == (ssize_t)length ? 0 : -EFAULT;
}
