#include "cli/membership.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/control.h"
#include "cli/fabric_options.h"
#include "cli/places.h"
#include "ipc/directory.h"
#include "ipc/environment.h"
#include "proc/resident.h"

enum {
	RETRY_MICROSECONDS = 2000,
	PATIENCE_SECONDS = 120, /* with a fabric that another process is starting or ending */
};

static void shed_signals_and_affinity(void)
{
	sigset_t none;
	cpu_set_t all;

	for (int number = 1; number < NSIG; number++)
		signal(number, SIG_DFL);
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	memset(&all, 0xff, sizeof(all));
	sched_setaffinity(0, sizeof(all), &all);
}

static void shed_descriptors(int directory, int starter)
{
	const char *log_path = g_getenv("WEFT_DAEMON_LOG");
	int null = open("/dev/null", O_RDWR);
	int log = log_path ? open(log_path, O_WRONLY | O_APPEND | O_CREAT, 0600) : -1;
	int kept[] = { [STDIN_FILENO] = null,
		       [STDOUT_FILENO] = null,
		       [STDERR_FILENO] = log < 0 ? null : log,
		       [DAEMON_DIRECTORY_FD] = directory,
		       [DAEMON_STARTER_FD] = starter };

	keep_only_descriptors(kept, G_N_ELEMENTS(kept));
}

/* The daemon is a grandchild in a session of its own, so nothing of the caller's waits for it. */
static void spawn_daemon(const char *program, const char *path, int directory, int starter)
{
	static const char *const unwanted[] = { "LD_PRELOAD", ENV_FABRIC, ENV_FABRIC_DIR,
						ENV_HOST };
	pid_t child = fork();

	if (child < 0)
		fail("cannot start the daemon: %s", g_strerror(errno));
	if (child) {
		waitpid(child, NULL, 0);
		return;
	}
	setsid();
	if (fork())
		_exit(0);
	mark_set((struct mark){ 0 });
	shed_signals_and_affinity();
	shed_descriptors(directory, starter);
	for (size_t i = 0; i < G_N_ELEMENTS(unwanted); i++)
		unsetenv(unwanted[i]);
	setenv(ENV_OFF, "1", true);
	execl(program, "weftd", path, NULL);
	_exit(EXIT_FAILURE);
}

/* Waits until an ending daemon has let go of the directory. */
static void wait_for_hangup(int socket)
{
	json_t *answer;

	shutdown(socket, SHUT_WR);
	while ((answer = control_receive(socket)))
		json_decref(answer);
}

/* Takes over the locked directory. Returns the connection that holds the new fabric. */
static int start_fabric(const struct place *place, int directory, json_t *options)
{
	g_autofree char *program = installed_path("libexec/weft/weftd");
	json_auto_t *answer = NULL;
	int ends[2];

	if (access(program, X_OK) || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends)) {
		int cause = errno;

		directory_remove(place->directory);
		fail("cannot start %s: %s", program, g_strerror(cause));
	}
	spawn_daemon(program, place->directory, directory, ends[1]);
	close(ends[1]);
	if (!message_greet(ends[0]) &&
	    control_send(ends[0], json_pack("{ss ss ss sb sO}", "request", "create", "name",
					    place->name, "directory", place->directory, "private",
					    option_private(), "options", options)))
		answer = control_receive(ends[0]);
	if (!answer || json_object_get(answer, "error")) {
		wait_for_hangup(ends[0]);
		close(directory);
		place_clear(place->directory);
		if (!answer)
			fail("%s ended as it started; WEFT_DAEMON_LOG=FILE shows what it says",
			     program);
		control_check(answer);
	}
	close(directory);
	return ends[0];
}

/* False if no daemon is there, or it ends before it has answered. */
static bool try_to_join(struct membership *membership, json_t *request)
{
	membership->hold = control_try(place_selected()->directory);
	if (membership->hold < 0)
		return false;

	json_auto_t *answer = control_send(membership->hold, json_incref(request))
				      ? control_receive(membership->hold)
				      : NULL;

	if (!answer) {
		close(membership->hold);
		return false;
	}
	if (json_object_get(answer, "error"))
		membership_leave(membership);
	membership->host = g_strdup(text_in(control_check(answer), "host"));
	membership->own_network = json_is_true(json_object_get(answer, "own_network"));
	membership->mark =
		(struct mark){ number_in(answer, "fabric_id"), number_in(answer, "number") };
	membership->tracer = number_in(answer, "tracer");
	g_strlcpy(membership->guest_key, text_in(answer, "guest_key"), GUEST_KEY_SIZE);
	membership->in_reach = json_is_true(json_object_get(answer, "in_reach"));
	return true;
}

struct membership membership_join(const char *host, bool keep)
{
	const struct place *place = place_selected();
	json_auto_t *options = options_to_json();
	json_auto_t *request =
		json_pack("{ss ss* sb sO sI}", "request", "join", "host", host, "keep", keep,
			  "options", options, "pid_namespace", (json_int_t)own_pid_namespace());
	gint64 limit = g_get_monotonic_time() + PATIENCE_SECONDS * G_USEC_PER_SEC;
	struct membership membership = { .starter = -1, .job = -1 };

	if (!request)
		fail_usage("--host '%s' is no host's name", host);
	while (!try_to_join(&membership, request)) {
		if (place->enclosing || membership.starter >= 0)
			fail("fabric %s has ended", place->name);
		if (g_get_monotonic_time() > limit)
			fail("fabric %s does not answer, yet a process has locked %s", place->name,
			     place->directory);
		g_strfreev(places_survey());

		int directory = place_claim(place);

		if (directory >= 0)
			membership.starter = start_fabric(place, directory, options);
		else
			g_usleep(RETRY_MICROSECONDS);
	}
	return membership;
}

void membership_leave(struct membership *membership)
{
	const char *directory = place_selected()->directory;
	/* Made first, since the daemon stops listening once it is not needed. */
	int socket = message_connect(directory);
	json_auto_t *answer = NULL;

	close(membership->starter);
	close(membership->hold);
	g_clear_pointer(&membership->host, g_free);
	if (socket >= 0) {
		control_send(socket, json_pack("{ss}", "request", "leave"));
		answer = control_receive(socket);
		close(socket);
	}
	if (!answer)
		place_clear(directory);
}
