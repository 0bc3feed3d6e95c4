#include "daemon/hosts/wardens.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/core/descriptors.h"
#include "daemon/core/json_text.h"
#include "daemon/hosts/stand_ins.h"
#include "daemon/model/module.h"
#include "proc/resident.h"
#include "proc/spawn_warden.h"

enum {
	FAREWELL_MILLISECONDS = 10000
};

struct warden {
	struct wardens *wardens;
	ev_io socket;
	struct warden_offer offer;
	uint64_t last_order; /* the number of the last that it was given, or need not be */
};

struct pending_order {
	uint64_t number;
	struct order order;
	struct host *host; /* NULL for a job */
	json_t *warnings;
	bool own_warden_tried;
	bool is_takeover; /* from a warden that has ended */
};

/*
 * A warden also sees the PID namespaces below its own, so two may have the same processes before
 * them. They therefore take turns at each order, and the daemon's own comes last.
 */
struct wardens {
	struct fabric *fabric;
	void (*settled)(struct host *host);
	GQueue all;
	struct warden *own;
	struct warden *working; /* on the first of the orders */
	GQueue orders;
	uint64_t last_order;
	struct task advance;
};

static void warn(struct wardens *wardens, const char *text)
{
	const struct pending_order *pending = g_queue_peek_head(&wardens->orders);
	struct event event = { "host", "out-of-reach", pending->host ? pending->host->name : NULL };

	event_log(wardens->fabric->log, &event, "%s", text);
	json_array_append_new(pending->warnings, json_text(text));
}

/* It ends when it finds its connection closed. */
static void warden_free(struct warden *warden)
{
	struct wardens *wardens = warden->wardens;

	ev_io_stop(wardens->fabric->loop->ev, &warden->socket);
	close(warden->socket.fd);
	g_queue_remove(&wardens->all, warden);
	if (warden == wardens->own) {
		waitpid(warden->offer.pid, NULL, 0);
		wardens->own = NULL;
	}
	g_free(warden);
}

/* Another takes over any process that it had stopped by a signal. The kernel has killed the rest.
 */
static void replace_own(struct wardens *wardens)
{
	struct fabric *fabric = wardens->fabric;
	const struct pending_order *interrupted =
		wardens->working == wardens->own ? g_queue_peek_head(&wardens->orders) : NULL;

	event_log(fabric->log, &(struct event){ "host", "warden-lost", .error = true },
		  WARDEN_NAME " has ended, and with it the processes of crashed hosts");
	/* Wardens that end at each order would otherwise follow one another for ever. */
	if (interrupted && interrupted->is_takeover)
		return;
	for (unsigned int i = 0; i < fabric->host_count; i++) {
		if (fabric->hosts[i].state != HOST_CRASHED)
			continue;
		wardens_follow_host(wardens, &fabric->hosts[i]);
		((struct pending_order *)g_queue_peek_tail(&wardens->orders))->is_takeover = true;
	}
}

/* Killing a container's program may end the container, with its warden and all that it had left. */
static bool may_end_by_its_order(const struct warden *warden)
{
	const struct pending_order *pending = g_queue_peek_head(&warden->wardens->orders);

	return warden != warden->wardens->own && pending->order.state == HOST_OFF;
}

static void lose(struct warden *warden)
{
	struct wardens *wardens = warden->wardens;

	if (warden == wardens->own)
		replace_own(wardens);
	if (warden == wardens->working) {
		if (!may_end_by_its_order(warden))
			warn(wardens, WARDEN_NAME " ended before it had dealt with every process");
		wardens->working = NULL;
		task_schedule(&wardens->advance);
	}
	warden_free(warden);
}

static void readable(struct ev_loop *loop, ev_io *watcher, int events)
{
	struct warden *warden = container_of(watcher, struct warden, socket);
	struct wardens *wardens = warden->wardens;
	struct message message;
	int err = message_receive(watcher->fd, &message);

	if (err == -EAGAIN)
		return;
	if (err || warden != wardens->working) {
		lose(warden);
	} else if (message.header.type == MSG_WARNING) {
		g_autofree char *text = g_utf8_make_valid((char *)message.body, message.length);

		warn(wardens, text);
	} else if (message.header.type == MSG_SOCKET) {
		stand_ins_keep(((struct pending_order *)wardens->orders.head->data)->host,
			       message_take_fd(&message, 0));
	} else {
		wardens->working = NULL;
		task_schedule(&wardens->advance);
	}
	message_close_fds(&message);
}

static struct warden *warden_new(struct wardens *wardens, int socket, struct warden_offer offer)
{
	struct warden *warden = g_new(struct warden, 1);

	*warden = (struct warden){ wardens, .offer = offer };
	ev_io_init(&warden->socket, readable, socket, EV_READ);
	ev_io_start(wardens->fabric->loop->ev, &warden->socket);
	return warden;
}

void wardens_accept(struct wardens *wardens, int socket, const struct warden_offer *offer)
{
	if (socket >= descriptors_first_reserved()) {
		close(socket);
		return;
	}

	struct warden *warden = warden_new(wardens, socket, *offer);

	warden->last_order = wardens->last_order;
	g_queue_push_head(&wardens->all, warden);
}

/* Yama's leave for a process also covers its children, so the daemon stands for its own warden. */
pid_t wardens_tracer(const struct wardens *wardens, uint64_t pid_namespace)
{
	if (pid_namespace == own_pid_namespace())
		return getpid();
	for (const GList *link = wardens->all.head; link; link = link->next)
		if (((struct warden *)link->data)->offer.pid_namespace == pid_namespace)
			return ((struct warden *)link->data)->offer.pid;
	return 0;
}

/* 0 or a negative errno. */
static int start_own(struct wardens *wardens)
{
	g_autofree char *daemon = g_file_read_link("/proc/self/exe", NULL);
	g_autofree char *directory = g_path_get_dirname(daemon ?: "");
	g_autofree char *program = g_build_filename(directory, WARDEN_NAME, NULL);
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
		return -errno;

	pid_t pid = spawn_warden(program, ends[1]);

	close(ends[1]);
	if (pid < 0) {
		close(ends[0]);
		return pid;
	}
	fcntl(ends[0], F_SETFL, O_NONBLOCK);
	wardens->own = warden_new(wardens, ends[0], (struct warden_offer){ .pid = pid });
	g_queue_push_tail(&wardens->all, wardens->own);
	return 0;
}

static void ensure_own(struct wardens *wardens, struct pending_order *pending)
{
	bool needed =
		!wardens->own && !pending->own_warden_tried && pending->order.state != HOST_RUNNING;
	int err = needed ? start_own(wardens) : 0;

	pending->own_warden_tried = true;
	if (!err)
		return;

	g_autofree char *text = g_strdup_printf(
		"only processes with a device open were reached: cannot start " WARDEN_NAME ": %s",
		g_strerror(-err));

	warn(wardens, text);
}

/*
 * A warden that has gone is noticed when its socket is read. One in a container may end with the
 * program that it kills, so the daemon keeps those sockets open too.
 */
static void give(struct warden *warden, const struct pending_order *pending)
{
	struct message message;
	struct order *order = (struct order *)message.body;

	message_init(&message, MSG_ORDER, &pending->order, sizeof(pending->order));
	if (warden != warden->wardens->own) {
		order->clients[0] = 0;
		order->share = order->state == HOST_OFF;
	}
	message_send(warden->socket.fd, &message);
	warden->last_order = pending->number;
	warden->wardens->working = warden;
}

static void pending_free(void *data)
{
	json_decref(((struct pending_order *)data)->warnings);
	g_free(data);
}

static void finish(struct wardens *wardens)
{
	struct pending_order *pending = g_queue_pop_head(&wardens->orders);
	struct fabric *fabric = wardens->fabric;

	fabric->unsettled--;
	if (pending->host && !--pending->host->unsettled)
		wardens->settled(pending->host);
	pending_free(pending);
	MODULES_CALL(fabric, clients_changed, fabric);
}

static void advance(struct task *task)
{
	struct wardens *wardens = container_of(task, struct wardens, advance);

	while (!wardens->working && wardens->orders.length) {
		struct pending_order *pending = g_queue_peek_head(&wardens->orders);

		ensure_own(wardens, pending);
		for (const GList *link = wardens->all.head; link && !wardens->working;
		     link = link->next)
			if (((struct warden *)link->data)->last_order < pending->number)
				give(link->data, pending);
		if (!wardens->working)
			finish(wardens);
	}
}

static struct pending_order *queue_order(struct wardens *wardens, enum host_state state)
{
	struct pending_order *pending = g_new(struct pending_order, 1);

	*pending = (struct pending_order){ ++wardens->last_order,
					   { wardens->fabric->id, .state = state } };
	g_queue_push_tail(&wardens->orders, pending);
	wardens->fabric->unsettled++;
	task_schedule(&wardens->advance);
	return pending;
}

void wardens_follow_host(struct wardens *wardens, struct host *host)
{
	struct pending_order *pending = queue_order(wardens, host->state);
	unsigned int count = 0;

	host->unsettled++;
	pending->host = host;
	pending->warnings = json_incref(host->warnings);
	pending->order.host = host->number;
	pending->order.silence = !wardens->fabric->options.own_network;
	if (host->spared)
		pending->order.spared = *host->spared;
	for (const GList *link = host->clients.head; link && count < MAX_ORDER_CLIENTS;
	     link = link->next) {
		const struct client *client = link->data;

		if (client->pid && !client->gone)
			pending->order.clients[count++] = client->pid;
	}
}

void wardens_kill_job(struct wardens *wardens, uint32_t job)
{
	queue_order(wardens, HOST_OFF)->order.job = job;
}

struct wardens *wardens_new(struct fabric *fabric, void (*settled)(struct host *host))
{
	struct wardens *wardens = g_new(struct wardens, 1);

	*wardens = (struct wardens){ fabric, settled };
	task_init(&wardens->advance, fabric->loop, advance);
	return wardens;
}

void wardens_free(struct wardens *wardens)
{
	while (wardens->all.length) {
		struct warden *warden = g_queue_peek_head(&wardens->all);

		shutdown(warden->socket.fd, SHUT_WR);
		if (!poll(&(struct pollfd){ warden->socket.fd }, 1, FAREWELL_MILLISECONDS) &&
		    warden == wardens->own)
			kill(warden->offer.pid, SIGKILL);
		warden_free(warden);
	}
	task_cancel(&wardens->advance);
	g_queue_clear_full(&wardens->orders, pending_free);
	g_free(wardens);
}
