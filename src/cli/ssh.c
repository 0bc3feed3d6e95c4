/*
 * This process plays ssh's client, and belongs to the caller's host. Its child is a `weft run` on
 * the other host, which shares its input and output. As across a network, neither dies with the
 * other, and the client says nothing of a host that has gone silent.
 */
#include "cli/ssh.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/pidfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/control.h"
#include "cli/host_status.h"
#include "cli/places.h"
#include "cli/ssh_options.h"

enum {
	EXIT_SSH = 255,
	TCP_CONNECT_SECONDS = 127, /* when Linux gives up, with tcp_syn_retries 6 */
};

struct session {
	struct ssh_options options;
	pid_t caller;
	gint64 last_answer; /* when the host was last seen to run */
	bool lost_power;
};

/* Skips those of every installation, and all before them: a wrapper there has called this one. */
static char *find_real_ssh(void)
{
	g_auto(GStrv) directories = g_strsplit(g_getenv("PATH") ?: "/usr/bin:/bin", ":", 0);
	char *found = NULL;

	for (char **directory = directories; *directory; directory++) {
		g_autofree char *path =
			g_build_filename(**directory ? *directory : ".", "ssh", NULL);
		g_autofree char *file = realpath(path, NULL);

		if (file && g_str_has_suffix(file, "/bin/weft"))
			g_clear_pointer(&found, g_free);
		else if (file && !found && !access(file, X_OK))
			found = g_steal_pointer(&path);
	}
	return found;
}

/* `reason` says why the destination is not the fabric's, or is empty. */
static _Noreturn void become_real_ssh(char **argv, const char *reason)
{
	g_autofree char *program = find_real_ssh();

	if (!program)
		fail("ssh: %s%sthere is no other ssh on PATH", reason, *reason ? ", and " : "");
	argv[0] = program;
	execv(program, argv);
	fail("%s: %s", program, g_strerror(errno));
}

/* Whether the host runs. Fails if it has been silent for `patience` seconds, unless that is 0. */
static bool host_answers(struct session *session, gint64 patience, const char *complaint)
{
	json_auto_t *host = control_check(host_status(session->options.host));
	gint64 now = g_get_monotonic_time();

	if (g_str_equal(text_in(host, "state"), "running")) {
		session->last_answer = now;
		return true;
	}
	session->lost_power |= g_str_equal(text_in(host, "state"), "off");
	if (patience && now - session->last_answer >= patience * G_USEC_PER_SEC)
		fail("ssh: %s: %s", session->options.host, complaint);
	return false;
}

static void await_host(struct session *session, gint64 patience, const char *complaint)
{
	session->last_answer = g_get_monotonic_time();
	while (!host_answers(session, patience, complaint)) {
		/* Else it would keep the fabric for ever, with nobody to be silent to. */
		if (getppid() != session->caller)
			exit(EXIT_SSH);
		g_usleep(pause_between_looks(session->last_answer));
	}
}

/* As sshd would run it, except that it keeps the caller's environment. */
static _Noreturn void become_command(const struct ssh_options *options)
{
	g_autofree char *weft = installed_path("bin/weft");
	const char *shell = g_getenv("SHELL");

	if (options->no_input)
		dup2(open("/dev/null", O_RDONLY), STDIN_FILENO);
	closefrom(STDERR_FILENO + 1);
	if (chdir(g_get_home_dir()))
		warn_user("ssh: cannot change to %s: %s", g_get_home_dir(), g_strerror(errno));
	execl(weft, "weft", "run", "--host", options->host, "--",
	      shell && *shell ? shell : "/bin/sh", options->command ? "-c" : NULL, options->command,
	      NULL);
	fail("%s: %s", weft, g_strerror(errno));
}

static pid_t fork_or_fail(void)
{
	pid_t child = fork();

	if (child < 0)
		fail("ssh: %s", g_strerror(errno));
	return child;
}

static int run_command(struct session *session)
{
	static const char timeout[] = "Timeout, server not responding";
	gint64 patience = (gint64)session->options.alive_interval * session->options.alive_count;
	pid_t child = fork_or_fail();
	int status;

	if (!child)
		become_command(&session->options);

	struct pollfd end = { pidfd_open(child, 0), POLLIN };

	while (patience && !poll(&end, 1, 100))
		host_answers(session, patience, timeout);
	waitpid(child, &status, 0);
	await_host(session, patience, timeout);
	if (session->lost_power)
		fail("ssh: %s: Connection reset by peer", session->options.host);
	return WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_SSH;
}

int ssh_main(int argc, char **argv)
{
	static struct session session;
	const struct ssh_options *options = &session.options;

	exit_failures_with(EXIT_SSH);
	if (!ssh_options_read(&session.options, argc, argv) || !place_selected()->enclosing)
		become_real_ssh(argv, "");

	json_auto_t *host = host_status(options->host);

	if (!host)
		fail("ssh: fabric %s has ended", place_selected()->name);
	if (json_is_true(json_object_get(host, "unknown")))
		become_real_ssh(argv, text_in(host, "error"));
	if (options->forwarding)
		fail("ssh: between the hosts of a fabric it only runs commands, so -%c is refused; "
		     "connect to %s directly",
		     options->forwarding, options->host);
	signal(SIGCHLD, SIG_DFL);
	session.caller = getppid();
	await_host(&session, options->connect_timeout ?: TCP_CONNECT_SECONDS,
		   "Connection timed out");
	session.lost_power = false;
	if (!options->background)
		return run_command(&session);
	if (!fork_or_fail())
		become_command(options);
	return 0;
}
