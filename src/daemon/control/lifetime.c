/*
 * How a fabric begins and ends. One started on demand lives while any process under it does: one
 * that has a *hold* open, that has attached, or that has the fabric in its environment. A hold is a
 * connection with an open request, and every `weft run` leaves one to its program. The search of
 * environments finds programs that close every descriptor, as daemons do.
 */
#include <errno.h>
#include <sys/inotify.h>
#include <sys/pidfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/control/private.h"
#include "daemon/hosts/wardens.h"
#include "daemon/model/power.h"

struct lifetime {
	struct daemon *daemon;
	struct loop *loop;
	bool kept; /* by `weft up` */
	bool private;
	bool listening;
	struct request *creating;
	struct timer finish_creating;
	unsigned int holds;
	GList *leavers; /* of struct leaver */
	ev_io survivor; /* the pidfd of a process that has the fabric in its environment */
	ev_io removals; /* from the fabric's directory */
	struct timer review;
};

/* A command that has closed its holds, and waits to hear whether the fabric lives on. */
struct leaver {
	struct lifetime *lifetime;
	struct request *request;
};

const char *lifetime_name(const struct lifetime *lifetime)
{
	return lifetime->kept ? "kept" : lifetime->private ? "private" : "on-demand";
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
	lifetime_review(container_of(watcher, struct lifetime, survivor));
}

static bool watch_a_survivor(struct lifetime *lifetime)
{
	g_autofree char *variable =
		g_strconcat(ENV_FABRIC_DIR "=", lifetime->daemon->fabric->directory, NULL);
	g_autoptr(GDir) processes = g_dir_open("/proc", 0, NULL);
	const char *name;

	while (processes && (name = g_dir_read_name(processes))) {
		if (!g_ascii_isdigit(name[0]) || !has_variable(name, variable))
			continue;

		int pidfd = pidfd_open(g_ascii_strtoll(name, NULL, 10), 0);

		if (pidfd >= 0) {
			ev_io_init(&lifetime->survivor, survivor_exited, pidfd, EV_READ);
			ev_io_start(lifetime->loop->ev, &lifetime->survivor);
			return true;
		}
	}
	return false;
}

static bool is_needed(struct lifetime *lifetime)
{
	if (!lifetime->listening)
		return lifetime->creating;
	return lifetime->kept || lifetime->holds || lifetime->daemon->fabric->living_clients ||
	       lifetime->daemon->fabric->unsettled || ev_is_active(&lifetime->survivor) ||
	       watch_a_survivor(lifetime);
}

static void forget_leaver(void *context)
{
	struct leaver *leaver = context;

	leaver->lifetime->leavers = g_list_remove(leaver->lifetime->leavers, leaver);
	g_free(leaver);
}

static void review(struct timer *timer)
{
	struct lifetime *lifetime = container_of(timer, struct lifetime, review);

	if (!is_needed(lifetime)) {
		loop_quit(lifetime->loop);
		return;
	}
	/* A warden's order is no reason to live on, and may end the processes that are one. */
	if (lifetime->daemon->fabric && lifetime->daemon->fabric->unsettled && !lifetime->kept)
		return;
	while (lifetime->leavers) {
		struct leaver *leaver = lifetime->leavers->data;

		request_reply(leaver->request, NULL);
		forget_leaver(leaver);
	}
}

/* By a timer, so that it comes after the tasks that clean up what has closed in this turn. */
void lifetime_review(struct lifetime *lifetime)
{
	timer_start(&lifetime->review, 0);
}

static void release(void *lifetime)
{
	((struct lifetime *)lifetime)->holds--;
	lifetime_review(lifetime);
}

/* Once a private fabric's job has ended, nobody is left to resume a host. */
static void release_private(void *lifetime)
{
	fabric_power_off_crashed_hosts(((struct lifetime *)lifetime)->daemon->fabric);
	release(lifetime);
}

/* Answers, but leaves the request open: it holds the fabric until its connection closes. */
static void hold(struct lifetime *lifetime, struct request *request, bool owner, json_t *answer)
{
	lifetime->holds++;
	request_on_cancel(request, owner ? release_private : release, lifetime);
	request_stream(request, answer);
}

static void finish_creating(struct timer *timer)
{
	struct lifetime *lifetime = container_of(timer, struct lifetime, finish_creating);
	struct fabric *fabric = lifetime->daemon->fabric;

	if (!lifetime->creating)
		return;
	if (!subnet_ready(fabric->subnet)) {
		timer_start(timer, subnet_deadline(fabric->subnet));
		return;
	}

	struct request *request = g_steal_pointer(&lifetime->creating);
	int err = server_listen(&lifetime->daemon->server);

	if (err) {
		request_fail(request, "cannot listen in %s: %s", fabric->directory,
			     g_strerror(-err));
		loop_quit(lifetime->loop);
		return;
	}
	lifetime->listening = true;
	event_log(fabric->log, &(struct event){ .kind = "fabric", .cause = "started" },
		  "fabric %s has started, with %u host%s", fabric->name, fabric->host_count,
		  fabric->host_count == 1 ? "" : "s");
	hold(lifetime, request, lifetime->private, NULL);
}

static void abandon_creating(void *lifetime)
{
	((struct lifetime *)lifetime)->creating = NULL;
}

/* From this file, programs learn the hosts' names and addresses without asking the daemon. */
static bool write_host_table(const struct fabric *fabric, GString *error)
{
	g_autofree struct host_identity *table = g_new(struct host_identity, fabric->host_count);
	g_autoptr(GError) failure = NULL;

	for (unsigned int i = 0; i < fabric->host_count; i++)
		host_identify(&fabric->hosts[i], &table[i]);
	if (g_file_set_contents_full(FABRIC_HOST_TABLE, (const char *)table,
				     fabric->host_count * sizeof(*table), G_FILE_SET_CONTENTS_NONE,
				     0644, &failure)) {
		chmod(FABRIC_HOST_TABLE, 0644); /* for guests, whatever the umask */
		return true;
	}
	g_string_printf(error, "cannot write in %s: %s", fabric->directory, failure->message);
	return false;
}

static bool create_fabric(struct daemon *daemon, const char *name, const char *directory,
			  json_t *given, GString *error)
{
	struct profile profile;
	struct topology *topology = settings_profile(given, &profile, error)
					    ? settings_topology(given, &profile, error)
					    : NULL;
	struct fabric_config config = {
		.name = g_intern_string(name),
		.directory = g_intern_string(directory),
		.options = settings_options(given),
		.profile = &profile,
		.loop = daemon->server.loop,
		.log = daemon->server.log,
		.modules = daemon->modules,
		.daemon = daemon,
	};

	daemon->fabric = topology ? fabric_new(&config, topology, error) : NULL;
	return daemon->fabric && write_host_table(daemon->fabric, error);
}

/* From the command that started the daemon. It is answered, as a hold, once the ports are up. */
void handle_create(struct daemon *daemon, struct request *request, json_t *arguments)
{
	struct lifetime *lifetime = daemon->lifetime;
	g_autoptr(GString) error = g_string_new(NULL);
	const char *name;
	const char *directory;
	json_t *options;

	if (daemon->fabric || json_unpack(arguments, "{ss ss so}", "name", &name, "directory",
					  &directory, "options", &options)) {
		request_fail(request, "this request cannot start a fabric");
	} else if (!create_fabric(daemon, name, directory, options, error)) {
		request_fail(request, "%s", error->str);
		loop_quit(lifetime->loop);
	} else {
		lifetime->private = json_is_true(json_object_get(arguments, "private"));
		lifetime->creating = request;
		request_on_cancel(request, abandon_creating, lifetime);
		timer_start(&lifetime->finish_creating, 0);
	}
}

static void something_removed(struct ev_loop *loop, ev_io *watcher, int events)
{
	struct lifetime *lifetime = container_of(watcher, struct lifetime, removals);
	char notices[4096];

	if (read(watcher->fd, notices, sizeof(notices)) > 0 && access(FABRIC_SOCKET, F_OK)) {
		lifetime->kept = false;
		lifetime_review(lifetime);
	}
}

/* Once its socket has been removed, no `weft down` can find the fabric; so it is kept no longer. */
static void keep(struct lifetime *lifetime)
{
	lifetime->kept = true;
	if (ev_is_active(&lifetime->removals))
		return;

	int fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);

	if (fd < 0)
		return;
	inotify_add_watch(fd, ".", IN_DELETE);
	ev_io_init(&lifetime->removals, something_removed, fd, EV_READ);
	ev_io_start(lifetime->loop->ev, &lifetime->removals);
}

/* "in_reach" says whether some warden can see the command's "pid_namespace". */
static json_t *describe_place(const struct host *host, struct request *request, json_t *arguments)
{
	uint64_t pid_namespace = json_integer_value(json_object_get(arguments, "pid_namespace"));
	pid_t tracer = wardens_tracer(host->fabric->wardens, pid_namespace);

	return json_pack("{ss sb si si si sb ss}", "host", host->name, "own_network",
			 host->fabric->options.own_network, "number", host->number, "fabric_id",
			 host->fabric->id, "tracer", tracer, "in_reach",
			 tracer || request_pid(request), "guest_key",
			 host->fabric->daemon->server.guest_key);
}

/* Holds the fabric, if it agrees with "options" and has "host"; with "keep", until `weft down`. */
void handle_join(struct fabric *fabric, struct request *request, json_t *arguments)
{
	const char *name = json_string_value(json_object_get(arguments, "host"));
	const struct host *host = name ? host_find_as_typed(fabric, name) : host_default(fabric);
	g_autoptr(GString) difference = g_string_new(NULL);

	if (!request_may_last(request))
		return;
	if (!settings_agree(fabric, json_object_get(arguments, "options"), difference)) {
		request_fail(request,
			     "fabric %s is already running, %s; end it with `weft down --fabric "
			     "%s`, or use another with --fabric NAME or --private",
			     fabric->name, difference->str, fabric->name);
	} else if (!host) {
		request_reply(request, unknown_host_error(fabric, name));
	} else {
		if (json_is_true(json_object_get(arguments, "keep")))
			keep(fabric->daemon->lifetime);
		hold(fabric->daemon->lifetime, request, false,
		     describe_place(host, request, arguments));
	}
}

/* For one that has closed its holds. Answered if the fabric lives on; else the daemon just ends. */
void handle_leave(struct fabric *fabric, struct request *request, json_t *arguments)
{
	struct lifetime *lifetime = fabric->daemon->lifetime;
	struct leaver *leaver = g_new(struct leaver, 1);

	*leaver = (struct leaver){ lifetime, request };
	lifetime->leavers = g_list_prepend(lifetime->leavers, leaver);
	request_on_cancel(request, forget_leaver, leaver);
	lifetime_review(lifetime);
}

struct lifetime *lifetime_new(struct daemon *daemon)
{
	struct lifetime *lifetime = g_new(struct lifetime, 1);

	*lifetime = (struct lifetime){ daemon, daemon->server.loop };
	timer_init(&lifetime->finish_creating, lifetime->loop, finish_creating);
	timer_init(&lifetime->review, lifetime->loop, review);
	return lifetime;
}
