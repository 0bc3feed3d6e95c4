#include "daemon/model/clients.h"

#include <errno.h>

#include "daemon/model/device_files.h"
#include "daemon/model/module.h"
#include "ipc/advice.h"
#include "proc/resident.h"

static void log_process(const struct client *client, const char *cause, const char *what)
{
	struct event event = client_event(client, "process", cause, false);

	event_log(client->log, &event, "%s %s", client->command, what);
}

static void end_now(struct client *client)
{
	struct fabric *fabric = client->host->fabric;

	client_lose(client);
	log_process(client, "gone", "has gone");
	MODULES_CALL_BACKWARDS(fabric, client_gone, client);
	g_queue_unlink(&client->host->clients, &client->link);
	client_free(client);
	MODULES_CALL(fabric, clients_changed, fabric);
}

/* The kernel of a crashed host cleans up after nobody. */
static void clean_up(struct task *task)
{
	struct client *client = container_of(task, struct client, clean_up);

	if (client->host->state != HOST_CRASHED)
		end_now(client);
}

static void lost(struct client *client)
{
	struct fabric *fabric = client->host->fabric;

	if (client->id) {
		fabric->living_clients--;
		task_schedule(&client->clean_up);
	} else {
		g_queue_unlink(&fabric->held_clients, &client->link);
		client_free(client);
	}
	MODULES_CALL(fabric, clients_changed, fabric);
}

bool fabric_release_descriptor(void *fabric)
{
	MODULES_WITH((struct fabric *)fabric, module, release_descriptor)
		if (module->release_descriptor(fabric))
			return true;
	return false;
}

int client_injected_failure(const struct client *client, const struct device *device,
			    const char *call)
{
	int error = 0;

	MODULES_WITH(client->host->fabric, module, fail_call)
		error = error ?: module->fail_call(client, device, call);
	return error;
}

static void serve_verbs(struct client *client, struct message *request)
{
	MODULES_WITH(client->host->fabric, module, verbs) {
		module->verbs(client, request);
		return;
	}
	client_reply(client, -EOPNOTSUPP, NULL, 0, NULL, 0);
}

static void serve(struct client *client, struct message *request)
{
	enum message_type type = request->header.type;

	descriptors_begin(FOR_PROGRAM, fabric_release_descriptor, client->host->fabric);
	if (type == MSG_MAILBOX)
		client_give_mailbox(client);
	else if (type != MSG_DEVICE &&
		 (type != MSG_VERBS || request->length > MESSAGE_MAX_VERBS_BODY))
		client_fail(client, "it sent a message of type %u and %zu bytes", type,
			    request->length);
	else if (request->header.flags & MESSAGE_FDS_LOST)
		client_reply_out_of_descriptors(client);
	else if (type == MSG_VERBS)
		serve_verbs(client, request);
	else
		device_files_serve(client, request);
	descriptors_end();
}

static void admit(struct client *client)
{
	struct host *host = client->host;
	struct host_identity identity;

	if (host->state == HOST_CRASHED) {
		g_queue_push_tail_link(&host->fabric->held_clients, &client->link);
		return;
	}
	if (host->state == HOST_OFF) {
		client_refuse(client, -EHOSTDOWN, "host %s is powered off", host->name);
		return;
	}
	host->fabric->living_clients++;
	client->id = ++host->fabric->last_client_id;
	task_init(&client->clean_up, client->loop, clean_up);
	g_queue_push_tail_link(&host->clients, &client->link);
	log_process(client, "attached", "has attached");
	host_identify(host, &identity);
	client_reply(client, 0, &identity, sizeof(identity), NULL, 0);
}

/*
 * Whether every descriptor that the daemon must keep for a process has arrived, and none has a
 * number that is reserved for commands.
 */
static bool fits(int socket, const struct message *attach)
{
	int highest = socket;

	for (unsigned int i = 0; i < attach->fd_count; i++)
		highest = MAX(highest, attach->fds[i]);
	return highest < descriptors_first_reserved() && !(attach->header.flags & MESSAGE_FDS_LOST);
}

static void attach_to(struct client *client, struct host *host)
{
	int error = client_watch_exit(client);

	client->host = host;
	client->host_name = host->name;
	if (error == -EMFILE)
		client_refuse(client, error, "the daemon cannot watch it: %s", OUT_OF_DESCRIPTORS);
	else if (error)
		client_refuse(client, error, "the daemon cannot watch this process (%s): %s",
			      g_strerror(-error), advice_on_pidfd(error));
	else
		admit(client);
}

void clients_accept(struct fabric *fabric, int socket, pid_t pid, struct message *attach)
{
	static const struct client_ops ops = { serve, lost };
	bool has_room = fits(socket, attach);
	struct client *client = client_new(fabric->loop, fabric->log, &ops, socket, pid, attach);
	const char *name = (const char *)attach->body;

	descriptors_begin(FOR_PROGRAM, fabric_release_descriptor, fabric);
	if (!has_room)
		client_refuse(client, -EMFILE, OUT_OF_DESCRIPTORS);
	else if (!memchr(name, 0, attach->length) ||
		 !(client->guest ? fd_is_memory : fd_is_in_proc)(client->memory))
		client_refuse(client, -EINVAL, "its request is malformed");
	else if (!host_find(fabric, name))
		client_refuse(client, -ENODEV, "fabric %s has no host %.64s", fabric->name, name);
	else
		attach_to(client, host_find(fabric, name));
	descriptors_end();
}

/* Of a process that the daemon cannot see it knows only the number. Its warden is exact. */
static bool is_spared(const struct client *client, const struct spared *spared)
{
	struct resident process;

	for (unsigned int i = 0; spared && i < spared->count; i++)
		if (spared->names[i].own_pid == client->own_pid)
			return !client->pid || (resident_read(&process, client->pid) &&
						resident_is_spared(&process, spared));
	return false;
}

void clients_stop(struct host *host)
{
	for (GList *link = host->clients.head; link; link = link->next) {
		const struct client *client = link->data;

		if (is_spared(client, host->spared))
			signal_target_continue(&client->signals);
		else if (!client->gone)
			signal_target_stop(&client->signals);
	}
}

/* The signal takes a while, and no request may reach the process meanwhile. */
static void kill_client(struct client *client)
{
	log_process(client, "killed", "is killed by a fault");
	signal_target_kill(&client->signals);
	if (client->host->state == HOST_CRASHED)
		client_lose(client);
	else
		end_now(client);
}

unsigned int clients_kill(struct host *host, const char *command, const struct spared *spared)
{
	unsigned int count = 0;

	for (GList *link = host->clients.head, *next; link; link = next) {
		struct client *client = link->data;

		next = link->next;
		if (client->gone || (*command && !g_str_equal(command, client->command)) ||
		    is_spared(client, spared))
			continue;
		kill_client(client);
		count++;
	}
	return count;
}

void clients_kill_stopped(struct host *host)
{
	while (host->stopped.length) {
		g_autofree struct signal_target *target = g_queue_pop_head(&host->stopped);

		signal_target_kill(target);
		signal_target_close(target);
	}
}

static void follow_host(struct client *client)
{
	switch (client->host->state) {
	case HOST_OFF:
		if (!is_spared(client, client->host->spared))
			g_queue_push_tail(&client->host->stopped,
					  signal_target_move(&client->signals));
		end_now(client);
		break;
	case HOST_CRASHED:
		client_set_paused(client, true);
		break;
	case HOST_RUNNING:
		/* One that is gone may only have been cut off while it was stopped. */
		signal_target_continue(&client->signals);
		client_set_paused(client, false);
		if (client->gone)
			task_schedule(&client->clean_up);
		break;
	}
}

void clients_follow_host(struct host *host)
{
	GQueue *held = &host->fabric->held_clients;

	for (GList *link = host->clients.head, *next; link; link = next) {
		next = link->next;
		follow_host(link->data);
	}
	for (unsigned int left = held->length; left; left--)
		admit(g_queue_pop_head_link(held)->data);
}

void clients_end(struct fabric *fabric)
{
	for (unsigned int i = 0; i < fabric->host_count; i++)
		while (fabric->hosts[i].clients.head)
			end_now(fabric->hosts[i].clients.head->data);
}
