#include "cli/belonging.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/control.h"
#include "cli/places.h"
#include "proc/resident.h"
#include "proc/spawn_warden.h"

enum {
	LOOK_AGAIN_MILLISECONDS = 10
};

/* The daemon can signal no process outside its own PID namespace and those below it. */
static pid_t bring_warden(void)
{
	g_autofree char *program = installed_path("libexec/weft/" WARDEN_NAME);
	int socket = control_connect();
	pid_t pid = spawn_warden(program, socket);
	struct message offer;

	if (pid < 0)
		fail("cannot start %s: %s", program, g_strerror(-pid));
	message_init(&offer, MSG_WARDEN, &(struct warden_offer){ own_pid_namespace(), pid },
		     sizeof(struct warden_offer));
	message_send(socket, &offer);
	close(socket);
	return pid;
}

void belonging_prepare(struct membership *membership, bool host_was_given)
{
	struct mark *mark = &membership->mark;
	struct mark own = mark_get();
	bool nested = own.fabric == mark->fabric;
	g_autofree char *tracer =
		g_strdup_printf("%d", membership->in_reach ? membership->tracer : bring_warden());

	g_setenv(ENV_PTRACER, tracer, true);
	if (membership->guest_key[0])
		g_setenv(ENV_GUEST_KEY, membership->guest_key, true);
	else
		g_unsetenv(ENV_GUEST_KEY);
	mark->job = nested ? own.job : 0;
	mark->is_operator = !host_was_given && (!nested || own.is_operator);
	/* The program dies with this process, which must therefore outlive its caller's host. */
	if (nested && host_was_given)
		mark_set((struct mark){ own.fabric, .job = own.job });
}

/* From the table, so that it works while the daemon is stopped. Zeroed if the fabric has gone. */
static struct host_identity read_host(struct mark mark)
{
	g_autofree char *path =
		g_build_filename(place_selected()->directory, FABRIC_HOST_TABLE, NULL);
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	struct host_identity host;

	if (pread(fd, &host, sizeof(host), (mark.host - 1) * sizeof(host)) != sizeof(host))
		host = (struct host_identity){ 0 };
	close(fd);
	return host;
}

struct host_identity belonging_host_of(pid_t pid)
{
	return read_host(resident_mark(&(struct resident){ pid }));
}

static bool await_host(const struct membership *membership)
{
	const char *name = membership->host;

	for (bool told = false;;) {
		struct host_identity host = read_host(membership->mark);

		if (host.state == HOST_RUNNING && !host.unsettled)
			return true;
		if (host.state == HOST_OFF) {
			warn_user("%s is off; `weft fault power-on %s` starts it", name, name);
			return false;
		}
		if (host.state == HOST_CRASHED && !told)
			warn_user("%s has crashed; waiting for `weft fault resume %s`", name, name);
		told |= host.state == HOST_CRASHED;
		if (poll(&(struct pollfd){ membership->hold }, 1, LOOK_AGAIN_MILLISECONDS) > 0) {
			warn_user("fabric %s has ended", place_selected()->name);
			return false;
		}
	}
}

/* The mark comes first, so a fault that the wait does not see finds the process by it. */
bool belonging_enter(const struct membership *membership)
{
	if (mark_set(membership->mark)) {
		warn_user(
			"weft knows a host's processes by their limit on file locks, and cannot "
			"set that; make `ulimit -Hx` unlimited, and use no sandbox that forbids it");
		return false;
	}
	mark_admit_warden(g_getenv(ENV_PTRACER));
	return membership->mark.is_operator || await_host(membership);
}

bool belonging_is_halted(const struct membership *membership, pid_t program)
{
	struct resident process;

	return read_host(membership->mark).state != HOST_RUNNING &&
	       resident_read(&process, program) && strchr("Tt", process.state);
}

void membership_begin_job(struct membership *membership)
{
	membership->job = control_connect();

	json_auto_t *answer = control_call(membership->job, json_pack("{ss}", "request", "job"));

	membership->mark.job = number_in(answer, "job");
}

void membership_end_job(struct membership *membership)
{
	if (membership->job < 0)
		return;
	close(membership->job);
	membership->job = -1;

	int socket = control_try(place_selected()->directory);

	if (control_send(socket, json_pack("{ss}", "request", "settle")))
		json_decref(control_receive(socket));
	close(socket);
}
