/*
 * How a fabric begins and ends. One started on demand lives while any process under it does: one
 * that has a "hold" open (every `weft run` leaves one to its program), that has attached, or that
 * has the fabric in its environment. The last finds daemons that close every descriptor.
 */
#include <errno.h>
#include <sys/inotify.h>
#include <sys/pidfd.h>
#include <unistd.h>

#include "daemon/core.h"
#include "daemon/events.h"
#include "daemon/loop.h"
#include "daemon/request.h"

static bool kept; /* by `weft up` */
static bool private;
static bool listening;
static struct request *creating;
static unsigned int holds;
static GList *leavers; /* of struct request */
static ev_io survivor; /* the pidfd of a process that has the fabric in its environment */

const char *lifetime_name(void)
{
	return kept ? "kept" : private ? "private" : "on-demand";
}

static bool has_variable(const char *process, const char *variable)
{
	g_autofree char *path = g_strdup_printf("/proc/%s/environ", process);
	g_autofree char *text = NULL;
	size_t length;

	if (!g_file_get_contents(path, &text, &length, NULL))
		return false;
	for (size_t at = 0; at < length; at += strlen(text + at) + 1)
		if (g_str_equal(text + at, variable))
			return true;
	return false;
}

static void survivor_exited(struct ev_loop *loop, ev_io *watcher, int events)
{
	ev_io_stop(loop, watcher);
	close(watcher->fd);
	lifetime_review();
}

static bool watch_a_survivor(void)
{
	g_autofree char *variable = g_strconcat(ENV_FABRIC_DIR "=", fabric.directory, NULL);
	g_autoptr(GDir) processes = g_dir_open("/proc", 0, NULL);
	const char *name;

	while (processes && (name = g_dir_read_name(processes))) {
		if (!g_ascii_isdigit(name[0]) || !has_variable(name, variable))
			continue;

		int pidfd = pidfd_open(g_ascii_strtoll(name, NULL, 10), 0);

		if (pidfd >= 0) {
			ev_io_init(&survivor, survivor_exited, pidfd, EV_READ);
			ev_io_start(EV_DEFAULT, &survivor);
			return true;
		}
	}
	return false;
}

static bool is_needed(void)
{
	if (!listening)
		return creating;
	return kept || holds || clients_alive() || ev_is_active(&survivor) || watch_a_survivor();
}

static void review(struct timer *timer)
{
	if (!is_needed()) {
		loop_quit();
		return;
	}
	for (; leavers; leavers = g_list_delete_link(leavers, leavers))
		request_reply(leavers->data, NULL);
}

/* A timer, so that it comes after the tasks that clean up what has closed in this turn. */
void lifetime_review(void)
{
	static struct timer timer = { .fire = review };

	timer_start(&timer, 0);
}

static void release(void *owner)
{
	holds--;
	if (owner)
		fabric_power_off_crashed_hosts();
	lifetime_review();
}

/* Answers, but leaves the request open: it holds the fabric until its connection closes. */
static void hold(struct request *request, bool owner, json_t *answer)
{
	holds++;
	request_on_cancel(request, release, GINT_TO_POINTER(owner));
	request_stream(request, answer);
}

static void finish_creating(struct timer *timer)
{
	if (!creating)
		return;
	if (!subnet_ready(fabric.subnet)) {
		timer_start(timer, subnet_deadline(fabric.subnet));
		return;
	}

	struct request *request = g_steal_pointer(&creating);
	int err = listener_start();

	if (err) {
		request_fail(request, "cannot listen in %s: %s", fabric.directory,
			     g_strerror(-err));
		loop_quit();
		return;
	}
	listening = true;
	event_log(&(struct event){ .kind = "fabric", .cause = "started" },
		  "fabric %s has started, with %u host%s", fabric.name, fabric.host_count,
		  fabric.host_count == 1 ? "" : "s");
	hold(request, private, NULL);
}

static void abandon_creating(void *context)
{
	creating = NULL;
}

/* The starter's request. It is answered, as a hold, once the ports are up. */
static void handle_create(struct request *request, json_t *arguments)
{
	static struct timer timer = { .fire = finish_creating };
	g_autoptr(GString) error = g_string_new("this request cannot start a fabric");
	const char *name;
	const char *directory;
	json_t *options;

	if (fabric.subnet || json_unpack(arguments, "{ss ss so}", "name", &name, "directory",
					 &directory, "options", &options)) {
		request_fail(request, "%s", error->str);
	} else if (!fabric_create(name, directory, options, g_string_truncate(error, 0))) {
		request_fail(request, "%s", error->str);
		loop_quit();
	} else {
		private = json_is_true(json_object_get(arguments, "private"));
		creating = request;
		request_on_cancel(request, abandon_creating, NULL);
		timer_start(&timer, 0);
	}
}

static void something_removed(struct ev_loop *loop, ev_io *watcher, int events)
{
	char notices[4096];

	if (read(watcher->fd, notices, sizeof(notices)) > 0 && access(FABRIC_SOCKET, F_OK)) {
		kept = false;
		lifetime_review();
	}
}

/* Once its socket has been removed, no `weft down` can find the fabric; so it is kept no longer. */
static void keep(void)
{
	static ev_io removals;

	if (kept)
		return;
	kept = true;

	int fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);

	if (fd < 0)
		return;
	inotify_add_watch(fd, ".", IN_DELETE);
	ev_io_init(&removals, something_removed, fd, EV_READ);
	ev_io_start(EV_DEFAULT, &removals);
}

static void fail_for_host(struct request *request, const char *name)
{
	const struct host *last = &fabric.hosts[fabric.host_count - 1];

	if (fabric.host_count == 1)
		request_fail(request, "fabric %s has no host '%s'; its one host is %s", fabric.name,
			     name, last->name);
	else
		request_fail(request, "fabric %s has no host '%s'; its hosts are %s to %s",
			     fabric.name, name, fabric.hosts[0].name, last->name);
}

/* Holds the fabric, if it agrees with "options" and has "host"; with "keep", until `weft down`. */
static void handle_join(struct request *request, json_t *arguments)
{
	const char *name = json_string_value(json_object_get(arguments, "host"));
	const struct host *host = name ? host_find(name) : host_default();
	g_autoptr(GString) difference = g_string_new(NULL);

	if (!request_may_last(request))
		return;
	if (!settings_agree(json_object_get(arguments, "options"), difference)) {
		request_fail(request,
			     "fabric %s is already running, %s; end it with `weft down --fabric "
			     "%s`, or use another with --fabric NAME or --private",
			     fabric.name, difference->str, fabric.name);
	} else if (!host) {
		fail_for_host(request, name);
	} else {
		if (json_is_true(json_object_get(arguments, "keep")))
			keep();
		hold(request, false, json_pack("{ss}", "host", host->name));
	}
}

static void forget_leaver(void *request)
{
	leavers = g_list_remove(leavers, request);
}

/* For one that has closed its holds. Answered if the fabric lives on; else the daemon just ends. */
static void handle_leave(struct request *request, json_t *arguments)
{
	leavers = g_list_prepend(leavers, request);
	request_on_cancel(request, forget_leaver, request);
	lifetime_review();
}

REQUEST(create, handle_create);
REQUEST(join, handle_join);
REQUEST(leave, handle_leave);
